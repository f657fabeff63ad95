package scheduler

import (
	"slices"
	"time"

	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
)

const (
	// The holders of one queue share queueSearchBudget in each plan, but each gets
	// at least minSearchBudget. The unit is that of lease.Record.GetCost.
	queueSearchBudget = 4096
	minSearchBudget   = 64
	// seekCost is the cost of a point read, in the same unit.
	seekCost = 4
	// rescanIntervalNanos is how often a filter that reads the current time is evaluated again for a waiting holder.
	rescanIntervalNanos = int64(time.Second)
)

// getSearchBudget returns the budget of one agent or request in one plan.
func (q *queue) getSearchBudget() int {
	return max(minSearchBudget, queueSearchBudget/(len(q.agents)+len(q.requests)))
}

// A search is the state of one call of findMatches.
type search struct {
	*cursor
	state      *lease.State
	queue      *queue
	job        *lease.Job
	reader     *lease.RecordReader
	now        time.Time
	maxMatches int
	budget     *int
	matches    []match
}

// findMatches advances c and returns up to maxMatches ready records that satisfy its filter. It subtracts its
// cost from budget, and stops when that is spent. If the filter reads the current time, c becomes exhausted
// only by a scan that started at or after minStartTime.
func (p *planner) findMatches(c *cursor, j *job, jobState *lease.Job, maxMatches int64, budget *int, minStartTime int64) []match {
	if c.evaluation != nil {
		return nil // FinishEvaluation marks the queue dirty
	}
	s := search{
		cursor: c, state: p.state, queue: j.queue, job: jobState, reader: p.state.NewRecordReader(jobState),
		now: time.Unix(0, p.wall), maxMatches: int(maxMatches), budget: budget,
	}
	s.clearStaleError()
	if c.filter.ReadsTime() {
		isStale := c.isExhausted && c.startedAt < max(minStartTime, p.wall-rescanIntervalNanos)
		if c.startedAt == 0 || c.startedAt > p.wall || isStale {
			c.restartScan(p.wall)
		}
		j.queue.schedulePlan(max(p.wall, c.startedAt+rescanIntervalNanos+1))
	}
	// Rows that were returned to Waiting must be evaluated when they are admitted again.
	c.lastRow = min(c.lastRow, jobState.AdmittedThroughRow)
	if scan := c.indexScan; scan != nil {
		scan.endPosition.lastRow = min(scan.endPosition.lastRow, jobState.AdmittedThroughRow)
	}
	c.isExhausted = s.collectEvaluatedMatches() && s.scanRequeuedRows() && s.scanIndex() && s.scanReadyRecords() && c.evaluation == nil
	if c.isExhausted && c.filter.ReadsTime() && c.startedAt < minStartTime {
		c.restartScan(0)
	}
	if c.evaluation != nil {
		p.plan.Evaluations = append(p.plan.Evaluations, c.evaluation)
	} else if !c.isExhausted && len(s.matches) < s.maxMatches {
		j.queue.schedulePlan(p.wall)
	}
	return s.matches
}

func (s *search) canContinue() bool {
	return len(s.matches) < s.maxMatches && *s.budget > 0 && (s.evaluation == nil || !s.evaluation.isFull())
}

// evaluateRow reads row, and evaluates the filter on it if it is ready.
func (s *search) evaluateRow(row int64) {
	*s.budget -= seekCost
	if record, isReady := s.reader.GetReadyRecord(row); isReady {
		s.evaluateRecord(record)
	}
}

func (s *search) scanRequeuedRows() (isComplete bool) {
	slices.Sort(s.requeuedRows)
	s.requeuedRows = slices.Compact(s.requeuedRows)
	for ; len(s.requeuedRows) > 0 && s.canContinue(); s.requeuedRows = s.requeuedRows[1:] {
		s.evaluateRow(s.requeuedRows[0])
	}
	return len(s.requeuedRows) == 0
}

// scanReadyRecords evaluates the ready records after the cursor's position, retries first.
func (s *search) scanReadyRecords() (isComplete bool) {
	return s.scanReadyQueue(leasepb.ReadyQueue_READY_QUEUE_ISOLATED) &&
		s.scanReadyQueue(leasepb.ReadyQueue_READY_QUEUE_SUSPECT) &&
		s.scanReadyQueue(leasepb.ReadyQueue_READY_QUEUE_RETRY) &&
		s.scanUntrackedRows() &&
		s.scanReadyQueue(leasepb.ReadyQueue_READY_QUEUE_RELEASED)
}

func (s *search) scanReadyQueue(readyQueue leasepb.ReadyQueue) (isComplete bool) {
	lastSequenceNumber := &s.lastSequenceNumbers[readyQueue]
	if *lastSequenceNumber == s.job.LastSequenceNumber {
		return true
	}
	for sequenceNumber, row := range s.state.ScanReadyQueue(s.job, readyQueue, *lastSequenceNumber+1) {
		if !s.canContinue() {
			return false
		}
		s.evaluateRow(row)
		*lastSequenceNumber = sequenceNumber
	}
	*lastSequenceNumber = s.job.LastSequenceNumber
	return true
}

func (s *search) scanUntrackedRows() (isComplete bool) {
	for rows := range s.state.ScanRowRanges(s.job, max(s.lastRow, s.job.LeasedThroughRow)+1, s.job.AdmittedThroughRow) {
		if rows.Tracked != nil {
			s.lastRow = rows.Last
			*s.budget--
			if !s.canContinue() {
				return false
			}
			continue
		}
		for record := range s.reader.Read(rows) {
			if !s.canContinue() {
				return false
			}
			s.evaluateRecord(record)
			s.lastRow = record.Row
		}
	}
	s.lastRow = s.job.AdmittedThroughRow
	return true
}
