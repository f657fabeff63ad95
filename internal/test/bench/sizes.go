package main

import (
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/client"
)

func (b *bench) measureScaling(ctx context.Context) ([]measurement, error) {
	recordCount := b.scaleCount(1_000_000)
	baselineRate, err := b.measureSDKThroughput(ctx, recordCount, false)
	if err != nil {
		return nil, err
	}
	sluiceRate, err := b.measureSDKThroughput(ctx, 10*recordCount, false)
	p := peer{name: sprintf("Sluice at %d", recordCount), value: baselineRate}
	return []measurement{{label: sprintf("%d records, SDK, 3 coordinators", 10*recordCount), unit: perSecond, value: sluiceRate, peer: p, minRatio: 0.8}}, err
}

// measureJobRateOnNewCluster runs measureJobRate on three new coordinators.
func (b *bench) measureJobRateOnNewCluster(ctx context.Context, shape recordShape, recordCount int, shouldFail func(row int64) bool) (float64, error) {
	return runOnCluster(ctx, b, 3, func(ctx context.Context, c *cluster) (float64, error) {
		return c.measureJobRate(ctx, shape, recordCount, shouldFail)
	})
}

func (b *bench) measureRecordShapes(ctx context.Context) (measurements []measurement, _ error) {
	for _, job := range []struct {
		recordShape
		recordCount int
	}{{tinyShape, b.scaleCount(1_000_000)}, {wideShape, b.scaleCount(100_000)}, {largeShape, b.scaleCount(10_000)}} {
		sluiceRate, err := b.measureJobRateOnNewCluster(ctx, job.recordShape, job.recordCount, nil)
		if err != nil {
			return nil, err
		}
		p, err := b.measureNATSThroughput(ctx, job.recordShape, job.recordCount, false)
		if err != nil {
			return nil, err
		}
		measurements = append(measurements, measurement{label: sprintf("%d %s records", job.recordCount, job.name), unit: perSecond, value: sluiceRate, peer: p})
	}
	return measurements, nil
}

func (b *bench) measureFailures(ctx context.Context) (measurements []measurement, _ error) {
	recordCount := b.scaleCount(1_000_000)
	baselineRate, err := b.measureJobRateOnNewCluster(ctx, standardShape, recordCount, nil)
	if err != nil {
		return nil, err
	}
	for _, failurePercent := range []int64{1, 100} {
		sluiceRate, err := b.measureJobRateOnNewCluster(ctx, standardShape, recordCount, func(row int64) bool { return row%100 < failurePercent })
		if err != nil {
			return nil, err
		}
		label := sprintf("%d records, of which %d%% fail permanently", recordCount, failurePercent)
		measurements = append(measurements, measurement{label: label, unit: perSecond, value: sluiceRate, peer: peer{name: "Sluice with no failures", value: baselineRate}})
	}
	return measurements, nil
}

func (b *bench) measureSlotUtilization(ctx context.Context) ([]measurement, error) {
	const queue, agentCount, slots, handlerTime = "slots", 20, 50, 20 * time.Millisecond
	idealRate := agentCount * slots / handlerTime.Seconds()
	recordCount := int(idealRate * b.scaleDuration(10*time.Second).Seconds())
	return runOnCluster(ctx, b, 3, func(ctx context.Context, c *cluster) ([]measurement, error) {
		for range agentCount {
			c.startAgent(ctx, queue, slots, newSleepHandler(handlerTime))
		}
		if err := c.waitForAgents(ctx, queue, agentCount); err != nil {
			return nil, err
		}
		job, err := c.submitJob(ctx, queue, standardShape, recordCount)
		if err != nil {
			return nil, err
		}
		elapsed, err := measureDuration(func() error { return waitForJobDone(ctx, job, recordCount) })
		p := peer{name: "every slot always busy", value: idealRate}
		return []measurement{{label: "20 agents of 50 slots, 20 ms handlers", unit: perSecond, value: computeRate(recordCount, elapsed), peer: p, minRatio: 0.9}}, err
	})
}

func (b *bench) measureLargeJob(ctx context.Context) ([]measurement, error) {
	recordCount := b.scaleCount(100_000_000)
	return runOnCluster(ctx, b, 1, func(ctx context.Context, c *cluster) ([]measurement, error) {
		job, err := c.submitJob(ctx, "huge", tinyShape, recordCount)
		if err != nil {
			return nil, err
		}
		c.startAgent(ctx, "huge", 0, completeRecord)
		if err := waitForJobDone(ctx, job, recordCount); err != nil {
			return nil, err
		}
		restartDuration, err := measureDuration(func() error {
			if err := c.Coordinators[0].Restart(); err != nil {
				return err
			}
			// A new connection, so that the old one's backoff is not timed.
			return c.Coordinators[0].WaitUntil(ctx, func() error {
				newClient, err := client.Connect(c.URL)
				if err != nil {
					return err
				}
				return errors.Join(waitForJobDone(ctx, newClient.Job(job.ID), recordCount), newClient.Close())
			})
		})
		return []measurement{
			{label: sprintf("1 coordinator's memory over %d small records", recordCount), unit: mebibytes, value: toMebibytes(c.getPeakMemoryBytes()), maxValue: coordinatorLimitMiB},
			{label: "from its SIGKILL to its first response", unit: seconds, value: restartDuration.Seconds(), maxValue: 5},
		}, err
	})
}
