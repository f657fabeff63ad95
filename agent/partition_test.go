package agent_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/client"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// createPartitionedQueue gives odd and even rows different keys.
func (r fixture) createPartitionedQueue(isOrdered bool) {
	settings := &pb.QueueSettings{PartitionKey: new("n % 2"), Ordered: &isOrdered}
	must(r.client.Queues().CreateQueue(r.Context(), &pb.CreateQueueRequest{Name: "q", Settings: settings}))
}

func TestHoldOfOneKeyLetsOtherKeysRun(t *testing.T) {
	const rowsPerKey, holdAt = 1500, 500
	r := newFixture(t)
	r.createPartitionedQueue(false)
	job := r.submitItems(2 * rowsPerKey)
	var oddStartCount atomic.Int64
	r.startAgent(agent.Config{Slots: 1}, agent.Each(func(_ context.Context, record *agent.Record) agent.Outcome {
		if record.Attempt() != 1 {
			t.Errorf("row %d ran as attempt %d", record.Row(), record.Attempt())
		}
		if record.Row()%2 == 1 && oddStartCount.Add(1) == holdAt {
			return agent.Outcome{Hold: time.Hour}
		}
		return agent.Outcome{}
	}))
	r.waitUntil(job, func(c *pb.Counts) bool { return c.Done >= rowsPerKey+holdAt-1 && c.Leased == 0 })
	if count := oddStartCount.Load(); count != holdAt {
		t.Errorf("%d records of the held key started, expected %d", count, holdAt)
	}
}

func TestHoldJobHoldsEveryKey(t *testing.T) {
	r := newFixture(t)
	r.createPartitionedQueue(false)
	job := r.submitItems(10)
	var startCount atomic.Int64
	r.startAgent(agent.Config{Slots: 1}, agent.Each(func(context.Context, *agent.Record) agent.Outcome {
		startCount.Add(1)
		return agent.Outcome{Hold: time.Hour, HoldJob: true}
	}))
	r.waitUntil(job, func(c *pb.Counts) bool { return startCount.Load() > 0 && c.Leased == 0 })
	if reason := must(job.Status(t.Context())).Reason; reason != pb.WaitReason_WAIT_REASON_HOLD || startCount.Load() != 1 {
		t.Errorf("got %v after %d starts, expected a hold of the job after 1", reason, startCount.Load())
	}
}

func TestRunAndWaitReturnErrBlocked(t *testing.T) {
	r := newFixture(t)
	r.createPartitionedQueue(true)
	job := r.submitItems(10)
	err := agent.Run(t.Context(), r.client, agent.Config{Queue: "q", UntilIdle: true}, agent.Each(func(_ context.Context, record *agent.Record) agent.Outcome {
		if record.Row() == 3 {
			return agent.Outcome{Err: agent.Permanent(errors.New("invalid"))}
		}
		return agent.Outcome{}
	}))
	if !errors.Is(err, client.ErrBlocked) {
		t.Errorf("Run returned %v, expected ErrBlocked", err)
	}
	status, err := job.Wait(t.Context())
	if counts := status.GetCounts(); !errors.Is(err, client.ErrBlocked) || counts.GetDone() != 6 || counts.GetFailed() != 1 {
		t.Errorf("Wait returned %v and %v, expected 6 done, 1 failed and ErrBlocked", counts, err)
	}
}
