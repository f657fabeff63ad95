package client_test

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/coordinator/coordinatortest"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

var oversizedText = strings.Repeat("x", 1<<20)

func TestSubmitPreservesOrderAndSettings(t *testing.T) {
	t.Parallel()
	c := coordinatortest.Start(t)
	job := must(client.SubmitSlice(t.Context(), c, "q", makeItems(20_000, ""),
		client.Name("nightly"), client.Arg("a", "1"), client.Arg("b", "2"), client.Priority(client.Low),
		client.Watermark(450), client.Rate(100, time.Minute)))
	assertItems(t, job, 20_000)
	settings := must(job.Status(t.Context())).Settings
	if settings.GetName() != "nightly" || len(settings.Args) != 2 || settings.Priority != client.Low || settings.GetWatermark() != 450 || settings.Rate.GetPer().AsDuration() != time.Minute {
		t.Errorf("settings are %v", settings)
	}
	if rows := readRows(t, job, client.Rows(8190, 8195)); len(rows) != 6 || rows[0].Row != 8190 {
		t.Errorf("rows 8190 to 8195 are %v", rows)
	}
}

func TestSubmitOptionsAreApplied(t *testing.T) {
	t.Parallel()
	c := coordinatortest.Start(t)
	settings := must(must(client.SubmitSlice(t.Context(), c, "q", makeItems(1, ""), client.Attempts(client.Unlimited), client.MaxBackoff(time.Minute),
		client.Track(client.TrackHistory), client.Retain(time.Hour), client.MaxActive(7), client.PauseOnErrors(20))).Status(t.Context())).Settings
	if settings.GetAttempts() != client.Unlimited || settings.MaxBackoff.AsDuration() != time.Minute || settings.Track != client.TrackHistory ||
		settings.Retain.AsDuration() != time.Hour || settings.MaxActive.GetCount() != 7 || settings.GetPauseOnErrors() != 20 {
		t.Errorf("settings are %v", settings)
	}
	settings = must(must(client.SubmitSlice(t.Context(), c, "q", makeItems(1, ""), client.MaxActivePercent(80))).Status(t.Context())).Settings
	if settings.MaxActive.GetPercent() != 80 {
		t.Errorf("the cap is %v", settings.MaxActive)
	}
}

func TestWindowDefaultsToLocalTimeZone(t *testing.T) {
	t.Setenv("TZ", "Asia/Tokyo")
	c := coordinatortest.Start(t)
	job := must(client.SubmitSlice(t.Context(), c, "q", makeItems(1, ""), client.Window("22:00-06:00"), client.Window("Sat 10:00-11:00 UTC")))
	const expected = "22:00-06:00 Asia/Tokyo; Sat 10:00-11:00 UTC"
	if actual := strings.Join(must(job.Status(t.Context())).Settings.Windows.Windows, "; "); actual != expected {
		t.Errorf("got %s, expected %s", actual, expected)
	}
}

func TestNumberPrecisionIsPreserved(t *testing.T) {
	t.Parallel()
	c := coordinatortest.Start(t)
	const expected = `{"id":9007199254740993,"price":1.10,"tag":"<a>"}`
	job := must(client.SubmitSlice(t.Context(), c, "q", []json.RawMessage{json.RawMessage(strings.ReplaceAll(expected, ",", ",\n"))}))
	var decoded map[string]any
	requireNoError(t, client.DecodeJSON([]byte(readRows(t, job)[0].Record), &decoded))
	if actual := string(must(client.AppendJSON(nil, decoded))); actual != expected {
		t.Errorf("got %s, expected %s", actual, expected)
	}
}

func TestInvalidRecordAbortsSubmission(t *testing.T) {
	t.Parallel()
	c := coordinatortest.Start(t)
	for name, invalidRecord := range map[string]any{
		"too large":     item{Padding: oversizedText},
		"unmarshalable": map[string]any{"c": make(chan int)},
		"not an object": 7,
	} {
		var records []any
		for _, validRecord := range makeItems(9000, "") {
			records = append(records, validRecord)
		}
		_, err := client.SubmitSlice(t.Context(), c, "q", append(records, invalidRecord, item{}))
		if !errors.Is(err, client.ErrInvalidRecord) || !strings.Contains(err.Error(), "9001") {
			t.Errorf("%s: got %v", name, err)
		}
	}
	errRead := errors.New("disk read failed")
	_, err := client.Submit(t.Context(), c, "q", func(yield func(item, error) bool) {
		_ = yield(item{}, nil) && yield(item{}, errRead)
	})
	if !errors.Is(err, errRead) {
		t.Errorf("got %v, expected the iterator's error", err)
	}
	if jobs := must(c.Jobs().ListJobs(t.Context(), &pb.ListJobsRequest{})).Jobs; len(jobs) > 0 {
		t.Errorf("expected no jobs, got %v", jobs)
	}
}

func TestUploadStoresBadRowsAsFailed(t *testing.T) {
	t.Parallel()
	c := coordinatortest.Start(t)
	upload := must(c.Upload(t.Context(), "q", client.SkipBadRows()))
	defer upload.Abort()
	upload.Source("a.csv")
	requireNoError(t, upload.Write([]byte(`{"n":1}`), 2))
	requireNoError(t, upload.WriteBad([]byte("\xff"), 3, "a bad byte \xff"))
	upload.Source("b.csv")
	requireNoError(t, upload.Write([]byte(`{"n":"`+oversizedText+`"}`), 7))
	job := must(upload.Commit(t.Context(), client.Columns("n")))
	upload.Abort()

	failedRows := readRows(t, job, client.WithStatus(pb.RecordStatus_RECORD_STATUS_FAILED))
	if len(failedRows) != 2 || !strings.Contains(failedRows[0].Error, "a bad byte") || failedRows[1].Line != 7 || !strings.Contains(failedRows[1].Error, "1 MiB") {
		t.Errorf("failed rows are %v", failedRows)
	}
	if actual := must(job.Status(t.Context())); !upload.QueueCreated() || len(actual.Sources) != 2 || actual.Sources[1].FirstRow != 3 || len(actual.Columns) != 1 {
		t.Errorf("the job is %v", actual)
	}
	if err := upload.Write([]byte(`{}`), 0); !errors.Is(err, client.ErrWrongState) {
		t.Errorf("a write after Commit returned %v", err)
	}
}

func TestIdempotencyKeyReturnsFirstJob(t *testing.T) {
	t.Parallel()
	c := coordinatortest.Start(t)
	first := must(client.SubmitSlice(t.Context(), c, "q", makeItems(3, ""), client.IdempotencyKey("k")))
	second := must(client.SubmitSlice(t.Context(), c, "q", makeItems(5, ""), client.IdempotencyKey("k")))
	if first.Repeated || !second.Repeated || second.ID != first.ID {
		t.Errorf("got %+v and %+v", first, second)
	}
	assertItems(t, second, 3)
}

func TestWaitReturnsFinishedOrPausedJob(t *testing.T) {
	t.Parallel()
	c := coordinatortest.Start(t)
	emptyJob := must(client.SubmitSlice(t.Context(), c, "q", makeItems(0, "")))
	if state := must(emptyJob.Wait(t.Context())).State; state != pb.JobState_JOB_STATE_FINISHED {
		t.Errorf("an empty job is %v", state)
	}
	job := must(client.SubmitSlice(t.Context(), c, "q", makeItems(1, "")))
	must(c.Jobs().PauseJob(t.Context(), &pb.PauseJobRequest{Id: job.ID}))
	if state := must(job.Wait(t.Context())).State; state != pb.JobState_JOB_STATE_PAUSED {
		t.Errorf("a paused job is %v", state)
	}
	if _, err := c.Job("999").Wait(t.Context()); !errors.Is(err, client.ErrNotFound) {
		t.Errorf("an unknown job returned %v", err)
	}
}
