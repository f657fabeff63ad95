package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/test/localcluster"
	"github.com/sluice/sluice/internal/workload"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// A cluster is coordinator processes, with agents that run in this process.
type cluster struct {
	*localcluster.Cluster
	cancel context.CancelCauseFunc
	agents sync.WaitGroup
}

// runOnCluster starts nodeCount coordinators, calls run, and removes them. If an agent fails, run's context is
// cancelled.
func runOnCluster[T any](ctx context.Context, b *bench, nodeCount int, run func(context.Context, *cluster) (T, error)) (result T, err error) {
	dir, err := os.MkdirTemp(b.runDirectory, "sluice")
	if err != nil {
		return result, err
	}
	defer os.RemoveAll(dir)
	processes, err := localcluster.Start(ctx, b.sluicePath, dir, nodeCount)
	if err != nil {
		return result, err
	}
	defer processes.Close()
	c := &cluster{Cluster: processes}
	ctx, c.cancel = context.WithCancelCause(ctx)
	defer c.agents.Wait()
	defer c.cancel(nil)
	if result, err = run(ctx, c); err != nil {
		return result, fmt.Errorf("%w\n%s", errors.Join(err, context.Cause(ctx)), c.Logs())
	}
	return result, nil
}

// A handler returns the outcome of a record.
type handler = func(context.Context, *agent.Record) agent.Outcome

func completeRecord(context.Context, *agent.Record) agent.Outcome { return agent.Outcome{} }

// newSleepHandler returns a handler that sleeps for d and succeeds.
func newSleepHandler(d time.Duration) handler {
	return func(context.Context, *agent.Record) agent.Outcome {
		time.Sleep(d)
		return agent.Outcome{}
	}
}

// startAgent starts an agent with its own connection, which runs until ctx ends.
// If slots is 0, the agent uses its default.
func (c *cluster) startAgent(ctx context.Context, queue string, slots int, h handler) {
	c.agents.Go(func() {
		connection, err := client.Connect(c.URL)
		if err == nil {
			defer connection.Close()
			err = agent.Run(ctx, connection, agent.Config{Queue: queue, Slots: slots, Grace: time.Second}, agent.Each(h))
		}
		if err != nil && ctx.Err() == nil {
			c.cancel(fmt.Errorf("the agent of %s: %w", queue, err))
		}
	})
}

// waitForAgents returns once queue has agentCount agents.
func (c *cluster) waitForAgents(ctx context.Context, queue string, agentCount int) error {
	return c.Coordinators[0].WaitUntil(ctx, func() error {
		state, err := c.Client.Cluster().GetCluster(ctx, &pb.GetClusterRequest{})
		if err != nil {
			return err
		}
		connectedCount := 0
		for _, a := range state.Agents {
			if a.Queue == queue {
				connectedCount++
			}
		}
		return checkCount("agents", connectedCount, agentCount)
	})
}

func (c *cluster) submitJob(ctx context.Context, queue string, shape recordShape, recordCount int, opts ...client.SubmitOption) (*client.Job, error) {
	return client.Submit(ctx, c.Client, queue, shape.generateRecords(recordCount), opts...)
}

// waitForJobDone waits for a job, and checks how many of its records are done.
func waitForJobDone(ctx context.Context, job *client.Job, expectedDone int) error {
	state, err := job.Wait(ctx)
	if err != nil {
		return err
	}
	if state.State != pb.JobState_JOB_STATE_FINISHED && !state.Standing {
		return fmt.Errorf("job %s is %s: %s", job.ID, state.State, state.ReasonDetail)
	}
	return checkCount("records done", state.Counts.Done, expectedDone)
}

// measureJobRate submits recordCount records and then handles them; those for which shouldFail returns true fail
// permanently. It returns the rate from submit to last outcome.
func (c *cluster) measureJobRate(ctx context.Context, shape recordShape, recordCount int, shouldFail func(row int64) bool) (float64, error) {
	const queue = "process"
	handled := workload.NewIDSet(int64(recordCount))
	var failedCount atomic.Int64
	elapsed, err := measureDuration(func() error {
		job, err := c.submitJob(ctx, queue, shape, recordCount)
		if err != nil {
			return err
		}
		c.startAgent(ctx, queue, 0, func(_ context.Context, r *agent.Record) agent.Outcome {
			if err := handled.Mark(r.JSON()); err != nil {
				return agent.Outcome{Err: agent.Fatal(err)}
			}
			if shouldFail == nil || !shouldFail(r.Row()) {
				return agent.Outcome{}
			}
			failedCount.Add(1)
			return agent.Outcome{Err: fmt.Errorf("no customer %d", r.Row()), Permanent: true}
		})
		state, err := job.Wait(ctx)
		if err != nil {
			return err
		}
		return errors.Join(handled.Check(),
			checkCount("records failed", state.Counts.Failed, int(failedCount.Load())),
			checkCount("records done", state.Counts.Done, recordCount-int(failedCount.Load())))
	})
	return computeRate(recordCount, elapsed), err
}

// getPeakMemoryBytes returns the highest peak of any coordinator.
func (c *cluster) getPeakMemoryBytes() (peakBytes int64) {
	for _, node := range c.Coordinators {
		peakBytes = max(peakBytes, node.PeakMemory())
	}
	return peakBytes
}
