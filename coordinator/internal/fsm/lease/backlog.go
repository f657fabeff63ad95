package lease

import (
	"bytes"
	"slices"

	"github.com/sluice/sluice/coordinator/internal/fsm/codec"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
)

// backlogPageRows is the number of untracked rows in a backlog's head, in its tail and in each page between them.
const backlogPageRows = 64

type backlogID struct {
	job          uint64
	partitionKey string
}

func (id backlogID) encodeKey(kind byte) key {
	return encodeDataPrefix(id.job, kind).withString(id.partitionKey)
}

// A backlog holds the unfinished records of one key in one job, in the order in which they are to run.
//
// Untracked rows form an ascending list whose two ends are stored in the backlog itself, so appending and leasing need no
// other key. Each queued tracked row has a key of its own, sorted by its position.
type backlog struct {
	leasepb.Backlog
	backlogID
	// partition is set while the backlog is cached.
	partition *Partition
	isDirty   bool
}

func (m *Machine) pushUntrackedRow(b *backlog, row int64) {
	if b.UntrackedCount++; b.PageCount == 0 && len(b.TailRows) == 0 && len(b.HeadRows) < backlogPageRows {
		b.HeadRows = append(b.HeadRows, row)
		return
	}
	if b.TailRows = append(b.TailRows, row); len(b.TailRows) == backlogPageRows {
		m.writeMessage(b.encodeKey(backlogPageKind).withNumber(row), &leasepb.BacklogPage{Rows: b.TailRows})
		b.TailRows, b.PageCount = b.TailRows[:0], b.PageCount+1
	}
}

// removeUntrackedRow removes a row that the list contains. HeadRows is empty only if the list is.
func (m *Machine) removeUntrackedRow(b *backlog, row int64) {
	b.UntrackedCount--
	switch {
	case row == b.HeadRows[0]:
		b.HeadRows = b.HeadRows[1:]
	case row <= b.HeadRows[len(b.HeadRows)-1]:
		b.HeadRows = removeRow(b.HeadRows, row)
	case len(b.TailRows) > 0 && row >= b.TailRows[0]:
		b.TailRows = removeRow(b.TailRows, row)
	default:
		pageKey, rows := m.readBacklogPage(b, row)
		m.writeBacklogPage(b, pageKey, removeRow(rows, row))
	}
	switch {
	case len(b.HeadRows) > 0:
	case b.PageCount > 0:
		pageKey, rows := m.readBacklogPage(b, row)
		m.writeBacklogPage(b, pageKey, nil)
		b.HeadRows = rows
	default:
		b.HeadRows, b.TailRows = b.TailRows, nil
	}
}

func removeRow(rows []int64, row int64) []int64 {
	index, _ := slices.BinarySearch(rows, row)
	return slices.Delete(rows, index, index+1)
}

// readBacklogPage returns the first page whose key is at or after a row.
func (s *State) readBacklogPage(b *backlog, row int64) (pageKey key, rows []int64) {
	prefix := b.encodeKey(backlogPageKind)
	s.scanRange(prefix.withNumber(row), prefix.getUpperBound(), func(k key, value []byte) bool {
		pageKey, rows = slices.Clone(k), codec.Decode(value, new(leasepb.BacklogPage)).Rows
		return false
	})
	return pageKey, rows
}

func (m *Machine) writeBacklogPage(b *backlog, pageKey key, rows []int64) {
	if len(rows) > 0 {
		m.writeMessage(pageKey, &leasepb.BacklogPage{Rows: rows})
		return
	}
	m.kv.Delete(pageKey)
	b.PageCount--
}

// getBacklogPosition returns where a tracked row is queued, or nil if it is not. A position is the last untracked row
// that runs before it, a sequence number, and the row.
//
// In an ordered queue a row keeps its position until it finishes. Otherwise only ready rows are queued, as in their
// job: retries first, and released rows behind those that were ready before.
func getBacklogPosition(r trackedRow) key {
	switch {
	case r.Status == Leased || r.Status >= Done:
		return nil
	case r.job.IsOrdered:
		return key(nil).withNumber(r.rowNumber).withID(0).withNumber(r.rowNumber)
	case r.Status != Ready:
		return nil
	case r.ReadyQueue == leasepb.ReadyQueue_READY_QUEUE_RELEASED:
		return key(nil).withNumber(r.job.Counts.Total).withID(r.SequenceNumber).withNumber(r.rowNumber)
	}
	return key(nil).withNumber(0).withID(r.SequenceNumber).withNumber(r.rowNumber)
}

func (m *Machine) queueTrackedRow(b *backlog, position key) {
	if b.TrackedCount++; b.TrackedCount == 1 || bytes.Compare(position, b.FirstPosition) < 0 {
		b.FirstPosition = position
	}
	m.kv.Set(b.encodeKey(backlogRowKind).withBytes(position), nil)
}

func (m *Machine) unqueueTrackedRow(b *backlog, position key) {
	m.kv.Delete(b.encodeKey(backlogRowKind).withBytes(position))
	if b.TrackedCount--; b.TrackedCount == 0 {
		b.FirstPosition = nil
	} else if bytes.Equal(position, b.FirstPosition) {
		prefix := b.encodeKey(backlogRowKind)
		b.FirstPosition = slices.Clone(m.kv.Seek(prefix.withBytes(position), prefix.getUpperBound())[len(prefix):])
	}
}

// peekBacklog returns the first record in a job's backlog for a key. Its Job is nil if there is none, and its
// ReadyCount is 0 if it is not ready.
func (s *State) peekBacklog(j *Job, p *Partition) NextRecord {
	b := p.lastBacklog
	if b == nil || b.job != j.Id {
		b = s.getBacklog(backlogID{j.Id, p.Key})
	}
	if b == nil || b.UntrackedCount+b.TrackedCount == 0 {
		return NextRecord{}
	}
	next := NextRecord{Job: j, ReadyQueue: leasepb.ReadyQueue_READY_QUEUE_RELEASED, ReadyCount: b.UntrackedCount + b.TrackedCount}
	if position := key(b.FirstPosition); b.TrackedCount == 0 || b.UntrackedCount > 0 && b.HeadRows[0] <= position[:8].decodeLastNumber() {
		next.Row = b.HeadRows[0]
		return next
	}
	r, _ := s.readTrackedRow(j, key(b.FirstPosition).decodeLastNumber())
	next.Row, next.ReadyQueue, next.tracked = r.rowNumber, r.ReadyQueue, r.Row
	if r.Status != Ready {
		next.ReadyCount = 0
	}
	return next
}
