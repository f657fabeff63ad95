package progress

import (
	"cmp"
	"context"
	"strings"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/notation"
	"github.com/sluice/sluice/internal/protocol/backoff"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// WatchJob displays a job's progress until it has ended, is blocked, or is paused with no leased records.
// onStatus, if not nil, is called with each status, including the last.
func (d *Display) WatchJob(ctx context.Context, apiClient *client.Client, id string, pollInterval time.Duration, onStatus func(*pb.Job) error) (*pb.Job, error) {
	var latestStatus atomic.Pointer[pb.Job]
	defer d.Start(func() Snapshot { return newJobSnapshot(latestStatus.Load()) })()
	for {
		response, err := apiClient.Jobs().WaitJob(ctx, &pb.WaitJobRequest{Id: id, Timeout: durationpb.New(pollInterval)})
		if err != nil {
			return nil, err
		}
		job := response.Job
		latestStatus.Store(job)
		if onStatus != nil {
			if err := onStatus(job); err != nil {
				return nil, err
			}
		}
		switch job.State {
		case pb.JobState_JOB_STATE_UPLOADING:
		case pb.JobState_JOB_STATE_RUNNING:
			if response.Blocked || job.Standing && notation.CountFinished(job.Counts) == job.Counts.GetTotal() {
				return job, nil
			}
		case pb.JobState_JOB_STATE_PAUSED:
			if job.Counts.GetLeased() == 0 {
				return job, nil
			}
			backoff.Sleep(ctx, pollInterval) // WaitJob returns immediately for a paused job
		default:
			return job, nil
		}
	}
}

// IsBlocked reports whether WatchJob returned job because failed records block the keys of all its unfinished records.
func IsBlocked(job *pb.Job) bool {
	return job.State == pb.JobState_JOB_STATE_RUNNING && notation.CountFinished(job.Counts) < job.Counts.GetTotal()
}

func newJobSnapshot(job *pb.Job) Snapshot {
	if job == nil {
		return Snapshot{}
	}
	finishedCount, totalCount := notation.CountFinished(job.Counts), job.Counts.GetTotal()
	parts := []string{humanize.Comma(finishedCount) + " of " + humanize.Comma(totalCount)}
	if failedCount := job.Counts.GetFailed(); failedCount > 0 {
		parts = append(parts, humanize.Comma(failedCount)+" failed")
	}
	if job.RecordsPerSecond > 0 {
		parts = append(parts, notation.FormatSpeed(job.RecordsPerSecond))
	}
	if job.Eta != nil {
		parts = append(parts, "ETA "+notation.FormatRemainingTime(job))
	}
	if job.Reason != pb.WaitReason_WAIT_REASON_UNSPECIFIED {
		parts = append(parts, cmp.Or(job.ReasonDetail, notation.FormatReason(job)))
	}
	return Snapshot{finishedCount, totalCount, strings.Join(parts, ", ")}
}
