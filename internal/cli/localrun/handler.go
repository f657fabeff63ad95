package localrun

import (
	"bytes"
	"context"
	"errors"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/agent/command"
)

var errEmitUnsupported = errors.New(`the reply has "emit", but sluice run has no other queue; use a coordinator and sluice agent`)

// A localHandler adds the behaviour of `sluice run` to a command handler.
type localHandler struct {
	*command.Handler
	printf      func(format string, args ...any)
	maxAttempts int // negative for no limit
}

// Handle stops the run if a command emits records, which would be deleted with the run's state. It prints
// the stdout of a record's final failed attempt, because diff and linters write their diagnostics there.
func (h localHandler) Handle(ctx context.Context, slot int, records []*agent.Record, report func(int, agent.Outcome)) {
	h.Handler.Handle(ctx, slot, records, func(i int, outcome agent.Outcome) {
		if len(outcome.Emit) > 0 {
			outcome = agent.Outcome{Err: agent.Fatal(errEmitUnsupported)}
		}
		if exitErr, ok := errors.AsType[*command.ExitError](outcome.Err); ok && exitErr.Stdout != nil {
			if outcome.Permanent || h.maxAttempts > 0 && records[i].Attempt() >= h.maxAttempts {
				h.printf("Row %d failed, with this on stdout:\n%s", records[i].Row(), bytes.TrimSuffix(exitErr.Stdout, []byte("\n")))
			}
		}
		report(i, outcome)
	})
}
