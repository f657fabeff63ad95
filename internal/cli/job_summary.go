package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/cli/terminal"
	"github.com/sluice/sluice/internal/notation"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	maxPrintedCauses  = 5
	maxPrintedResults = 20
)

// reportJobEnd prints to stderr why job is paused, with pausedHint, or its failures, with
// failedHint. The returned error carries the exit status.
func reportJobEnd(cmd *cobra.Command, apiClient *client.Client, job *pb.Job, pausedHint, failedHint string) error {
	ctx, stderr := cmd.Context(), cmd.ErrOrStderr()
	switch {
	case job.State == pb.JobState_JOB_STATE_PAUSED:
		return withExitStatus(exitStopped, writePauseReason(ctx, stderr, apiClient, job, pausedHint))
	case job.State == pb.JobState_JOB_STATE_CANCELLED:
		return withExitStatus(exitStopped, nil)
	case job.Counts.GetFailed() > 0:
		err := writeFailures(ctx, stderr, apiClient, job)
		fmt.Fprintln(stderr, failedHint)
		return withExitStatus(exitFailed, err)
	}
	return nil
}

func writePauseReason(ctx context.Context, w io.Writer, apiClient *client.Client, job *pb.Job, hint string) (err error) {
	switch job.Reason {
	case pb.WaitReason_WAIT_REASON_CANARY:
		err = writeCanaryResults(ctx, w, apiClient, job)
	case pb.WaitReason_WAIT_REASON_ERRORS:
		// ReasonDetail lists the most frequent recent errors, including those that will be retried.
		fmt.Fprintln(w, "Paused on errors:", terminal.FormatLine(job.ReasonDetail, 0))
		err = writeFailures(ctx, w, apiClient, job)
	}
	fmt.Fprintln(w, hint)
	return err
}

func writeCanaryResults(ctx context.Context, w io.Writer, apiClient *client.Client, job *pb.Job) error {
	fmt.Fprintln(w, "Canary results:")
	table := newTableWriter(w)
	finishedCount, printedCount := notation.CountFinished(job.Counts), int64(0)
	statusFilter := client.WithStatus(pb.RecordStatus_RECORD_STATUS_DONE, pb.RecordStatus_RECORD_STATUS_FAILED)
	for record, err := range apiClient.Job(job.Id).Results(ctx, client.Partial(), statusFilter) {
		if err != nil {
			return err
		}
		writeRow(table, "", fmt.Sprint("row ", record.Row), notation.RecordStatuses[record.Status],
			cmp.Or(formatErrorLine(record.Error), terminal.FormatLine(notation.FormatResult(record.Result), 120)))
		if printedCount++; printedCount == min(finishedCount, maxPrintedResults) {
			break
		}
	}
	if err := table.Flush(); err != nil {
		return err
	}
	if finishedCount > printedCount {
		fmt.Fprintf(w, "  and %d more\n", finishedCount-printedCount)
	}
	if job.Eta != nil {
		fmt.Fprintf(w, "Projected duration of the other %s: %s.\n", notation.Pluralize(job.Counts.GetTotal()-finishedCount, "record"), notation.FormatRemainingTime(job))
	}
	return writeFailures(ctx, w, apiClient, job)
}

func writeFailures(ctx context.Context, w io.Writer, apiClient *client.Client, job *pb.Job) error {
	response, err := apiClient.Jobs().ListErrors(ctx, &pb.ListErrorsRequest{Id: job.Id})
	groups := response.GetGroups()
	if len(groups) == 0 {
		return err
	}
	fmt.Fprintln(w, "Failed:")
	table := newTableWriter(w)
	for _, group := range groups[:min(len(groups), maxPrintedCauses)] {
		rowLabel := fmt.Sprint("row ", group.ExampleRow)
		if group.Count > 1 {
			rowLabel += " and " + humanize.Comma(group.Count-1) + " similar"
		}
		writeRow(table, "", rowLabel, formatErrorLine(group.Example))
	}
	if len(groups) > maxPrintedCauses {
		writeRow(table, "", "and "+notation.Pluralize(len(groups)-maxPrintedCauses, "less frequent cause"))
	}
	return table.Flush()
}
