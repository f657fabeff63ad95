// Package cli implements the sluice command line, with a file for each command or command group.
//
// Data goes to the command's stdout; progress and messages go to its stderr.
// A command returns an error, and Main prints it and selects the exit status.
package cli

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/pki"
)

// The command groups of `sluice --help`.
const (
	groupLocal   = "local"
	groupJobs    = "jobs"
	groupRecords = "records"
	groupFlows   = "flows"
	groupCluster = "cluster"
)

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "sluice",
		Short: "Run a command over millions of records, on one machine or many",
		Long: `Sluice runs a command over millions of records, on one machine or many,
without overloading downstream systems or losing a record.`,
		Example: `  # On one machine. After an interruption, the same command line resumes the run.
  sluice run tracks.csv -- ffprobe -v error -show_format -i {{path}}

  # On a cluster
  sluice coordinator
  sluice agent loudness -- ./analyse {{path}}
  sluice submit loudness tracks.csv --wait`,
		Version:       getVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,

		PersistentPreRunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Name() == cobra.ShellCompRequestCmd {
				unquoteUsages(cmd.Root())
			}
			return checkFlagGroups(cmd, args)
		},
	}
	addGroup := func(group, title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: group, Title: title})
		for _, command := range commands {
			command.GroupID = group
			root.AddCommand(command)
		}
	}
	addGroup(groupLocal, "On one machine:",
		newRunCommand(),
		newConvertCommand(),
	)
	addGroup(groupJobs, "Jobs:",
		newSubmitCommand(),
		newSplitCommand(),
		newJobCommand(),
		newQueueCommand(),
	)
	addGroup(groupRecords, "Records and leases:",
		newAddCommand(),
		newLeaseCommand(),
		newRenewCommand(),
		newReleaseCommand(),
		newRecordCommand(),
	)
	addGroup(groupFlows, "Files and flows:",
		configureDaemon(newWatchCommand()),
		newApplyCommand(),
		newExportCommand(),
		newRouteCommand(),
		newFileCommand(),
	)
	addGroup(groupCluster, "Cluster:",
		configureDaemon(newCoordinatorCommand()),
		configureDaemon(newAgentCommand()),
		newClusterCommand(),
		newDashboardCommand(),
		newTokenCommand(),
		newBenchCommand(),
	)
	root.AddCommand(newVersionCommand())

	flags := root.PersistentFlags()
	flags.String("url", "", "the cluster's `URL` (default $SLUICE_URL, else this user's coordinator)")
	flags.String("url-file", "", "a `FILE` that contains the URL (default $SLUICE_URL_FILE)")
	flags.Bool("json", false, "print JSON: one object, or JSON Lines for a list")
	root.MarkFlagsMutuallyExclusive("url", "url-file")
	enableFlagSections(root)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return newUsageError(cmd, "%v", err) })
	return root
}

// Main runs a command line and returns its exit status.
func Main(args []string) int {
	// Only a command line with "--" starts other programs.
	if os.Getpid() == 1 && slices.Contains(args, "--") {
		status, err := runAsInit(args)
		if err == nil {
			return status
		}
		fmt.Fprintf(os.Stderr, "sluice: cannot reap orphaned processes as PID 1: %v; start the container with an init\n", err)
		return exitUsage
	}
	cobra.EnableCommandSorting = false
	ctx, stop := withInterrupt(context.Background(), os.Stderr)
	defer stop()
	root := newRootCommand()
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	err = applySignalStatus(ctx, err)
	if err != nil && err.Error() != "" {
		printMessagef(cmd, "sluice: %s", pki.RedactTokens(getErrorMessage(err)))
	}
	return getExitStatus(err)
}

// newParentCommand returns a command that only groups children. It rejects an unknown
// subcommand, for which cobra would print help and exit with status 0.
func newParentCommand(use, short string, children ...*cobra.Command) *cobra.Command {
	parent := &cobra.Command{
		Use:                        use,
		Short:                      short,
		SuggestionsMinimumDistance: 2,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			if suggestions := cmd.SuggestionsFor(args[0]); len(suggestions) > 0 {
				return newUsageError(cmd, "unknown command %q; did you mean %q?", args[0], suggestions[0])
			}
			return newUsageError(cmd, "unknown command %q", args[0])
		},
	}
	parent.AddCommand(children...)
	return parent
}
