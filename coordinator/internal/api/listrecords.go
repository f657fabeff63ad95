package api

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/coordinator/internal/scheduler"
	"github.com/sluice/sluice/internal/data/formula"
	"github.com/sluice/sluice/internal/protocol/apierror"
	"github.com/sluice/sluice/internal/protocol/ids"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// maxListWork bounds one ListRecords call, in small records. It then returns a page token, with or without records.
const maxListWork = 100_000

// ListRecords's page token is the id of the record to continue from.
func (s *recordService) ListRecords(ctx context.Context, request *pb.ListRecordsRequest) (*pb.ListRecordsResponse, error) {
	firstJobID, firstRow, err := ids.ParseRecord(cmp.Or(request.PageToken, "0/1"))
	if err != nil {
		return nil, errInvalidPageToken
	}
	queue, jobIDs, err := s.getJobsToList(ctx, request, firstJobID)
	if err != nil {
		return nil, err
	}
	filter, err := s.fields.compileFilter(ctx, queue, request.Where)
	if err != nil {
		return nil, err
	}
	list := recordList{response: new(pb.ListRecordsResponse), filter: filter, pageSize: clampPageSize(request.PageSize, 100, 10_000)}
	for _, jobID := range jobIDs {
		cursor := &recordCursor{jobID: jobID, nextRow: 1, lastRow: math.MaxInt64, statuses: request.Statuses}
		if jobID == firstJobID {
			cursor.nextRow = firstRow
		}
		if err := list.addJob(ctx, s.state, cursor); err != nil || list.response.NextPageToken != "" {
			return list.response, err
		}
	}
	return list.response, nil
}

// getJobsToList returns the committed jobs that a listing covers from firstJobID on, oldest first, and their queue.
func (s *recordService) getJobsToList(ctx context.Context, request *pb.ListRecordsRequest, firstJobID uint64) (queue string, jobIDs []uint64, err error) {
	if request.JobId != "" {
		jobID, err := beginJobRead(ctx, s.leader, request.JobId)
		if err != nil {
			return "", nil, err
		}
		err = s.state.ReadJob(jobID, func(_ fsm.View, job *lease.Job) error {
			if queue = job.QueueName; request.Queue != "" && request.Queue != queue {
				return apierror.NotFound.Errorf("job %d is in queue %q, not %q", jobID, queue, request.Queue)
			}
			return nil
		})
		if jobID >= firstJobID {
			jobIDs = []uint64{jobID}
		}
		return queue, jobIDs, err
	}
	err = s.leader.WaitForReadBarrier(ctx)
	for beforeID, hasMore := uint64(math.MaxInt64), true; err == nil && hasMore && beforeID > firstJobID; {
		err = s.state.TryRead(func(v fsm.View) error {
			page := listJobIDs(v, request.Queue, beforeID, maxPageRows)
			for _, beforeID = range page {
				if job := v.GetActiveJob(beforeID); beforeID >= firstJobID && (job == nil || job.State != lease.Uploading) {
					jobIDs = append(jobIDs, beforeID)
				}
			}
			hasMore = len(page) == maxPageRows
			_, err := v.GetQueue(request.Queue)
			return cmp.Or(err, ctx.Err())
		})
	}
	slices.Reverse(jobIDs)
	return request.Queue, jobIDs, err
}

// A recordList builds one page of ListRecords.
type recordList struct {
	response              *pb.ListRecordsResponse
	filter                *scheduler.Filter
	pageSize, work, bytes int
}

func (l *recordList) stopAt(jobID uint64, row int64) {
	l.response.NextPageToken = ids.FormatRecord(ids.FormatJob(jobID), row)
}

// addJob adds a job's matching records, and sets the page token if it stops before their end.
func (l *recordList) addJob(ctx context.Context, state fsm.Reader, cursor *recordCursor) error {
	const workPerRead = 16
	for records, err := range cursor.readPages(ctx, state) {
		if errors.Is(err, apierror.NotFound) {
			return nil
		}
		if err == nil {
			err = l.addRecords(ctx, cursor.jobID, records)
		}
		if err != nil || l.response.NextPageToken != "" {
			return err
		}
		if l.work += workPerRead + cursor.pageWork; l.work > maxListWork {
			l.stopAt(cursor.jobID, cursor.nextRow)
			break
		}
	}
	return nil
}

func (l *recordList) addRecords(ctx context.Context, jobID uint64, records []lease.Record) error {
	const filterWorkPerRecord = 2 << 10
	now := time.Now()
	for i, record := range records {
		if len(l.response.Records) == l.pageSize || l.work > maxListWork || l.bytes > maxPageBytes {
			l.stopAt(jobID, record.Row)
			return nil
		}
		if l.work += record.GetCost(); l.filter != nil {
			matches, work, err := l.filter.MatchWithin(record.JSON(), now, formula.MaxWork)
			if err != nil {
				return apierror.InvalidFormula.Errorf("%v", &scheduler.FilterError{Job: jobID, RowVersion: &leasepb.RowVersion{Row: record.Row}, Err: err})
			}
			if l.work += work / filterWorkPerRecord; work > filterWorkPerRecord && ctx.Err() != nil {
				return ctx.Err()
			}
			if !matches {
				continue
			}
		}
		l.response.Records, l.bytes = append(l.response.Records, convertRecordsToProto(jobID, records[i:i+1])...), l.bytes+record.Size()
	}
	return nil
}
