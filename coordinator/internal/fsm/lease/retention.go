package lease

import (
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
)

// A job that retains done records for a limited time, or not at all, deletes its chunks
// in row order. Untracked rows have no timestamp, so the job records checkpoints: a
// time, and the row up to which all untracked rows were done by then. A tracked record
// that must outlive its chunk is copied into its Row. Once it is done it enters the retention
// timer with its completion time, not a due time, so that a change of retention applies to it.
//
// An unfinished untracked row blocks every checkpoint: one in a long lease, or a ready
// one that no filter matches. After a whole checkpoint interval it is a straggler, and
// becomes tracked so that its chunk can be deleted.

const (
	checkpointsPerRetention = 16
	maxDeletedChunksPerStep = 64
)

// getRecordRetention returns how long a done record is retained, unless that is as long as its job.
func (j *Job) getRecordRetention() (retentionNanos int64, hasRetention bool) {
	if j.isTrackNone() {
		return 0, true
	}
	retentionNanos = toNanos(j.Settings.Retain)
	return retentionNanos, j.Standing && retentionNanos > 0
}

// getNextRetentionTime returns when stepRetention next has work, or Never.
func (j *Job) getNextRetentionTime() int64 {
	retentionNanos, hasRetention := j.getRecordRetention()
	if !hasRetention || j.State == Uploading {
		return Never
	}
	nextTime := j.getNextCheckpointTime(retentionNanos)
	if doneAt := j.getNextDueTime(leasepb.Timer_TIMER_RETAIN); doneAt != Never {
		nextTime = min(nextTime, doneAt+retentionNanos)
	}
	if checkpoint := j.getPendingCheckpoint(); checkpoint != nil {
		nextTime = min(nextTime, checkpoint.CreatedAt+retentionNanos)
	}
	return nextTime
}

// getPendingCheckpoint returns the oldest checkpoint whose chunks are not yet deleted, or nil.
// The first of RetentionCheckpoints is the newest one whose chunks are.
func (j *Job) getPendingCheckpoint() *leasepb.RetentionCheckpoint {
	if len(j.RetentionCheckpoints) < 2 {
		return nil
	}
	return j.RetentionCheckpoints[1]
}

func (j *Job) getNextCheckpointTime(retentionNanos int64) int64 {
	var newest *leasepb.RetentionCheckpoint
	if n := len(j.RetentionCheckpoints); n > 0 {
		newest = j.RetentionCheckpoints[n-1]
	}
	if newest.GetLastRow() == j.getCheckpointTargetRow() || j.State == JobCancelled {
		return Never
	}
	return newest.GetCreatedAt() + max(retentionNanos/checkpointsPerRetention, int64(time.Second))
}

// getCheckpointTargetRow returns the row that checkpoints must reach to cover every done record.
func (j *Job) getCheckpointTargetRow() int64 {
	return max(j.LeasedThroughRow, min(j.LastOutOfOrderRow, j.AdmittedThroughRow))
}

// stepRetention deletes expired rows and chunks, and adds a checkpoint if one is due.
func (m *Machine) stepRetention(j *Job) {
	retentionNanos, _ := j.getRecordRetention()
	m.processDueRows(j, leasepb.Timer_TIMER_RETAIN, m.now.Wall-retentionNanos, maxStepCost, m.deleteRow)
	if j.getNextCheckpointTime(retentionNanos) <= m.now.Wall && m.trackStragglers(j) {
		m.addCheckpoint(j)
	}
	checkpoint := j.getPendingCheckpoint()
	if checkpoint != nil && checkpoint.CreatedAt+retentionNanos <= m.now.Wall && m.deleteChunksThrough(j, checkpoint.LastRow) {
		j.RetentionCheckpoints = j.RetentionCheckpoints[1:]
	}
}

// trackStragglers tracks the unfinished rows up to StragglerLimitRow, and reports whether it finished within one step.
func (m *Machine) trackStragglers(j *Job) (isComplete bool) {
	cost := 0
	for _, fence := range slices.Sorted(maps.Keys(j.partsByFence)) {
		for row := range RowSet(j.partsByFence[fence].Untracked).Intersect(1, j.StragglerLimitRow+1).All() {
			if cost >= maxStepCost {
				return false
			}
			m.writeRow(m.trackLeasedRow(j, fence, row))
			cost++
		}
	}
	for lastRow := min(j.StragglerLimitRow, j.AdmittedThroughRow); j.LeasedThroughRow < lastRow; {
		if cost >= maxStepCost {
			return false
		}
		r, isTracked := m.readTrackedRow(j, j.LeasedThroughRow+1)
		if !isTracked && m.isUnleased(j, r.rowNumber) {
			r = m.trackUnleasedRow(j, r.rowNumber)
			m.enqueueRow(r, leasepb.ReadyQueue_READY_QUEUE_RETRY)
			m.writeRow(r)
		}
		j.LeasedThroughRow++
		j.TrackedAdmittedCount--
		cost += m.getRewriteCost(r)
	}
	return true
}

func (m *Machine) addCheckpoint(j *Job) {
	if m.version >= Version2 {
		j.StragglerLimitRow = j.getCheckpointTargetRow()
	}
	if len(j.RetentionCheckpoints) == 0 {
		j.RetentionCheckpoints = append(j.RetentionCheckpoints, new(leasepb.RetentionCheckpoint))
	}
	checkpoint := &leasepb.RetentionCheckpoint{CreatedAt: m.now.Wall, LastRow: j.LeasedThroughRow}
	for _, part := range j.partsByFence {
		if len(part.Untracked) > 0 {
			checkpoint.LastRow = min(checkpoint.LastRow, part.Untracked[0]-1)
		}
	}
	j.RetentionCheckpoints = append(j.RetentionCheckpoints, checkpoint)
}

// deleteChunksThrough deletes the chunks that end at or before lastRow, and reports whether it finished within one step.
func (m *Machine) deleteChunksThrough(j *Job, lastRow int64) (isComplete bool) {
	firstRow, cost := j.DeletedThroughRow+1, 0
	for chunkCount := 0; chunkCount < maxDeletedChunksPerStep && cost < maxStepCost; chunkCount++ {
		chunkEnd := m.seekChunkEnd(j.Id, j.DeletedThroughRow+1)
		if isComplete = chunkEnd == 0 || chunkEnd > lastRow; isComplete {
			break
		}
		cost += m.advanceDeletedRow(j, m.limitRangeCost(j, j.DeletedThroughRow+1, chunkEnd))
	}
	if endRow := j.DeletedThroughRow + 1; endRow > firstRow {
		kinds := []byte{recordChunkKind, resultChunkKind}
		if j.IsPartitioned {
			kinds = append(kinds, keyChunkKind)
		}
		for _, kind := range kinds {
			m.kv.DeleteRange(encodeChunkKey(j.Id, kind, firstRow), encodeChunkKey(j.Id, kind, endRow))
		}
		m.events.FreedBytes += max(1, j.Bytes/j.Counts.Total) * (endRow - firstRow)
	}
	return isComplete
}

// advanceDeletedRow raises DeletedThroughRow to lastRow. It copies each tracked
// record from its chunk into its Row, and removes the untracked ones from the indexes.
func (m *Machine) advanceDeletedRow(j *Job, lastRow int64) (cost int) {
	firstRow := j.DeletedThroughRow + 1
	var trackedRows RowSet
	for r := range m.scanTrackedRows(j, firstRow, lastRow) {
		trackedRows = trackedRows.With(r.rowNumber, r.rowNumber+1)
		cost += m.getRewriteCost(r)
		if r.Deleted {
			m.kv.Delete(j.encodeRowKey(r.rowNumber))
			continue
		}
		record := m.readRecord(j, r.rowNumber, r.Row)
		r.Base, r.Line = record.base, record.Line
		if r.Status == Done {
			m.setTimer(r, leasepb.Timer_TIMER_RETAIN, r.Timestamp)
		}
		m.writeMessage(j.encodeRowKey(r.rowNumber), r.Row)
	}
	for row := firstRow; row <= lastRow && len(j.Queue.Settings.Indexes) > 0; row++ {
		if !trackedRows.Contains(row) {
			m.unindexRecord(j, row, m.readRecord(j, row, nil).base)
			cost++
		}
	}
	j.DeletedThroughRow = lastRow
	return cost
}
