package scheduler

import (
	"container/heap"
	"maps"
	"slices"

	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// A partitioned queue is scheduled by key first and by job second, so that a key's share of the slots does not depend
// on how many jobs it has. Memory holds a bounded number of keys: those that can run, and those that wait for a time.
//
// A key that is at its cap or blocked is evicted until the state machine reports a change to it. A key that is
// evicted for any other reason schedules a scan of its job's keys on disk, which also finds the keys of a new job.

const (
	// maxHeapPartitions bounds each heap. A scan may exceed it by its job's share.
	maxHeapPartitions = 1 << 15
	// maxScanKeys bounds the keys that the scans of one queue read in a plan.
	maxScanKeys = 2048
	// minScanKeys is the smallest batch of one job. A job with one ready record may have many keys without any.
	minScanKeys = 64
	// maxScannedAhead bounds the keys that scans have added to the runnable heap and that have not had a turn.
	maxScannedAhead = 8192
)

// A partitionSet is the scheduler's view of a queue's keys.
type partitionSet struct {
	queueName           string
	settings            *pb.QueueSettings
	byKey               map[string]*partition
	runnable, throttled partitionHeap
	// selected are the partitions in the grants of the current plan.
	selected []*partition
	// scanningJobs have a scan in progress or scheduled.
	scanningJobs []*job
	// maxPriority is an upper bound on the priorities of the queue's jobs.
	maxPriority pb.Priority
	// round is the highest round in which a key has had a turn.
	round uint64
}

type partition struct {
	key string
	// priority is an upper bound, which selection corrects.
	priority    pb.Priority
	leasedCount int64
	// round is when it takes its next turn. jobID and row identify its next record, as a hint.
	round, jobID uint64
	row          int64
	// throttledUntil is 0 in the runnable heap.
	throttledUntil int64

	heap      *partitionHeap
	heapIndex int
	// scannedBy is the job whose scan added it, until its first turn.
	scannedBy *job
	// selectedCount is the number of the partition's records in the current plan's grants; selectedByJob is that count per
	// job.
	selectedCount int64
	selectedByJob []jobCount
}

type jobCount struct {
	job   *job
	count int64
}

// A keyScan is one job's progress through its keys on disk.
type keyScan struct {
	isListed, isActive bool
	afterKey           string
	// nextScanTime is when another pass must start, or lease.Never.
	nextScanTime int64
	// scannedAheadCount counts the partitions whose scannedBy is this job.
	scannedAheadCount int64
}

func (s *keyScan) isDue(wall int64) bool { return s.isActive || s.nextScanTime <= wall }

// scheduleScan makes a pass over a job's keys start at a time or earlier.
func (set *partitionSet) scheduleScan(j *job, at int64) {
	if !j.scan.isListed {
		j.scan.isListed, j.scan.nextScanTime, set.scanningJobs = true, lease.Never, append(set.scanningJobs, j)
	}
	j.scan.nextScanTime = min(j.scan.nextScanTime, at)
}

// refreshPartitions follows a change to an open job. A new job has unknown keys, and new settings
// may let evicted keys run or change their priority.
func (s *Scheduler) refreshPartitions(j *job, jobState *lease.Job) {
	q := j.queue
	if !jobState.IsPartitioned {
		q.partitions = nil
		return
	}
	if q.partitions == nil || q.partitions.settings != jobState.Queue.Settings {
		q.partitions = &partitionSet{queueName: q.name, settings: jobState.Queue.Settings, byKey: map[string]*partition{}}
	}
	set := q.partitions
	if j.scannedSet != set {
		j.scan = keyScan{}
	} else if j.scannedSettings == jobState.Settings {
		return
	}
	j.scannedSet, j.scannedSettings = set, jobState.Settings
	set.maxPriority = max(set.maxPriority, jobState.Settings.Priority)
	set.scheduleScan(j, 0)
}

// observePartitions updates the partitions that a commit changed or that its grants selected.
func (s *Scheduler) observePartitions(state *lease.State, wall int64, changed []lease.PartitionID) {
	for _, set := range s.planner.selectedSets {
		for _, p := range set.selected {
			p.selectedByJob, p.selectedCount = p.selectedByJob[:0], 0
			changed = append(changed, lease.PartitionID{Queue: set.queueName, Key: p.key})
		}
		set.selected = nil
	}
	for _, id := range changed {
		if q := s.queues[id.Queue]; q != nil && q.partitions != nil {
			s.updatePartition(state, wall, q, id.Key, nil)
			s.markQueueDirty(q, wall)
		}
	}
}

// updatePartition puts a key in the heap that its limits call for, or evicts it. scannedBy may be nil.
func (s *Scheduler) updatePartition(state *lease.State, wall int64, q *queue, key string, scannedBy *job) {
	set, id := q.partitions, lease.PartitionID{Queue: q.name, Key: key}
	p, isKnown := set.byKey[key]
	if !isKnown {
		p = &partition{key: key}
	}
	wasRunnable := p.heap == &set.runnable
	p.removeFromHeap()
	queueState, err := state.GetQueue(q.name)
	partitionState := state.GetPartition(id)
	if err != nil || partitionState == nil || len(partitionState.Jobs) == 0 {
		set.evict(p)
		return
	}
	quota := state.GetPartitionQuota(queueState, partitionState, wall)
	target := &set.runnable
	if p.throttledUntil = 0; quota.Count == 0 {
		target, p.throttledUntil = &set.throttled, quota.Until
	}
	isScanResult := scannedBy != nil && quota.Count > 0
	switch {
	case p.throttledUntil == lease.Never:
		set.evict(p)
		return
	case target.Len() >= maxHeapPartitions && !isScanResult && (!wasRunnable || quota.Count == 0):
		for next := range state.ListNextRecords(queueState, partitionState) {
			set.scheduleScan(s.jobs[next.Job.Id], p.throttledUntil)
		}
		set.evict(p)
		return
	case quota.Count == 0:
		p.clearScannedBy()
	case isScanResult && !wasRunnable:
		p.scannedBy, scannedBy.scan.scannedAheadCount = scannedBy, scannedBy.scan.scannedAheadCount+1
	}
	if !wasRunnable {
		p.round = set.round + 1
	}
	p.jobID, p.row = partitionState.GetLocalityHint()
	p.priority, p.leasedCount, set.byKey[key] = set.maxPriority, partitionState.LeasedCount, p
	heap.Push(target, p)
}

// advanceRound moves a partition to the next round.
func (set *partitionSet) advanceRound(p *partition) {
	set.round = max(set.round, p.round)
	p.round = set.round + 1
}

func (set *partitionSet) evict(p *partition) {
	p.clearScannedBy()
	delete(set.byKey, p.key)
}

func (p *partition) clearScannedBy() {
	if p.scannedBy != nil {
		p.scannedBy.scan.scannedAheadCount--
		p.scannedBy = nil
	}
}

func (p *partition) removeFromHeap() {
	if p.heap != nil {
		heap.Remove(p.heap, p.heapIndex)
	}
}

// findRunnableKeys moves the keys whose wait has ended to the runnable heap, and continues the scans.
func (p *planner) findRunnableKeys(q *queue) {
	set, budget := q.partitions, maxScanKeys
	for ; set.throttled.Len() > 0 && set.throttled[0].throttledUntil <= p.wall && budget > maxScanKeys/2; budget-- {
		p.updatePartition(p.state, p.wall, q, set.throttled[0].key, nil)
	}
	// Each job gets a share of the budget, and those that get none go first in the next plan.
	jobs := set.scanningJobs
	share := max(minScanKeys, budget/max(1, len(jobs)))
	visitedCount := 0
	for ; visitedCount < len(jobs) && budget > 0; visitedCount++ {
		budget -= p.scanKeys(jobs[visitedCount], share)
	}
	rotated := slices.Concat(set.scanningJobs[visitedCount:], set.scanningJobs[:visitedCount])
	set.scanningJobs = slices.DeleteFunc(rotated, func(j *job) bool {
		j.scan.isListed = p.jobs[j.id] == j && (j.scan.isActive || j.scan.nextScanTime != lease.Never)
		return !j.scan.isListed
	})
}

// getScanDemand returns how many more keys a job's scan should add now.
func (p *planner) getScanDemand(j *job) int64 {
	if j.runQueue == nil || !j.scan.isDue(p.wall) {
		return 0
	}
	grantableCount := p.countGrantableRecords(j, p.state.GetActiveJob(j.id))
	if grantableCount <= 0 {
		return 0
	}
	limit := max(1, maxScannedAhead/int64(len(j.queue.partitions.scanningJobs)))
	return min(limit, max(grantableCount, minScanKeys)) - j.scan.scannedAheadCount
}

// scanKeys reads up to maxCount of a job's keys, and returns how many it read.
func (p *planner) scanKeys(j *job, maxCount int) (readCount int) {
	demand, scan := p.getScanDemand(j), &j.scan
	if demand <= 0 {
		return 0
	}
	if !scan.isActive {
		scan.isActive, scan.afterKey, scan.nextScanTime = true, "", lease.Never
	}
	limit := scan.scannedAheadCount + demand
	for key := range p.state.ScanBacklogKeys(p.state.GetActiveJob(j.id), scan.afterKey) {
		if readCount == maxCount || scan.scannedAheadCount >= limit {
			return readCount
		}
		p.updatePartition(p.state, p.wall, j.queue, key, j)
		scan.afterKey, readCount = key, readCount+1
	}
	scan.isActive = false
	return readCount + 1
}

// getNextKeyTime returns when findRunnableKeys next has work.
func (p *planner) getNextKeyTime(q *queue) int64 {
	set, next := q.partitions, int64(lease.Never)
	if set.throttled.Len() > 0 {
		next = set.throttled[0].throttledUntil
	}
	for _, j := range set.scanningJobs {
		if p.getScanDemand(j) > 0 {
			return p.wall
		}
		if !j.scan.isDue(p.wall) {
			next = min(next, j.scan.nextScanTime)
		}
	}
	return next
}

// resetPartitions evicts a queue's keys, whose waits are too long after the wall clock was set back.
func (p *planner) resetPartitions(q *queue) {
	if q.partitions == nil {
		return
	}
	q.partitions = nil
	for _, id := range slices.Sorted(maps.Keys(q.jobs)) {
		p.refreshJob(p.state, id, p.wall)
	}
}

// A partitionHeap orders throttled keys by time. It orders runnable keys by priority, then by the slots that they use,
// then round-robin. Within a round they are in the order of their next rows, so that each chunk is read once.
type partitionHeap []*partition

func (h *partitionHeap) Len() int { return len(*h) }

func (h *partitionHeap) Less(x, y int) bool {
	a, b := (*h)[x], (*h)[y]
	switch {
	case a.throttledUntil != b.throttledUntil:
		return a.throttledUntil < b.throttledUntil
	case a.priority != b.priority:
		return a.priority > b.priority
	case a.leasedCount != b.leasedCount:
		return a.leasedCount < b.leasedCount
	case a.round != b.round:
		return a.round < b.round
	case a.jobID != b.jobID:
		return a.jobID < b.jobID
	case a.row != b.row:
		return a.row < b.row
	}
	return a.key < b.key
}

func (h *partitionHeap) Swap(x, y int) {
	s := *h
	s[x], s[y] = s[y], s[x]
	s[x].heapIndex, s[y].heapIndex = x, y
}

func (h *partitionHeap) Push(x any) {
	p := x.(*partition)
	p.heap, p.heapIndex, *h = h, len(*h), append(*h, p)
}

func (h *partitionHeap) Pop() any {
	last := len(*h) - 1
	p := (*h)[last]
	(*h)[last], p.heap = nil, nil
	*h = (*h)[:last]
	return p
}
