package agent

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// errRequeue, as an outcome's error, hands the record back without using an attempt.
var errRequeue = errors.New("the record is handed back")

// getTimeoutError returns the context's cause if the job's timeout cancelled the invocation, and nil otherwise.
func (call *invocation) getTimeoutError() error {
	if err, ok := errors.AsType[*TimeoutError](context.Cause(call)); ok {
		return err
	}
	return nil
}

// classifyError decides whether an outcome's error fails the record, stops the agent, or only hands the record back.
func (call *invocation) classifyError(o Outcome) Outcome {
	a, requeue := call.agent, Outcome{Err: errRequeue}
	o.Permanent = o.Permanent || errors.As(o.Err, new(*PermanentError))
	if timeoutErr := call.getTimeoutError(); timeoutErr != nil {
		switch message := o.Err.Error(); {
		case errors.Is(o.Err, timeoutErr):
			timeoutErr = o.Err
		case !errors.Is(o.Err, context.DeadlineExceeded) && !strings.Contains(message, timeoutErr.Error()):
			timeoutErr = fmt.Errorf("%w: %s", timeoutErr, message)
		}
		return Outcome{Err: timeoutErr, Save: o.Save}
	}
	field, isFieldMissing := getMissingField(o.Err)
	switch {
	case call.Err() != nil:
		return requeue
	case IsFatal(o.Err):
		a.shutDown(a.Grace, o.Err)
		return requeue
	case isFieldMissing:
		if !a.handleMissingField(call, call.part.jobID, field, o.Err) {
			return requeue
		}
		o.Permanent = true
	case a.runCtx.Err() != nil && !o.Permanent:
		return requeue // a shutdown often also terminates the agent's commands and the services that they call
	}
	return o
}
