package scheduler

import (
	"container/heap"
	"slices"

	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/internal/protocol/limits"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// maxAgentLeaseKeys bounds an agent's lease in a partitioned queue. Its rows are scattered, and releasing one costs
	// time proportional to the lease's size.
	maxAgentLeaseKeys = 1024
	// maxRejectedKeys bounds the keys that one selection examines without using them.
	maxRejectedKeys = 2048
)

// A keySelection chooses the records of one grant in a partitioned queue.
type keySelection struct {
	*planner
	queue       *queue
	queueState  *lease.Queue
	refusedJobs map[uint64]string

	jobs          []*jobKeys
	count         int64
	rejectedCount int
	// skipped partitions return to the heap when the selection ends.
	skipped []*partition
}

type jobKeys struct {
	job            *job
	grantableCount int64
	values         []string
	suspectCount   int64
}

// A keyCandidate is a partition that has left the heap, and the record that it would run.
type keyCandidate struct {
	*partition
	lease.NextRecord
	job *job
	// quota is how many more records the key's limits allow.
	quota int64
}

func (p *planner) newKeySelection(q *queue, refusedJobs map[uint64]string) *keySelection {
	queueState, _ := p.state.GetQueue(q.name) // the caller found that the queue's limits allow a grant
	return &keySelection{planner: p, queue: q, queueState: queueState, refusedJobs: refusedJobs}
}

// getTopPriority returns the highest priority at which a job has records to grant, or 0.
func (q *queue) getTopPriority() pb.Priority {
	priority := len(q.levels) - 1
	for priority > 0 && q.levels[priority].countJobs() == 0 {
		priority--
	}
	return pb.Priority(priority)
}

// popCandidate returns the next key in scheduling order. The caller must add or skip it.
func (s *keySelection) popCandidate() (c keyCandidate, ok bool) {
	set := s.queue.partitions
	for ; set.runnable.Len() > 0 && s.queue.getTopPriority() > 0; s.rejectedCount++ {
		if s.rejectedCount >= maxRejectedKeys {
			s.queue.schedulePlan(s.wall + emptyGrantBackoffNanos*min(1, int64(len(s.skipped))))
			break
		}
		p := heap.Pop(&set.runnable).(*partition)
		c, isRefused := s.findBestRecord(p)
		switch {
		case c.job != nil && c.job.settings.Priority >= p.priority:
			return c, true
		case c.job != nil:
			p.priority = c.job.settings.Priority
			heap.Push(&set.runnable, p)
		case isRefused:
			set.advanceRound(p)
			s.skipped = append(s.skipped, p)
		case p.selectedCount == 0:
			set.evict(p)
		}
	}
	return keyCandidate{}, false
}

// findBestRecord returns a partition's next record in the oldest job of the highest priority that can grant one. It
// schedules a scan of each job that has a record but cannot, to find the key again once it can.
func (s *keySelection) findBestRecord(p *partition) (best keyCandidate, isRefused bool) {
	state := s.state.GetPartition(lease.PartitionID{Queue: s.queue.name, Key: p.key})
	if state == nil {
		return best, false
	}
	best = keyCandidate{partition: p, quota: s.state.GetPartitionQuota(s.queueState, state, s.wall).Count - p.selectedCount}
	if best.quota <= 0 {
		return best, false
	}
	topPriority := s.queue.getTopPriority()
	for next := range s.state.ListNextRecords(s.queueState, state) {
		j := s.planner.jobs[next.Job.Id]
		_, isJobRefused := s.refusedJobs[j.id]
		switch {
		case next.ReadyCount <= p.getSelectedCount(j):
		case isJobRefused:
			isRefused = true
		case s.countGrantableFromJob(j, next.Job) <= 0:
			s.queue.partitions.scheduleScan(j, 0)
		case best.job == nil || j.settings.Priority > best.job.settings.Priority:
			best.NextRecord, best.job = next, j
		}
		if best.job != nil && best.job.settings.Priority >= topPriority {
			break
		}
	}
	return best, isRefused
}

func (p *partition) getSelectedCount(j *job) int64 {
	if index := p.findSelectedJob(j); index >= 0 {
		return p.selectedByJob[index].count
	}
	return 0
}

func (p *partition) findSelectedJob(j *job) (index int) {
	return slices.IndexFunc(p.selectedByJob, func(selected jobCount) bool { return selected.job == j })
}

func (s *keySelection) findJob(j *job) *jobKeys {
	for _, keys := range slices.Backward(s.jobs) {
		if keys.job == j {
			return keys
		}
	}
	return nil
}

// countGrantableFromJob returns how many more records a job can add to the selection.
func (s *keySelection) countGrantableFromJob(j *job, state *lease.Job) int64 {
	if keys := s.findJob(j); keys != nil {
		return keys.grantableCount - int64(len(keys.values))
	}
	if j.runQueue == nil {
		return 0
	}
	return s.countGrantableRecords(j, state)
}

// addCandidate selects a candidate's record, and reports whether the selection can continue. It ends with a job's grantable records, so that
// the caller can grant it before other keys of that job are examined.
func (s *keySelection) addCandidate(c keyCandidate) (canContinue bool) {
	set, p := s.queue.partitions, c.partition
	keys := s.findJob(c.job)
	if keys == nil {
		keys = &jobKeys{job: c.job, grantableCount: s.countGrantableRecords(c.job, c.Job)}
		s.jobs = append(s.jobs, keys)
	}
	keys.values, s.count = append(keys.values, p.key), s.count+1
	if c.ReadyQueue == leasepb.ReadyQueue_READY_QUEUE_SUSPECT {
		keys.suspectCount++
	}

	if len(set.selected) == 0 {
		s.selectedSets = append(s.selectedSets, set)
	}
	if p.selectedCount == 0 {
		set.selected = append(set.selected, p)
	}
	if index := p.findSelectedJob(c.job); index >= 0 {
		p.selectedByJob[index].count++
	} else {
		p.selectedByJob = append(p.selectedByJob, jobCount{c.job, 1})
	}
	p.selectedCount, p.leasedCount = p.selectedCount+1, p.leasedCount+1
	p.clearScannedBy()
	set.advanceRound(p)
	if c.quota > 1 {
		heap.Push(&set.runnable, p)
	}
	return int64(len(keys.values)) < keys.grantableCount && len(s.jobs) < maxLeaseJobs
}

func (s *keySelection) skipCandidate(c keyCandidate) { s.skipped = append(s.skipped, c.partition) }

func (s *keySelection) restoreSkipped() {
	for _, p := range s.skipped {
		heap.Push(&s.queue.partitions.runnable, p)
	}
}

// allocateByKey is allocateRecords for a partitioned queue.
func (al *allocator) allocateByKey(a *Agent) bool {
	limit, load := min(al.getRemainingQueueQuota(al.queue), maxAgentLeaseKeys), al.predictAgentLoad(a)
	if limit <= 0 || al.isFull() || a.Filter != nil {
		return false
	}
	s := al.newKeySelection(al.queue, a.RefusedJobs)
	defer s.restoreSkipped()
	suspectLimit, isIsolated := a.getSuspectLimit()-load.suspectCount, false
	for canContinue := true; canContinue && s.count < limit; {
		c, ok := s.popCandidate()
		if !ok {
			break
		}
		if s.findJob(c.job) == nil {
			limit = min(limit, al.getKeyLimit(a, load, s, c))
		}
		mustIsolate, isSuspect := c.ReadyQueue == leasepb.ReadyQueue_READY_QUEUE_ISOLATED, c.ReadyQueue == leasepb.ReadyQueue_READY_QUEUE_SUSPECT
		switch {
		case s.count >= limit:
			s.skipCandidate(c)
		case mustIsolate && load.countRecords()+s.count == 0:
			s.addCandidate(c)
			isIsolated, canContinue = true, false
		case mustIsolate && s.count == 0 && !al.isIsolating && !a.IsSlowed():
			s.skipCandidate(c)
			al.isIsolating = true // the agent gets nothing until it is empty
			return false
		case mustIsolate || isSuspect && suspectLimit <= 0:
			s.skipCandidate(c)
			c.clearScannedBy() // suspects that must wait do not stop the scan
			s.rejectedCount++
		default:
			if isSuspect {
				suspectLimit--
			}
			canContinue = s.addCandidate(c)
		}
	}
	for _, keys := range s.jobs {
		j, state := keys.job, al.state.GetActiveJob(keys.job.id)
		al.planGrant(a, j, state, selection{recordCount: int64(len(keys.values)), suspectCount: keys.suspectCount, isIsolated: isIsolated, partitionKeys: keys.values})
		al.countGrantableRecords(j, state) // removes an exhausted job from its run queue
	}
	return s.count > 0 && !isIsolated
}

// getKeyLimit returns how many records an agent's selection may have if it includes a candidate's job.
func (al *allocator) getKeyLimit(a *Agent, load agentLoad, s *keySelection, c keyCandidate) int64 {
	priority := c.job.settings.Priority
	freeCapacity := a.getFreeCapacity(load, priority)
	if freeCapacity <= 0 || s.count > 0 && priority != s.jobs[0].job.settings.Priority {
		return 0
	}
	// With few runnable keys, one agent must not prefetch all that the others could start.
	grantableCount := min(s.queueState.Counts.Ready, s.count+int64(al.queue.partitions.runnable.Len()+1)*min(c.quota, limits.MaxLeaseRecords))
	return min(al.computeProportionalShare(grantableCount, freeCapacity), c.job.estimateRecordCapacity(c.Job, maxLeaseBytes), max(int64(a.Slots), c.job.estimateRecordCapacity(c.Job, maxAgentBytes))-load.countAtOrAbove(priority))
}

// planRequestByKey is planRequest for a partitioned queue.
func (p *planner) planRequestByKey(q *queue, request *LeaseRequest) bool {
	limit := min(request.Count, p.getRemainingQueueQuota(q), limits.MaxLeaseRecords)
	if limit <= 0 || request.Filter != nil {
		return p.planUnmatched(q, request)
	}
	s := p.newKeySelection(q, nil)
	for s.count < limit && len(s.jobs) < maxLeaseJobs {
		c, ok := s.popCandidate()
		if !ok {
			break
		}
		limit = min(limit, c.job.estimateRecordCapacity(c.Job, 2*maxLeaseBytes))
		s.addCandidate(c)
	}
	if s.count == 0 {
		isSearching := s.rejectedCount >= maxRejectedKeys || p.getNextKeyTime(q) <= p.wall
		return !isSearching && p.planUnmatched(q, request)
	}
	g := newRequestGrant(q, request)
	for _, keys := range s.jobs {
		p.addSelection(g, keys.job, selection{recordCount: int64(len(keys.values)), partitionKeys: keys.values})
	}
	p.plan.Grants = append(p.plan.Grants, g)
	return true
}
