package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/flow/watcher"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func newWatchCommand() *cobra.Command {
	var (
		config          watcher.Config
		definitionsPath string
	)
	cmd := &cobra.Command{
		Use:   "watch INBOX --out DIR",
		Short: "Process each file that arrives in a directory according to its route",
		Long: `Process each file that arrives in a directory according to its route.

The watcher claims each complete file in INBOX, delivers its rows to each target
exactly once, and moves it to INBOX/done or INBOX/error. Several watchers may
share an inbox. On a cluster, "sluice agent --flows" maps the rows. With --defs,
this process maps them and needs no cluster.`,
		Example: `  sluice watch inbox --out outbox --defs flows.yaml

  sluice apply flows.yaml
  sluice agent --flows &
  sluice watch inbox --out outbox`,
		Args: requireArgs("INBOX"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if config.Inbox = args[0]; config.OutputDirectory == "" {
				return newUsageError(cmd, "missing --out DIR, the directory for file targets")
			}
			if definitionsPath != "" {
				if config.IncludesFile(definitionsPath) {
					return newUsageError(cmd, "%s is in the inbox, and would be processed as an input; move it to another directory", definitionsPath)
				}
				return runWatcher(cmd, watcher.NewLocalBackend(config.Inbox, definitionsPath), config)
			}
			apiClient, err := connectToCluster(cmd)
			if err != nil {
				return err
			}
			defer apiClient.Close()
			return runWatcher(cmd, watcher.NewClusterBackend(apiClient), config)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&config.OutputDirectory, "out", "", "the `DIR` for file targets")
	config.SettleTime = 2 * time.Second
	flags.Var((*durationValue)(&config.SettleTime), "settle", "how long a file must be unchanged before it is claimed; 60 times as long if it ends mid-line on a network share")
	flags.StringVar(&definitionsPath, "defs", "", "use this definitions `FILE`, reloaded for each input file, instead of a cluster")
	flags.BoolVar(&config.UntilIdle, "until-idle", false, "exit once the inbox is empty; the status is 1 if a file failed")
	return cmd
}

func runWatcher(cmd *cobra.Command, backend watcher.Backend, config watcher.Config) error {
	failedCount := 0
	config.Logger = newLogger(cmd, slog.LevelInfo)
	config.OnRunEnded = func(file *pb.File) {
		if file.State == pb.FileState_FILE_STATE_FAILED {
			failedCount++
		}
		logEndedRun(config.Logger, file)
		if isJSONOutput(cmd) {
			_ = printJSON(cmd, convertFileToJSON(file)) // best effort: the run is also in the history
		}
	}
	err := watcher.Watch(cmd.Context(), backend, config)
	switch {
	case errors.Is(err, context.Canceled) && !config.UntilIdle:
		return nil // a signal is the normal way to stop a watcher
	case err == nil && failedCount > 0:
		return withExitStatus(exitFailed, fmt.Errorf("%d of the files failed; see the .error.txt files in %s", failedCount, filepath.Join(config.Inbox, "error")))
	}
	return err
}

func logEndedRun(logger *slog.Logger, file *pb.File) {
	logger = logger.With("file", file.Name)
	for _, note := range file.Notes {
		logger.Info(note)
	}
	switch file.State {
	case pb.FileState_FILE_STATE_FAILED:
		logger.Error("failed", "cause", file.Error, "path", file.Path, "id", file.Id)
	case pb.FileState_FILE_STATE_DUPLICATE:
		logger.Warn("duplicate: nothing was delivered", "of", file.EarlierId, "path", file.Path, "id", file.Id)
	default:
		logger.Info("done", "route", file.Route, "rows", file.Rows, "rejected", file.Rejected, "outputs", formatOutputs(file), "id", file.Id)
	}
}
