package lease

import (
	"iter"
	"math"
	"slices"

	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// A PartitionID names the records of one queue that share a partition key.
type PartitionID struct{ Queue, Key string }

// A Partition is the state of one key across a queue's jobs: its rate, its hold, and which jobs have a backlog for it.
// The leader computes each record's key before it proposes the record, so Apply evaluates no formula.
type Partition struct {
	leasepb.Partition
	PartitionID
	// LeasedCount is derived from the leases. A partition stays cached while it is positive.
	LeasedCount int64
	// lastBacklog is one of its cached backlogs, or nil. It saves a lookup for each record.
	lastBacklog *backlog
	isDirty     bool
}

func (id PartitionID) encodeKey(prefix string) key {
	return key(prefix).withString(id.Queue).withString(id.Key)
}

// IsPartitioned reports whether the queue has a partition key.
func (q *Queue) IsPartitioned() bool { return q.Settings.GetPartitionKey() != "" }

// GetKeyCap returns how many records of a key may be leased at once.
func (q *Queue) GetKeyCap(partitionKey string) int64 {
	limit, isOverridden := q.Settings.KeyMaxActive[partitionKey]
	if !isOverridden {
		limit = q.Settings.GetMaxActivePerKey()
	}
	switch {
	case q.Settings.GetOrdered():
		return 1
	case limit > 0:
		return int64(limit)
	}
	return math.MaxInt64
}

// GetKeyRate returns the rate limit of a key, which may be nil.
func (q *Queue) GetKeyRate(partitionKey string) *pb.Rate {
	if rate, isOverridden := q.Settings.KeyRates[partitionKey]; isOverridden {
		return rate
	}
	return q.Settings.RatePerKey
}

// IsBlocked reports whether a failed record stops a partition of an ordered queue.
func (s *State) IsBlocked(q *Queue, p *Partition) bool {
	return p.BlockingJob != 0 && !q.Settings.GetContinueAfterFailure() && s.getCommittedJob(p.BlockingJob) != nil
}

// GetPartitionQuota applies the limits of one key. The scheduler plans by it and grant enforces it.
func (s *State) GetPartitionQuota(q *Queue, p *Partition, wall int64) Quota {
	switch {
	case s.IsBlocked(q, p):
		return Quota{Reason: pb.WaitReason_WAIT_REASON_KEY_BLOCKED, Until: Never}
	case wall < p.HoldUntil:
		return Quota{Reason: pb.WaitReason_WAIT_REASON_HOLD, Until: p.HoldUntil}
	}
	rate := q.GetKeyRate(p.Key)
	return computeQuota(q.GetKeyCap(p.Key)-p.LeasedCount, rate, p.getNextStartTime(rate), wall)
}

// getNextStartTime is derived from the last start, so that a changed rate applies to every key at once.
func (p *Partition) getNextStartTime(rate *pb.Rate) int64 {
	if p.LastStartAt == 0 {
		return 0
	}
	return p.LastStartAt + GetStartInterval(rate)
}

// recordStart counts one start against a partition's rate.
func (m *Machine) recordStart(q *Queue, p *Partition) {
	rate := q.GetKeyRate(p.Key)
	if interval := GetStartInterval(rate); interval > 0 {
		p.LastStartAt, p.StartInterval = m.advanceNextStart(p.getNextStartTime(rate), rate, 1)-interval, interval
		m.markPartitionDirty(p)
	}
}

// holdPartitions starts no record with the key of any of some leased rows before a time.
func (m *Machine) holdPartitions(j *Job, rows []int64, until int64) {
	for _, row := range rows {
		p := j.leasedBacklogs[row].partition
		p.HoldUntil = max(p.HoldUntil, until)
		m.markPartitionDirty(p)
	}
}

// getCommittedJob returns a job whose records count in their partitions, or nil.
func (s *State) getCommittedJob(id uint64) *Job {
	if j, err := s.GetJob(id); err == nil && j.State != Uploading && j.State != JobCancelled {
		return j
	}
	return nil
}

// A NextRecord is the ready record that a partition would run next from one job.
type NextRecord struct {
	Job *Job
	Row int64
	// ReadyQueue is READY_QUEUE_RELEASED for a untracked record.
	ReadyQueue leasepb.ReadyQueue
	// ReadyCount includes the partition's ready records behind it in the job.
	ReadyCount int64

	tracked *leasepb.Row
}

// ListNextRecords yields a partition's next record in each job, oldest job first. In an ordered queue it yields only
// the first unfinished record of all, and nothing while that one is not ready.
func (s *State) ListNextRecords(q *Queue, p *Partition) iter.Seq[NextRecord] {
	return func(yield func(NextRecord) bool) {
		if q.Settings.GetOrdered() {
			if next := s.FindFirstSubmitted(p); next.ReadyCount > 0 {
				yield(next)
			}
			return
		}
		for _, id := range p.Jobs {
			if j := s.jobs[id]; j != nil && j.IsOpen() {
				if next := s.peekBacklog(j, p); next.ReadyCount > 0 && !yield(next) {
					return
				}
			}
		}
	}
}

// FindFirstSubmitted returns the head of a partition's backlogs that was committed first, ready or not.
func (s *State) FindFirstSubmitted(p *Partition) NextRecord {
	var submitted, added NextRecord
	for _, id := range p.Jobs {
		if submitted.Job != nil && id > submitted.Job.CommitOrder.LastJob {
			break // the remaining jobs were created after that commit
		}
		j := s.jobs[id]
		if j == nil || !j.IsOpen() {
			continue
		}
		switch next := s.peekBacklog(j, p); {
		case next.Job == nil:
		case j.Standing:
			added = next
		case submitted.Job == nil || j.CommitOrder.Sequence < submitted.Job.CommitOrder.Sequence:
			submitted = next
		}
	}
	if submitted.Job == nil || added.Job != nil && added.Row <= submitted.Job.CommitOrder.StandingRowCount {
		return added
	}
	return submitted
}

// assignCommitOrder positions a job after the queue's other committed jobs and its added records so far.
func (m *Machine) assignCommitOrder(j *Job) {
	q := j.Queue
	q.LastCommitSequence++
	j.CommitOrder = &leasepb.CommitOrder{Sequence: q.LastCommitSequence, LastJob: m.counters.LastJob}
	if standing := m.jobs[q.StandingJob]; standing != nil {
		j.CommitOrder.StandingRowCount = standing.Counts.Total
	}
}

// setBlocker makes a failed row block its partition, unless another already does.
func (m *Machine) setBlocker(j *Job, b *backlog, row int64) {
	p := b.partition
	if p.BlockingJob == 0 || m.getCommittedJob(p.BlockingJob) == nil {
		p.BlockingJob, p.BlockingRow, b.BlockingRow = j.Id, row, row
		m.markPartitionDirty(p)
		m.kv.Set(p.encodeKey(blockedPartitionPrefix), nil)
	}
}

// clearBlocker ends the block of a partition by one of a job's rows.
func (m *Machine) clearBlocker(j *Job, b *backlog) {
	b.BlockingRow = 0
	if p := b.partition; p.BlockingJob == j.Id {
		p.BlockingJob, p.BlockingRow = 0, 0
		m.markPartitionDirty(p)
		m.kv.Delete(p.encodeKey(blockedPartitionPrefix))
	}
}

func (m *Machine) addPartitionJob(p *Partition, job uint64) {
	index, _ := slices.BinarySearch(p.Jobs, job)
	p.Jobs = slices.Insert(p.Jobs, index, job)
	m.markPartitionDirty(p)
}

// removePartitionJob deletes a partition with its last job, once its rate and hold no longer apply.
func (m *Machine) removePartitionJob(p *Partition, job uint64) {
	index, _ := slices.BinarySearch(p.Jobs, job)
	p.Jobs = slices.Delete(p.Jobs, index, index+1)
	switch expiry := p.getExpiryTime(); {
	case expiry <= m.now.Wall:
		m.deletePartition(p)
		return
	case expiry != Never:
		m.kv.Set(p.encodeKey(string(key(partitionExpiryPrefix).withNumber(expiry))), nil)
		m.counters.NextPartitionExpiry = min(expiry, m.GetNextPartitionExpiry())
	}
	m.markPartitionDirty(p)
}

func (p *Partition) getExpiryTime() int64 {
	if len(p.Jobs) > 0 {
		return Never
	}
	return max(p.HoldUntil, p.LastStartAt+p.StartInterval)
}

// GetNextPartitionExpiry returns the wall time from which an ExpirePartitions command has work, or Never.
func (s *State) GetNextPartitionExpiry() int64 {
	if s.counters.NextPartitionExpiry == 0 {
		return Never
	}
	return s.counters.NextPartitionExpiry
}

// expirePartitions deletes one step's worth of the empty partitions that were kept for a rate or a hold.
func (m *Machine) expirePartitions() {
	prefix, visitedCount := key(partitionExpiryPrefix), 0
	low := prefix.withNumber(m.counters.NextPartitionExpiry)
	m.counters.NextPartitionExpiry = 0
	m.scanRange(low, prefix.getUpperBound(), func(k key, _ []byte) bool {
		if expiry := k[:len(low)].decodeLastNumber(); expiry > m.now.Wall || visitedCount == maxStepCost {
			m.counters.NextPartitionExpiry = expiry
			return false
		}
		queue, rest := k[len(low):].cutString()
		partitionKey, _ := rest.cutString()
		if p := m.GetPartition(PartitionID{queue, partitionKey}); p != nil && p.getExpiryTime() <= m.now.Wall {
			m.deletePartition(p)
		}
		m.kv.Delete(k)
		visitedCount++
		return true
	})
}
