package simulation

import (
	"time"

	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
)

// Bulk work on a job of up to this many rows must take one step.
const maxSmallJobRows = 90

// A modelBulk is a retry or a cancellation, with the rows that it has yet to visit.
type modelBulk struct {
	*leasepb.Control
	remaining []*record
	// A finished job remains finished until the retry resets a record.
	wasFinished bool
}

func (j *modelJob) isPreparing() bool {
	return j.merging || j.bulkOperation != nil && j.bulkOperation.Verb == leasepb.Control_VERB_CANCEL
}

func (m *model) startBulk(j *modelJob, c *leasepb.Control) bool {
	records := j.records
	if size := int64(j.settings.GetBlockSize()); c.Blocks != nil {
		if (c.Blocks.First-1)*size >= int64(len(records)) {
			return false
		}
		records = records[(c.Blocks.First-1)*size : min(c.Blocks.Last*size, int64(len(records)))]
	}
	j.bulkOperation = &modelBulk{c, records, j.isFinished()}
	m.stepBulk(j)
	return true
}

// applyStep models one background step: upload expiry, retention, upsert, retry or cancellation.
func (m *model) applyStep(j *modelJob) {
	if j == nil {
		return
	}
	keep := int64(j.settings.Retain.AsDuration())
	// A job that ended in the current entry is not yet marked as ended, and its retention period has just started.
	ended := j.state == lease.JobCancelled || j.state == lease.Finished && j.isFinished()
	uploadTimeout := 10 * time.Minute
	if j.isReplaced {
		uploadTimeout = 2 * time.Minute
	}
	switch {
	case j.uploading && m.wall >= j.changedAt+int64(uploadTimeout) || ended && keep > 0 && m.wall >= j.changedAt+keep:
		j.deleted = true
	case j.merging && !j.cancelled:
		m.stepUpsert(j)
	case j.bulkOperation != nil:
		m.stepBulk(j)
	}
}

// getLargeJob returns the machine's job if it may need several steps.
func (m *model) getLargeJob(j *modelJob) *lease.Job {
	if len(j.records) <= maxSmallJobRows {
		return nil
	}
	actual, err := m.stateAfter.GetJob(j.id)
	m.require(err == nil, "job %d: %v", j.id, err)
	return actual
}

func (m *model) stepBulk(j *modelJob) {
	b := j.bulkOperation
	visited := b.remaining
	if actual := m.getLargeJob(j); actual != nil && actual.BulkOperation != nil {
		m.require(len(b.remaining) > 0 && actual.BulkOperation.NextRow > b.remaining[0].row, "job %d took a step and is still at %v", j.id, actual.BulkOperation)
		visited = b.remaining[:actual.BulkOperation.NextRow-b.remaining[0].row]
	}
	if b.remaining = b.remaining[len(visited):]; len(b.remaining) == 0 {
		j.bulkOperation = nil
	}
	for _, r := range visited {
		if b.Verb == leasepb.Control_VERB_CANCEL {
			r.markCancelled()
		} else if r.status == lease.Failed && !r.invalid || r.status == lease.Cancelled && b.Blocks != nil {
			m.resetForRetry(r)
		}
	}
}

func (m *model) stepUpsert(j *modelJob) {
	last := int64(len(j.records))
	if actual := m.getLargeJob(j); actual != nil {
		last = actual.MergedThroughRow
	}
	m.require(last > j.mergedRowCount, "job %d took a step and is still at row %d", j.id, last)
	for _, r := range j.records[j.mergedRowCount:last] {
		if r.invalid || m.claimUniqueValue(r) {
			continue
		}
		owner := j.queue.getOwner(r.base.K)
		if m.getJobForUpdate(owner.job.id); owner.job.uploading {
			owner.job.hasConflict, j.queue.recordByUniqueValue[r.base.K] = true, r
		} else {
			owner.base, r.status, r.deleted = r.base, lease.Done, true
		}
	}
	j.mergedRowCount, j.merging = last, last < int64(len(j.records))
}
