package api

import (
	"context"
	"iter"
	"slices"
	"strconv"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// No entry is applied while the state is read, so each read is bounded.
const (
	maxPageRows  = 2048
	maxPageBytes = 512 << 10
)

var errInvalidPageToken = apierror.InvalidRequest.Errorf("invalid page_token: pass the next_page_token of the previous response")

func clampPageSize(requested int32, defaultSize, maxSize int) int {
	if requested <= 0 {
		return defaultSize
	}
	return min(int(requested), maxSize)
}

// parseNumericPageToken returns the positive number in a page token, or defaultValue for "".
func parseNumericPageToken(token string, defaultValue int64) (int64, error) {
	if token == "" {
		return defaultValue, nil
	}
	number, err := strconv.ParseInt(token, 10, 48)
	if err != nil || number < 1 {
		return 0, errInvalidPageToken
	}
	return number, nil
}

// A recordCursor selects some of a job's records, and reads them a page at a time.
type recordCursor struct {
	jobID            uint64
	nextRow, lastRow int64
	statuses         []pb.RecordStatus // none means all
	// trackedOnly skips the records that cannot have changed since they were submitted.
	trackedOnly bool
	// pageWork is the cost of the row ranges that the last page visited, in small rows.
	pageWork int
}

func (c *recordCursor) selects(rows lease.RowRange) bool {
	return (len(c.statuses) == 0 || slices.Contains(c.statuses, rows.Status)) && (!c.trackedOnly || rows.Tracked != nil)
}

// readPage returns the next selected records, and advances past them.
func (c *recordCursor) readPage(v fsm.View, job *lease.Job) (records []lease.Record) {
	c.lastRow, c.pageWork = min(c.lastRow, job.Counts.Total), 0
	reader, bytes := v.NewRecordReader(job), 0
	for rows := range v.ScanRowRanges(job, c.nextRow, c.lastRow) {
		if c.selects(rows) {
			records = slices.Grow(records, int(min(maxPageRows, rows.Last-rows.First+1)))
			for record := range reader.Read(rows) {
				if bytes += record.Size(); len(records) > 0 && (bytes > maxPageBytes || len(records) == maxPageRows) {
					c.nextRow = record.Row
					return records
				}
				records = append(records, record)
			}
		}
		if c.nextRow, c.pageWork = rows.Last+1, c.pageWork+rows.GetCost(); c.pageWork >= maxPageRows {
			break
		}
	}
	return records
}

// readPages yields the selected records in order, until ctx ends. Some pages may be empty.
func (c *recordCursor) readPages(ctx context.Context, state fsm.Reader) iter.Seq2[[]lease.Record, error] {
	return func(yield func([]lease.Record, error) bool) {
		for c.nextRow = max(c.nextRow, 1); c.nextRow <= c.lastRow; {
			var page []lease.Record
			err := state.ReadJob(c.jobID, func(v fsm.View, job *lease.Job) error {
				page = c.readPage(v, job)
				return ctx.Err()
			})
			if !yield(page, err) || err != nil {
				return
			}
		}
	}
}

// listJobIDs returns up to limit ids of a queue's jobs that are below beforeID, newest first.
func listJobIDs(v fsm.View, queue string, beforeID uint64, limit int) (ids []uint64) {
	for id := range v.ListJobIDs(queue, beforeID) {
		if ids = append(ids, id); len(ids) == limit {
			break
		}
	}
	return ids
}
