package scheduler

import (
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/internal/data/formula"
)

// A plan evaluates a filter inline only within a small work budget, so that the grant
// for a cheap filter shares the commit in which it was requested. A record that needs
// more work is deferred to an Evaluation, which runs outside the commit loop.

const (
	// workPerBudgetUnit converts a filter's work, in bytes read, to the unit of a search budget.
	workPerBudgetUnit = 512
	// maxInlineWork bounds the work of a plan on one record, to under a millisecond.
	maxInlineWork = 256 << 10

	maxEvaluationRecords = 64
	maxEvaluationBytes   = 256 << 10
	// An Evaluation stops after maxEvaluationWork, so that it cannot starve other filters or run long after its caller cancels.
	maxEvaluationWork = 16 << 20
)

// An Evaluation is a batch of records to test against a filter. The leader calls Run
// from any goroutine, and then FinishEvaluation. Its cursor is suspended until then.
type Evaluation struct {
	queueName   string
	cursor      *cursor
	filter      *Filter
	now         time.Time
	maxMatches  int
	records     []deferredRecord
	recordBytes int
	// evaluatedCount is the number of records for which Run has a result.
	evaluatedCount int
}

type deferredRecord struct {
	match
	json    []byte
	isMatch bool
	err     error
}

func (e *Evaluation) isFull() bool {
	return len(e.records) >= maxEvaluationRecords || e.recordBytes >= maxEvaluationBytes
}

// Run evaluates the records in order, up to maxEvaluationWork. It accesses neither the scheduler nor the state.
func (e *Evaluation) Run() {
	totalWork, matchCount := 0, 0
	for e.evaluatedCount < len(e.records) && totalWork < maxEvaluationWork && matchCount < e.maxMatches {
		record := &e.records[e.evaluatedCount]
		var work int
		record.isMatch, work, record.err = e.filter.MatchWithin(record.json, e.now, formula.MaxWork)
		if record.isMatch {
			matchCount++
		}
		totalWork += work
		e.evaluatedCount++
	}
}

// FinishEvaluation passes the results of e.Run to its cursor.
func (s *Scheduler) FinishEvaluation(e *Evaluation, wall int64) {
	s.markQueueDirty(s.getOrCreateQueue(e.queueName), wall)
	c := e.cursor
	if c.evaluation != e {
		return // the cursor has restarted
	}
	c.evaluation = nil
	for i, record := range e.records {
		switch {
		case i >= e.evaluatedCount:
			c.requeueRow(record.Row)
		case record.err != nil:
			c.recordError(record.RowVersion, record.err)
		case record.isMatch:
			c.evaluatedMatches = append(c.evaluatedMatches, record.match)
		}
	}
}

// A FilterError identifies a ready record on which a filter exceeds a limit of package formula.
type FilterError struct {
	Job uint64
	*leasepb.RowVersion
	Err error
}

func (e *FilterError) Error() string {
	return fmt.Sprintf("the filter cannot be evaluated on record %d/%d: %v; simplify the filter, or put a cheaper condition before the costly one", e.Job, e.Row, e.Err)
}

// recordError stores the first record on which the filter failed, and whether there are others.
func (c *cursor) recordError(row *leasepb.RowVersion, err error) {
	if c.firstError == nil {
		c.firstError = &FilterError{c.jobID, row, err}
	} else if c.firstError.Row != row.Row {
		c.hasOtherErrors = true
	}
}

// clearStaleError clears firstError once its record has changed. If there were other errors, it restarts the scan to find them.
func (s *search) clearStaleError() {
	if s.firstError == nil || s.isUnchanged(s.firstError.RowVersion) {
		return
	}
	s.firstError = nil
	if s.hasOtherErrors {
		s.restartScan(s.startedAt)
	}
}

// collectEvaluatedMatches moves the results of the last Evaluation to s.matches, and requeues those that have changed since.
func (s *search) collectEvaluatedMatches() (isComplete bool) {
	for ; len(s.evaluatedMatches) > 0 && s.canContinue(); s.evaluatedMatches = s.evaluatedMatches[1:] {
		if m := s.evaluatedMatches[0]; s.isUnchanged(m.RowVersion) {
			s.matches = append(s.matches, m)
		} else {
			s.requeueRow(m.Row)
		}
	}
	return len(s.evaluatedMatches) == 0
}

func (s *search) isUnchanged(version *leasepb.RowVersion) bool {
	record, isReady := s.reader.GetReadyRecord(version.Row)
	return isReady && record.Tracked.GetSequenceNumber() == version.SequenceNumber
}

// evaluateRecord evaluates the filter on a ready record. Once one record of a search
// is deferred to an Evaluation, so are all later ones, which keeps matches in order.
func (s *search) evaluateRecord(record lease.Record) {
	recordJSON := record.JSON()
	*s.budget -= record.GetCost()
	if s.evaluation == nil {
		isMatch, work, err := s.filter.MatchWithin(recordJSON, s.now, min(maxInlineWork, s.queue.getSearchBudget()*workPerBudgetUnit))
		*s.budget -= work / workPerBudgetUnit
		switch {
		case isMatch:
			s.matches = append(s.matches, newMatch(record))
			return
		case err == nil:
			return
		case !errors.Is(err, formula.ErrOverBudget):
			s.recordError(newMatch(record).RowVersion, err)
			return
		}
		s.evaluation = &Evaluation{queueName: s.queue.name, cursor: s.cursor, filter: s.filter, now: s.now, maxMatches: s.maxMatches - len(s.matches)}
	}
	s.evaluation.records = append(s.evaluation.records, deferredRecord{match: newMatch(record), json: recordJSON})
	s.evaluation.recordBytes += len(recordJSON)
}
