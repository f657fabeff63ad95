package lease

import (
	"iter"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/coordinator/internal/fsm/codec"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// A trackedRow is a tracked record that a command is modifying. Some statuses have a
// secondary entry (in a ready queue, a timer, an error group or a backlog), which setRowStatus
// removes. Changes are not stored until the caller calls writeRow.
type trackedRow struct {
	*leasepb.Row
	job       *Job
	rowNumber int64
}

func (j *Job) newTrackedRow(row int64, status pb.RecordStatus) trackedRow {
	return trackedRow{&leasepb.Row{Status: status}, j, row}
}

// readTrackedRow returns the stored Row of a record, or an empty one if the record is untracked.
func (s *State) readTrackedRow(j *Job, row int64) (r trackedRow, isTracked bool) {
	r = trackedRow{new(leasepb.Row), j, row}
	return r, s.readMessage(j.encodeRowKey(row), r.Row)
}

// scanTrackedRows yields the tracked rows from firstRow to lastRow.
func (s *State) scanTrackedRows(j *Job, firstRow, lastRow int64) iter.Seq[trackedRow] {
	return func(yield func(trackedRow) bool) {
		s.scanRange(j.encodeRowKey(firstRow), j.encodeRowKey(lastRow+1), func(k key, value []byte) bool {
			return yield(trackedRow{codec.Decode(value, new(leasepb.Row)), j, k.decodeLastNumber()})
		})
	}
}

// trackRow returns the Row of an existing record. For an untracked record it creates one from the implicit status.
func (m *Machine) trackRow(j *Job, row int64) trackedRow {
	if r, isTracked := m.readTrackedRow(j, row); isTracked {
		return r
	}
	if m.isUnleased(j, row) {
		return m.trackUnleasedRow(j, row)
	}
	for fence, part := range j.partsByFence {
		if RowSet(part.Untracked).Contains(row) {
			return m.trackLeasedRow(j, fence, row)
		}
	}
	r := j.newTrackedRow(row, Done)
	r.Timestamp, r.Result = m.now.Wall, m.readUntrackedResult(j, row)
	return r
}

// trackLeasedRow creates the Row of an untracked record that the lease with fence holds.
func (m *Machine) trackLeasedRow(j *Job, fence uint64, row int64) trackedRow {
	part := j.partsByFence[fence]
	part.Untracked = RowSet(part.Untracked).Without(row, row+1)
	part.Tracked = RowSet(part.Tracked).With(row, row+1)
	m.dirtyLeases[fence] = struct{}{}
	return j.newTrackedRow(row, Leased)
}

// trackUnleasedRow creates the Row of an untracked record after LeasedThroughRow. It does not add it to a ready queue.
func (m *Machine) trackUnleasedRow(j *Job, row int64) trackedRow {
	r := j.newTrackedRow(row, Ready)
	if row > j.AdmittedThroughRow {
		r.Status = Waiting
		j.TrackedWaitingCount++
	} else {
		j.TrackedAdmittedCount++
	}
	if j.IsPartitioned {
		m.consumeUntrackedRow(r)
	}
	return r
}

// writeRow stores r, or makes it untracked again if it is done and holds nothing that its row number does not imply.
func (m *Machine) writeRow(r trackedRow) {
	j := r.job
	m.queueInBacklog(r)
	isRedundant := r.Status == Done && r.rowNumber <= j.LeasedThroughRow && r.rowNumber > j.DeletedThroughRow &&
		proto.Size(r.Row) == proto.Size(&leasepb.Row{Status: Done, Timestamp: r.Timestamp})
	if _, hasRetention := j.getRecordRetention(); isRedundant && !hasRetention {
		m.kv.Delete(j.encodeRowKey(r.rowNumber))
	} else {
		m.writeMessage(j.encodeRowKey(r.rowNumber), r.Row)
	}
}

// setRowStatus changes the status of r, and removes the secondary entry of its old status.
func (m *Machine) setRowStatus(r trackedRow, status pb.RecordStatus) {
	j := r.job
	switch {
	case r.Status == Ready && r.SequenceNumber != 0:
		m.kv.SingleDelete(j.encodeReadyQueuePrefix(r.ReadyQueue).withID(r.SequenceNumber))
		j.ReadyQueues[r.ReadyQueue].Count--
	case r.Status == Delayed || r.Timer == leasepb.Timer_TIMER_RETAIN:
		m.kv.SingleDelete(r.encodeTimerKey())
		j.Timers[r.Timer].Count--
	case r.Status == Failed:
		m.removeFromErrorGroup(r)
	}
	m.moveTrackedInBacklog(r, status)
	j.moveCounts(r.Status, status, 1)
	r.Status, r.Timestamp = status, m.now.Wall
	r.ReadyQueue, r.SequenceNumber, r.Timer = 0, 0, 0
}

// enqueueRow sets r to Ready, at the back of readyQueue. A row that was
// lost with an agent goes to the suspect or isolated queue instead.
func (m *Machine) enqueueRow(r trackedRow, readyQueue leasepb.ReadyQueue) {
	m.setRowStatus(r, Ready)
	if r.AgentLossCount > 1 {
		readyQueue = leasepb.ReadyQueue_READY_QUEUE_ISOLATED
	} else if r.AgentLossCount == 1 {
		readyQueue = leasepb.ReadyQueue_READY_QUEUE_SUSPECT
	}
	j := r.job
	j.LastSequenceNumber++
	r.ReadyQueue, r.SequenceNumber = readyQueue, j.LastSequenceNumber
	j.ReadyQueues[readyQueue].addEntry(int64(r.SequenceNumber), 0)
	m.kv.Set(j.encodeReadyQueuePrefix(readyQueue).withID(r.SequenceNumber), key(nil).withNumber(r.rowNumber).withNumber(j.AdmittedThroughRow))
}

// resetForRetry gives r a new set of attempts and stores it. It becomes ready through admission, subject to the watermark.
func (m *Machine) resetForRetry(r trackedRow) {
	if r.job.State == Finished {
		r.job.State, r.job.RecentOutcomes = Running, nil
	}
	r.FailureCount, r.AgentLossCount, r.LastFailedHolder = 0, 0, ""
	m.delayRow(r, leasepb.Timer_TIMER_DELAY, 0)
	m.writeRow(r)
}

func (m *Machine) setRowDone(r trackedRow) {
	m.setRowStatus(r, Done)
	if j := r.job; m.version >= Version2 && j.Standing && r.rowNumber > j.LeasedThroughRow {
		j.LastOutOfOrderRow = max(j.LastOutOfOrderRow, r.rowNumber)
	}
}

// completeRow sets r to Done and stores it.
func (m *Machine) completeRow(r trackedRow) {
	m.setRowDone(r)
	if r.rowNumber <= r.job.DeletedThroughRow {
		m.setTimer(r, leasepb.Timer_TIMER_RETAIN, r.Timestamp)
	}
	m.writeRow(r)
}

// deleteRow counts r as done and deletes its record. While its chunk exists, a tombstone Row hides the record.
func (m *Machine) deleteRow(r trackedRow) {
	j := r.job
	m.setRowDone(r)
	if len(j.Queue.Settings.Indexes) > 0 {
		m.unindexRecord(j, r.rowNumber, m.readRecord(j, r.rowNumber, r.Row).JSON())
	}
	m.deleteHistory(r)
	if r.rowNumber <= j.DeletedThroughRow {
		m.kv.Delete(j.encodeRowKey(r.rowNumber))
		m.events.FreedBytes += int64(len(r.Base) + len(r.Saved))
	} else {
		m.writeMessage(j.encodeRowKey(r.rowNumber), &leasepb.Row{Status: Done, Deleted: true})
	}
}
