package api

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/internal/data/fieldpath"
	"github.com/sluice/sluice/internal/protocol/apierror"
)

// Submission does not collect field names, which would cost every record a second
// parse. They are found when someone asks: nearly always in the first record.

const (
	// fieldScanBudget bounds one scan, in bytes parsed. Each record and each page also has a fixed cost.
	fieldScanBudget = 32 << 20
	recordScanCost  = 64
	pageScanCost    = 32 << 10
)

// A fieldScan passes stored records to search until every name is found or the budget is exhausted.
type fieldScan struct {
	state  fsm.Reader
	search *fieldpath.Search
	// passCount is how many times the search parses each record.
	passCount int

	totalCost         int
	recordCost        int
	rowCount          int64 // of the rows read, unreadable ones included
	hasReadableRecord bool  // some row was readable
	truncated         bool  // the budget left some rows unread
}

func (s *fieldScan) hasFoundAll() bool { return len(s.search.ListMissing()) == 0 }

// scanRows reads a cursor's rows while s.spent is below limit.
func (s *fieldScan) scanRows(ctx context.Context, rows recordCursor, limit int) error {
	for page, err := range rows.readPages(ctx, s.state) {
		if err != nil {
			return err
		}
		if s.totalCost += pageScanCost; s.totalCost >= limit {
			s.truncated = true
			return nil
		}
		for _, record := range page {
			if s.totalCost >= limit {
				s.truncated = true
				return nil
			}
			if s.rowCount++; !record.IsInvalid() {
				s.addRecord(record.JSON())
			}
			if s.hasFoundAll() {
				return nil
			}
		}
	}
	return nil
}

func (s *fieldScan) addRecord(record []byte) {
	cost := (len(record) + recordScanCost) * s.passCount
	s.totalCost, s.recordCost, s.hasReadableRecord = s.totalCost+cost, s.recordCost+cost, true
	s.search.AddRecord(record)
}

func (s *fieldScan) addNames(names []string) {
	s.totalCost += len(names) * recordScanCost * s.passCount
	s.search.AddNames(names)
}

// scanJob divides a job into rangeCount ranges of rows, and the remaining budget among them. If the
// job's header lacks every missing name, it reads only the rows that may have saved fields.
func (s *fieldScan) scanJob(ctx context.Context, job uint64, rangeCount int64) (headerLacksAll bool, err error) {
	var totalRows int64
	var header []string
	if err := s.state.ReadJob(job, func(_ fsm.View, j *lease.Job) error {
		if totalRows = j.Counts.Total; len(j.Sources) == 1 {
			header = j.Columns
		}
		return nil
	}); err != nil {
		return false, err
	}
	headerLacksAll = len(header) > 0 && !slices.ContainsFunc(s.search.ListMissing(), func(name string) bool { return matchesAnyField(header, name) })
	if headerLacksAll {
		s.addNames(header)
		s.hasReadableRecord = s.hasReadableRecord || totalRows > 0
	}
	if totalRows == 0 {
		s.totalCost += pageScanCost
	}
	rangeCount = min(rangeCount, totalRows)
	for i := int64(0); i < rangeCount && !s.hasFoundAll() && err == nil; i++ {
		rows := recordCursor{jobID: job, nextRow: totalRows*i/rangeCount + 1, lastRow: totalRows * (i + 1) / rangeCount, trackedOnly: headerLacksAll}
		err = s.scanRows(ctx, rows, s.totalCost+(fieldScanBudget-s.totalCost)/int(rangeCount-i))
	}
	return headerLacksAll, err
}

// matchesAnyField reports whether path is one of fieldNames, or a dotted path into one.
func matchesAnyField(fieldNames []string, path string) bool {
	_, _, err := fieldpath.MatchPath(fieldNames, path)
	return !errors.Is(err, fieldpath.ErrMissing)
}

// scanQueue calls scanOne for each of a queue's jobs, newest first, while a name is missing and budget is left.
func (s *fieldScan) scanQueue(queue string, visitJob func(job uint64) error) error {
	for job := s.findJobBefore(queue, math.MaxInt64); job != 0 && !s.hasFoundAll(); job = s.findJobBefore(queue, job) {
		if s.totalCost >= fieldScanBudget {
			s.truncated = true
			break
		}
		if err := visitJob(job); err != nil && !errors.Is(err, apierror.NotFound) {
			return err
		}
	}
	return nil
}

// findJobBefore returns the newest job of a queue with a lower id, or 0.
func (s *fieldScan) findJobBefore(queue string, beforeID uint64) (jobID uint64) {
	s.state.Read(func(v fsm.View) {
		if ids := listJobIDs(v, queue, beforeID, 1); len(ids) > 0 {
			jobID = ids[0]
		}
	})
	return jobID
}
