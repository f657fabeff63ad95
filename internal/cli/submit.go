package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/cli/progress"
	"github.com/sluice/sluice/internal/jobfile"
	"github.com/sluice/sluice/internal/notation"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

type submitFlags struct {
	input               inputFlags
	settings            *pb.JobSettings
	idempotencyKey      string
	again, upsert, wait bool
}

func newSubmitCommand() *cobra.Command {
	var f submitFlags
	cmd := &cobra.Command{
		Use:   "submit QUEUE FILE...",
		Short: "Create one job from the rows of files or database tables, and print its id",
		Long: `Create one job from the rows of files or database tables, and print its id.

The job is created atomically. While it is unfinished, submitting the same
records with the same --arg values prints its id and creates no new job.`,
		Example: `  sluice submit loudness tracks.xlsx --arg preset=ebu --wait

  # A backfill that runs at night and reserves capacity for daily work
  sluice submit reindex --db-env DATABASE_URL --table entries --priority low \
      --watermark 450 --max-active 80% --window "Mon-Fri 22:00-06:00" --canary 100`,
		Args:              requireArgs("QUEUE..."),
		ValidArgsFunction: completeQueue,
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("idempotency-key") && f.idempotencyKey == "" {
				return newUsageError(cmd, "--idempotency-key is empty")
			}
			if len(args) == 1 && !f.input.database.isInput() && isFileName(args[0]) {
				return newUsageError(cmd, "missing QUEUE before %s", args[0])
			}
			if err := f.input.resolveSources(cmd, args[1:]); err != nil {
				return err
			}
			return withClient(f.submitJob)(cmd, args)
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&f.wait, "wait", false, "wait for the job to end, as 'sluice job wait' does")
	flags.StringVar(&f.idempotencyKey, "idempotency-key", "", "a later submit to this queue with the same `KEY` returns this job")
	flags.BoolVar(&f.again, "again", false, "create a new job even if the same records are in an unfinished one")
	flags.BoolVar(&f.upsert, "upsert", false, "update the records whose unique value exists, and insert the others")
	flags.StringVar(&f.input.where, "where", "", "only rows that match this `FORMULA`")
	f.input.addFlags(cmd)
	f.settings = addJobFlags(cmd)
	return cmd
}

// isFileName reports whether name, given as the QUEUE argument, is more likely an input file.
func isFileName(name string) bool {
	_, err := os.Lstat(name)
	return name == "-" || filepath.Ext(name) != "" && !errors.Is(err, fs.ErrNotExist)
}

func (f *submitFlags) submitJob(cmd *cobra.Command, apiClient *client.Client, args []string) error {
	tuneGCForStreaming()
	display, queueName := attachDisplay(cmd), args[0]
	existing, err := apiClient.Queues().GetQueue(cmd.Context(), &pb.GetQueueRequest{Name: queueName})
	if err != nil && !errors.Is(err, client.ErrNotFound) {
		return err
	}
	queue := existing.GetQueue()
	if queue == nil && isFileName(queueName) { // `submit *.csv` would take the first file as the queue
		return newUsageError(cmd, "missing QUEUE before %[1]s; for a queue of that name, first run `sluice queue create %[1]s`", queueName)
	}
	if read := &f.input.read; read.schemaPath == "" {
		if read.options.Schema, err = jobfile.ParseQueueSchema(queue); err != nil {
			return fmt.Errorf("the schema of queue %s: %w", queueName, err)
		}
	}

	submitted, err := f.uploadJob(cmd, display, apiClient, queueName)
	if err != nil {
		return classifyUniqueViolation(err)
	}
	// The job is committed, so print its id before any call that can fail.
	if !isJSONOutput(cmd) {
		fmt.Fprintln(cmd.OutOrStdout(), submitted.ID)
	}
	job, err := submitted.Status(getForceContext(cmd.Context()))
	if err != nil {
		return fmt.Errorf("job %s was submitted, but its status is unknown: %w", submitted.ID, err)
	}
	// Query the queue again: agents may have connected before it was created.
	current, err := apiClient.Queues().GetQueue(cmd.Context(), &pb.GetQueueRequest{Name: queueName})
	f.printSubmitSummary(cmd, job, submitted.Repeated, queue == nil, err == nil && current.Queue.Agents == 0)

	if f.wait {
		if job, err = display.WatchJob(cmd.Context(), apiClient, job.Id, jobPollInterval, nil); err != nil {
			printMessagef(cmd, "Job %[1]s is still running. Follow it with `sluice job wait %[1]s`, or stop it with `sluice job cancel %[1]s`.", submitted.ID)
			return err
		}
	}
	if isJSONOutput(cmd) {
		view := newJobJSON(job)
		view.Repeated = submitted.Repeated
		if err := printJSON(cmd, view); err != nil {
			return err
		}
	}
	if !f.wait {
		return nil
	}
	return reportAwaitedJob(cmd, apiClient, job)
}

func (f *submitFlags) uploadJob(cmd *cobra.Command, display *progress.Display, apiClient *client.Client, queue string) (*client.Job, error) {
	options := []client.SubmitOption{client.WithSettings(f.settings)}
	if f.upsert {
		options = append(options, client.Upsert())
	}
	if f.input.read.skipBadRows {
		options = append(options, client.SkipBadRows())
	}
	upload, err := apiClient.Upload(getForceContext(cmd.Context()), queue, options...)
	if err != nil {
		return nil, err
	}
	sink := uploadSink{jobfile.NewUploader(upload)}
	defer sink.Abort()
	if err := f.input.readRows(cmd, display, sink); err != nil {
		return nil, err
	}

	databaseName, err := f.input.database.getInputDatabaseName(cmd.Context())
	if err != nil {
		return nil, err
	}
	options = []client.SubmitOption{client.Columns(f.input.columns...), client.SourceDatabase(databaseName)}
	switch {
	case f.idempotencyKey != "":
		options = append(options, client.IdempotencyKey(f.idempotencyKey))
	case !f.again:
		options = append(options, client.ContentKey(sink.ContentKey(f.settings.Args, f.upsert)))
	}
	// Ignore the first signal: after a cancelled commit, it is unknown whether the job exists.
	return sink.Commit(getForceContext(cmd.Context()), options...)
}

// printSubmitSummary prints the submission's result, and any condition that keeps the job from starting.
func (f *submitFlags) printSubmitSummary(cmd *cobra.Command, job *pb.Job, isRepeat, isNewQueue, hasNoAgents bool) {
	switch {
	case isRepeat && f.idempotencyKey != "":
		printMessagef(cmd, "Job %s was already submitted with this --idempotency-key; no new job was created.", job.Id)
	case isRepeat:
		printMessagef(cmd, "Job %[1]s already has these records and arguments, and is unfinished; no new job was created.\n"+
			"Change its settings with `sluice job update %[1]s`, or submit another with --again.", job.Id)
	default:
		printMessagef(cmd, "Submitted %s to %s as job %s.", notation.Pluralize(job.Counts.GetTotal(), "record"), job.Queue, job.Id)
		if failedCount := job.Counts.GetFailed(); failedCount > 0 && f.input.read.skipBadRows {
			printMessagef(cmd, "%s failed validation; see `sluice job errors %s`.", notation.Pluralize(failedCount, "record"), job.Id)
		}
	}
	printWindows(cmd, job.Settings)
	if isNewQueue {
		printMessagef(cmd, "Queue %s is new.", job.Queue)
	}
	if hasNoAgents && job.State == pb.JobState_JOB_STATE_RUNNING {
		printMessagef(cmd, "Queue %[1]s has no agents. Start one with `sluice agent %[1]s -- COMMAND`.", job.Queue)
	}
}
