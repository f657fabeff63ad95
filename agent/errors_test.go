package agent_test

import (
	"context"
	"errors"
	"io"
	"testing"
	"time"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/client"
)

func TestTimeoutCauseIsTimeoutError(t *testing.T) {
	r := newFixture(t)
	r.submitItems(1, client.Timeout(500*time.Millisecond), client.Attempts(1))
	b := newRowBlocker(1)
	r.runUntilIdle(1, b.newHandler())
	cause := <-b.cancelCauses
	if err, ok := errors.AsType[*agent.TimeoutError](cause); !ok || err.Timeout != 500*time.Millisecond || !errors.Is(cause, context.DeadlineExceeded) {
		t.Errorf("the cause is %#v, expected a TimeoutError of 500ms", cause)
	}
}

func TestShutdownCauseIsErrShutdown(t *testing.T) {
	r := newFixture(t)
	r.submitItems(1)
	b := newRowBlocker(1)
	a := r.startAgent(agent.Config{Grace: -1}, b.newHandler())
	<-b.entered
	a.stop()
	if cause := <-b.cancelCauses; !errors.Is(cause, agent.ErrShutdown) {
		t.Errorf("the cause is %v, expected ErrShutdown", cause)
	}
}

func TestRunReturnsPublicErrorTypes(t *testing.T) {
	r := newFixture(t)
	r.submitItems(1)
	err := r.startAgent(agent.Config{Where: "n >"}, noopHandler).wait()
	if rejection, ok := errors.AsType[*client.Error](err); !ok || rejection.Reason != client.ErrInvalidFormula {
		t.Errorf("an invalid filter returned %#v", err)
	}
	err = r.startAgent(agent.Config{}, agent.Each(func(context.Context, *agent.Record) agent.Outcome {
		return agent.Outcome{Err: agent.Fatal(io.ErrClosedPipe)}
	})).wait()
	if fatal, ok := errors.AsType[*agent.FatalError](err); !ok || !errors.Is(fatal.Err, io.ErrClosedPipe) {
		t.Errorf("a fatal outcome returned %#v", err)
	}
}

func TestDecodeFailureIsPermanentError(t *testing.T) {
	handler := agent.Func(func(_ context.Context, _ *agent.Record, input item) (int, error) { return input.N, nil })
	var outcome agent.Outcome
	handler.Handle(t.Context(), 0, []*agent.Record{agent.NewRecord([]byte(`{"n":"x"}`), agent.RecordInfo{})}, func(_ int, o agent.Outcome) { outcome = o })
	if !errors.As(outcome.Err, new(*agent.PermanentError)) {
		t.Errorf("the error is %#v, expected a PermanentError", outcome.Err)
	}
}
