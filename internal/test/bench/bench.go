package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// A bench holds the configuration and state that all benchmarks share.
type bench struct {
	sluicePath   string
	scale        float64 // see scaleCount and scaleDuration
	runNumber    int     // of the current benchmark, starting at 1
	runDirectory string  // deleted after the run

	natsBestSettings map[natsCase]natsSettings
	natsRates        map[natsRun]float64
}

// scaleCount scales a number of records.
func (b *bench) scaleCount(unscaled int) int {
	return max(int(float64(unscaled)*b.scale), min(unscaled, 100))
}

// scaleDuration scales the duration of a measurement.
func (b *bench) scaleDuration(unscaled time.Duration) time.Duration {
	return max(time.Duration(float64(unscaled)*b.scale), time.Second)
}

func measureDuration(operation func() error) (time.Duration, error) {
	start := time.Now()
	err := operation()
	return time.Since(start), err
}

// runConcurrently invokes call for each i in [0, callCount) on concurrency goroutines, and returns the elapsed time.
func runConcurrently(ctx context.Context, concurrency, callCount int, call func(ctx context.Context, i int) error) (time.Duration, error) {
	start := time.Now()
	group, ctx := errgroup.WithContext(ctx)
	var nextIndex atomic.Int64
	for range concurrency {
		group.Go(func() error {
			for i := int(nextIndex.Add(1)) - 1; i < callCount; i = int(nextIndex.Add(1)) - 1 {
				if err := call(ctx, i); err != nil {
					return err
				}
			}
			return nil
		})
	}
	err := group.Wait()
	return time.Since(start), err
}

func sleepContext(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func receiveContext[T any](ctx context.Context, channel <-chan T) (value T, err error) {
	select {
	case value = <-channel:
		return value, nil
	case <-ctx.Done():
		return value, context.Cause(ctx)
	}
}

func checkCount[N int | int64 | uint64](label string, actual N, expected int) error {
	if actual != N(expected) {
		return fmt.Errorf("%s: got %d, expected %d", label, actual, expected)
	}
	return nil
}
