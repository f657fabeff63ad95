package api

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/coordinator/internal/leader"
	"github.com/sluice/sluice/coordinator/internal/scheduler"
	"github.com/sluice/sluice/coordinator/internal/validation"
	"github.com/sluice/sluice/internal/data/schema"
	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// maxIndexNames bounds a request, which may repeat names. The state machine limits a queue's indexes.
const maxIndexNames = 64

type queueService struct {
	pb.UnimplementedQueueServiceServer
	state      fsm.Reader
	leader     *leader.Leader
	validators *validation.Cache
	fields     *fieldChecker
	cluster    Cluster
}

func (s *queueService) CreateQueue(ctx context.Context, request *pb.CreateQueueRequest) (*pb.CreateQueueResponse, error) {
	queue, err := s.putQueue(ctx, &leasepb.PutQueue{Name: request.Name, Settings: request.Settings, Create: true})
	return &pb.CreateQueueResponse{Queue: queue}, err
}

func (s *queueService) UpdateQueue(ctx context.Context, request *pb.UpdateQueueRequest) (*pb.UpdateQueueResponse, error) {
	queue, err := s.putQueue(ctx, &leasepb.PutQueue{Name: request.Name, Settings: request.Settings})
	return &pb.UpdateQueueResponse{Queue: queue}, err
}

// putQueue commits a queue's settings, and waits until any new index covers its jobs.
func (s *queueService) putQueue(ctx context.Context, command *leasepb.PutQueue) (*pb.Queue, error) {
	if err := s.normalizeSettings(ctx, command.Name, command.Settings); err != nil {
		return nil, err
	}
	if err := s.preparePartitionKey(ctx, command); err != nil {
		return nil, err
	}
	if _, err := s.leader.CommitLeaseCommand(ctx, getCall(ctx), command); err != nil {
		return nil, err
	}
	var unindexedJobIDs []uint64
	s.state.Read(func(v fsm.View) {
		for job := range v.ListActiveJobs() {
			if job.QueueName == command.Name && job.NeedsIndexing() {
				unindexedJobIDs = append(unindexedJobIDs, job.Id)
			}
		}
	})
	for _, jobID := range unindexedJobIDs {
		if err := s.leader.WaitForJob(ctx, jobID, func(job *lease.Job) bool { return !job.NeedsIndexing() }); err != nil && !errors.Is(err, apierror.NotFound) {
			return nil, err
		}
	}
	return s.describeQueue(command.Name)
}

// normalizeSettings validates settings, which may be nil, and rewrites their schema in canonical form.
func (s *queueService) normalizeSettings(ctx context.Context, queue string, settings *pb.QueueSettings) error {
	current, err := s.validators.Get(queue)
	if err != nil || settings == nil {
		return err
	}
	if err := validation.CheckRange("the number of indexes", len(settings.Indexes), 0, maxIndexNames); err != nil {
		return err
	}
	updated := *current
	if settings.Schema != nil {
		updated.Schema = nil
	}
	if settings.GetSchema() != "" {
		if updated.Schema, err = schema.Parse([]byte(settings.GetSchema())); err != nil {
			return apierror.InvalidRequest.Errorf("invalid schema: %v", err)
		}
		settings.Schema = new(string(updated.Schema.JSON()))
	}
	// A misspelt index would make its name a known field, and every filter on it would match nothing.
	fields := slices.DeleteFunc(append(slices.Clone(settings.Indexes), settings.GetUnique()), func(name string) bool { return name == "" })
	if _, err := s.fields.checkFieldsExist(ctx, &updated, fields); err != nil {
		return err
	}
	for _, name := range fields {
		err = cmp.Or(err, validation.CheckName("a field's name", name))
	}
	return cmp.Or(err, validation.NormalizeJobSettings(settings.Defaults),
		validation.CheckMergedArgs(current.Settings.GetDefaults(), settings.Defaults), validation.CheckLimits(settings.MaxActive, settings.Rate))
}

func (s *queueService) describeQueue(name string) (message *pb.Queue, err error) {
	err = s.leader.ReadSchedule(func(v fsm.View, schedule *scheduler.Scheduler) error {
		queue, err := v.GetQueue(name)
		if err == nil {
			message = convertQueueToProto(v, schedule, queue)
		}
		return err
	})
	return message, err
}

func (s *queueService) GetQueue(ctx context.Context, request *pb.GetQueueRequest) (*pb.GetQueueResponse, error) {
	if err := s.leader.WaitForReadBarrier(ctx); err != nil {
		return nil, err
	}
	queue, err := s.describeQueue(request.Name)
	return &pb.GetQueueResponse{Queue: queue}, err
}

func (s *queueService) ListQueues(ctx context.Context, request *pb.ListQueuesRequest) (*pb.ListQueuesResponse, error) {
	if err := s.leader.WaitForReadBarrier(ctx); err != nil {
		return nil, err
	}
	response, pageSize := new(pb.ListQueuesResponse), clampPageSize(request.PageSize, 100, 1000)
	return response, s.leader.ReadSchedule(func(v fsm.View, schedule *scheduler.Scheduler) error {
		bytes := 0
		for _, queue := range slices.SortedFunc(v.ListQueues(), func(a, b *lease.Queue) int { return cmp.Compare(a.Name, b.Name) }) {
			if queue.Name < request.PageToken || !getCaller(ctx).CanAccessQueue(queue.Name) {
				continue
			}
			if bytes > maxPageBytes || len(response.Queues) == pageSize {
				response.NextPageToken = queue.Name
				break
			}
			message := convertQueueToProto(v, schedule, queue)
			message.Settings.Schema = nil
			response.Queues, bytes = append(response.Queues, message), bytes+proto.Size(message)
		}
		return nil
	})
}

func (s *queueService) DeleteQueue(ctx context.Context, request *pb.DeleteQueueRequest) (_ *pb.DeleteQueueResponse, err error) {
	var isRetry, hadJobs bool
	s.state.Read(func(v fsm.View) { isRetry = v.GetStoredReply(getCall(ctx)) != nil })
	if request.Force && request.Name != "" && !isRetry {
		if hadJobs, err = s.deleteJobs(ctx, request.Name); err != nil {
			return nil, err
		}
	}
	_, err = s.leader.CommitLeaseCommand(ctx, getCall(ctx), &leasepb.Command{Command: &leasepb.Command_DeleteQueue{DeleteQueue: request.Name}})
	if hadJobs && errors.Is(err, apierror.NotFound) {
		err = nil // it was deleted with the upload that created it
	}
	return &pb.DeleteQueueResponse{}, err
}

// deleteJobs deletes a queue's jobs in batches, so that other calls commit in between.
func (s *queueService) deleteJobs(ctx context.Context, queue string) (hadJobs bool, err error) {
	const jobsPerCommit = 256
	for beforeID := uint64(math.MaxInt64); ; hadJobs = true {
		var commands []*leasepb.Control
		s.state.Read(func(v fsm.View) {
			for _, beforeID = range listJobIDs(v, queue, beforeID, jobsPerCommit) {
				commands = append(commands, &leasepb.Control{Job: beforeID, Verb: leasepb.Control_VERB_DELETE, Force: true})
			}
		})
		if len(commands) == 0 {
			return hadJobs, nil
		}
		if _, err := s.leader.Commit(ctx, fsm.NewLeaseCommands(commands)...); err != nil && !errors.Is(err, apierror.NotFound) {
			return hadJobs, err
		}
	}
}
