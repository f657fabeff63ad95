package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/client"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// measurePages times the dashboard over many small jobs and an older, large one that is
// half done, in which one record in a hundred has failed.
func (b *bench) measurePages(ctx context.Context) ([]measurement, error) {
	const recordsPerJob, queueCount, repetitions, maxMillis = 100, 20, 21, 100
	jobCount := b.scaleCount(10_000)
	largeJobSize := b.scaleCount(10_000_000) - (jobCount-1)*recordsPerJob
	return runOnCluster(ctx, b, 3, func(ctx context.Context, c *cluster) ([]measurement, error) {
		job, err := c.createHalfDoneJob(ctx, largeJobSize)
		if err != nil {
			return nil, err
		}
		// Agents finish the jobs of half of the queues.
		for queue := range queueCount / 2 {
			c.startAgent(ctx, fmt.Sprint("small", queue), 1, completeRecord)
		}
		if _, err := runConcurrently(ctx, 64, jobCount-1, func(ctx context.Context, i int) error {
			smallJob, err := c.submitJob(ctx, fmt.Sprint("small", i%queueCount), standardShape, recordsPerJob)
			if err != nil || i%queueCount >= queueCount/2 {
				return err
			}
			return waitForJobDone(ctx, smallJob, recordsPerJob)
		}); err != nil {
			return nil, err
		}

		link, err := pb.NewDashboardServiceClient(c.Client.Conn()).CreateSignInLink(ctx, &pb.CreateSignInLinkRequest{})
		if err != nil {
			return nil, err
		}
		browser := new(http.Client)
		browser.Jar, _ = cookiejar.New(nil) // it has no error to return
		if err := getPage(ctx, browser, link.Origin+link.Path, "Queues"); err != nil {
			return nil, err
		}
		path := "/jobs/" + job.ID
		var measurements []measurement
		for _, page := range []struct{ label, path, expectedText string }{
			{sprintf("the queues, with %d jobs and %d records", jobCount, largeJobSize+(jobCount-1)*recordsPerJob), "/", "Unfinished jobs"},
			{"all jobs", "/jobs", "small"},
			{"a search for cancelled jobs, of which there is none", "/jobs?state=cancelled", "empty-state"},
			{"one queue", "/jobs?queue=small1", "finished"},
			{sprintf("a job of %d records, half done and 1%% of those failed", largeJobSize), path, "no customer"},
			{"its block map", path + "/blocks", "has-failures"},
			{"its records", path + "/records", path + "/records/50"},
			{"its failed records", path + "/records?status=failed", "no customer"},
			{"its records under a filter with no matches", path + "/records?where=" + url.QueryEscape("id < 0"), "empty-state"},
			{"one record", path + "/records/100", "no customer"},
			{"upload", "/upload", "small19"},
			{"routes", "/routes", "Try a file name"},
			{"files", "/files", "No files yet"},
			{"cluster", "/cluster", "leader"},
		} {
			var latenciesMillis []float64
			for range repetitions {
				elapsed, err := measureDuration(func() error { return getPage(ctx, browser, link.Origin+page.path, page.expectedText) })
				if err != nil {
					return nil, fmt.Errorf("%s: %w", page.path, err)
				}
				latenciesMillis = append(latenciesMillis, toMilliseconds(elapsed))
			}
			measurements = append(measurements, measurement{label: "page, 95th percentile: " + page.label, unit: milliseconds, value: computeQuantile(latenciesMillis, 0.95), maxValue: maxMillis})
		}
		return measurements, nil
	})
}

// createHalfDoneJob returns a job that was paused when half of its records had finished.
func (c *cluster) createHalfDoneJob(ctx context.Context, recordCount int) (*client.Job, error) {
	job, err := c.submitJob(ctx, "large", standardShape, recordCount)
	if err != nil {
		return nil, err
	}
	agentCtx, stop := context.WithCancel(ctx)
	defer stop()
	c.startAgent(agentCtx, "large", 0, func(ctx context.Context, r *agent.Record) agent.Outcome {
		switch {
		case r.Row() > int64(recordCount/2):
			<-ctx.Done()
			return agent.Outcome{Err: context.Cause(ctx)}
		case r.Row()%100 == 0:
			return agent.Outcome{Err: fmt.Errorf("no customer %d", r.Row()), Permanent: true}
		}
		return agent.Outcome{}
	})
	// A few records of the first half may be prefetched behind blocked handlers.
	if _, err := c.WaitForJob(ctx, job.ID, func(j *pb.Job) bool { return j.Counts.Done >= int64(recordCount*45/100) }); err != nil {
		return nil, err
	}
	_, err = c.Client.Jobs().PauseJob(ctx, &pb.PauseJobRequest{Id: job.ID})
	return job, err
}

func getPage(ctx context.Context, browser *http.Client, address, expectedText string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	response, err := browser.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	if err == nil && !bytes.Contains(page, []byte(expectedText)) {
		err = fmt.Errorf("expected %q in the page", expectedText)
	}
	return errors.Join(err, checkCount("status", response.StatusCode, http.StatusOK))
}
