package localrun

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/sluice/sluice/agent/command"
	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/jobfile"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// Config describes one invocation of `sluice run`.
type Config struct {
	// StateDirectory contains a subdirectory for each unfinished run.
	StateDirectory string
	// IsStateExplicit means that the user chose StateDirectory, so every run in it is a candidate for resuming.
	IsStateExplicit bool
	// Resume and Fresh are the flags --resume and --fresh.
	Resume, Fresh bool

	// InputNames are the input's files or tables, with "-" for stdin.
	InputNames []string
	// UploadInput writes every row to uploader and returns the input's columns. It is called once.
	UploadInput func(uploader *jobfile.Uploader) (columns []string, err error)
	// Command and Settings.Args determine whether a previous run had the same command.
	Command  command.Config
	Settings *pb.JobSettings
	// QueueSettings has the partition key and its limits, or is empty.
	QueueSettings *pb.QueueSettings
	// SkipBadRows stores an invalid record, such as one without a partition key, as a failed record.
	SkipBadRows bool

	Version string
	Logger  *slog.Logger
	// Printf writes a one-line message to the user.
	Printf func(format string, args ...any)
}

// Open creates a run, or resumes an unfinished one. The choice depends on the records' digest,
// and stdin can be read only once, so Open always uploads the input to a new run. It
// discards that run if it resumes a previous one.
func Open(ctx context.Context, config Config) (*Run, error) {
	state, err := createRunState(config.StateDirectory)
	if err != nil {
		return nil, fmt.Errorf("cannot create the run's state directory: %w; choose another with --state", err)
	}
	run, err := startCoordinator(state, config)
	if err != nil {
		return nil, errors.Join(err, state.removeDirectory())
	}
	var previousState *runState
	job, err := run.createJob(ctx)
	if err == nil {
		previousState, err = lockPreviousRun(ctx, config, state.manifest)
	}
	if err == nil && previousState == nil {
		if err = state.saveManifest(); err == nil {
			return run, nil
		}
	}
	if err := errors.Join(err, run.CloseAndDelete()); err != nil {
		return nil, err
	}
	return resumeRun(ctx, config, previousState, state.CommandDigest, job.Settings)
}

// createJob uploads the input and sets the manifest, without saving it.
func (r *Run) createJob(ctx context.Context) (*pb.Job, error) {
	locationDigest, err := computeLocationDigest(r.config.InputNames)
	if err != nil {
		return nil, err
	}
	upload, err := r.beginUpload(ctx)
	if err != nil {
		return nil, err
	}
	defer upload.Abort()
	uploader := jobfile.NewUploader(upload)
	columns, err := r.config.UploadInput(uploader)
	if err != nil {
		return nil, err
	}
	job, err := upload.Commit(ctx, client.Columns(columns...))
	if err != nil {
		return nil, err
	}

	commandConfig := r.config.Command
	r.state.manifest = manifest{
		LocationDigest: locationDigest,
		CommandDigest:  jobfile.ComputeDigest(commandConfig.Args, commandConfig.Stream, commandConfig.Reply, commandConfig.Stdin, commandConfig.Capture, r.config.Settings.Args),
		RecordsDigest:  uploader.Sum(),
		PartitionKey:   r.config.QueueSettings.GetPartitionKey(),
		IsOrdered:      r.config.QueueSettings.GetOrdered(),
		JobID:          job.ID,
		StartTime:      time.Now(),
	}
	return job.Status(ctx)
}

// computeLocationDigest hashes the working directory and the absolute paths of inputNames.
func computeLocationDigest(inputNames []string) (string, error) {
	workingDirectory, err := os.Getwd()
	if err != nil {
		return "", err
	}
	var absolutePaths []string
	for _, name := range inputNames {
		if !filepath.IsAbs(name) {
			name = filepath.Join(workingDirectory, name)
		}
		absolutePaths = append(absolutePaths, filepath.Clean(name))
	}
	return jobfile.ComputeDigest(workingDirectory, absolutePaths), nil
}
