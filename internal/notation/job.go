package notation

import (
	"cmp"
	"encoding/json/jsontext"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// FormatCounts lists the nonzero counts by status, terminal statuses first.
func FormatCounts(counts *pb.Counts) string {
	var parts []string
	for _, part := range []struct {
		count  int64
		status string
	}{
		{counts.GetDone(), "done"}, {counts.GetFailed(), "failed"}, {counts.GetCancelled(), "cancelled"},
		{counts.GetLeased(), "leased"}, {counts.GetDelayed(), "delayed"}, {counts.GetReady(), "ready"}, {counts.GetWaiting(), "waiting"},
	} {
		if part.count > 0 {
			parts = append(parts, humanize.Comma(part.count)+" "+part.status)
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "no records")
}

// CountFinished counts the records in a terminal status.
func CountFinished(counts *pb.Counts) int64 {
	return counts.GetDone() + counts.GetFailed() + counts.GetCancelled()
}

// ListSourceNames returns the names of job's input files and tables.
func ListSourceNames(job *pb.Job) []string {
	var names []string
	for _, source := range job.Sources {
		names = append(names, source.Name)
	}
	return names
}

// FormatJobName returns job's label, which may be empty.
func FormatJobName(job *pb.Job) string {
	if job.Standing {
		return cmp.Or(job.Settings.GetName(), "(standing job)")
	}
	return job.Settings.GetName()
}

// FormatReason returns job's wait reason with spaces for underscores.
func FormatReason(job *pb.Job) string { return strings.ReplaceAll(WaitReasons[job.Reason], "_", " ") }

// FormatRemainingTime returns the time until job's ETA, or "" if it has none.
func FormatRemainingTime(job *pb.Job) string {
	if job.Eta == nil {
		return ""
	}
	return FormatETA(time.Until(job.Eta.AsTime()))
}

// FormatResult returns a text result as the command printed it, and any other as JSON.
func FormatResult(result string) string { return string(AppendResult(nil, result)) }

// AppendResult appends FormatResult(result) to dst. result must be empty or valid JSON.
func AppendResult(dst []byte, result string) []byte {
	if quoted := strings.TrimSpace(result); strings.HasPrefix(quoted, `"`) {
		dst, _ = jsontext.AppendUnquote(dst, quoted) // the error only reports that an unpaired surrogate was replaced
		return dst
	}
	return append(dst, result...)
}
