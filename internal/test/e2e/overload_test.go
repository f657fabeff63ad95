package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/client"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func TestOverloadCausesBackPressure(t *testing.T) {
	const agentCount, submitterCount, rowCount, maxMemoryBytes = 1000, 200, 50, 512 << 20
	env := newTestEnv(t, 1)
	c := env.cluster.Client
	ctx, stop := context.WithCancel(env.ctx)
	var backgroundGroup, submitGroup sync.WaitGroup
	defer backgroundGroup.Wait()
	defer stop()
	report := func(err error) {
		if err != nil && ctx.Err() == nil {
			t.Error(err)
			stop()
		}
	}

	// stalledClient requests gigabytes of responses, and reads none.
	largeTasks := slices.Repeat([]task{{Name: strings.Repeat("x", 500_000)}}, 20)
	largeJob := must(client.SubmitSlice(ctx, c, "large", largeTasks, client.Attempts(-1)))
	stalledClient := must(client.Connect(env.URL))
	defer stalledClient.Close()
	for range 10 {
		must(pb.NewJobServiceClient(stalledClient.Conn()).ReadResults(ctx, &pb.ReadResultsRequest{Id: largeJob.ID, Partial: true}))
	}
	stalledStream := must(pb.NewLeaseServiceClient(stalledClient.Conn()).Work(ctx))
	backgroundGroup.Go(func() {
		leaseRequest := &pb.LeaseRequest{Queue: "large", Count: 6, Duration: durationpb.New(100 * time.Millisecond), Wait: durationpb.New(testTimeout)}
		for id := range uint64(1_000_000) {
			if stalledStream.Send(&pb.WorkRequest{Id: id + 1, Request: &pb.WorkRequest_Lease{Lease: leaseRequest}}) != nil {
				return
			}
		}
		report(errors.New("the coordinator accepted 1,000,000 requests from a client that reads no response"))
	})

	env.runSluice("queue", "create", "small")
	var handledCount atomic.Int64
	for i := range agentCount {
		backgroundGroup.Go(func() { report(runRawAgent(ctx, c, fmt.Sprint("agent", i), &handledCount)) })
	}
	env.requireNoError(env.cluster.Coordinators[0].WaitUntil(ctx, func() error {
		response, err := pb.NewQueueServiceClient(c.Conn()).GetQueue(ctx, &pb.GetQueueRequest{Name: "small"})
		if err == nil && response.Queue.Agents < agentCount {
			err = fmt.Errorf("only %d agents are connected", response.Queue.Agents)
		}
		return err
	}))
	for range submitterCount {
		submitGroup.Go(func() {
			job, err := client.SubmitSlice(ctx, c, "small", make([]task, rowCount))
			if err == nil {
				_, err = job.Wait(ctx)
			}
			report(err)
		})
	}
	checker := &limitChecker{testEnv: env}
	checker.checkLimits()
	submitGroup.Wait()
	// Each attempt corresponds to an unread response. Wait until their total size exceeds maxMemoryBytes.
	env.requireNoError(env.cluster.Coordinators[0].WaitUntil(ctx, func() error {
		record, err := pb.NewRecordServiceClient(c.Conn()).GetRecord(ctx, &pb.GetRecordRequest{Id: largeJob.ID + "/1"})
		if err == nil && int(record.Record.Attempts)*len(largeTasks)*len(largeTasks[0].Name) < maxMemoryBytes {
			err = errors.New("the unread responses are still below maxMemoryBytes")
		}
		return err
	}))
	if handledCount.Load() != submitterCount*rowCount {
		t.Errorf("got %d executions for %d records", handledCount.Load(), submitterCount*rowCount)
	}
	checker.checkQueueLimit(len(must(pb.NewQueueServiceClient(c.Conn()).ListQueues(ctx, &pb.ListQueuesRequest{})).Queues))
	peakBytes := env.cluster.Coordinators[0].PeakMemory()
	if t.Logf("the coordinator peaked at %d MiB", peakBytes>>20); peakBytes > maxMemoryBytes && !isRaceEnabled { // the race detector multiplies memory use
		t.Errorf("peak memory exceeds %d MiB", maxMemoryBytes>>20)
	}
}

// runRawAgent completes every record granted on one Work stream, until ctx is done.
func runRawAgent(ctx context.Context, c *client.Client, id string, handledCount *atomic.Int64) error {
	stream, err := pb.NewLeaseServiceClient(c.Conn()).Work(ctx)
	report := &pb.Report{Want: 1, Agent: &pb.Agent{Id: id, Queue: "small", Slots: 1, LeaseDuration: durationpb.New(testTimeout)}}
	for requestID := uint64(1); err == nil; requestID++ {
		var response *pb.WorkResponse
		err = stream.Send(&pb.WorkRequest{Id: requestID, Request: &pb.WorkRequest_Report{Report: report}})
		for err == nil && response.GetGrant() == nil {
			response, err = stream.Recv()
		}
		for _, part := range response.GetGrant().GetParts() {
			for _, run := range part.Runs {
				handledCount.Add(int64(run.Count))
			}
		}
		releaseRequest := &pb.ReleaseRequest{Lease: response.GetGrant().GetLease(), Outcomes: []*pb.Outcome{{Action: pb.Action_ACTION_DONE}}}
		report = &pb.Report{Want: 1, Releases: []*pb.ReleaseRequest{releaseRequest}}
	}
	return err
}
