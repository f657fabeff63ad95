package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/internal/workload"
)

var countUnit = unit{"", false}

// measureFailover kills the leader ten times, while an agent holds leases for the entire time.
func (b *bench) measureFailover(ctx context.Context) ([]measurement, error) {
	const killCount, leasedCount = 10, 8
	return runOnCluster(ctx, b, 3, func(ctx context.Context, c *cluster) ([]measurement, error) {
		job, err := c.submitJob(ctx, "leased", standardShape, leasedCount)
		if err != nil {
			return nil, err
		}
		var startCount atomic.Int64
		unblock := make(chan struct{})
		c.startAgent(ctx, "leased", leasedCount, func(ctx context.Context, _ *agent.Record) agent.Outcome {
			startCount.Add(1)
			_, err := receiveContext(ctx, unblock)
			return agent.Outcome{Err: err}
		})
		if err := c.Coordinators[0].WaitUntil(ctx, func() error { return checkCount("records running", startCount.Load(), leasedCount) }); err != nil {
			return nil, err
		}
		var downtimesMillis []float64
		for range killCount {
			downtime, err := c.measureFailoverDowntime(ctx)
			if err != nil {
				return nil, err
			}
			downtimesMillis = append(downtimesMillis, toMilliseconds(downtime))
		}
		close(unblock)
		if err := errors.Join(waitForJobDone(ctx, job, leasedCount), checkCount("starts of records that were held throughout", startCount.Load(), leasedCount)); err != nil {
			return nil, err
		}
		return []measurement{
			{label: "SIGKILL of the leader to the next write, median of ten, no lease lost", unit: milliseconds, value: computeQuantile(downtimesMillis, 0.5), maxValue: 1500},
			{label: "the longest of the ten", unit: milliseconds, value: computeQuantile(downtimesMillis, 1)},
		}, nil
	})
}

// measureFailoverDowntime kills the leader, times the next write, and restarts the node.
func (c *cluster) measureFailoverDowntime(ctx context.Context) (time.Duration, error) {
	write := func() error {
		_, err := c.Client.Add(ctx, "writes", map[string]int{"n": 1})
		return err
	}
	leader, err := c.FindLeader(ctx)
	if err := errors.Join(err, write()); err != nil {
		return 0, err
	}
	downtime, err := measureDuration(func() error {
		leader.Kill()
		return write()
	})
	if err := errors.Join(err, leader.Restart()); err != nil {
		return 0, err
	}
	return downtime, c.WaitUntilHealthy(ctx)
}

// measureCatchUp runs a large job at full speed, and then wipes a follower under continued load.
func (b *bench) measureCatchUp(ctx context.Context) ([]measurement, error) {
	recordCount := b.scaleCount(10_000_000)
	return runOnCluster(ctx, b, 3, func(ctx context.Context, c *cluster) ([]measurement, error) {
		follower, err := c.FindFollower(ctx)
		if err != nil {
			return nil, err
		}
		termBefore, beforeErr := c.GetMetric(ctx, follower, "sluice_raft_term")
		_, runErr := c.measureJobRate(ctx, standardShape, recordCount, nil)
		termAfter, afterErr := c.GetMetric(ctx, follower, "sluice_raft_term")
		if err := errors.Join(beforeErr, runErr, afterErr, checkCount("elections during the run", int(termAfter-termBefore), 0), follower.Wipe()); err != nil {
			return nil, err
		}

		var isCaughtUp atomic.Bool
		loadResult := make(chan error, 1)
		go func() {
			var err error
			for err == nil && !isCaughtUp.Load() {
				_, err = workload.Run(ctx, c.Client, workload.Config{Records: int64(recordCount / 10)})
			}
			loadResult <- err
		}()
		elapsed, err := measureDuration(func() error {
			if err := follower.Restart(); err != nil {
				return err
			}
			return follower.WaitUntilReady(ctx)
		})
		isCaughtUp.Store(true)
		if err := errors.Join(err, <-loadResult); err != nil {
			return nil, fmt.Errorf("catching up: %w", err)
		}
		snapshots, err := c.GetMetric(ctx, follower, "sluice_raft_snapshots_installed_total")
		return []measurement{
			{label: sprintf("a wiped follower votes again, with %d records stored without an election, under full load", recordCount), unit: seconds, value: elapsed.Seconds()},
			{label: "snapshots that it needed", unit: countUnit, value: snapshots, maxValue: 1},
		}, err
	})
}
