package lease

import (
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/internal/protocol/chunk"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// applyOutcome applies o to the rows of part, which l holds and which belong to j.
func (m *Machine) applyOutcome(l *leasepb.Lease, j *Job, part *leasepb.Part, o *leasepb.Outcome) {
	m.markJobChanged(j)
	if o.Hold > 0 && j.IsPartitioned && !o.HoldJob {
		m.holdPartitions(j, listRows(part), m.now.Wall+o.Hold)
		m.events.HaltedJobs = append(m.events.HaltedJobs, j.Id)
	} else if o.Hold > 0 {
		j.HoldUntil = max(j.HoldUntil, m.now.Wall+o.Hold)
		m.events.HaltedJobs = append(m.events.HaltedJobs, j.Id)
	}
	results := &outcomeResults{outcome: o}
	canStayUntracked := o.Action == pb.Action_ACTION_DONE && len(o.Save) == 0 && j.Settings.Track != pb.Track_TRACK_HISTORY
	if canStayUntracked {
		if j.IsPartitioned {
			m.finishUntrackedInBacklogs(j, part.Untracked)
		}
		for firstRow, endRow := range RowSet(part.Untracked).Runs() {
			j.moveCounts(Leased, Done, endRow-firstRow)
			if len(o.Result)+len(o.Results) > 0 && !j.isTrackNone() {
				m.kv.Set(encodeChunkKey(j.Id, resultChunkKind, endRow-1), results.encodeChunk(firstRow, endRow))
			}
		}
	} else {
		for row := range RowSet(part.Untracked).All() {
			m.applyRowOutcome(l, j.newTrackedRow(row, Leased), o, results)
		}
	}
	for row := range RowSet(part.Tracked).All() {
		r, _ := m.readTrackedRow(j, row)
		m.applyRowOutcome(l, r, o, results)
	}
}

func (m *Machine) applyRowOutcome(l *leasepb.Lease, r trackedRow, o *leasepb.Outcome, results *outcomeResults) {
	m.saveFields(r, o.Save)
	switch o.Action {
	case pb.Action_ACTION_HAND_BACK:
		m.enqueueRow(r, leasepb.ReadyQueue_READY_QUEUE_RETRY)
	case actionSuspect:
		r.AgentLossCount++
		m.enqueueRow(r, leasepb.ReadyQueue_READY_QUEUE_RETRY)
	case pb.Action_ACTION_RETRY, pb.Action_ACTION_FAIL:
		m.recordFailure(l, r, o)
	case pb.Action_ACTION_DONE, pb.Action_ACTION_DELETE:
		m.appendHistory(l, r, o)
		r.AgentLossCount, r.Error, r.LastFailedHolder = 0, "", ""
		r.Result = results.getResult(r.rowNumber)
		if o.Action == pb.Action_ACTION_DELETE || r.job.isTrackNone() {
			m.deleteRow(r)
		} else {
			m.completeRow(r)
		}
		return
	default:
		m.appendHistory(l, r, o)
		r.FailureCount, r.AgentLossCount, r.Error, r.LastFailedHolder = 0, 0, "", ""
		switch {
		case o.GetDelay() > 0:
			m.delayRow(r, leasepb.Timer_TIMER_DELAY, o.GetDelay())
		case o.Hold > 0:
			m.enqueueRow(r, leasepb.ReadyQueue_READY_QUEUE_RETRY)
		default:
			m.enqueueRow(r, leasepb.ReadyQueue_READY_QUEUE_RELEASED)
		}
	}
	m.writeRow(r)
}

// recordFailure counts a failed attempt, and then fails r or schedules its retry.
func (m *Machine) recordFailure(l *leasepb.Lease, r trackedRow, o *leasepb.Outcome) {
	m.appendHistory(l, r, o)
	r.FailureCount++
	r.Error, r.LastFailedHolder = o.Error, l.Holder
	if m.now.Clock < l.Deadline {
		// The lease was live when the failure was reported, so the record did not crash its agent.
		r.AgentLossCount = 0
	}
	delayNanos := r.job.computeBackoff(r.FailureCount)
	if m.version >= Version2 {
		delayNanos = r.job.addJitter(delayNanos, r.rowNumber, r.FailureCount)
	}
	if o.Delay != nil {
		delayNanos = *o.Delay
	}
	switch {
	case o.Action == pb.Action_ACTION_FAIL || r.job.isAttemptLimitReached(r.FailureCount):
		m.failRow(r, o.Cause)
	case delayNanos > 0:
		m.delayRow(r, leasepb.Timer_TIMER_BACKOFF, delayNanos)
	default:
		m.enqueueRow(r, leasepb.ReadyQueue_READY_QUEUE_RETRY)
	}
}

// outcomeResults reads the results of an outcome. It decompresses their chunk only on demand.
type outcomeResults struct {
	outcome *leasepb.Outcome
	items   *chunk.Items
}

func (r *outcomeResults) getResult(row int64) []byte {
	if len(r.outcome.Results) == 0 {
		return r.outcome.Result
	}
	if r.items == nil {
		r.items = decodeChunk(r.outcome.Results)
	}
	return r.items.At(int(row - r.outcome.FirstRow))
}

// encodeChunk returns a chunk of the results of the rows in [firstRow, endRow).
func (r *outcomeResults) encodeChunk(firstRow, endRow int64) []byte {
	if len(r.outcome.Results) > 0 && endRow-firstRow == r.outcome.Count {
		return r.outcome.Results
	}
	var builder chunk.Builder
	for row := firstRow; row < endRow; row++ {
		builder.Add(r.getResult(row), 0)
	}
	return builder.FinishUncompressed()
}
