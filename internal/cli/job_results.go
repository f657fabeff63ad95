package cli

import (
	"bufio"
	"cmp"
	"iter"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/notation"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const outputBufferBytes = 64 << 10

func newJobResultsCommand() *cobra.Command {
	var (
		report   reportFlags
		database resultTableFlags
		statuses []pb.RecordStatus
		partial  bool
	)
	cmd := newJobSubcommand("results", "Print a job's records and results, in input order", func(cmd *cobra.Command, apiClient *client.Client, id string) error {
		if !database.isSet(cmd) { // a batch of rows has many pointers, which make collections costly
			tuneGCForStreaming()
		}
		if database.update.table != "" {
			statuses = []pb.RecordStatus{pb.RecordStatus_RECORD_STATUS_DONE}
		}
		options := []client.ResultsOption{client.WithStatus(statuses...)}
		if partial {
			options = append(options, client.Partial())
		}
		job, err := apiClient.Job(id).Status(cmd.Context())
		if err != nil {
			return err
		}
		records := apiClient.Job(id).Results(cmd.Context(), options...)
		if len(statuses) == 0 || slices.Contains(statuses, pb.RecordStatus_RECORD_STATUS_DONE) {
			records = warnIfRecordsOmitted(cmd, job, records, getOmissionReason(job))
		}
		if database.isSet(cmd) {
			database.statuses = statuses
			return database.writeResults(cmd, job, records)
		}
		if report.path == "" {
			return printResults(cmd, records)
		}
		if err := checkOutputPath(report.path, notation.ListSourceNames(job)...); err != nil {
			return err
		}
		recordCount, err := report.writeReport(attachDisplay(cmd), job, records)
		if err != nil {
			return err
		}
		return printConfirmation(cmd, map[string]any{"output": report.path, "records": recordCount}, "Wrote %s to %s.", notation.Pluralize(recordCount, "record"), report.path)
	})
	cmd.Example = `  sluice job results 12 | jq .result
  sluice job results 12 --output report.xlsx

  # Write results back to the table that the job was read from
  sluice job results 12 --db-env DB --update tracks --key id --set lufs=result.lufs

  # Correct the failed rows and submit them again
  sluice job results 12 --status failed --output failed.csv`
	report.addFlags(cmd)
	addEnumListFlag(cmd, &statuses, "status", notation.RecordStatuses, "only records with this `STATUS`")
	cmd.Flags().BoolVar(&partial, "partial", false, "print results even if the job has unfinished records")
	database.addFlags(cmd)
	return cmd
}

// warnIfRecordsOmitted yields records, then warns if they included fewer done records than job counts.
func warnIfRecordsOmitted(cmd *cobra.Command, job *pb.Job, records iter.Seq2[*pb.Record, error], reason string) iter.Seq2[*pb.Record, error] {
	return func(yield func(*pb.Record, error) bool) {
		var seenCount int64
		for record, err := range records {
			if !yield(record, err) || err != nil {
				return
			}
			if record.Status == pb.RecordStatus_RECORD_STATUS_DONE {
				seenCount++
			}
		}
		printOmittedCount(cmd, job, seenCount, reason)
	}
}

// printOmittedCount prints reason if seenCount is less than job's count of done records.
func printOmittedCount(cmd *cobra.Command, job *pb.Job, seenCount int64, reason string) {
	omittedCount := job.Counts.GetDone() - seenCount
	if omittedCount <= 0 {
		return
	}
	countText := notation.Pluralize(omittedCount, "done record")
	if job.Counts.GetLeased()+job.Counts.GetReady() > 0 { // more may have finished during the read
		countText = "at least " + countText
	}
	printMessagef(cmd, "Omitted %s: %s.", countText, reason)
}

func getOmissionReason(job *pb.Job) string {
	switch {
	case job.Settings.GetTrack() == pb.Track_TRACK_NONE:
		return "job " + job.Id + " has --track none"
	case job.Standing:
		return "deleted, or older than --retain"
	}
	return "deleted, or merged into an existing record by --upsert"
}

func printResults(cmd *cobra.Command, records iter.Seq2[*pb.Record, error]) error {
	output := bufio.NewWriterSize(getStdout(cmd), outputBufferBytes)
	var line []byte
	for record, err := range records {
		if err == nil {
			line = appendResultLine(line[:0], record)
			_, err = output.Write(line)
		}
		if err != nil {
			return cmp.Or(output.Flush(), err)
		}
	}
	return output.Flush()
}
