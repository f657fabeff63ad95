package cli

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/agent/command"
	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/cli/localrun"
	"github.com/sluice/sluice/internal/cli/progress"
	"github.com/sluice/sluice/internal/data/formula"
	"github.com/sluice/sluice/internal/jobfile"
	"github.com/sluice/sluice/internal/notation"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// runGracePeriod is short, because an interactive user expects Ctrl-C to take effect immediately.
	runGracePeriod = time.Second

	runOmissionReason = `the command replied with "delete"`
)

type runCommand struct {
	agentFlags
	input                 inputFlags
	report                reportFlags
	update                updateFlags
	partition             partitionFlags
	settings              *pb.JobSettings
	stateDirectory        string
	dryRun, resume, fresh bool

	partitionKey *formula.PartitionKey // nil without --partition-key
	display      *progress.Display
	handler      *command.Handler
	printer      *localrun.OutputPrinter // nil with --output or --update
}

func newRunCommand() *cobra.Command {
	var r runCommand
	cmd := &cobra.Command{
		Use:   "run FILE... -- COMMAND...",
		Short: "Run a command on each row of a file, and print the outputs in input order",
		Long: "Run a command on each row of a file, and print the outputs in input order.\n\n" + commandHelp + `

After an interruption or a pause, the same input and command resume the run, and
the output still contains every row. After a run that ended with failures, add
--resume or --fresh. A successful run deletes its state.`,
		Example: `  sluice run tracks.csv -- ffprobe -v error -show_format -of json -i {{path}}
  sluice run tracks.xlsx --output report.xlsx -- ./analyse {{id}}
  find . -name '*.wav' | sluice run --lines - -- flac {{line}} -o 'out/{{line|stem}}.flac'
  sluice run urls.csv --slots 32 --rate 10/s --canary 20 -- curl -fsS {{url}}
  sluice run urls.csv --partition-key 'urlHost(url)' --rate-per-key 1/s -- curl -fsS {{url}}
  sluice run --db music.db --table tracks --update tracks --key id --set lufs=result -- ./analyse {{path}}`,
		Args: requireCommand,
		RunE: r.executeCommand,
	}
	flags := cmd.Flags()
	r.report.addFlags(cmd)
	r.update.addFlags(cmd, &r.input.database)
	flags.BoolVar(&r.dryRun, "dry-run", false, "print the commands without running them")
	flags.BoolVar(&r.resume, "resume", false, "resume the unfinished run even if it ended with failures, or the command or input has changed")
	flags.BoolVar(&r.fresh, "fresh", false, "discard the unfinished run, and run every record")
	flags.StringVar(&r.stateDirectory, "state", "", "store state in this `DIR` (default ~/.local/state/sluice/runs)")
	cmd.MarkFlagsMutuallyExclusive("resume", "fresh")
	addFlagSection(cmd, agentSection, func() { r.addFlags(cmd, runGracePeriod) })
	r.input.addFlags(cmd)
	r.settings = addJobFlags(cmd, "retain")
	r.partition.addFlags(cmd)
	return cmd
}

func (r *runCommand) executeCommand(cmd *cobra.Command, args []string) (err error) {
	paths, program := splitAtDash(cmd, args)
	r.display = attachDisplay(cmd)
	logger := newWarningLogger(cmd)
	agentConfig, err := r.buildAgentConfig(cmd, localrun.Queue, logger)
	if err != nil {
		return err
	}
	if err := cmp.Or(r.input.resolveSources(cmd, paths), r.checkOutput(cmd)); err != nil {
		return err
	}
	if err := r.checkUpdate(cmd); err != nil {
		return err
	}
	if source := r.partition.getSettings(cmd).GetPartitionKey(); source != "" {
		if r.partitionKey, err = formula.CompilePartitionKey(source); err != nil {
			return fmt.Errorf("--partition-key: %w", err)
		}
	}
	if options := r.input.read.options; options.Lines || options.Null {
		r.singleField = "line"
	}
	if r.handler, err = r.newHandler(program, cmd.ErrOrStderr(), logger); err != nil {
		return err
	}
	defer r.handler.Close()
	config := r.buildRunConfig(cmd, logger)
	if r.dryRun {
		return r.printCommands(cmd, config)
	}
	if !config.IsStateExplicit {
		if config.StateDirectory, err = getUserStatePath(runsDirectoryName); err != nil {
			return err
		}
	}
	run, err := localrun.Open(cmd.Context(), config)
	if err != nil {
		return err
	}
	return r.executeAndClose(cmd, run, agentConfig)
}

// checkOutput validates --output before any record runs.
func (r *runCommand) checkOutput(cmd *cobra.Command) error {
	if r.report.path == "" {
		return nil
	}
	if r.settings.Track == pb.Track_TRACK_NONE {
		return newUsageError(cmd, "--track none keeps no results for --output")
	}
	return r.report.checkPath(r.input.names)
}

func (r *runCommand) buildRunConfig(cmd *cobra.Command, logger *slog.Logger) localrun.Config {
	return localrun.Config{
		StateDirectory: r.stateDirectory, IsStateExplicit: r.stateDirectory != "", Resume: r.resume, Fresh: r.fresh,
		InputNames: r.input.names, Command: r.config, Settings: r.settings, Version: getVersion(), Logger: logger,
		QueueSettings: r.partition.getSettings(cmd), SkipBadRows: r.input.read.skipBadRows,
		UploadInput: func(uploader *jobfile.Uploader) ([]string, error) {
			if err := r.readInput(cmd, updateFieldChecker{uploadSink{uploader}, &r.update}); err != nil {
				return nil, err
			}
			return r.input.columns, nil
		},
		Printf: func(format string, args ...any) { printMessagef(cmd, format, args...) },
	}
}

// executeAndClose deletes run's state unless a later invocation can resume it.
func (r *runCommand) executeAndClose(cmd *cobra.Command, run *localrun.Run, agentConfig agent.Config) error {
	defer catchSIGPIPE()()
	printWindows(cmd, r.settings)
	if r.report.path == "" && r.update.table == "" {
		r.printer = &localrun.OutputPrinter{Output: bufio.NewWriterSize(getStdout(cmd), outputBufferBytes), AppendRecord: appendOutputLine}
		if isJSONOutput(cmd) {
			r.printer.AppendRecord = appendResultLine
		}
	}
	ctx := cmd.Context()
	job, err := run.Execute(ctx, agentConfig, r.handler, r.display, r.printer)
	if isBrokenPipe(err) {
		return withExitStatus(exitBrokenPipe, run.CloseAfterBrokenPipe(ctx))
	}
	if err == nil {
		err = r.reportResults(cmd, run.Client, job)
	}
	if err == nil || !run.HasResumableState(ctx) {
		return errors.Join(err, run.CloseAndDelete())
	}
	if ctx.Err() != nil {
		printMessagef(cmd, "Run the same command again to resume.")
	}
	return errors.Join(err, run.Close())
}

// appendOutputLine appends record's result as the command printed it, or nothing if it is empty.
func appendOutputLine(dst []byte, record *pb.Record) []byte {
	if line := notation.AppendResult(dst, record.Result); len(line) > len(dst) {
		return append(line, '\n')
	}
	return dst
}

// reportResults applies --output and --update if job has finished or is blocked, and prints its summary.
func (r *runCommand) reportResults(cmd *cobra.Command, apiClient *client.Client, job *pb.Job) error {
	hasEnded := job.State == pb.JobState_JOB_STATE_FINISHED || progress.IsBlocked(job)
	if hasEnded && r.report.path != "" {
		records := warnIfRecordsOmitted(cmd, job, localrun.ReadFinalResults(cmd.Context(), apiClient.Job(job.Id)), runOmissionReason)
		recordCount, err := r.report.writeReport(r.display, job, records)
		if err != nil {
			return fmt.Errorf("%w\nThe results are kept: to write them, run the same command with --resume, and a different --output if necessary", err)
		}
		printMessagef(cmd, "Wrote %s to %s.", notation.Pluralize(recordCount, "record"), r.report.path)
	}
	if hasEnded && r.update.table != "" {
		if err := r.applyUpdate(cmd, apiClient, job); err != nil {
			return err
		}
	}
	// Only --json guarantees a line for each record.
	if hasEnded && r.printer != nil && isJSONOutput(cmd) && job.Settings.GetTrack() != pb.Track_TRACK_NONE {
		printOmittedCount(cmd, job, r.printer.DoneCount, runOmissionReason)
	}
	if counts := job.Counts; counts.GetTotal() == 0 {
		printMessagef(cmd, "No records to run.")
	} else if counts.GetDone() < counts.GetTotal() {
		printMessagef(cmd, "%s: %s.", notation.Pluralize(counts.GetTotal(), "record"), notation.FormatCounts(counts))
	}
	if progress.IsBlocked(job) {
		if err := printBlockedKeys(cmd, apiClient, job.Queue, func(id string) string { return "row " + strings.TrimPrefix(id, job.Id+"/") }); err != nil {
			return err
		}
	}
	return reportJobEnd(cmd, apiClient, job,
		"Run the same command again to resume.\nIf you change it, add --resume to keep the existing results.",
		"To run it again, add one of:"+localrun.FormatRetryFlags(progress.IsBlocked(job)))
}
