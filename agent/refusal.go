package agent

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/protocol/backoff"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// refusedJobPollInterval is how often an UntilIdle agent that has refused a job checks for other work.
const refusedJobPollInterval = 250 * time.Millisecond

// refuseJob hands back a job's unstarted records, and asks the leader to stop granting that job to this agent.
func (a *agent) refuseJob(jobID string, cause error) {
	a.mu.Lock()
	isNew := a.refusedJobs[jobID] == nil
	if isNew {
		a.refusedJobs[jobID] = cause
		a.stream.unsentRefusals = append(a.stream.unsentRefusals, jobID)
		a.revokeJob(jobID)
	}
	a.mu.Unlock()
	if isNew {
		a.Logger.Warn("refusing a job that this agent cannot run", "error", cause)
	}
}

// exitWhenOnlyRefusedJobsRemain stops an UntilIdle agent whose queue cannot become idle. Run then returns the refusal's cause.
func (a *agent) exitWhenOnlyRefusedJobsRemain(ctx context.Context) {
	for backoff.Sleep(ctx, refusedJobPollInterval) {
		a.mu.Lock()
		refusedJobs := maps.Clone(a.refusedJobs)
		a.mu.Unlock()
		if cause := a.findBlockingRefusal(ctx, refusedJobs); cause != nil {
			a.shutDown(a.Grace, cause)
			return
		}
	}
}

// findBlockingRefusal returns the cause of a refusal if refusedJobs hold all of the queue's unfinished records.
// It returns nil otherwise, or if a call fails.
func (a *agent) findBlockingRefusal(ctx context.Context, refusedJobs map[string]error) (cause error) {
	if len(refusedJobs) == 0 {
		return nil
	}
	// The queue is read first, so that another agent's progress on a refused job can only delay the exit.
	response, err := a.client.Queues().GetQueue(ctx, &pb.GetQueueRequest{Name: a.Queue})
	unfinishedCount := countUnfinished(response.GetQueue().GetCounts())
	for _, jobID := range slices.Sorted(maps.Keys(refusedJobs)) {
		job, jobErr := a.client.Job(jobID).Status(ctx)
		if !errors.Is(jobErr, client.ErrNotFound) {
			err = cmp.Or(err, jobErr)
		}
		if count := countUnfinished(job.GetCounts()); count > 0 {
			unfinishedCount, cause = unfinishedCount-count, cmp.Or(cause, refusedJobs[jobID])
		}
	}
	if err == nil && unfinishedCount <= 0 {
		return cause
	}
	return nil
}

func countUnfinished(counts *pb.Counts) int64 {
	return counts.GetTotal() - counts.GetDone() - counts.GetFailed() - counts.GetCancelled()
}
