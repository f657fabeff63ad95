package rpc

import (
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
)

// ToValidUTF8 replaces invalid bytes in text. A string field that is not UTF-8 fails the whole message and ends its stream.
func ToValidUTF8(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

// NewOptionalDuration converts duration for an optional field, in which 0 is unset.
func NewOptionalDuration(duration time.Duration) *durationpb.Duration {
	if duration == 0 {
		return nil
	}
	return durationpb.New(duration)
}
