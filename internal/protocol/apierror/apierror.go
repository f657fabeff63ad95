// Package apierror defines the error type that keeps its identity across gRPC: a reason, which determines
// the status code, and a human-readable message.
package apierror

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// A Reason is a category of API error. As a target of errors.Is, it matches every Error with that reason.
type Reason pb.ErrorReason

// The reasons, which error.proto documents.
const (
	InvalidRequest = Reason(pb.ErrorReason_ERROR_REASON_INVALID_REQUEST)
	InvalidRecord  = Reason(pb.ErrorReason_ERROR_REASON_INVALID_RECORD)
	InvalidFormula = Reason(pb.ErrorReason_ERROR_REASON_INVALID_FORMULA)
	NotFound       = Reason(pb.ErrorReason_ERROR_REASON_NOT_FOUND)
	AlreadyExists  = Reason(pb.ErrorReason_ERROR_REASON_ALREADY_EXISTS)
	WrongState     = Reason(pb.ErrorReason_ERROR_REASON_WRONG_STATE)
	LeaseEnded     = Reason(pb.ErrorReason_ERROR_REASON_LEASE_ENDED)
	NoLeader       = Reason(pb.ErrorReason_ERROR_REASON_NO_LEADER)
	OutcomeUnknown = Reason(pb.ErrorReason_ERROR_REASON_OUTCOME_UNKNOWN)
	SessionEnded   = Reason(pb.ErrorReason_ERROR_REASON_SESSION_ENDED)
	BadToken       = Reason(pb.ErrorReason_ERROR_REASON_BAD_TOKEN)
	NotPermitted   = Reason(pb.ErrorReason_ERROR_REASON_NOT_PERMITTED)
	LimitReached   = Reason(pb.ErrorReason_ERROR_REASON_LIMIT_REACHED)
	Conflict       = Reason(pb.ErrorReason_ERROR_REASON_CONFLICT)
)

const (
	domain     = "sluice"
	enumPrefix = "ERROR_REASON_"
)

var codesByReason = map[Reason]codes.Code{
	InvalidRequest: codes.InvalidArgument,
	InvalidRecord:  codes.InvalidArgument,
	InvalidFormula: codes.InvalidArgument,
	NotFound:       codes.NotFound,
	AlreadyExists:  codes.AlreadyExists,
	WrongState:     codes.FailedPrecondition,
	LeaseEnded:     codes.FailedPrecondition,
	NoLeader:       codes.Unavailable,
	OutcomeUnknown: codes.Unavailable,
	SessionEnded:   codes.Aborted,
	BadToken:       codes.Unauthenticated,
	NotPermitted:   codes.PermissionDenied,
	LimitReached:   codes.ResourceExhausted,
	Conflict:       codes.Aborted,
}

// Error returns the name that ErrorInfo carries, such as LEASE_ENDED.
func (r Reason) Error() string {
	return strings.TrimPrefix(pb.ErrorReason(r).String(), enumPrefix)
}

// Errorf returns an Error with reason r. The message says what is wrong, where, and what to do.
func (r Reason) Errorf(format string, args ...any) error {
	return &Error{r, strings.ToValidUTF8(fmt.Sprintf(format, args...), "\uFFFD")}
}

// An Error is the error of a rejected API call.
type Error struct {
	Reason  Reason
	Message string
}

func (e *Error) Error() string { return e.Message }

// Unwrap lets errors.Is match the reason.
func (e *Error) Unwrap() error { return e.Reason }

// GRPCStatus returns the status that gRPC sends when a handler returns e.
func (e *Error) GRPCStatus() *status.Status {
	baseStatus := status.New(cmp.Or(codesByReason[e.Reason], codes.Unknown), e.Message)
	detailedStatus, err := baseStatus.WithDetails(&errdetails.ErrorInfo{Domain: domain, Reason: e.Reason.Error()})
	if err != nil {
		return baseStatus
	}
	return detailedStatus
}

// TruncateMessage removes the middle of a message that would not fit in gRPC's trailers.
// Clients built on gRPC's C core reset a stream whose metadata is over 8 KiB. The message is
// sent twice: percent-encoded in grpc-message, and in base64 within grpc-status-details-bin.
func TruncateMessage(message string) string {
	const maxTrailerBytes, base64Bytes = 7000, 4.0 / 3
	var trailerBytes float64
	// Count bytes alternately from the start and from the end.
	for keptBytes := range len(message) {
		b := message[keptBytes/2]
		if keptBytes%2 == 1 {
			b = message[len(message)-1-keptBytes/2]
		}
		if trailerBytes += 1 + base64Bytes; b < ' ' || b > '~' || b == '%' {
			trailerBytes += 2
		}
		if trailerBytes > maxTrailerBytes {
			return strings.ToValidUTF8(message[:keptBytes/2], "") + " [...] " + strings.ToValidUTF8(message[len(message)-keptBytes/2:], "")
		}
	}
	return message
}

// FromStatus returns the Error in a gRPC error, or err itself if it contains none.
func FromStatus(err error) error {
	if err == nil {
		return nil
	}
	grpcStatus := status.Convert(err)
	for _, detail := range grpcStatus.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && info.Domain == domain {
			return &Error{Reason(pb.ErrorReason_value[enumPrefix+info.Reason]), grpcStatus.Message()}
		}
	}
	return err
}

// ToProto converts err for use inside a response message. It returns nil for nil.
func ToProto(err error) *pb.Error {
	if err == nil {
		return nil
	}
	var reason Reason
	errors.As(err, &reason)
	return &pb.Error{Reason: pb.ErrorReason(reason), Message: err.Error()}
}

// FromProto is the inverse of ToProto.
func FromProto(e *pb.Error) error {
	if e == nil {
		return nil
	}
	return &Error{Reason(e.Reason), e.Message}
}
