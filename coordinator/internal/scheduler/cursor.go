package scheduler

import (
	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/internal/data/formula"
)

// A record becomes ready either as an untracked row that is admitted, or with a new
// sequence number in a ready queue. While it is ready, any change to its fields gives it
// another sequence number. A cursor that follows the admitted rows and the sequence numbers
// therefore evaluates a record once each time that it becomes ready, and never rescans
// records that did not match. A cursor with a large backlog skips it with one index scan.

// maxCachedFilters bounds the filters for which a queue retains cursors.
const maxCachedFilters = 4096

// A Filter is a compiled condition. Holders whose filters have the same Key share cursors.
type Filter struct {
	*formula.Filter
	Key string
}

// A cursor is the progress of one filter through the ready records of one job.
type cursor struct {
	filter *Filter
	jobID  uint64
	scanPosition
	// requeuedRows are before scanPosition but must be evaluated again, usually because they matched and were not leased.
	requeuedRows []int64
	// isExhausted is true if the last search evaluated every ready record.
	isExhausted bool
	startedAt   int64
	indexScan   *indexScan // in progress
	// indexScanCost is the number of entries that the last index scan visited, as an estimate for the next.
	indexScanCost int64

	evaluation *Evaluation // in progress
	// evaluatedMatches are the results of the last Evaluation that no search has returned yet.
	evaluatedMatches []match
	// firstError is set if the filter failed on a record that is still ready.
	firstError     *FilterError
	hasOtherErrors bool
}

// A scanPosition is the last untracked row, and the last sequence number of each ready queue, that a cursor has evaluated.
type scanPosition struct {
	lastRow             int64
	lastSequenceNumbers [leasepb.ReadyQueue_READY_QUEUE_ISOLATED + 1]uint64
}

// A match is a ready record that satisfies a filter.
type match struct {
	*leasepb.RowVersion
	readyQueue leasepb.ReadyQueue
}

func newMatch(record lease.Record) match {
	return match{&leasepb.RowVersion{Row: record.Row, SequenceNumber: record.Tracked.GetSequenceNumber()}, record.Tracked.GetReadyQueue()}
}

func (c *cursor) restartScan(wall int64) {
	*c = cursor{filter: c.filter, jobID: c.jobID, startedAt: wall, indexScanCost: c.indexScanCost}
}

// requeueRow makes the next search evaluate row again.
func (c *cursor) requeueRow(row int64) {
	c.requeuedRows = append(c.requeuedRows, row)
	c.isExhausted = false
}

// requeueMatches is requeueRow for each of matchedRows. c may be nil if there are none.
func (c *cursor) requeueMatches(matchedRows []*leasepb.RowVersion) {
	for _, matched := range matchedRows {
		c.requeueRow(matched.Row)
	}
}

// A cursorCache holds the cursors of a queue's most recently used filters, by Filter.Key and then by job id.
type cursorCache struct {
	byFilter *simplelru.LRU[string, map[uint64]*cursor]
}

func newCursorCache() cursorCache {
	// NewLRU fails only if its size is not positive.
	byFilter, _ := simplelru.NewLRU[string, map[uint64]*cursor](maxCachedFilters, nil)
	return cursorCache{byFilter}
}

// getCursor returns the cursor of filter in a job, and creates it if necessary.
func (c cursorCache) getCursor(filter *Filter, jobID uint64) *cursor {
	byJob, ok := c.byFilter.Get(filter.Key)
	if !ok {
		byJob = map[uint64]*cursor{}
		c.byFilter.Add(filter.Key, byJob)
	}
	if byJob[jobID] == nil {
		byJob[jobID] = &cursor{filter: filter, jobID: jobID}
	}
	return byJob[jobID]
}

func (c cursorCache) removeJob(jobID uint64) {
	for _, byJob := range c.byFilter.Values() {
		delete(byJob, jobID)
	}
}

// restoreMatches returns matches that no grant could use. They are not evaluated again unless the filter reads the
// time, because each Evaluation triggers a plan, which would repeat until an agent can accept them.
func (c *cursor) restoreMatches(matches ...match) {
	for _, m := range matches {
		if c.filter.ReadsTime() {
			c.requeueRow(m.Row)
		} else {
			c.evaluatedMatches, c.isExhausted = append(c.evaluatedMatches, m), false
		}
	}
}
