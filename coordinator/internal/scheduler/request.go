package scheduler

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/internal/protocol/limits"
)

// A LeaseRequest is a call of Lease. The caller sets its exported fields, except Err.
type LeaseRequest struct {
	Queue, Holder string
	Filter        *Filter // nil for none
	Count         int64
	Duration      int64
	// Waits keeps the request queued until it is granted or cancelled. StopWaiting clears it.
	Waits bool
	// Caller is opaque to the scheduler.
	Caller any
	// Err is set in an unmatched request if its filter failed on a ready record.
	Err *FilterError

	requestedAt int64
	isCancelled bool
	// wasDeferred is true once the request has been kept for one more plan, in case earlier grants lease less than planned.
	wasDeferred bool
	// matchedRows accumulates the results of searches that span several plans.
	matchedRows map[*cursor][]*leasepb.RowVersion
}

// AddRequest queues request. A later Plan grants it, or lists it in Unmatched.
func (s *Scheduler) AddRequest(request *LeaseRequest, wall int64) {
	request.requestedAt = wall
	s.enqueueRequest(request, wall)
}

func (s *Scheduler) enqueueRequest(request *LeaseRequest, wall int64) {
	if request.isCancelled {
		return
	}
	q := s.getOrCreateQueue(request.Queue)
	q.requests = append(q.requests, request)
	s.markQueueDirty(q, wall)
}

// StopWaiting makes request end with the next complete search, even if that finds no record.
func (s *Scheduler) StopWaiting(request *LeaseRequest, wall int64) {
	request.Waits = false
	s.markQueueDirty(s.getOrCreateQueue(request.Queue), wall)
}

// CancelRequest removes request from its queue.
func (s *Scheduler) CancelRequest(request *LeaseRequest, wall int64) {
	request.isCancelled = true
	request.requeueMatches()
	q := s.getOrCreateQueue(request.Queue)
	q.requests = slices.DeleteFunc(q.requests, func(other *LeaseRequest) bool { return other == request })
	s.markQueueDirty(q, wall)
}

// addMatches appends matches to the rows that c has found for the request, and returns their total.
func (request *LeaseRequest) addMatches(c *cursor, matches []match) (matchCount int64) {
	if request.matchedRows == nil {
		request.matchedRows = map[*cursor][]*leasepb.RowVersion{}
	}
	for _, m := range matches {
		request.matchedRows[c] = append(request.matchedRows[c], m.RowVersion)
	}
	return int64(len(request.matchedRows[c]))
}

// requeueMatches returns the request's matched rows to their cursors.
func (request *LeaseRequest) requeueMatches() {
	for c, rows := range request.matchedRows {
		c.requeueMatches(rows)
	}
	request.matchedRows = nil
}

// planRequest plans a grant for request or lists it as unmatched. It returns false if request must stay queued.
func (p *planner) planRequest(q *queue, request *LeaseRequest) (isResolved bool) {
	if p.isFull() {
		return false
	}
	request.requestedAt = min(request.requestedAt, p.wall)
	if q.partitions != nil {
		return p.planRequestByKey(q, request)
	}
	type jobSelection struct {
		job *job
		selection
	}
	var selections []jobSelection
	var filterError *FilterError
	remainingCount, searchBudget := min(request.Count, p.getRemainingQueueQuota(q)), q.getSearchBudget()
	for j := range p.scanRunnableJobs(q) {
		if remainingCount <= 0 || len(selections) == maxLeaseJobs {
			break
		}
		jobState := p.state.GetActiveJob(j.id)
		recordCount := min(remainingCount, p.countGrantableRecords(j, jobState), j.estimateRecordCapacity(jobState, 2*maxLeaseBytes), limits.MaxLeaseRecords)
		var c *cursor
		if recordCount > 0 && request.Filter != nil {
			c = q.cursors.getCursor(request.Filter, j.id)
			missingCount := recordCount - int64(len(request.matchedRows[c]))
			matchCount := request.addMatches(c, p.findMatches(c, j, jobState, missingCount, &searchBudget, request.requestedAt))
			if matchCount < recordCount && !c.isExhausted {
				return false
			}
			recordCount, filterError = min(recordCount, matchCount), cmp.Or(filterError, c.firstError)
		}
		if recordCount > 0 {
			selections = append(selections, jobSelection{j, selection{recordCount: recordCount, cursor: c, matchedRows: request.matchedRows[c]}})
			remainingCount -= recordCount
		}
	}
	if len(selections) == 0 {
		request.requeueMatches()
		request.Err = filterError
		return p.planUnmatched(q, request)
	}
	g := newRequestGrant(q, request)
	for _, s := range selections {
		p.addSelection(g, s.job, s.selection)
		delete(request.matchedRows, s.cursor)
		s.job.addToRunQueue()
	}
	request.requeueMatches()
	p.plan.Grants = append(p.plan.Grants, g)
	return true
}

func newRequestGrant(q *queue, request *LeaseRequest) *Grant {
	return &Grant{Request: request, StartBy: lease.Never, Command: &leasepb.Grant{
		Queue: q.name, Holder: request.Holder, Duration: request.Duration, QueueSlots: int32(q.slotCount),
	}}
}

// planUnmatched lists request as unmatched if its filter failed, or if it does not wait and no record is about to become available.
func (p *planner) planUnmatched(q *queue, request *LeaseRequest) (isResolved bool) {
	switch {
	case request.Err != nil:
	case request.Waits || p.hasOverdueRecords(q, request.requestedAt):
		return false
	case q.pendingDelta.grantedCount > 0 && !request.wasDeferred:
		request.wasDeferred = true
		return false
	}
	p.plan.Unmatched = append(p.plan.Unmatched, request)
	return true
}

// hasOverdueRecords reports whether a job of q is due to be unblocked, or needs
// a step for records that were due by dueBy or to release its keys. Each event marks q dirty.
func (p *planner) hasOverdueRecords(q *queue, dueBy int64) bool {
	if !q.hasPendingStep && !p.hasDueTimer() {
		return false
	}
	for id, j := range q.jobs {
		jobState := p.state.GetActiveJob(id)
		if j.blockedUntil <= p.wall || jobState.GetNextReadyTime() <= dueBy || jobState.HasAbandonedBacklogs() {
			return true
		}
	}
	return false
}
