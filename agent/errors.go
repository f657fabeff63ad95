package agent

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// ErrShutdown is the context.Cause of a handler's context when the grace period of a shutdown has expired.
var ErrShutdown = errors.New("the agent is shutting down")

// A TimeoutError is the context.Cause of a handler's context when the job's timeout has expired.
// It matches context.DeadlineExceeded.
type TimeoutError struct {
	Timeout time.Duration
}

func (e *TimeoutError) Error() string { return "timed out after " + e.Timeout.String() }

// Unwrap returns context.DeadlineExceeded.
func (*TimeoutError) Unwrap() error { return context.DeadlineExceeded }

// MissingFieldError is an Outcome's Err when the record lacks a field that the handler requires.
// The record fails permanently, unless the whole job lacks the field. Then no attempt is used: the agent
// refuses the job if the handler suits the queue's other jobs, and otherwise Run returns the error.
// docs/agents.md has the rules, under "Missing fields".
type MissingFieldError struct {
	Field string
}

func (e MissingFieldError) Error() string { return fmt.Sprintf("the record has no field %q", e.Field) }

// A FatalError is an error marked by [Fatal].
type FatalError struct{ Err error }

func (e *FatalError) Error() string { return e.Err.Error() }

// Unwrap returns Err.
func (e *FatalError) Unwrap() error { return e.Err }

// Fatal marks err as a failure of this agent, not of a record. As an Outcome's Err it uses
// no attempt: the record is handed back and Run returns err. Fatal(nil) is nil.
func Fatal(err error) error {
	if err == nil {
		return nil
	}
	return &FatalError{err}
}

// IsFatal reports whether err was marked by [Fatal].
func IsFatal(err error) bool { return errors.As(err, new(*FatalError)) }

// A PermanentError is an error marked by [Permanent].
type PermanentError struct{ Err error }

func (e *PermanentError) Error() string { return e.Err.Error() }

// Unwrap returns Err.
func (e *PermanentError) Unwrap() error { return e.Err }

// Permanent marks err as non-retryable, so that a handler that returns only an error can fail
// its record permanently. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &PermanentError{err}
}
