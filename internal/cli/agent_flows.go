package cli

import (
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/flow/remote"
)

// addFlowsFlag adds --flows, which replaces the QUEUE and COMMAND arguments.
func (a *agentCommand) addFlowsFlag(cmd *cobra.Command) *cobra.Command {
	isFlowsAgent := cmd.Flags().Bool("flows", false, "map the rows of files for sluice watch; takes no queue and no command")
	cmd.Example += "\n  sluice agent --flows"
	for _, conflictingFlag := range []string{"stream", "reply", "stdin", "capture", "where", "show-stderr"} {
		cmd.MarkFlagsMutuallyExclusive("flows", conflictingFlag)
	}
	defaultArgs, defaultRun := cmd.Args, cmd.RunE
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if *isFlowsAgent {
			return requireArgs()(cmd, args)
		}
		return defaultArgs(cmd, args)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *isFlowsAgent {
			return withClient(a.runFlowsAgent)(cmd, args)
		}
		return defaultRun(cmd, args)
	}
	return cmd
}

func (a *agentCommand) runFlowsAgent(cmd *cobra.Command, apiClient *client.Client, _ []string) error {
	config, err := a.buildAgentConfig(cmd, remote.Queue, newLogger(cmd, slog.LevelInfo))
	if err != nil {
		return err
	}
	config.Name, config.UntilIdle, config.LeaseDuration = a.name, a.untilIdle, time.Duration(a.leaseDuration)
	return a.runWithMonitoring(cmd.Context(), apiClient, config, remote.NewHandler(apiClient))
}
