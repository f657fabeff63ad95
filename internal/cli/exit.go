package cli

import (
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice/internal/protocol/apierror"
)

// Exit statuses. A command that a signal terminates exits with 128 plus the signal number.
const (
	exitOK          = 0
	exitFailed      = 1 // some records failed
	exitUsage       = 2 // bad usage or input
	exitNoRecords   = 3 // nothing to lease
	exitUnreachable = 4 // no coordinator responded
	exitRejected    = 5 // lease ended, permission denied or job not found
	exitStopped     = 6 // the awaited job was paused or cancelled
)

type exitError struct {
	status int
	err    error
}

// withExitStatus attaches an exit status to err. If err is nil, the command exits without a message.
func withExitStatus(status int, err error) error { return &exitError{status, err} }

func (e *exitError) Error() string {
	if e.err == nil {
		return ""
	}
	return e.err.Error()
}

func (e *exitError) Unwrap() error { return e.err }

// classifyUniqueViolation is for calls that add records, where AlreadyExists means a duplicate
// unique value. It gives that error the exit status of invalid input.
func classifyUniqueViolation(err error) error {
	if errors.Is(err, apierror.AlreadyExists) {
		return withExitStatus(exitUsage, err)
	}
	return err
}

func getExitStatus(err error) int {
	var (
		exitErr *exitError
		reason  apierror.Reason
	)
	switch {
	case err == nil:
		return exitOK
	case errors.As(err, &exitErr):
		return exitErr.status
	case status.Code(err) == codes.Unavailable:
		return exitUnreachable
	case errors.As(err, &reason) && status.Code(err) != codes.InvalidArgument:
		return exitRejected
	}
	return exitUsage
}

// getErrorMessage returns err's message without gRPC's "rpc error" prefix.
func getErrorMessage(err error) string {
	if statusErr, ok := err.(interface{ GRPCStatus() *status.Status }); ok {
		return statusErr.GRPCStatus().Message()
	}
	return err.Error()
}
