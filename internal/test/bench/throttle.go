package main

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/client"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// The agent of these benchmarks has 50 slots and handlers of 100 ms.
const slowSlots, slowHandlerDuration = 50, 100 * time.Millisecond

func (b *bench) measurePriority(ctx context.Context) ([]measurement, error) {
	const queue, addCount = "priority", 20
	recordCount := b.scaleCount(1_000_000)
	return runOnCluster(ctx, b, 3, func(ctx context.Context, c *cluster) ([]measurement, error) {
		backlog, err := c.submitJob(ctx, queue, standardShape, recordCount, client.Priority(client.Low))
		if err != nil {
			return nil, err
		}
		handlerStarts := make(chan handlerStart, addCount)
		var runningCount atomic.Int64
		c.startAgent(ctx, queue, slowSlots, func(ctx context.Context, r *agent.Record) agent.Outcome {
			if r.JobID() != backlog.ID {
				handlerStarts <- newHandlerStart(r.JSON())
			}
			runningCount.Add(1)
			defer runningCount.Add(-1)
			return newSleepHandler(slowHandlerDuration)(ctx, r)
		})
		measureMaxLatency := func(busySlots int64) (float64, error) {
			if _, err := c.WaitForJob(ctx, backlog.ID, func(*pb.Job) bool { return runningCount.Load() == busySlots }); err != nil {
				return 0, err
			}
			// Random delays sample every phase of the handlers' cycle.
			latenciesMillis, err := measureStartLatencies(ctx, addCount, c.newAddFunc(queue), handlerStarts, func() time.Duration { return rand.N(slowHandlerDuration) })
			if err != nil {
				return 0, err
			}
			_, err = c.WaitForJob(ctx, backlog.ID, func(job *pb.Job) bool { return job.FinishTime == nil })
			return slices.Max(latenciesMillis), err
		}
		uncappedMillis, err := measureMaxLatency(slowSlots)
		if err != nil {
			return nil, err
		}
		if _, err := c.Run(ctx, "job", "update", backlog.ID, "--max-active", "80%"); err != nil {
			return nil, err
		}
		if _, err := c.WaitForJob(ctx, backlog.ID, func(job *pb.Job) bool { return job.Counts.Leased <= slowSlots*0.8 }); err != nil {
			return nil, err
		}
		cappedMillis, err := measureMaxLatency(slowSlots * 0.8)
		return []measurement{
			{label: sprintf("slowest start of 20 added records, behind %d of low priority and 100 ms", recordCount), unit: milliseconds, value: uncappedMillis, maxValue: toMilliseconds(slowHandlerDuration) + 50},
			{label: "the same with `--max-active 80%`", unit: milliseconds, value: cappedMillis, maxValue: 50},
		}, err
	})
}

func (b *bench) measureThrottle(ctx context.Context) ([]measurement, error) {
	const queue, startsPerSecond = "throttle", 200
	duration := b.scaleDuration(5 * time.Second)
	recordCount, rateLimitedCount := int(duration/slowHandlerDuration)*slowSlots, int(duration.Seconds()*startsPerSecond)
	return runOnCluster(ctx, b, 3, func(ctx context.Context, c *cluster) ([]measurement, error) {
		startTimes := make(chan time.Time, recordCount)
		c.startAgent(ctx, queue, slowSlots, func(ctx context.Context, r *agent.Record) agent.Outcome {
			startTimes <- time.Now()
			return newSleepHandler(slowHandlerDuration)(ctx, r)
		})
		// measureStartSpan returns the time from a job's first start to its last.
		measureStartSpan := func(recordCount int, opts ...client.SubmitOption) (time.Duration, error) {
			job, err := c.submitJob(ctx, queue, standardShape, recordCount, opts...)
			if err != nil {
				return 0, err
			}
			if err := errors.Join(waitForJobDone(ctx, job, recordCount), checkCount("starts", len(startTimes), recordCount)); err != nil {
				return 0, err
			}
			first, last := <-startTimes, time.Time{}
			for range recordCount - 1 {
				last = <-startTimes
			}
			return last.Sub(first), nil
		}
		uncappedDuration, err := measureStartSpan(recordCount)
		if err != nil {
			return nil, err
		}
		cappedDuration, err := measureStartSpan(recordCount, client.MaxActive(slowSlots))
		if err != nil {
			return nil, err
		}
		rateLimitedDuration, err := measureStartSpan(rateLimitedCount, client.Rate(startsPerSecond, time.Second))
		return []measurement{
			{
				label: "50 slots, 100 ms handlers, `--max-active 50`", unit: perSecond, value: computeRate(recordCount, cappedDuration+slowHandlerDuration),
				peer: peer{name: "Sluice with no cap", value: computeRate(recordCount, uncappedDuration+slowHandlerDuration)}, minRatio: 0.9,
			},
			{label: "error of `--rate 200/s`", unit: percent, value: 100 * math.Abs(computeRate(rateLimitedCount-1, rateLimitedDuration)/startsPerSecond-1), maxValue: 2},
		}, err
	})
}
