package agent_test

import (
	"context"
	"encoding/json"
	"errors"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/client"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func TestResultsMatchRecords(t *testing.T) {
	r := newFixture(t)
	const recordCount = 30_000
	job := r.submitItems(recordCount, client.Arg("factor", "3"))
	var callCount atomic.Int64
	var lastStats agent.Stats
	err := r.startAgent(agent.Config{Slots: 4, UntilIdle: true, Observe: func(s agent.Stats) { lastStats = s }},
		agent.Func(func(_ context.Context, record *agent.Record, input item) (*int, error) {
			callCount.Add(1)
			if input.N%1000 == 0 {
				return nil, nil
			}
			return new(input.N * must(strconv.Atoi(record.Args()["factor"]))), nil
		})).wait()
	if err != nil || callCount.Load() != recordCount || lastStats.Done != recordCount {
		t.Fatalf("error %v, %d calls, %+v", err, callCount.Load(), lastStats)
	}
	for _, row := range r.readRows(job) {
		expected := strconv.FormatInt(3*row.Row, 10)
		if row.Row%1000 == 0 {
			expected = ""
		}
		if row.Status != statusDone || row.Result != expected {
			t.Fatalf("got %v, expected the result %q", row, expected)
		}
	}
}

func TestPoisonRecordsAreIsolated(t *testing.T) {
	r := newFixture(t)
	largeValue := json.RawMessage(`{"x":"` + strings.Repeat("x", 900<<10) + `"}`)
	faults := map[int64]struct {
		outcome  func() agent.Outcome
		attempts int32
		cause    string
	}{
		1000: {func() agent.Outcome { return agent.Outcome{Err: errors.New("byte \xff")} }, 3, "byte \uFFFD"},
		1100: {func() agent.Outcome { return agent.Outcome{Err: agent.Permanent(errors.New("unsupported input"))} }, 1, "unsupported input"},
		1200: {func() agent.Outcome { panic("boom") }, 3, "panic: boom"},
		1300: {func() agent.Outcome { runtime.Goexit(); return agent.Outcome{} }, 3, "called runtime.Goexit"},
		1400: {func() agent.Outcome { return agent.Outcome{Result: []byte("{")} }, 1, "the result is not valid JSON"},
		1500: {func() agent.Outcome { return agent.Outcome{Result: []byte("\"\xff\"")} }, 1, "the result is not valid UTF-8"},
		1600: {func() agent.Outcome { return agent.Outcome{Result: slices.Concat(largeValue, largeValue)} }, 1, "over the limit of 1 MiB"},
		1700: {func() agent.Outcome { return agent.Outcome{Save: []byte("7")} }, 1, "not a JSON object"},
		1800: {func() agent.Outcome {
			return agent.Outcome{Emit: slices.Repeat([]agent.Emit{{Queue: "next", Record: largeValue}}, 5)}
		}, 1, "over the limit of 3 MiB"},
		1900: {func() agent.Outcome {
			return agent.Outcome{Emit: []agent.Emit{{Queue: "no such name!", Record: []byte("{}")}}}
		}, 1, "no such name!"},
		1950: {func() agent.Outcome { return agent.Outcome{Err: errors.New(strings.Repeat("é", 3<<20) + "the end")} }, 3, "the end"},
	}
	job := r.submitItems(2000)
	r.runUntilIdle(2, agent.Each(func(_ context.Context, record *agent.Record) agent.Outcome {
		if fault, ok := faults[record.Row()]; ok {
			return fault.outcome()
		}
		return agent.Outcome{Result: []byte("[\n1]")}
	}))
	for _, row := range r.readRows(job) {
		fault, ok := faults[row.Row]
		if ok && (row.Status != statusFailed || row.Attempts != fault.attempts || !strings.Contains(row.Error, fault.cause)) ||
			!ok && (row.Status != statusDone || row.Attempts != 1 || row.Result != "[1]") {
			t.Errorf("got %.300v", row)
		}
	}
}

func TestCodecErrorsFailOnlyTheirRecords(t *testing.T) {
	r := newFixture(t)
	records := slices.Repeat([]json.RawMessage{[]byte(`{"n":0}`)}, 1000)
	records[900], records[910], records[920] = []byte(`{"n":"x"}`), []byte(`{"n":1}`), []byte(`{"n":2}`)
	job := must(client.SubmitSlice(t.Context(), r.client, "q", records))
	r.runUntilIdle(1, agent.Func(func(_ context.Context, _ *agent.Record, input item) (any, error) {
		return []any{"fine", make(chan int), json.RawMessage(strings.Repeat("[", 200) + strings.Repeat("]", 200))}[input.N], nil
	}))
	r.assertDoneOnFirstAttempt(job, 901, 911, 921)
	rows := r.readRows(job)
	for i, cause := range map[int]string{900: "cannot decode", 910: "cannot be encoded as JSON", 920: "nested"} {
		if rows[i].Status != statusFailed || !strings.Contains(rows[i].Error, cause) {
			t.Errorf("got %v, expected the cause %q", rows[i], cause)
		}
	}
}

func TestLargeResultsAreSplitByBytes(t *testing.T) {
	r := newFixture(t)
	job := r.submitItems(300)
	largeValue := strings.Repeat("x", 1<<20-2)
	r.runUntilIdle(2, agent.Func(func(_ context.Context, _ *agent.Record, input item) (string, error) {
		if input.N > 288 {
			return largeValue, nil
		}
		return "", nil
	}))
	r.assertDoneOnFirstAttempt(job)
	if actual := len(r.readRows(job)[299].Result); actual != 1<<20 {
		t.Errorf("the last result has %d bytes", actual)
	}
}

func TestBatchIsolatesPoisonRecords(t *testing.T) {
	r := newFixture(t)
	job := r.submitItems(200)
	var maxBatchSize atomic.Int64
	r.runUntilIdle(1, agent.Batch(50, func(_ context.Context, _ []*agent.Record, items []item) ([]item, error) {
		maxBatchSize.Store(max(maxBatchSize.Load(), int64(len(items))))
		if slices.Contains(items, item{20}) {
			return nil, errors.New("bad")
		}
		if slices.Contains(items, item{170}) {
			panic("worse")
		}
		return items, nil
	}))
	r.assertDoneOnFirstAttempt(job, 20, 170)
	rows := r.readRows(job)
	if rows[19].Error != "bad" || rows[169].Error != "panic: worse" || rows[99].Result != `{"n":100}` || maxBatchSize.Load() != 50 {
		t.Errorf("got %v, %v and %v; the largest batch had %d", rows[19], rows[169], rows[99], maxBatchSize.Load())
	}
}

func TestSaveReleaseEmitAndDelete(t *testing.T) {
	r := newFixture(t)
	job := r.submitItems(1)
	var inputs []string
	r.runUntilIdle(1, agent.Each(func(ctx context.Context, record *agent.Record) agent.Outcome {
		inputs = append(inputs, string(record.JSON()))
		switch len(inputs) {
		case 1:
			return agent.Outcome{Err: errors.Join(errors.New("later"), record.Save(ctx, item{2}))}
		case 2:
			return agent.Outcome{Save: []byte(`{"n":3}`), Delay: time.Millisecond}
		default:
			return agent.Outcome{Delete: true, Emit: []agent.Emit{{Queue: "next", Record: record.JSON()}}}
		}
	}))
	emitted := must(r.client.Lease(t.Context(), "next")).Records[0].JSON
	if expected := []string{`{"n":1}`, `{"n":2}`, `{"n":3}`}; !slices.Equal(inputs, expected) || string(emitted) != expected[2] || len(r.readRows(job)) != 0 {
		t.Errorf("got inputs %v, emitted record %s, remaining rows %v", inputs, emitted, r.readRows(job))
	}
}

func TestTimeoutFreesSlot(t *testing.T) {
	r := newFixture(t)
	job := r.submitItems(3, client.Timeout(500*time.Millisecond), client.Attempts(1))
	r.runUntilIdle(1, agent.Each(func(ctx context.Context, record *agent.Record) agent.Outcome {
		switch record.Row() {
		case 1:
			<-t.Context().Done() // ignores the cancellation of ctx
		case 2:
			<-ctx.Done()
			return agent.Outcome{Err: errors.New("stuck in step 4")}
		}
		return agent.Outcome{}
	}))
	rows := r.readRows(job)
	if rows[0].Error != "timed out after 500ms" || rows[1].Error != "timed out after 500ms: stuck in step 4" || rows[2].Status != statusDone {
		t.Errorf("got %v", rows)
	}
}

var requirePathHandler = requireField("path")

func TestFatalErrorsUseNoAttempt(t *testing.T) {
	r := newFixture(t)
	job := r.submitItems(20)
	err := r.startAgent(agent.Config{Slots: 3}, requirePathHandler).wait()
	if !errors.As(err, new(agent.MissingFieldError)) || !strings.Contains(err.Error(), `has the field "path" (they have n)`) {
		t.Errorf("a misspelt field returned %v", err)
	}
	errNoGPU := errors.New("no GPU")
	err = r.startAgent(agent.Config{Slots: 3}, agent.Each(func(context.Context, *agent.Record) agent.Outcome {
		return agent.Outcome{Err: agent.Fatal(errNoGPU)}
	})).wait()
	if !errors.Is(err, errNoGPU) {
		t.Errorf("a fatal outcome returned %v", err)
	}
	if err := r.startAgent(agent.Config{Where: "n >"}, noopHandler).wait(); !errors.Is(err, client.ErrInvalidFormula) {
		t.Errorf("an invalid filter returned %v", err)
	}
	r.runUntilIdle(3, noopHandler)
	r.assertDoneOnFirstAttempt(job)
}

func TestAgentRefusesOnlyInvalidJob(t *testing.T) {
	r := newFixture(t)
	refused := make(chan map[string]string, 1)
	r.withInterceptors(func(_ context.Context, report *pb.Report) error {
		if len(report.GetRefuseJobs()) > 0 {
			refused <- report.RefuseJobs
		}
		return nil
	}, nil).startAgent(agent.Config{Slots: 2}, requirePathHandler)
	runValidJob := func() *pb.Counts {
		job := must(client.SubmitSlice(t.Context(), r.client, "q", []map[string]int{{"path": 1}, {"other": 2}}))
		return must(job.Wait(t.Context())).Counts
	}
	runValidJob()
	invalidJob := r.submitItems(5)
	if actual := <-refused; actual[invalidJob.ID] == "" {
		t.Errorf("refused %v", actual)
	}
	if counts := runValidJob(); counts.Done != 1 || counts.Failed != 1 {
		t.Errorf("a job in which one record lacks the field has %v", counts)
	}
	r.runUntilIdle(1, noopHandler)
	r.assertDoneOnFirstAttempt(invalidJob)
}
