package api

import (
	"cmp"
	"context"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/cause"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/coordinator/internal/leader"
	"github.com/sluice/sluice/coordinator/internal/validation"
	"github.com/sluice/sluice/internal/protocol/apierror"
	"github.com/sluice/sluice/internal/protocol/chunk"
	"github.com/sluice/sluice/internal/protocol/ids"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

type recordService struct {
	pb.UnimplementedRecordServiceServer
	state      fsm.Reader
	leader     *leader.Leader
	validators *validation.Cache
	fields     *fieldChecker
	disk       DiskMonitor
}

func (s *recordService) AddRecords(ctx context.Context, request *pb.AddRecordsRequest) (*pb.AddRecordsResponse, error) {
	validator, err := s.validators.Get(request.Queue)
	if err := cmp.Or(err, validation.CheckRange("the number of records", len(request.Records), 1, chunk.MaxItems), validation.CheckDuration("delay", request.Delay)); err != nil {
		return nil, err
	}
	response := &pb.AddRecordsResponse{Refused: map[int32]*pb.Error{}}
	command := &leasepb.Add{Queue: request.Queue, Delay: int64(request.Delay.AsDuration()), Independently: request.Independently}
	var requestIndexes []int32 // of each record in the command
	for i, text := range request.Records {
		switch record, key, err := validator.NormalizeRecord([]byte(text)); {
		case err == nil:
			command.Records, requestIndexes = append(command.Records, record), append(requestIndexes, int32(i))
			if key != nil {
				command.Keys = append(command.Keys, key)
			}
		case request.Independently:
			response.Refused[int32(i)] = apierror.ToProto(apierror.InvalidRecord.Errorf("the record %v", err))
		default:
			return nil, apierror.InvalidRecord.Errorf("record %d %v", i+1, err)
		}
	}
	reply, err := s.leader.CommitLeaseCommand(ctx, getCall(ctx), command)
	if err != nil {
		return nil, err
	}
	for i, stored := range reply.Refused {
		if int(i) < len(requestIndexes) {
			response.Refused[requestIndexes[i]] = apierror.ToProto(cliHints.AnnotateError(cause.FromProto(stored)))
		}
	}
	if reply.Job != 0 {
		response.JobId, response.FirstRow = ids.FormatJob(reply.Job), reply.Row
	}
	return response, nil
}

func (s *recordService) GetRecord(ctx context.Context, request *pb.GetRecordRequest) (*pb.GetRecordResponse, error) {
	jobID, row, err := ids.ParseRecord(request.Id)
	if err := cmp.Or(err, s.leader.WaitForReadBarrier(ctx)); err != nil {
		return nil, err
	}
	response := new(pb.GetRecordResponse)
	return response, s.state.ReadJob(jobID, func(v fsm.View, job *lease.Job) error {
		record, err := v.GetRecord(job, row)
		if err != nil {
			return err
		}
		response.Record = convertRecordsToProto(jobID, []lease.Record{record})[0]
		response.Record.Uid, response.Record.History = ids.FormatUID(lease.GetUIDPrefix(job.UidPrefix, job.UidEpochs, row), row), v.GetHistory(job, row)
		for _, attempt := range response.Record.History {
			attempt.Error = cliHints.Format(attempt.Error)
		}
		return nil
	})
}

func (s *recordService) editRecord(ctx context.Context, id string, command *leasepb.Edit) (err error) {
	if command.Job, command.Row, err = ids.ParseRecord(id); err == nil {
		_, err = s.leader.CommitLeaseCommand(ctx, getCall(ctx), command)
	}
	return err
}

func (s *recordService) UpdateRecord(ctx context.Context, request *pb.UpdateRecordRequest) (*pb.UpdateRecordResponse, error) {
	jobID, row, err := ids.ParseRecord(request.Id)
	if err := cmp.Or(err, s.disk.Reserve(int64(len(request.Fields)))); err != nil {
		return nil, err
	}
	var queue string
	var record lease.Record
	if err := s.state.ReadJob(jobID, func(v fsm.View, job *lease.Job) (err error) {
		queue = job.QueueName
		record, err = v.GetRecord(job, row)
		return err
	}); err != nil {
		return nil, err
	}
	validator, err := s.validators.Get(queue)
	if err != nil {
		return nil, err
	}
	command := &leasepb.Edit{Verb: leasepb.Edit_VERB_UPDATE}
	command.Fields, err = validator.NormalizeSave(request.Fields)
	if err == nil && record.IsInvalid() {
		command.Fields, command.Key, err = validator.RepairRecord(record.JSON(), command.Fields)
	}
	if err != nil {
		return nil, err
	}
	return &pb.UpdateRecordResponse{}, s.editRecord(ctx, request.Id, command)
}

func (s *recordService) RetryRecord(ctx context.Context, request *pb.RetryRecordRequest) (*pb.RetryRecordResponse, error) {
	return &pb.RetryRecordResponse{}, s.editRecord(ctx, request.Id, &leasepb.Edit{Verb: leasepb.Edit_VERB_RETRY})
}

func (s *recordService) DeleteRecord(ctx context.Context, request *pb.DeleteRecordRequest) (*pb.DeleteRecordResponse, error) {
	return &pb.DeleteRecordResponse{}, s.editRecord(ctx, request.Id, &leasepb.Edit{Verb: leasepb.Edit_VERB_DELETE})
}
