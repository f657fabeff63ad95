package lease

import "github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"

// maxStepCost bounds each kind of background work in one command. A small row costs 1; see Record.GetCost.
const maxStepCost = 2048

// GetNextStepTime returns the wall time at which the job needs a Step command, or Never.
// Step commands drive all work that is time-based or too large for one command.
func (j *Job) GetNextStepTime() int64 {
	switch {
	case j.isPurged:
		return Never
	case j.Deleted || j.BulkOperation != nil || j.IsMerging() || j.NeedsIndexing() || j.HasAbandonedBacklogs():
		return 0
	}
	return min(j.getExpiryTime(), j.getNextRetentionTime(), j.GetNextReadyTime())
}

// GetNextReadyTime returns the wall time from which a Step command may make more records ready, or Never.
func (j *Job) GetNextReadyTime() int64 {
	if !j.IsOpen() {
		return Never
	}
	blockTime, delayedTime := j.getNextAdmissionTimes()
	return min(blockTime, delayedTime, j.getNextDueTime(leasepb.Timer_TIMER_BACKOFF))
}

// getExpiryTime returns when an idle upload times out or an ended job's retention expires, or Never.
func (j *Job) getExpiryTime() int64 {
	switch retentionNanos := toNanos(j.Settings.Retain); {
	case j.State == Uploading && j.IsReplaced:
		return j.ChangedAt + int64(replacedUploadIdleTimeout)
	case j.State == Uploading:
		return j.ChangedAt + int64(uploadIdleTimeout)
	case retentionNanos > 0 && !j.IsOpen():
		return j.ChangedAt + retentionNanos
	}
	return Never
}

// stepJob does a bounded amount of a job's due background work.
func (m *Machine) stepJob(id uint64) {
	j := m.jobs[id]
	if j == nil || j.isInactive() {
		return
	}
	m.markJobChanged(j)
	switch {
	case !j.Deleted && j.getExpiryTime() <= m.now.Wall:
		m.deleteJob(j)
		return
	case j.HasAbandonedBacklogs():
		m.deleteAbandonedBacklogs(j)
		return
	case j.Deleted:
		m.stepPurge(j)
		return
	case j.IsMerging():
		m.stepUpsert(j)
	case j.BulkOperation != nil:
		m.stepBulkOperation(j)
	case j.NeedsIndexing():
		m.stepIndexBuild(j)
	}
	if j.IsOpen() {
		m.enqueueDueRows(j, leasepb.Timer_TIMER_BACKOFF, leasepb.ReadyQueue_READY_QUEUE_RETRY, maxStepCost)
	}
	if j.getNextRetentionTime() <= m.now.Wall {
		m.stepRetention(j)
	}
	m.updateJobState(j)
}

// processValidRecords calls process for each valid record from firstRow on, up to maxStepCost, and returns the last row that it covered.
func (m *Machine) processValidRecords(j *Job, firstRow int64, process func(row int64, record []byte)) (lastRow int64) {
	cost := 0
	for record := range m.ScanRecords(j, firstRow, j.Counts.Total) {
		if !record.IsInvalid() {
			process(record.Row, record.JSON())
		}
		if cost += record.GetCost(); cost >= maxStepCost {
			return record.Row
		}
	}
	return j.Counts.Total
}

// getRewriteCost returns the cost of rewriting r. Version 1 ignores its size.
func (m *Machine) getRewriteCost(r trackedRow) int {
	if m.version < Version2 {
		return 1
	}
	return getRowCost(r.Row)
}

// limitRangeCost returns lastRow, or the earlier row at which the cost of the tracked rows from firstRow reaches maxStepCost.
func (m *Machine) limitRangeCost(j *Job, firstRow, lastRow int64) int64 {
	if m.version < Version2 {
		return lastRow
	}
	cost := 0
	for r := range m.scanTrackedRows(j, firstRow, lastRow) {
		if cost += m.getRewriteCost(r); cost >= maxStepCost {
			return r.rowNumber
		}
	}
	return lastRow
}
