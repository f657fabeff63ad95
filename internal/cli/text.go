package cli

import (
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice/sluice/internal/cli/terminal"
	"github.com/sluice/sluice/internal/notation"
)

// formatLocalTime formats timestamp in the local time zone. It returns "" for nil.
func formatLocalTime(timestamp *timestamppb.Timestamp) string {
	if timestamp == nil {
		return ""
	}
	return notation.FormatLocalTime(timestamp.AsTime())
}

// formatJSONTime formats timestamp as RFC 3339 in UTC. It returns "" for nil.
func formatJSONTime(timestamp *timestamppb.Timestamp) string {
	if timestamp == nil {
		return ""
	}
	return timestamp.AsTime().Format(time.RFC3339)
}

// formatErrorLine truncates text in the middle, keeping the exit status at its start and the last stderr output at its end.
func formatErrorLine(text string) string {
	const prefixRunes, suffixRunes = 40, 160
	runes := []rune(terminal.FormatLine(text, 0))
	if len(runes) <= prefixRunes+suffixRunes {
		return string(runes)
	}
	return string(runes[:prefixRunes]) + "…" + string(runes[len(runes)-suffixRunes:])
}
