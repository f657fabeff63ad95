package lease

import (
	"iter"

	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// A RowRange is consecutive rows with one status: a single tracked row, or any number of untracked ones.
type RowRange struct {
	First, Last int64
	Status      pb.RecordStatus
	Tracked     *leasepb.Row
	// Deleted records count as done.
	Deleted bool
}

// GetCost returns the cost of scanning the range without reading its chunks, in the units of Record.GetCost.
func (r RowRange) GetCost() int { return getRowCost(r.Tracked) }

func getRowCost(r *leasepb.Row) int {
	return Record{Tracked: r, base: r.GetBase(), Result: r.GetResult()}.GetCost()
}

// ScanRowRanges yields the rows from firstRow to lastRow in order. It reads only the tracked ones from disk.
func (s *State) ScanRowRanges(j *Job, firstRow, lastRow int64) iter.Seq[RowRange] {
	return func(yield func(RowRange) bool) {
		nextRow, lastRow := max(firstRow, 1), min(lastRow, j.Counts.Total)
		lastLeasedRow := j.LeasedThroughRow
		if j.IsPartitioned {
			lastLeasedRow = j.AdmittedThroughRow
		}
		leasedRows := s.getUntrackedLeasedRows(j, nextRow, min(lastRow, lastLeasedRow)+1)
		yieldUntrackedThrough := func(limitRow int64) bool {
			for nextRow <= limitRow {
				untracked := s.getImplicitRange(j, nextRow, leasedRows)
				untracked.Last = min(untracked.Last, limitRow)
				nextRow = untracked.Last + 1
				if !yield(untracked) {
					return false
				}
			}
			return true
		}
		for r := range s.scanTrackedRows(j, nextRow, lastRow) {
			isDeleted := r.Deleted || r.Status == Done && j.isTrackNone()
			if !yieldUntrackedThrough(r.rowNumber-1) || !yield(RowRange{r.rowNumber, r.rowNumber, j.getEffectiveStatus(r.Status), r.Row, isDeleted}) {
				return
			}
			nextRow = r.rowNumber + 1
		}
		yieldUntrackedThrough(lastRow)
	}
}

// getUntrackedLeasedRows returns the untracked rows in [firstRow, endRow) that are leased.
// For a cancelled job it returns all that were leased at the cancellation.
func (s *State) getUntrackedLeasedRows(j *Job, firstRow, endRow int64) (rows RowSet) {
	if firstRow >= endRow {
		return nil
	}
	if j.State == JobCancelled {
		revoked := new(leasepb.Part)
		s.readMessage(encodeDataPrefix(j.Id, revokedRowsKind), revoked)
		return revoked.Untracked
	}
	for _, part := range j.partsByFence {
		rows = rows.withSet(RowSet(part.Untracked).Intersect(firstRow, endRow))
	}
	return rows
}

// getImplicitRange returns a range from firstRow that has one implicit status. It ignores tracked rows.
func (s *State) getImplicitRange(j *Job, firstRow int64, leasedRows RowSet) RowRange {
	lastRow := j.LeasedThroughRow
	switch {
	case firstRow <= j.DeletedThroughRow:
		return RowRange{First: firstRow, Last: j.DeletedThroughRow, Status: Done, Deleted: true}
	case firstRow > j.AdmittedThroughRow:
		return RowRange{First: firstRow, Last: j.Counts.Total, Status: j.getEffectiveStatus(Waiting)}
	case firstRow > j.LeasedThroughRow:
		runEnd, isConsumed := s.findConsumedRun(j, firstRow)
		if lastRow = min(runEnd, j.AdmittedThroughRow); !isConsumed {
			return RowRange{First: firstRow, Last: lastRow, Status: j.getEffectiveStatus(Ready)}
		}
	}
	r := RowRange{First: firstRow, Last: lastRow, Status: Done, Deleted: j.isTrackNone()}
	nextBoundaryIndex := leasedRows.countBoundariesThrough(firstRow)
	if nextBoundaryIndex < len(leasedRows) {
		r.Last = min(lastRow, leasedRows[nextBoundaryIndex]-1)
	}
	if isLeased := nextBoundaryIndex%2 == 1; isLeased {
		r.Status, r.Deleted = j.getEffectiveStatus(Leased), false
	}
	return r
}

// getEffectiveStatus returns Cancelled for an unfinished record of a cancelled job, and otherwise storedStatus.
func (j *Job) getEffectiveStatus(storedStatus pb.RecordStatus) pb.RecordStatus {
	if j.State == JobCancelled && storedStatus < Done {
		return Cancelled
	}
	return storedStatus
}

// ScanReadyQueue yields the sequence number and row of each record in readyQueue, from firstSequenceNumber.
func (s *State) ScanReadyQueue(j *Job, readyQueue leasepb.ReadyQueue, firstSequenceNumber uint64) iter.Seq2[uint64, int64] {
	return func(yield func(uint64, int64) bool) {
		head := j.ReadyQueues[readyQueue]
		if head.Count == 0 {
			return
		}
		prefix := j.encodeReadyQueuePrefix(readyQueue)
		s.scanRange(prefix.withID(max(firstSequenceNumber, uint64(head.SortKey))), prefix.getUpperBound(), func(k key, value []byte) bool {
			row, _ := key(value).decodeLastPair()
			return yield(k.decodeLastID(), row)
		})
	}
}

// FindReadyRow returns the row of any ready record of j, or 0 if a bounded search finds none.
func (s *State) FindReadyRow(j *Job) int64 {
	for readyQueue := range j.ReadyQueues {
		for _, row := range s.ScanReadyQueue(j, leasepb.ReadyQueue(readyQueue), 0) {
			return row
		}
	}
	for r := range s.ScanRowRanges(j, j.LeasedThroughRow+1, min(j.AdmittedThroughRow, j.LeasedThroughRow+maxStepCost)) {
		if r.Status == Ready {
			return r.First
		}
	}
	return 0
}
