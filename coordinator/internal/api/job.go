package api

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"golang.org/x/sync/semaphore"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/coordinator/internal/leader"
	"github.com/sluice/sluice/coordinator/internal/scheduler"
	"github.com/sluice/sluice/coordinator/internal/validation"
	"github.com/sluice/sluice/internal/protocol/apierror"
	"github.com/sluice/sluice/internal/protocol/ids"
	"github.com/sluice/sluice/internal/protocol/limits"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

type jobService struct {
	pb.UnimplementedJobServiceServer
	state          fsm.Reader
	leader         *leader.Leader
	validators     *validation.Cache
	startGoroutine func(func())
	// contestedCommits admits one upload at a time, so that two cannot take unique values from each other indefinitely.
	contestedCommits *semaphore.Weighted
}

func newJobService(c Config) *jobService {
	return &jobService{state: c.State, leader: c.Leader, validators: c.Validators, startGoroutine: c.Go, contestedCommits: semaphore.NewWeighted(1)}
}

// beginJobRead parses a job's id and waits for a read barrier, as every call that only reads a job must.
func beginJobRead(ctx context.Context, l *leader.Leader, id string) (jobID uint64, err error) {
	if jobID, err = ids.ParseJob(id); err != nil {
		return 0, err
	}
	return jobID, l.WaitForReadBarrier(ctx)
}

// readJob is a linearizable fsm.Reader.ReadJob.
func (s *jobService) readJob(ctx context.Context, id string, read func(fsm.View, *lease.Job) error) (jobID uint64, err error) {
	if jobID, err = beginJobRead(ctx, s.leader, id); err != nil {
		return 0, err
	}
	return jobID, s.state.ReadJob(jobID, read)
}

// describeJob returns a job with its columns and sources.
func (s *jobService) describeJob(jobID uint64) (message *pb.Job, err error) {
	err = s.leader.ReadSchedule(func(v fsm.View, schedule *scheduler.Scheduler) error {
		job, err := v.GetJob(jobID)
		if err == nil {
			message = convertJobToProto(v, schedule, job)
			message.Columns, message.Sources = job.Columns, job.Sources
		}
		return err
	})
	return message, err
}

func (s *jobService) GetJob(ctx context.Context, request *pb.GetJobRequest) (*pb.GetJobResponse, error) {
	jobID, err := beginJobRead(ctx, s.leader, request.Id)
	if err != nil {
		return nil, err
	}
	job, err := s.describeJob(jobID)
	return &pb.GetJobResponse{Job: job}, err
}

func (s *jobService) ListJobs(ctx context.Context, request *pb.ListJobsRequest) (*pb.ListJobsResponse, error) {
	beforeID, err := parseNumericPageToken(request.PageToken, math.MaxInt64)
	if err := cmp.Or(err, s.leader.WaitForReadBarrier(ctx)); err != nil {
		return nil, err
	}
	// Every unfinished job is in memory, so a search for those reads no other from disk.
	states := request.States
	unfinishedOnly := len(states) > 0 && !slices.Contains(states, lease.Finished) && !slices.Contains(states, lease.JobCancelled)
	response, pageSize := new(pb.ListJobsResponse), clampPageSize(request.PageSize, 100, 1000)
	return response, s.leader.ReadSchedule(func(v fsm.View, schedule *scheduler.Scheduler) error {
		if _, err := v.GetQueue(request.Queue); err != nil && request.Queue != "" {
			return err
		}
		visitedCount, bytes := 0, 0
		for jobID := range v.ListJobIDs(request.Queue, uint64(beforeID)) {
			if visitedCount++; visitedCount > maxPageRows || bytes > maxPageBytes || len(response.Jobs) == pageSize {
				response.NextPageToken = ids.FormatJob(jobID + 1)
				break
			}
			if unfinishedOnly && v.GetActiveJob(jobID) == nil {
				continue
			}
			if job, err := v.GetJob(jobID); err == nil && getCaller(ctx).CanAccessQueue(job.QueueName) && (len(states) == 0 || slices.Contains(states, job.State)) {
				response.Jobs, bytes = append(response.Jobs, convertJobToProto(v, schedule, job)), bytes+lease.MeasureArgs(job.Settings.Args)
			}
		}
		return nil
	})
}

func (s *jobService) WaitJob(ctx context.Context, request *pb.WaitJobRequest) (*pb.WaitJobResponse, error) {
	jobID, err := beginJobRead(ctx, s.leader, request.Id)
	if err != nil {
		return nil, err
	}
	isBlocked, err := s.waitUntilEndedOrBlocked(ctx, jobID, cmp.Or(request.Timeout.AsDuration(), limits.MaxDuration))
	if err != nil && !errors.Is(err, context.DeadlineExceeded) {
		return nil, err
	}
	job, err := s.describeJob(jobID)
	return &pb.WaitJobResponse{Job: job, Blocked: isBlocked}, err
}

// controlJob commits a command for a job, and waits for any bulk operation that it starts.
// It returns the job, unless it was deleted, and the number of records that the operation changed.
func (s *jobService) controlJob(ctx context.Context, id string, command *leasepb.Control) (job *pb.Job, changedCount int64, err error) {
	if command.Job, err = ids.ParseJob(id); err != nil {
		return nil, 0, err
	}
	if _, err := s.leader.CommitLeaseCommand(ctx, getCall(ctx), command); err != nil || command.Verb == leasepb.Control_VERB_DELETE {
		return nil, 0, err
	}
	if command.Verb == leasepb.Control_VERB_RETRY || command.Blocks != nil {
		err = s.leader.WaitForJob(ctx, command.Job, func(job *lease.Job) bool {
			changedCount = job.BulkChangedCount
			return job.BulkOperation == nil
		})
	}
	if err == nil {
		job, err = s.describeJob(command.Job)
	}
	return job, changedCount, err
}

func (s *jobService) UpdateJob(ctx context.Context, request *pb.UpdateJobRequest) (*pb.UpdateJobResponse, error) {
	err := validation.NormalizeJobSettings(request.Settings)
	if err == nil && len(request.Settings.GetArgs()) > 0 {
		_, err = s.readJob(ctx, request.Id, func(_ fsm.View, job *lease.Job) error {
			return validation.CheckMergedArgs(job.Settings, request.Settings)
		})
	}
	if err != nil {
		return nil, err
	}
	job, _, err := s.controlJob(ctx, request.Id, &leasepb.Control{Verb: leasepb.Control_VERB_UPDATE, Settings: request.Settings})
	return &pb.UpdateJobResponse{Job: job}, err
}

func (s *jobService) PauseJob(ctx context.Context, request *pb.PauseJobRequest) (*pb.PauseJobResponse, error) {
	job, _, err := s.controlJob(ctx, request.Id, &leasepb.Control{Verb: leasepb.Control_VERB_PAUSE})
	return &pb.PauseJobResponse{Job: job}, err
}

func (s *jobService) ResumeJob(ctx context.Context, request *pb.ResumeJobRequest) (*pb.ResumeJobResponse, error) {
	job, _, err := s.controlJob(ctx, request.Id, &leasepb.Control{Verb: leasepb.Control_VERB_RESUME})
	return &pb.ResumeJobResponse{Job: job}, err
}

func (s *jobService) CancelJob(ctx context.Context, request *pb.CancelJobRequest) (*pb.CancelJobResponse, error) {
	jobID, err := ids.ParseJob(request.Id)
	if err != nil {
		return nil, err
	}
	before, _ := s.describeJob(jobID) // controlJob reports a job that does not exist
	job, _, err := s.controlJob(ctx, request.Id, &leasepb.Control{Verb: leasepb.Control_VERB_CANCEL, Blocks: request.Blocks})
	if errors.Is(err, apierror.NotFound) && before.GetState() == lease.Uploading {
		// Cancelling an upload deletes it.
		counts := &pb.Counts{Total: before.Counts.Total, Cancelled: before.Counts.Total}
		job, err = &pb.Job{Id: before.Id, Queue: before.Queue, State: lease.JobCancelled, Counts: counts, Settings: before.Settings, CreateTime: before.CreateTime}, nil
	}
	return &pb.CancelJobResponse{Job: job}, err
}

func (s *jobService) RetryJob(ctx context.Context, request *pb.RetryJobRequest) (*pb.RetryJobResponse, error) {
	job, retriedCount, err := s.controlJob(ctx, request.Id, &leasepb.Control{Verb: leasepb.Control_VERB_RETRY, Blocks: request.Blocks, Group: request.Group})
	return &pb.RetryJobResponse{Job: job, Retried: retriedCount}, err
}

func (s *jobService) DeleteJob(ctx context.Context, request *pb.DeleteJobRequest) (*pb.DeleteJobResponse, error) {
	_, _, err := s.controlJob(ctx, request.Id, &leasepb.Control{Verb: leasepb.Control_VERB_DELETE, Force: request.Force})
	return &pb.DeleteJobResponse{}, err
}
