package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/client"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	dispatchQueue   = "dispatch"
	dispatchCallers = 64
)

// dispatchRates are the records per second that each kind of consumer leases and completes.
type dispatchRates struct{ callers, handler, stream float64 }

func (b *bench) measureSmallJobs(ctx context.Context) ([]measurement, error) {
	const recordsPerJob = 100
	jobCount := b.scaleCount(10_000)
	oneJobRates, err := b.measureDispatch(ctx, 1, jobCount*recordsPerJob)
	if err != nil {
		return nil, err
	}
	manyJobsRates, err := b.measureDispatch(ctx, jobCount, recordsPerJob)
	compareRates := func(label string, sluiceRate, singleJobRate float64) measurement {
		return measurement{label: label, unit: perSecond, value: sluiceRate, peer: peer{name: sprintf("Sluice with one job of %d", jobCount*recordsPerJob), value: singleJobRate}, minRatio: 0.5}
	}
	return []measurement{
		compareRates(sprintf("%d jobs of 100 records on one queue, to `agent --stream`", jobCount), manyJobsRates.stream, oneJobRates.stream),
		compareRates("the same, to 64 callers that lease one record at a time", manyJobsRates.callers, oneJobRates.callers),
		compareRates("the same, to a Go handler that does nothing", manyJobsRates.handler, oneJobRates.handler),
	}, err
}

func (b *bench) measureDispatch(ctx context.Context, jobCount, recordsPerJob int) (rates dispatchRates, err error) {
	if rates, err = b.measureSDKDispatch(ctx, jobCount, recordsPerJob); err != nil {
		return rates, err
	}
	rates.stream, err = runOnCluster(ctx, b, 3, func(ctx context.Context, c *cluster) (float64, error) {
		if err := c.submitJobs(ctx, jobCount, recordsPerJob); err != nil {
			return 0, err
		}
		agent, err := b.runStreamAgent(ctx, c, dispatchQueue)
		if err != nil {
			return 0, err
		}
		state, err := c.Client.Queues().GetQueue(ctx, &pb.GetQueueRequest{Name: dispatchQueue})
		return computeRate(jobCount*recordsPerJob, agent.elapsed), errors.Join(err, checkCount("records done", state.GetQueue().GetCounts().GetDone(), jobCount*recordsPerJob))
	})
	return rates, err
}

func (c *cluster) submitJobs(ctx context.Context, jobCount, recordsPerJob int) error {
	_, err := runConcurrently(ctx, dispatchCallers, jobCount, func(ctx context.Context, _ int) error {
		_, err := c.submitJob(ctx, dispatchQueue, standardShape, recordsPerJob)
		return err
	})
	return err
}

// measureSDKDispatch leases 5% of the records with Lease calls, and the rest with an agent.
func (b *bench) measureSDKDispatch(ctx context.Context, jobCount, recordsPerJob int) (dispatchRates, error) {
	recordCount, leasedCount := jobCount*recordsPerJob, jobCount*recordsPerJob/20
	return runOnCluster(ctx, b, 3, func(ctx context.Context, c *cluster) (rates dispatchRates, err error) {
		if err := c.submitJobs(ctx, jobCount, recordsPerJob); err != nil {
			return rates, err
		}
		elapsed, err := runConcurrently(ctx, dispatchCallers, leasedCount, func(ctx context.Context, _ int) error {
			lease, err := c.leaseOne(ctx, dispatchQueue)
			if err != nil {
				return err
			}
			return lease.Release(ctx, client.Outcome{Action: client.Done})
		})
		if err != nil {
			return rates, err
		}
		rates.callers = computeRate(leasedCount, elapsed)

		c.startAgent(ctx, dispatchQueue, 0, completeRecord)
		elapsed, err = measureDuration(func() error {
			return c.waitForQueue(ctx, dispatchQueue, func(counts *pb.Counts) bool { return counts.Done == int64(recordCount) })
		})
		rates.handler = computeRate(recordCount-leasedCount, elapsed)
		return rates, err
	})
}

func (c *cluster) leaseOne(ctx context.Context, queue string, opts ...client.LeaseOption) (*client.Lease, error) {
	lease, err := c.Client.Lease(ctx, queue, opts...)
	if err == nil && lease == nil {
		return nil, fmt.Errorf("queue %s has no record to lease", queue)
	}
	return lease, err
}

// waitForQueue polls a queue until isSatisfied returns true for its counts.
func (c *cluster) waitForQueue(ctx context.Context, queue string, isSatisfied func(*pb.Counts) bool) error {
	for {
		state, err := c.Client.Queues().GetQueue(ctx, &pb.GetQueueRequest{Name: queue})
		if err != nil || isSatisfied(state.Queue.Counts) {
			return err
		}
		if err := sleepContext(ctx, 10*time.Millisecond); err != nil {
			return err
		}
	}
}
