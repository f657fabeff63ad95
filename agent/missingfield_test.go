package agent_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/client"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

var (
	recordWithPath    = map[string]string{"path": "a.wav"}
	recordWithoutPath = map[string]string{"other": "x"}
)

func (r fixture) assertMissingFieldFailure(recordID, field string) {
	r.Helper()
	record := must(r.client.Records().GetRecord(r.Context(), &pb.GetRecordRequest{Id: recordID})).Record
	if record.Status != statusFailed || !strings.Contains(record.Error, fmt.Sprintf("no field %q", field)) {
		r.Errorf("record %s is %v, expected it to fail for the missing field", recordID, record)
	}
}

func TestFirstAddedRecordWithoutFieldFailsAlone(t *testing.T) {
	r := newFixture(t)
	id := must(r.client.Add(t.Context(), "q", recordWithoutPath))
	r.runUntilIdle(1, requirePathHandler)
	r.assertMissingFieldFailure(id, "path")
}

func TestRecordWithoutFieldFailsAloneAfterOthersAreDeleted(t *testing.T) {
	for name, c := range map[string]struct {
		track  pb.Track
		action pb.Action
	}{
		"track none":   {pb.Track_TRACK_NONE, client.Done},
		"delete reply": {pb.Track_TRACK_RESULTS, client.Delete},
	} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t)
			records := []map[string]string{recordWithPath, recordWithoutPath}
			job := must(client.SubmitSlice(t.Context(), r.client, "q", records, client.WithSettings(&pb.JobSettings{Track: c.track})))
			must(0, must(r.client.Lease(t.Context(), "q")).Release(t.Context(), client.Outcome{Action: c.action}))
			r.runUntilIdle(1, requirePathHandler)
			r.assertMissingFieldFailure(job.ID+"/2", "path")
		})
	}
}

// The coordinator samples a large job, and so can miss the few records that have the field.
func TestMissingFieldFailsRecordAfterJobHasSucceeded(t *testing.T) {
	r := newFixture(t)
	job := r.submitItems(2)
	r.runUntilIdle(1, agent.Func(func(_ context.Context, _ *agent.Record, input item) (any, error) {
		if input.N == 2 {
			return nil, agent.MissingFieldError{Field: "path"}
		}
		return nil, nil
	}))
	r.assertMissingFieldFailure(job.ID+"/2", "path")
}

func TestNewAgentRefusesJobIfOtherJobsHaveField(t *testing.T) {
	for name, c := range map[string]struct {
		field  string
		record map[string]string
	}{
		"field":    {"path", recordWithPath},
		"argument": {"arg.preset", recordWithoutPath},
	} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t)
			invalidJob := r.submitItems(1)
			validJob := must(client.SubmitSlice(t.Context(), r.client, "q", []map[string]string{c.record},
				client.WithSettings(&pb.JobSettings{Args: map[string]string{"preset": "x"}})))
			must(r.client.Jobs().PauseJob(t.Context(), &pb.PauseJobRequest{Id: validJob.ID}))
			handler := agent.Each(func(_ context.Context, record *agent.Record) agent.Outcome {
				if record.JobID() == invalidJob.ID {
					return agent.Outcome{Err: agent.MissingFieldError{Field: c.field}}
				}
				return agent.Outcome{}
			})
			refused := make(chan map[string]string, 1)
			a := r.withInterceptors(func(_ context.Context, report *pb.Report) error {
				if len(report.GetRefuseJobs()) > 0 {
					refused <- report.RefuseJobs
				}
				return nil
			}, nil).startAgent(agent.Config{}, handler)
			exited := make(chan error, 1)
			go func() { exited <- a.wait() }()
			select {
			case err := <-exited:
				t.Fatalf("the agent exited with %v", err)
			case jobs := <-refused:
				if jobs[invalidJob.ID] == "" {
					t.Errorf("the agent refused %v, expected job %s", jobs, invalidJob.ID)
				}
			}
			must(r.client.Jobs().ResumeJob(t.Context(), &pb.ResumeJobRequest{Id: validJob.ID}))
			r.waitUntil(validJob, func(c *pb.Counts) bool { return c.Done == 1 })
		})
	}
}

func (r fixture) addRecords(count int, record any) (job *client.Job) {
	for range count {
		jobID, _, _ := strings.Cut(must(r.client.Add(r.Context(), "q", record)), "/")
		job = r.client.Job(jobID)
	}
	return job
}

func (r fixture) createQueue(settings *pb.QueueSettings) {
	must(r.client.Queues().CreateQueue(r.Context(), &pb.CreateQueueRequest{Name: "q", Settings: settings}))
}

// requireField returns a handler that fails each record without the top-level field name.
func requireField(name string) agent.Handler {
	return agent.Func(func(_ context.Context, _ *agent.Record, fields map[string]any) (any, error) {
		if fields[name] == nil {
			return nil, agent.MissingFieldError{Field: name}
		}
		return nil, nil
	})
}

const pathSchema = `{"fields":[{"name":"path","type":"string"},{"name":"tags","type":"object"}]}`

func TestMisspeltFieldUsesNoAttemptInStandingJob(t *testing.T) {
	for name, c := range map[string]struct {
		schema      *string
		recordCount int
	}{
		"schema":    {new(pathSchema), 1},
		"no schema": {nil, 20},
	} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t)
			r.createQueue(&pb.QueueSettings{Schema: c.schema})
			job := r.addRecords(c.recordCount, recordWithPath)
			if err := r.startAgent(agent.Config{UntilIdle: true}, requireField("pth")).wait(); !errors.As(err, new(agent.MissingFieldError)) {
				t.Errorf("Run returned %v, expected the missing field", err)
			}
			r.runUntilIdle(1, requirePathHandler)
			r.assertDoneOnFirstAttempt(job)
		})
	}
}

func TestMisspeltFieldStopsAgentAsRecordsArrive(t *testing.T) {
	r := newFixture(t)
	r.createQueue(&pb.QueueSettings{Defaults: &pb.JobSettings{Track: client.TrackNone}})
	r.addRecords(3, recordWithPath)
	r.runUntilIdle(1, requirePathHandler)
	a := r.startAgent(agent.Config{Slots: 1}, requireField("pth"))
	for failedCount := range int64(7) {
		r.waitUntil(r.addRecords(1, recordWithPath), func(c *pb.Counts) bool { return c.Failed == failedCount+1 })
	}
	job := r.addRecords(1, recordWithPath)
	time.AfterFunc(20*time.Second, a.stop)
	if err := a.wait(); !errors.As(err, new(agent.MissingFieldError)) || must(job.Status(t.Context())).Counts.Failed != 7 {
		t.Errorf("Run returned %v, expected the missing field after 7 failed records", err)
	}
}

func TestAddedRecordsFailAloneIfFieldIsKnown(t *testing.T) {
	for name, c := range map[string]struct {
		field string
		setUp func(fixture)
	}{
		"declared":        {"path", func(r fixture) { r.createQueue(&pb.QueueSettings{Schema: new(pathSchema)}) }},
		"declared object": {"tags.genre", func(r fixture) { r.createQueue(&pb.QueueSettings{Schema: new(pathSchema)}) }},
		"in another job": {"path", func(r fixture) {
			must(client.SubmitSlice(r.Context(), r.client, "q", []any{recordWithPath}))
			r.runUntilIdle(1, noopHandler)
		}},
		"in deleted records": {"path", func(r fixture) {
			r.createQueue(&pb.QueueSettings{Defaults: &pb.JobSettings{Track: client.TrackNone}})
			r.addRecords(1, recordWithPath)
			r.addRecords(20, struct{}{})
			r.addRecords(1, recordWithPath)
			r.runUntilIdle(1, requirePathHandler)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t)
			c.setUp(r)
			job := r.addRecords(1, struct{}{})
			r.runUntilIdle(1, requireField(c.field))
			r.assertMissingFieldFailure(fmt.Sprint(job.ID, "/", must(job.Status(t.Context())).Counts.Total), c.field)
		})
	}
}

// A refusal lasts until the agent exits, and would block the standing job's later records.
func TestWorkingAgentNeverRefusesStandingJob(t *testing.T) {
	r := newFixture(t)
	r.startAgent(agent.Config{Slots: 1}, requirePathHandler)
	submitted := must(client.SubmitSlice(t.Context(), r.client, "q", []any{recordWithPath}, client.Track(client.TrackNone)))
	must(submitted.Wait(t.Context()))
	r.waitUntil(r.addRecords(20, recordWithoutPath), func(c *pb.Counts) bool { return c.Failed == 20 })
	r.waitUntil(r.addRecords(1, recordWithPath), func(c *pb.Counts) bool { return c.Done == 1 })
}

func TestUntilIdleFinishesOtherJobsAfterRefusal(t *testing.T) {
	for _, priority := range []pb.Priority{client.High, client.Low} {
		t.Run(priority.String(), func(t *testing.T) {
			r := newFixture(t)
			validJob := must(client.SubmitSlice(t.Context(), r.client, "q", slices.Repeat([]any{recordWithPath}, 50)))
			invalidJob := r.submitItems(1, client.Priority(priority))
			a := r.startAgent(agent.Config{Slots: 1, UntilIdle: true}, requirePathHandler)
			time.AfterFunc(20*time.Second, a.stop)
			if err := a.wait(); !errors.As(err, new(agent.MissingFieldError)) || !strings.Contains(err.Error(), "job "+invalidJob.ID) {
				t.Errorf("Run returned %v, expected the missing field of job %s", err, invalidJob.ID)
			}
			r.assertDoneOnFirstAttempt(validJob)
			r.runUntilIdle(1, noopHandler)
			r.assertDoneOnFirstAttempt(invalidJob)
		})
	}
}
