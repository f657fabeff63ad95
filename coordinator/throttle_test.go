package coordinator_test

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/coordinator/coordinatortest"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func submitEmptyRecords(t *testing.T, c *client.Client, queue string, recordCount int, options ...client.SubmitOption) *client.Job {
	t.Helper()
	return must(client.SubmitSlice(t.Context(), c, queue, make([]struct{}, recordCount), options...))(t)
}

// releaseReadyRecords leases all ready records, releases them with outcome, and returns their count.
func releaseReadyRecords(t *testing.T, c *client.Client, queue string, outcome *pb.Outcome) int {
	t.Helper()
	lease := must(c.Lease(t.Context(), queue, client.Count(1000), client.For(time.Hour)))(t)
	must(c.Leases().Release(t.Context(), &pb.ReleaseRequest{Lease: lease.ID, Outcomes: []*pb.Outcome{outcome}}))(t)
	return len(lease.Records)
}

func TestCancelledBlocksUseNoInterval(t *testing.T) {
	t.Parallel()
	c, ctx := coordinatortest.Start(t), t.Context()
	job := submitEmptyRecords(t, c, "q", 50, client.BlockSize(10))
	must(c.Jobs().CancelJob(ctx, &pb.CancelJobRequest{Id: job.ID, Blocks: &pb.BlockRange{First: 2, Last: 3}}))(t)
	must(c.Lease(ctx, "q", client.Count(10), client.For(time.Hour)))(t)
	// A new interval returns the remaining blocks to waiting, and admits one block immediately.
	must(c.Jobs().UpdateJob(ctx, &pb.UpdateJobRequest{Id: job.ID, Settings: &pb.JobSettings{BlockInterval: durationpb.New(time.Hour)}}))(t)
	if counts := must(job.Status(ctx))(t).Counts; counts.Ready != 10 || counts.Waiting != 10 {
		t.Errorf("counts are %v, expected block 4 admitted and block 5 waiting", counts)
	}
}

func TestSecondCanaryHasFullSize(t *testing.T) {
	t.Parallel()
	c, ctx := coordinatortest.Start(t), t.Context()
	job := submitEmptyRecords(t, c, "q", 100, client.Canary(5))
	for range 2 {
		if recordCount := releaseReadyRecords(t, c, "q", &pb.Outcome{Action: pb.Action_ACTION_DONE}); recordCount != 5 {
			t.Fatalf("the canary had %d records", recordCount)
		}
		must(c.Jobs().UpdateJob(ctx, &pb.UpdateJobRequest{Id: job.ID, Settings: &pb.JobSettings{Canary: new(int32(5))}}))(t)
		must(c.Jobs().ResumeJob(ctx, &pb.ResumeJobRequest{Id: job.ID}))(t)
	}
}

func TestETA(t *testing.T) {
	t.Parallel()
	c := coordinatortest.Start(t)
	checkETA := func(name string, job *client.Job, minDuration, maxDuration time.Duration) {
		t.Helper()
		status := must(job.Status(t.Context()))(t)
		if duration := status.Eta.AsTime().Sub(status.CreateTime.AsTime()); duration < minDuration || duration > maxDuration {
			t.Errorf("%s: the ETA is %v after the start, expected %v to %v", name, duration, minDuration, maxDuration)
		}
	}
	const day = 24 * time.Hour

	// 48 blocks an hour apart need 47 hours of a window that is open for one a day.
	checkETA("interval under a watermark", submitEmptyRecords(t, c, "nightly", 48, client.BlockSize(1), client.Watermark(1),
		client.BlockInterval(time.Hour), client.Window("02:00-03:00 UTC")), 45*day, 48*day)

	delayedJob := submitEmptyRecords(t, c, "delayed", 1, client.Rate(1, time.Second))
	releaseReadyRecords(t, c, "delayed", &pb.Outcome{Action: pb.Action_ACTION_RELEASE, Delay: durationpb.New(day)})
	checkETA("all delayed", delayedJob, day, day+time.Hour)

	hourlySettings := &pb.QueueSettings{Rate: &pb.Rate{Count: 1, Per: durationpb.New(time.Hour)}}
	must(c.Queues().CreateQueue(t.Context(), &pb.CreateQueueRequest{Name: "shared", Settings: hourlySettings}))(t)
	smallJob := submitEmptyRecords(t, c, "shared", 24)
	submitEmptyRecords(t, c, "shared", 100)
	checkETA("a shared rate", smallJob, 2*day, 2*day+time.Hour)

	submitEmptyRecords(t, c, "shared", 100, client.Priority(pb.Priority_PRIORITY_HIGH))
	if eta := must(smallJob.Status(t.Context()))(t).Eta; eta != nil {
		t.Errorf("a job behind more urgent work has the ETA %v", eta.AsTime())
	}
}
