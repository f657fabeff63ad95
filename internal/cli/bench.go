package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/notation"
	"github.com/sluice/sluice/internal/workload"
)

type benchJSON struct {
	Records          int64   `json:"records"`
	SubmitSeconds    float64 `json:"submit_seconds"`
	WorkSeconds      float64 `json:"work_seconds"`
	RecordsPerSecond float64 `json:"records_per_second"`
}

func newBenchCommand() *cobra.Command {
	var config workload.Config
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure the cluster's throughput in records per second",
		Long: `Measure the cluster's throughput in records per second.

It submits distinct records of about 100 bytes to a temporary queue, processes
them with a Go handler, verifies that each was handled, and deletes the queue.
Other work on the cluster is slower while it runs.`,
		Example: `  sluice bench --records 10000000 --results`,
		Args:    requireArgs(),
		RunE: withClient(func(cmd *cobra.Command, apiClient *client.Client, _ []string) error {
			if config.Records < 1 || config.Records > maxBenchRecords {
				return newUsageError(cmd, "--records must be from 1 to %d", int64(maxBenchRecords))
			}
			timing, err := workload.Run(cmd.Context(), apiClient, config)
			if err != nil {
				return err
			}
			rate := float64(config.Records) / (timing.Submit + timing.Work).Seconds()
			if isJSONOutput(cmd) {
				return printJSON(cmd, benchJSON{config.Records, timing.Submit.Seconds(), timing.Work.Seconds(), rate})
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s: submitted in %s, handled in %s, %s overall\n",
				notation.Pluralize(config.Records, "record"), notation.FormatRoundedDuration(timing.Submit), notation.FormatRoundedDuration(timing.Work), notation.FormatSpeed(rate))
			return err
		}),
	}
	cmd.Flags().Int64Var(&config.Records, "records", 1_000_000, "submit `N` records")
	cmd.Flags().BoolVar(&config.Results, "results", false, "store a result of about 100 bytes for each record")
	return cmd
}

// maxBenchRecords keeps the bitmap of handled records within 125 MB.
const maxBenchRecords = 1_000_000_000
