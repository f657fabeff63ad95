package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// checkUpdate validates --update against the database before any record runs.
func (r *runCommand) checkUpdate(cmd *cobra.Command) error {
	if changed := cmd.Flags().Changed; !changed("update") && !changed("key") && !changed("set") {
		return nil
	}
	if err := r.update.resolveUpdate(cmd, r.settings); err != nil || r.dryRun {
		return err
	}
	return r.update.update.Check(cmd.Context())
}

// An updateFieldChecker rejects a source whose header lacks a field that --key or --set reads.
type updateFieldChecker struct {
	rowSink
	flags *updateFlags
}

func (c updateFieldChecker) startSource(name string, columns []string) error {
	if c.flags.table != "" && columns != nil {
		if err := c.flags.update.CheckFields(columns); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return c.rowSink.startSource(name, columns)
}

// applyUpdate applies --update to job's done records.
func (r *runCommand) applyUpdate(cmd *cobra.Command, apiClient *client.Client, job *pb.Job) error {
	records := apiClient.Job(job.Id).Results(cmd.Context(), client.Partial(), client.WithStatus(pb.RecordStatus_RECORD_STATUS_DONE))
	if err := r.update.applyResults(cmd, r.display, job, warnIfRecordsOmitted(cmd, job, records, runOmissionReason)); err != nil {
		return fmt.Errorf("%w\nThe results are kept: to write them, run the same command with --resume, and a different --set if necessary", err)
	}
	return nil
}
