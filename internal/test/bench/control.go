package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/client"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// controlLatencies are the milliseconds that calls took on jobs of one size.
type controlLatencies struct{ show, pause, cancel, stop []float64 }

func (b *bench) measureJobControl(ctx context.Context) ([]measurement, error) {
	// A job can be cancelled only once, and a single sample is too noisy.
	const jobsPerSize, smallJobSize = 5, 1000
	largeJobSize := b.scaleCount(10_000_000)
	return runOnCluster(ctx, b, 3, func(ctx context.Context, c *cluster) ([]measurement, error) {
		var submittedJobs []*client.Job
		for i := range 2 * jobsPerSize {
			job, err := c.submitJob(ctx, fmt.Sprint("control", i), tinyShape, []int{smallJobSize, largeJobSize}[i%2])
			if err != nil {
				return nil, err
			}
			submittedJobs = append(submittedJobs, job)
		}
		// Alternate the sizes, so that background work affects both equally.
		var latencies [2]controlLatencies
		for i, job := range submittedJobs {
			if err := c.measureControlCalls(ctx, fmt.Sprint("control", i), job, &latencies[i%2]); err != nil {
				return nil, err
			}
		}
		compareSizes := func(label string, smallJobLatencies, largeJobLatencies []float64) measurement {
			p := peer{name: "Sluice on 1,000", value: computeQuantile(smallJobLatencies, 0.5)}
			return measurement{label: label, unit: milliseconds, value: computeQuantile(largeJobLatencies, 0.5), peer: p, minRatio: 0.5}
		}
		smallJobLatencies, largeJobLatencies := latencies[0], latencies[1]
		return []measurement{
			compareSizes(sprintf("show a job of %d records", largeJobSize), smallJobLatencies.show, largeJobLatencies.show),
			compareSizes("pause it", smallJobLatencies.pause, largeJobLatencies.pause),
			compareSizes("cancel it", smallJobLatencies.cancel, largeJobLatencies.cancel),
			compareSizes("from cancel until its handlers have stopped", smallJobLatencies.stop, largeJobLatencies.stop),
		}, nil
	})
}

// measureControlCalls shows, pauses and cancels a job whose handlers run until they are stopped.
func (c *cluster) measureControlCalls(ctx context.Context, queue string, job *client.Job, latencies *controlLatencies) error {
	const slots, repetitions = 4, 20
	ctx, stopAgent := context.WithCancel(ctx)
	defer stopAgent()
	started, stopped := make(chan struct{}, slots), make(chan struct{}, slots)
	c.startAgent(ctx, queue, slots, func(ctx context.Context, _ *agent.Record) agent.Outcome {
		started <- struct{}{}
		<-ctx.Done()
		stopped <- struct{}{}
		return agent.Outcome{Err: context.Cause(ctx)}
	})
	waitForAllSlots := func(events <-chan struct{}) error {
		ctx, cancel := context.WithTimeoutCause(ctx, time.Minute, errors.New("timed out waiting for every handler to start or stop"))
		defer cancel()
		for range slots {
			if _, err := receiveContext(ctx, events); err != nil {
				return err
			}
		}
		return nil
	}
	if err := waitForAllSlots(started); err != nil {
		return err
	}

	start := time.Now()
	// recordLatency appends the time since its previous call to samples, and checks the job's state.
	recordLatency := func(samples *[]float64, actual *pb.Job, expected pb.JobState, err error) error {
		if samples != nil {
			*samples = append(*samples, toMilliseconds(time.Since(start)))
		}
		if start = time.Now(); err == nil && actual.State != expected {
			return fmt.Errorf("job %s is %s, expected %s", job.ID, actual.State, expected)
		}
		return err
	}
	jobs := c.Client.Jobs()
	for range repetitions {
		jobStatus, err := job.Status(ctx)
		if err := recordLatency(&latencies.show, jobStatus, pb.JobState_JOB_STATE_RUNNING, err); err != nil {
			return err
		}
		paused, err := jobs.PauseJob(ctx, &pb.PauseJobRequest{Id: job.ID})
		if err := recordLatency(&latencies.pause, paused.GetJob(), pb.JobState_JOB_STATE_PAUSED, err); err != nil {
			return err
		}
		resumed, err := jobs.ResumeJob(ctx, &pb.ResumeJobRequest{Id: job.ID})
		if err := recordLatency(nil, resumed.GetJob(), pb.JobState_JOB_STATE_RUNNING, err); err != nil {
			return err
		}
	}
	cancelTime := start
	cancelled, err := jobs.CancelJob(ctx, &pb.CancelJobRequest{Id: job.ID})
	if err := recordLatency(&latencies.cancel, cancelled.GetJob(), pb.JobState_JOB_STATE_CANCELLED, err); err != nil {
		return err
	}
	err = waitForAllSlots(stopped)
	latencies.stop = append(latencies.stop, toMilliseconds(time.Since(cancelTime)))
	return err
}
