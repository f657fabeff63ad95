package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/client"
)

func (b *bench) measureSelectiveLease(ctx context.Context) ([]measurement, error) {
	const repetitions = 21
	recordCount := b.scaleCount(1_000_000)
	return runOnCluster(ctx, b, 1, func(ctx context.Context, c *cluster) ([]measurement, error) {
		if err := c.createIndexedQueue(ctx, "indexed", "city"); err != nil {
			return nil, err
		}
		for _, queue := range []string{"indexed", "unindexed"} {
			// With one city per record, only the last record has city c0.
			if _, err := c.submitJob(ctx, queue, newPersonShape(recordCount), recordCount); err != nil {
				return nil, err
			}
		}
		measureLease := func(queue string) (float64, error) {
			start := time.Now()
			lease, err := c.leaseOne(ctx, queue, client.Where(`city == "c0"`))
			if err != nil {
				return 0, fmt.Errorf("%s: %w", queue, err)
			}
			elapsed := toMilliseconds(time.Since(start))
			return elapsed, errors.Join(checkCount("the row leased", getRecordID(lease.Records[0].JSON), recordCount), lease.Release(ctx))
		}
		var indexedMillis []float64
		for range repetitions {
			elapsed, err := measureLease("indexed")
			if err != nil {
				return nil, err
			}
			indexedMillis = append(indexedMillis, elapsed)
		}

		var scanMillis float64
		concurrentMillis, err := c.measureConcurrentCalls(ctx, func() (err error) { scanMillis, err = measureLease("unindexed"); return err })
		if err != nil {
			return nil, err
		}
		return []measurement{
			{label: sprintf("lease the last of %d records by an indexed field: the first time", recordCount), unit: milliseconds, value: indexedMillis[0], maxValue: 10},
			{label: "median of 21 times", unit: milliseconds, value: computeQuantile(indexedMillis, 0.5), maxValue: 10},
			{label: "without the index", unit: milliseconds, value: scanMillis},
			{label: "slowest concurrent call", unit: milliseconds, value: slices.Max(concurrentMillis), maxValue: 50},
		}, nil
	})
}

// measureConcurrentCalls adds, leases and releases records of another queue while operation
// runs, and returns the milliseconds of each call.
func (c *cluster) measureConcurrentCalls(ctx context.Context, operation func() error) (latenciesMillis []float64, _ error) {
	const queue = "other"
	var lease *client.Lease
	steps := []func() error{
		func() error { return c.newAddFunc(queue)(ctx, 0) },
		func() (err error) { lease, err = c.leaseOne(ctx, queue); return err },
		func() error { return lease.Release(ctx, client.Outcome{Action: client.Done}) },
	}
	done := make(chan error, 1)
	go func() { done <- operation() }()
	for i := 0; i < len(steps) || len(done) == 0; i++ {
		elapsed, err := measureDuration(steps[i%len(steps)])
		if err != nil {
			return nil, errors.Join(err, <-done)
		}
		latenciesMillis = append(latenciesMillis, toMilliseconds(elapsed))
	}
	return latenciesMillis, <-done
}
