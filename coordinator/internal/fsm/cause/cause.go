// Package cause is the error type of the replicated state machine: a code with
// parameters. The state stores those and no message text, so that replicas with
// different wording do not diverge. Messages are formatted when they leave the coordinator.
package cause

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"google.golang.org/grpc/status"

	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// marker starts an encoded cause, and distinguishes it from a handler's error text
// in the same stored field. The leader removes it from any text that it proposes.
const marker = "\x00"

// maxParameterBytes truncates parameters, such as a unique value, that can be as large as a record.
const maxParameterBytes = 1 << 10

// An Error is a code with its parameters. errors.Is matches its apierror.Reason.
type Error struct {
	code       Code
	parameters []any
}

// New returns an error. Each parameter is a string, an integer or another *Error.
func New(code Code, parameters ...any) error { return &Error{code, parameters} }

func (e *Error) Error() string { return e.formatMessage(getCurrentFormat) }

// Unwrap returns the error's apierror.Reason.
func (e *Error) Unwrap() error { return messages[e.code].reason }

// GRPCStatus lets a gRPC handler return the error directly.
func (e *Error) GRPCStatus() *status.Status {
	return status.Convert(messages[e.code].reason.Errorf("%v", e))
}

func (e *Error) formatMessage(getFormat func(Code) string) string {
	texts := make([]any, len(e.parameters))
	for i, parameter := range e.parameters {
		if nested, ok := parameter.(*Error); ok {
			texts[i] = nested.formatMessage(getFormat)
		} else {
			texts[i] = fmt.Sprint(parameter)
		}
	}
	return strings.ToValidUTF8(fmt.Sprintf(getFormat(e.code), texts...), "\uFFFD")
}

// Encode returns the string that a command version stores for err, which must come from New.
// From version 2 it is the marker, the code, and " LENGTH:VALUE" for each parameter.
func Encode(err error, commandVersion uint32) string {
	e := err.(*Error) //nolint:errorlint // a wrapper would add text that must not be replicated
	if commandVersion < 2 {
		return e.formatMessage(getVersion1Format)
	}
	encoded := []byte(marker + e.code)
	for _, parameter := range e.parameters {
		var text string
		if nested, ok := parameter.(*Error); ok {
			text = Encode(nested, commandVersion)
		} else {
			text = fmt.Sprint(parameter)
			text = RemoveMarker(strings.ToValidUTF8(text[:min(len(text), maxParameterBytes)], "\uFFFD"))
		}
		encoded = fmt.Appendf(encoded, " %d:%s", len(text), text)
	}
	return string(encoded)
}

// RemoveMarker returns text that cannot be mistaken for an encoded cause.
func RemoveMarker(text string) string { return strings.ReplaceAll(text, marker, "") }

// Format returns the message for a stored string. A string that is not an encoded cause is returned unchanged.
func Format(stored string) string { return formatStored(stored, getCurrentFormat) }

// FormatVersion1 returns the string that command version 1 stores for the same cause as stored.
// It never changes, so it identifies a cause across command versions.
func FormatVersion1(stored string) string { return formatStored(stored, getVersion1Format) }

func getCurrentFormat(code Code) string  { return messages[code].format }
func getVersion1Format(code Code) string { return version1Formats[code] }

// formatStored returns stored unchanged unless it is an encoded cause whose code has a format.
func formatStored(stored string, getFormat func(Code) string) string {
	if e := decodeError(stored); e != nil && getFormat(e.code) != "" {
		return e.formatMessage(getFormat)
	}
	return stored
}

// decodeError reverses Encode. It returns nil if stored is not an encoded cause with a known code.
func decodeError(stored string) *Error {
	body, isEncoded := strings.CutPrefix(stored, marker)
	code, remainder, _ := strings.Cut(body, " ")
	if !isEncoded || getCurrentFormat(Code(code)) == "" {
		return nil
	}
	e := &Error{code: Code(code)}
	for remainder != "" {
		digits, value, _ := strings.Cut(remainder, ":")
		length, err := strconv.Atoi(digits)
		if err != nil || length < 0 || length > len(value) {
			return nil //nolint:nilerr // a malformed length means that stored is plain text
		}
		var parameter any = value[:length]
		if nested := decodeError(value[:length]); nested != nil {
			parameter = nested
		}
		e.parameters = append(e.parameters, parameter)
		remainder = strings.TrimPrefix(value[length:], " ")
	}
	return e
}

// ToProto returns err as a command version stores it in a reply. It returns nil for nil.
func ToProto(err error, commandVersion uint32) *pb.Error {
	if err == nil {
		return nil
	}
	if stored, ok := errors.AsType[*apierror.Error](err); ok {
		return apierror.ToProto(stored) // its message is the result of an earlier Encode
	}
	reason, _ := errors.AsType[apierror.Reason](err)
	return &pb.Error{Reason: pb.ErrorReason(reason), Message: Encode(err, commandVersion)}
}

// FromProto returns the error for the caller of a stored reply. It returns nil for nil.
func FromProto(stored *pb.Error) error {
	if stored == nil {
		return nil
	}
	if e := decodeError(stored.Message); e != nil {
		return e
	}
	return apierror.FromProto(stored) // command version 1 stores the message itself
}
