package lease

import (
	"iter"
)

// ScanBacklogKeys yields the partition keys for which a job has a backlog, in order, starting after a key.
func (s *State) ScanBacklogKeys(j *Job, after string) iter.Seq[string] {
	return s.scanPartitionKeys(encodeDataPrefix(j.Id, backlogKind), after)
}

// ScanQueueKeys yields a queue's partition keys, in order, starting after a key.
func (s *State) ScanQueueKeys(q *Queue, after string) iter.Seq[string] {
	return s.scanPartitionKeys(key(partitionPrefix).withString(q.Name), after)
}

// ScanBlockedKeys is ScanQueueKeys for the keys that have a blocking record. IsBlocked tells whether it still applies.
func (s *State) ScanBlockedKeys(q *Queue, after string) iter.Seq[string] {
	return s.scanPartitionKeys(key(blockedPartitionPrefix).withString(q.Name), after)
}

// HasBlockedKeys reports whether ScanBlockedKeys yields any key.
func (s *State) HasBlockedKeys(q *Queue) bool {
	prefix := key(blockedPartitionPrefix).withString(q.Name)
	return s.kv.Seek(prefix, prefix.getUpperBound()) != nil
}

func (s *State) scanPartitionKeys(prefix key, after string) iter.Seq[string] {
	return func(yield func(string) bool) {
		s.scanRange(prefix.withString(after).getUpperBound(), prefix.getUpperBound(), func(k key, _ []byte) bool {
			partitionKey, _ := k[len(prefix):].cutString()
			return yield(partitionKey)
		})
	}
}

// ListLeasedPartitions yields the partitions of all queues that have leased records, in no order.
func (s *State) ListLeasedPartitions() iter.Seq[PartitionID] {
	return func(yield func(PartitionID) bool) {
		for id, p := range s.partitionCache.partitions {
			if p.LeasedCount > 0 && !yield(id) {
				return
			}
		}
	}
}

// CountUnfinishedInJob returns how many records of a key a job has left.
func (s *State) CountUnfinishedInJob(j *Job, partitionKey string) int64 {
	if b := s.getBacklog(backlogID{j.Id, partitionKey}); b != nil {
		return b.UnfinishedCount
	}
	return 0
}

// PartitionCounts are the unfinished records of a partition, by status.
type PartitionCounts struct{ Ready, Leased, Delayed int64 }

// CountPartitionRecords sums a partition's backlogs in the open jobs. It takes time proportional to len(p.Jobs).
func (s *State) CountPartitionRecords(p *Partition) PartitionCounts {
	counts := PartitionCounts{Leased: p.LeasedCount}
	for _, id := range p.Jobs {
		if j := s.jobs[id]; j != nil && j.IsOpen() {
			b := s.getBacklog(backlogID{id, p.Key})
			counts.Ready, counts.Delayed = counts.Ready+b.UnfinishedCount-b.DelayedCount, counts.Delayed+b.DelayedCount
		}
	}
	counts.Ready -= counts.Leased
	return counts
}

// GetLocalityHint returns one of a partition's next untracked rows if that needs no read, and otherwise zeros.
func (p *Partition) GetLocalityHint() (jobID uint64, row int64) {
	if b := p.lastBacklog; b != nil && len(b.HeadRows) > 0 {
		return b.job, b.HeadRows[0]
	}
	return 0, 0
}
