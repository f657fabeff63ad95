package lease

import (
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/internal/protocol/limits"
)

const (
	// maxInlineBytes ends a grant once the fields that its reply carries for tracked rows reach this size.
	maxInlineBytes = 1 << 20
	// maxSkippedRows bounds the tracked rows that a grant skips in its search for untracked ones.
	maxSkippedRows = 1 << 16
)

// A leaseBuilder selects the records of a new lease.
type leaseBuilder struct {
	*Machine
	command     *leasepb.Grant
	lease       *leasepb.Lease
	reply       *leasepb.Reply
	inlineBytes int

	// The job of the current selection, its part of the lease, and how many more records it may add.
	job            *Job
	part           *leasepb.Part
	remainingCount int64
}

// grantLease creates one lease of ready records within the limits, or none if there is no such record.
func (m *Machine) grantLease(c *leasepb.Grant, reply *leasepb.Reply) {
	// The loss of an isolated lease uses an attempt, so isolation must hold even if the scheduler's prediction was wrong.
	if leases := m.GetAgentLeases(c.Agent); leases.IsolatedCount > 0 || c.Isolated && leases.CountRecords() > 0 {
		return
	}
	b := leaseBuilder{Machine: m, command: c, reply: reply, lease: &leasepb.Lease{
		Deadline: m.now.Clock + c.Duration, Duration: c.Duration,
		Agent: c.Agent, Holder: c.Holder, Queue: c.Queue, Isolated: c.Isolated,
	}}
	// Replay depends on this limit, so changing it requires a new command version.
	remainingCount := int64(min(c.Count, limits.MaxLeaseRecords))
	for _, selection := range c.Selections {
		if j := m.jobs[selection.Job]; j != nil && j.IsOpen() && remainingCount > 0 {
			remainingCount -= b.addSelection(j, selection, min(remainingCount, int64(selection.Count)))
		}
	}
	if len(b.lease.Parts) == 0 {
		return
	}
	m.counters.LastFence++
	b.lease.Fence, reply.Fence = m.counters.LastFence, m.counters.LastFence
	m.registerLease(b.lease)
	m.dirtyLeases[reply.Fence] = struct{}{}
}

// addSelection leases up to maxCount records of j.
func (b *leaseBuilder) addSelection(j *Job, selection *leasepb.Selection, maxCount int64) (leasedCount int64) {
	wall, queueSlots := b.now.Wall, int(b.command.QueueSlots)
	maxCount = min(maxCount, j.GetQuota(wall, queueSlots).Count, j.Queue.GetQuota(wall, queueSlots).Count)
	if j.sharedCapPercent > 0 && b.version >= Version2 {
		sharedLimit, sharedCount := j.Queue.GetSharedCap(queueSlots)
		maxCount = min(maxCount, max(0, sharedLimit-sharedCount))
	}
	b.markJobChanged(j)
	b.job, b.part, b.remainingCount = j, &leasepb.Part{Job: j.Id}, maxCount
	switch {
	case j.IsPartitioned:
		b.leaseByPartition(selection.PartitionKeys)
	case len(selection.MatchedRows) > 0:
		b.leaseMatchedRows(selection.MatchedRows)
	default:
		b.leaseNextRows()
	}
	leasedCount = maxCount - b.remainingCount
	if leasedCount > 0 {
		b.lease.Parts = append(b.lease.Parts, b.part)
		b.lease.Priority = j.Settings.Priority
		j.NextStartAt = b.advanceNextStart(j.NextStartAt, j.Settings.Rate, leasedCount)
		j.Queue.NextStartAt = b.advanceNextStart(j.Queue.NextStartAt, j.Queue.Settings.Rate, leasedCount)
		b.updateJobState(j)
	}
	return leasedCount
}

// leaseNextRows leases retries first, and then the other records in the order in which they became ready.
func (b *leaseBuilder) leaseNextRows() {
	b.leaseFromReadyQueue(leasepb.ReadyQueue_READY_QUEUE_ISOLATED, endOfRows)
	b.leaseFromReadyQueue(leasepb.ReadyQueue_READY_QUEUE_SUSPECT, endOfRows)
	b.leaseFromReadyQueue(leasepb.ReadyQueue_READY_QUEUE_RETRY, endOfRows)
	b.leaseFromReadyQueue(leasepb.ReadyQueue_READY_QUEUE_RELEASED, b.job.LeasedThroughRow)
	b.leaseUntrackedRows()
	b.leaseFromReadyQueue(leasepb.ReadyQueue_READY_QUEUE_RELEASED, endOfRows)
}

// canLeaseFrom reports whether the lease can take another record from readyQueue. Only an
// agent's lease separates suspects, because any other lease uses an attempt when it expires.
func (b *leaseBuilder) canLeaseFrom(readyQueue leasepb.ReadyQueue) bool {
	c := b.command
	switch {
	case b.remainingCount == 0 || b.inlineBytes >= maxInlineBytes:
		return false
	case c.Agent == "":
		return true
	case c.Isolated || readyQueue == leasepb.ReadyQueue_READY_QUEUE_ISOLATED:
		return c.Isolated && readyQueue == leasepb.ReadyQueue_READY_QUEUE_ISOLATED
	}
	return readyQueue != leasepb.ReadyQueue_READY_QUEUE_SUSPECT || b.lease.SuspectCount < c.MaxSuspects
}

// leaseFromReadyQueue leases from the front of readyQueue. It stops at the first
// row that was enqueued when the job's AdmittedThroughRow exceeded maxAdmittedRow.
func (b *leaseBuilder) leaseFromReadyQueue(readyQueue leasepb.ReadyQueue, maxAdmittedRow int64) {
	j := b.job
	head := &j.ReadyQueues[readyQueue]
	if head.Count == 0 || !b.canLeaseFrom(readyQueue) {
		return
	}
	prefix := j.encodeReadyQueuePrefix(readyQueue)
	b.scanRange(prefix.withNumber(head.SortKey), prefix.getUpperBound(), func(k key, value []byte) bool {
		head.SortKey = k.decodeLastNumber()
		row, admittedRowAtEnqueue := key(value).decodeLastPair()
		if admittedRowAtEnqueue > maxAdmittedRow {
			return false
		}
		r, _ := b.readTrackedRow(j, row)
		if b.isReservedForOtherHolders(r) {
			return false
		}
		b.leaseTrackedRow(r)
		return head.Count > 0 && b.canLeaseFrom(readyQueue)
	})
}

// isReservedForOtherHolders reports whether r last failed on this holder, and became ready too recently to return to it.
func (b *leaseBuilder) isReservedForOtherHolders(r trackedRow) bool {
	c := b.command
	return c.AvoidLastHolderNanos > 0 && r.LastFailedHolder == c.Holder && b.now.Wall-r.Timestamp < c.AvoidLastHolderNanos
}

// leaseUntrackedRows advances LeasedThroughRow, leasing the untracked rows and skipping the tracked ones.
func (b *leaseBuilder) leaseUntrackedRows() {
	j := b.job
	if j.countUntrackedReady() == 0 || !b.canLeaseFrom(leasepb.ReadyQueue_READY_QUEUE_RELEASED) {
		return
	}
	if j.TrackedAdmittedCount > 0 {
		skippedCount := 0
		b.scanRange(j.encodeRowKey(j.LeasedThroughRow+1), j.encodeRowKey(j.AdmittedThroughRow+1), func(k key, _ []byte) bool {
			b.leaseThroughRow(k.decodeLastNumber() - 1)
			if b.remainingCount == 0 {
				return false
			}
			j.LeasedThroughRow++
			j.TrackedAdmittedCount--
			skippedCount++
			b.reply.Incomplete = skippedCount == maxSkippedRows
			return !b.reply.Incomplete
		})
	}
	if j.TrackedAdmittedCount == 0 {
		b.leaseThroughRow(j.AdmittedThroughRow)
	}
}

// leaseThroughRow leases the rows after LeasedThroughRow up to lastRow, all of which must be untracked.
func (b *leaseBuilder) leaseThroughRow(lastRow int64) {
	j := b.job
	firstRow, rowCount := j.LeasedThroughRow+1, min(b.remainingCount, lastRow-j.LeasedThroughRow)
	if rowCount == 0 {
		return
	}
	j.LeasedThroughRow += rowCount
	b.remainingCount -= rowCount
	b.addUntrackedRun(firstRow, firstRow+rowCount)
}

// addUntrackedRun adds the rows in [firstRow, endRow) to the lease and to the reply.
func (b *leaseBuilder) addUntrackedRun(firstRow, endRow int64) {
	b.job.moveCounts(Ready, Leased, endRow-firstRow)
	b.part.Untracked = RowSet(b.part.Untracked).With(firstRow, endRow)
	b.appendRun(&leasepb.Run{Job: b.job.Id, FirstRow: firstRow, Count: endRow - firstRow, Attempt: 1})
}

// leaseMatchedRows leases those of matches that have not changed since the leader evaluated its filter on them.
func (b *leaseBuilder) leaseMatchedRows(matches []*leasepb.RowVersion) {
	j := b.job
	for _, match := range matches {
		r, isTracked := b.readTrackedRow(j, match.Row)
		switch {
		case !b.canLeaseFrom(r.ReadyQueue):
		case isTracked && r.Status == Ready && r.SequenceNumber == match.SequenceNumber:
			b.leaseTrackedRow(r)
		case isTracked || match.Row <= j.LeasedThroughRow || match.Row > j.AdmittedThroughRow:
		case match.Row == j.LeasedThroughRow+1:
			b.leaseThroughRow(match.Row)
		default:
			b.leaseTrackedRow(b.trackUnleasedRow(j, match.Row))
		}
	}
}

func (b *leaseBuilder) leaseTrackedRow(r trackedRow) {
	if r.ReadyQueue == leasepb.ReadyQueue_READY_QUEUE_SUSPECT {
		b.lease.SuspectCount++
	}
	b.setRowStatus(r, Leased)
	b.writeRow(r)
	b.remainingCount--
	b.inlineBytes += len(r.Base) + len(r.Saved)
	b.part.Tracked = RowSet(b.part.Tracked).With(r.rowNumber, r.rowNumber+1)
	b.appendRun(&leasepb.Run{Job: r.job.Id, FirstRow: r.rowNumber, Count: 1, Attempt: r.FailureCount + 1, Base: r.Base, Saved: r.Saved})
}

// appendRun adds run to the reply, and coalesces it with the previous run if possible.
func (b *leaseBuilder) appendRun(run *leasepb.Run) {
	if n := len(b.reply.Runs); n > 0 {
		previous := b.reply.Runs[n-1]
		hasInlineFields := len(previous.Base)+len(previous.Saved)+len(run.Base)+len(run.Saved) > 0
		isAdjacent := previous.Job == run.Job && previous.FirstRow+previous.Count == run.FirstRow
		if isAdjacent && !hasInlineFields && previous.Attempt == run.Attempt {
			previous.Count += run.Count
			return
		}
	}
	b.reply.Runs = append(b.reply.Runs, run)
}
