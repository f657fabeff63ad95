package client

import (
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice/internal/protocol/apierror"
)

// An Error is a rejection by the cluster or by the SDK's own validation. Match it with errors.As, as a *Error.
// Its fields are:
//
//	Reason  Reason // the category, which errors.Is also matches
//	Message string // what is wrong, where, and what to do
type Error = apierror.Error

// A Reason is the category of an [Error]. Its Error method returns the name that gRPC's ErrorInfo carries, such as NOT_FOUND.
type Reason = apierror.Reason

// The values of [Reason], for errors.Is.
const (
	ErrInvalidRequest Reason = apierror.InvalidRequest // a field is missing or out of range
	ErrInvalidRecord  Reason = apierror.InvalidRecord  // invalid JSON, too large, or a schema violation
	ErrInvalidFormula Reason = apierror.InvalidFormula // does not compile, or references an unknown field
	ErrNotFound       Reason = apierror.NotFound       // no such job, queue or record
	ErrAlreadyExists  Reason = apierror.AlreadyExists  // duplicate name or unique value
	ErrWrongState     Reason = apierror.WrongState     // not allowed in the current state
	ErrLeaseEnded     Reason = apierror.LeaseEnded     // stop processing: another holder may have the records
	ErrNoLeader       Reason = apierror.NoLeader       // on streams, or with ErrUnreachable; nothing was committed
	ErrOutcomeUnknown Reason = apierror.OutcomeUnknown // the mutation may or may not have been committed
	ErrBadToken       Reason = apierror.BadToken       // missing, unknown, expired or revoked
	ErrNotPermitted   Reason = apierror.NotPermitted   // outside the token's role or queues
	ErrLimitReached   Reason = apierror.LimitReached   // a documented limit, or low disk space
	ErrConflict       Reason = apierror.Conflict       // modified concurrently since it was read
)

var (
	// ErrUnreachable means that no leader responded before the retry timeout. See [UnreachableError].
	ErrUnreachable = errors.New("no coordinator answered")
	// ErrClosed means that the Client was closed.
	ErrClosed = errors.New("the client is closed")
)

// An UnreachableError is returned by a call whose retries have timed out. It matches ErrUnreachable.
// It also matches ErrOutcomeUnknown if OutcomeUnknown is set, or else ErrNoLeader if NoLeader is set.
type UnreachableError struct {
	// LastErr is the error of the last attempt.
	LastErr error
	// OutcomeUnknown means that an attempt may have been committed.
	OutcomeUnknown bool
	// NoLeader means that coordinators responded, but had no leader.
	NoLeader bool
}

func (e *UnreachableError) Error() string {
	message := fmt.Sprintf("%v: %s", ErrUnreachable, status.Convert(e.LastErr).Message())
	if e.OutcomeUnknown {
		message += "; the change may or may not have been made"
	}
	return message
}

// Is implements errors.Is.
func (e *UnreachableError) Is(target error) bool {
	if e.OutcomeUnknown {
		return target == ErrUnreachable || target == ErrOutcomeUnknown
	}
	return target == ErrUnreachable || e.NoLeader && target == ErrNoLeader
}

// GRPCStatus returns the error as codes.Unavailable.
func (e *UnreachableError) GRPCStatus() *status.Status {
	return status.New(codes.Unavailable, e.Error())
}

// isRetryable reports whether a retry might succeed.
func isRetryable(err error) bool {
	return err != nil && status.Code(err) == codes.Unavailable && !errors.Is(err, ErrUnreachable)
}
