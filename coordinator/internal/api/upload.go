package api

import (
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/fsmpb"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/coordinator/internal/validation"
	"github.com/sluice/sluice/internal/protocol/apierror"
	"github.com/sluice/sluice/internal/protocol/chunk"
	"github.com/sluice/sluice/internal/protocol/ids"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// submitBatchBytes is the size up to which the small messages of a Submit stream share a commit.
const submitBatchBytes = 1 << 20

func (s *jobService) BeginUpload(ctx context.Context, request *pb.BeginUploadRequest) (*pb.BeginUploadResponse, error) {
	if err := cmp.Or(validation.CheckQueueName(request.Queue), validation.NormalizeJobSettings(request.Settings)); err != nil {
		return nil, err
	}
	reply, err := s.leader.CommitLeaseCommand(ctx, getCall(ctx), request)
	if err != nil {
		return nil, err
	}
	response := &pb.BeginUploadResponse{JobId: ids.FormatJob(reply.Job), QueueCreated: reply.Created}
	return response, s.state.ReadJob(reply.Job, func(_ fsm.View, job *lease.Job) error {
		response.ChunkBytes = job.ChunkBytes
		return nil
	})
}

func (s *jobService) Upload(stream pb.JobService_UploadServer) error {
	decoder := s.validators.NewUploadDecoder()
	return serveStream(s.leader.Context(), s.startGoroutine, stream, func(ctx context.Context, request *pb.UploadRequest, responses *responseQueue[pb.UploadResponse]) error {
		chunks, err := decoder.Decode(request)
		if err != nil {
			return err
		}
		return s.leader.ProposeChunks(ctx, chunks, func(reply *fsmpb.Reply, err error) {
			if err != nil {
				responses.Close(err)
			} else {
				responses.Respond(&pb.UploadResponse{Rows: reply.Lease.Row})
			}
		})
	})
}

func (s *jobService) CommitUpload(ctx context.Context, request *pb.CommitUploadRequest) (*pb.CommitUploadResponse, error) {
	jobID, err := ids.ParseJob(request.JobId)
	if err := cmp.Or(err, validation.CheckName("an idempotency key", request.IdempotencyKey), validation.CheckName("a content key", request.ContentKey)); err != nil {
		return nil, err
	}
	reply, err := s.commitUntilComplete(ctx, &leasepb.Commit{Job: jobID, Request: request})
	if err != nil {
		return nil, err
	}
	if err := s.leader.WaitForJob(ctx, reply.Job, func(job *lease.Job) bool { return !job.IsPreparing() && !job.NeedsIndexing() }); err != nil {
		return nil, err
	}
	job, err := s.describeJob(reply.Job)
	return &pb.CommitUploadResponse{Job: job, Repeated: reply.Repeated}, err
}

// commitUntilComplete repeats a commit until the upload has claimed all of its contested unique values.
func (s *jobService) commitUntilComplete(ctx context.Context, command *leasepb.Commit) (*leasepb.Reply, error) {
	reply, err := s.leader.CommitLeaseCommand(ctx, getCall(ctx), command)
	if !reply.GetIncomplete() {
		return reply, err
	}
	if err := s.contestedCommits.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer s.contestedCommits.Release(1)
	for reply.GetIncomplete() {
		reply, err = s.leader.CommitLeaseCommand(ctx, getCall(ctx), command)
	}
	return reply, err
}

// Submit is BeginUpload, Upload and CommitUpload in one call.
func (s *jobService) Submit(stream pb.JobService_SubmitServer) error {
	ctx := stream.Context()
	first, err := stream.Recv()
	if errors.Is(err, io.EOF) {
		return apierror.InvalidRequest.Errorf(`Submit needs a message, such as {"queue":"q","records":["{}"]}`)
	} else if err != nil {
		return err
	}
	upload, err := s.BeginUpload(ctx, &pb.BeginUploadRequest{Queue: first.Queue, Settings: first.Settings, Upsert: first.Upsert, SkipBadRows: first.SkipBadRows})
	if err != nil {
		return err
	}
	var committed *pb.CommitUploadResponse
	rowCount, err := s.storeSubmittedRecords(stream, upload.JobId, first)
	if err == nil {
		committed, err = s.CommitUpload(ctx, &pb.CommitUploadRequest{JobId: upload.JobId, Rows: rowCount, IdempotencyKey: first.IdempotencyKey})
	}
	if err != nil {
		// If this fails too, the upload is deleted when it times out.
		_, _ = s.DeleteJob(context.WithoutCancel(ctx), &pb.DeleteJobRequest{Id: upload.JobId})
		return err
	}
	return stream.SendAndClose(&pb.SubmitResponse{Job: committed.Job, Repeated: committed.Repeated})
}

// storeSubmittedRecords stores the records of request and of the rest of its stream.
func (s *jobService) storeSubmittedRecords(stream pb.JobService_SubmitServer, jobID string, request *pb.SubmitRequest) (rowCount int64, err error) {
	decoder := s.validators.NewUploadDecoder()
	var batch []string
	batchBytes := 0
	for isLast := false; !isLast; {
		for _, record := range request.GetRecords() {
			batch, batchBytes = append(batch, record), batchBytes+len(record)
		}
		request, err = stream.Recv()
		if isLast = errors.Is(err, io.EOF); err != nil && !isLast {
			return 0, err
		}
		if len(batch) == 0 || !isLast && batchBytes < submitBatchBytes && len(batch) < chunk.MaxItems {
			continue
		}
		chunks, err := decoder.Decode(&pb.UploadRequest{JobId: jobID, FirstRow: rowCount + 1, Records: batch})
		if err == nil {
			err = s.leader.CommitChunks(stream.Context(), chunks)
		}
		if err != nil {
			return 0, err
		}
		rowCount, batch, batchBytes = rowCount+int64(len(batch)), batch[:0], 0
	}
	return rowCount, nil
}
