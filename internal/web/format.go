package web

import (
	"fmt"
	"html/template"
	"math"
	"regexp"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice/sluice/internal/notation"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

var templateFunctions = template.FuncMap{
	"capitalizeMessage":  capitalizeMessage,
	"computeBarSegments": computeBarSegments,
	"countFinished":      notation.CountFinished,
	"countProcessed":     countProcessed,
	"formatBytes":        humanize.IBytes,
	"formatCount":        notation.Pluralize[int64],
	"formatCounts":       notation.FormatCounts,
	"formatEnum":         formatEnum,
	"formatInteger":      humanize.Comma,
	"formatJobName":      notation.FormatJobName,
	"formatPercent":      formatPercent,
	"formatRate":         notation.GetRateValue,
	"formatRecordPath":   formatRecordPath,
	"formatReason":       notation.FormatReason,
	"formatResult":       notation.FormatResult,
	"formatSpeed":        notation.FormatSpeed,
	"formatTimeLeft":     formatTimeLeft,
	"formatTimestamp":    formatTimestamp,
	"formatWaitReason":   formatWaitReason,
	"splitCodeSpans":     splitCodeSpans,
	"truncateText":       truncateText,

	"join":  strings.Join,
	"int64": func(n int32) int64 { return int64(n) },
	"list":  func(items ...any) []any { return items },
}

// formatEnum returns the last word of the value's name in lower case: "running" for JOB_STATE_RUNNING.
func formatEnum(value protoreflect.Enum) string {
	name := fmt.Sprint(value)
	return strings.ToLower(name[strings.LastIndex(name, "_")+1:])
}

// countProcessed excludes cancelled records, so that a cancelled job shows its actual progress.
func countProcessed(counts *pb.Counts) int64 { return counts.GetDone() + counts.GetFailed() }

// formatPercent rounds down, so that 100% means that every record is processed.
func formatPercent(counts *pb.Counts) string {
	return fmt.Sprintf("%d%%", countProcessed(counts)*100/max(counts.GetTotal(), 1))
}

func truncateText(maxRunes int, text string) string {
	for i := range text {
		if maxRunes--; maxRunes < 0 {
			return text[:i] + "…"
		}
	}
	return text
}

var leadingWordPattern = regexp.MustCompile(`^[a-z]+ `)

// capitalizeMessage capitalizes the first letter, unless message starts with user text such as a file name or a quoted
// value.
func capitalizeMessage(message string) string {
	if !leadingWordPattern.MatchString(message) {
		return message
	}
	return strings.ToUpper(message[:1]) + message[1:]
}

// A textSpan is a substring of a message. IsCode is true if it was between backquotes.
type textSpan struct {
	Text   string
	IsCode bool
}

func splitCodeSpans(message string) (spans []textSpan) {
	if strings.Count(message, "`")%2 == 1 {
		return []textSpan{{Text: message}}
	}
	for i, text := range strings.Split(message, "`") {
		spans = append(spans, textSpan{text, i%2 == 1})
	}
	return spans
}

// formatTimestamp returns the value of a <time> element, which live.js converts to the browser's time zone.
func formatTimestamp(t *timestamppb.Timestamp) string { return t.AsTime().Format(time.RFC3339) }

// A barSegment represents the records of one status in a progress bar of width 100.
type barSegment struct {
	Status      string
	RecordCount int64
	X, Width    float64
}

// computeBarSegments gives every status with a non-zero count a minimum width, so that one failure in a million is
// visible.
func computeBarSegments(counts *pb.Counts) []barSegment {
	segments := []barSegment{
		{Status: "done", RecordCount: counts.GetDone()}, {Status: "failed", RecordCount: counts.GetFailed()}, {Status: "cancelled", RecordCount: counts.GetCancelled()},
		{Status: "leased", RecordCount: counts.GetLeased()}, {Status: "delayed", RecordCount: counts.GetDelayed()},
		{Status: "ready", RecordCount: counts.GetReady()}, {Status: "waiting", RecordCount: counts.GetWaiting()},
	}
	var totalWidth, x float64
	for i, segment := range segments {
		if segment.RecordCount > 0 {
			segments[i].Width = max(0.6, 100*float64(segment.RecordCount)/float64(counts.GetTotal()))
			totalWidth += segments[i].Width
		}
	}
	for i, segment := range segments {
		segments[i].X, segments[i].Width = math.Round(x*100)/100, math.Ceil(segment.Width*1e4/max(totalWidth, 1))/100
		x += segment.Width * 100 / max(totalWidth, 1)
	}
	return segments
}
