package api

import (
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/scheduler"
	"github.com/sluice/sluice/internal/data/formula"
	"github.com/sluice/sluice/internal/protocol/ids"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func convertTimeToProto(wall int64) *timestamppb.Timestamp {
	return timestamppb.New(time.Unix(0, wall))
}

// convertJobToProto omits the job's columns and sources, which may be large.
func convertJobToProto(v fsm.View, schedule *scheduler.Scheduler, job *lease.Job) *pb.Job {
	message := &pb.Job{
		Id: ids.FormatJob(job.Id), Queue: job.QueueName, State: job.State, Counts: proto.CloneOf(job.Counts), Settings: job.Settings,
		CreateTime: convertTimeToProto(job.CreatedAt), Standing: job.Standing, UidPrefix: job.UidPrefix,
	}
	if job.State == lease.Finished || job.State == lease.JobCancelled {
		message.FinishTime = convertTimeToProto(job.ChangedAt)
		return message
	}
	wall := time.Now().UnixNano()
	wait := schedule.GetWaitReason(v.State, job, wall)
	message.Reason, message.ReasonDetail = wait.Reason, DescribeWait(v.State, job, wait, wall)
	message.SlowedAgents = schedule.ListSlowedAgents(job.QueueName)
	rate, eta := schedule.EstimateCompletion(job, wall)
	if message.RecordsPerSecond = rate; !eta.IsZero() && wait.Reason != pb.WaitReason_WAIT_REASON_KEY_BLOCKED {
		message.Eta = timestamppb.New(eta)
	}
	return message
}

func convertQueueToProto(v fsm.View, schedule *scheduler.Scheduler, queue *lease.Queue) *pb.Queue {
	load := schedule.GetQueueLoad(v.State, queue.Name, time.Now().UnixNano())
	message := &pb.Queue{
		Name: queue.Name, Settings: proto.CloneOf(queue.Settings), Counts: proto.CloneOf(queue.Counts), Jobs: queue.JobCount,
		Agents: load.Agents, Slots: load.Slots, BusySlots: load.BusySlots, RecordsPerSecond: load.RecordsPerSecond,
	}
	if queue.StandingJob != 0 {
		message.StandingJobId = ids.FormatJob(queue.StandingJob)
	}
	return message
}

// convertRecordsToProto does not copy the records' text, which is immutable.
func convertRecordsToProto(jobID uint64, records []lease.Record) []*pb.Record {
	formattedJobID := ids.FormatJob(jobID)
	storage, messages := make([]pb.Record, len(records)), make([]*pb.Record, len(records))
	for i, record := range records {
		message := &storage[i]
		message.Id, message.Row, message.Line, message.Status = ids.FormatRecord(formattedJobID, record.Row), record.Row, record.Line, record.Status
		message.Record, message.Result = formula.BorrowString(record.JSON()), formula.BorrowString(record.Result)
		message.Attempts, message.Error = record.Tracked.GetFailureCount(), cliHints.Format(record.Tracked.GetError())
		switch record.Status {
		case lease.Done:
			message.Attempts++
		case lease.Delayed:
			message.DueTime = convertTimeToProto(record.Tracked.Timestamp)
		}
		messages[i] = message
	}
	return messages
}
