package localrun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/internal/notation"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// FormatRetryFlags lists the flags that can follow a run that ended with failed records.
func FormatRetryFlags(isBlocked bool) string {
	records := "failed records"
	if isBlocked {
		records = "failed and blocked records"
	}
	return fmt.Sprintf(`
  --resume  to run only the %s, and keep the other results
  --fresh   to discard this run and run every record`, records)
}

// lockPreviousRun locks and returns the unfinished run to resume. It returns nil if the current run should start.
func lockPreviousRun(ctx context.Context, config Config, current manifest) (*runState, error) {
	candidates, err := listUnfinishedRuns(ctx, config.StateDirectory)
	if err != nil {
		return nil, err
	}
	candidates = slices.DeleteFunc(candidates, func(state *runState) bool { return !isResumeCandidate(config, state.manifest, current) })
	index := slices.IndexFunc(candidates, func(state *runState) bool {
		return state.CommandDigest == current.CommandDigest && state.RecordsDigest == current.RecordsDigest && state.hasSamePartitioning(current)
	})
	isIdentical := index >= 0
	if !isIdentical {
		// Skip a run that another process has locked. Without --resume, also skip one
		// whose stdout was closed, because the user did not wait for it to finish.
		index = slices.IndexFunc(candidates, func(state *runState) bool {
			return (config.Resume || !state.IsOutputClosed) && state.tryLock(ctx, 0)
		})
		if index < 0 {
			return nil, nil
		}
	} else if !candidates[index].tryLock(ctx, lockTimeout) {
		return nil, errors.New("another process is running this command on this input; wait for it, or specify a different --state")
	}

	previous := candidates[index]
	switch {
	case config.Fresh:
		return nil, previous.removeDirectory()
	case !previous.hasSamePartitioning(current):
		previous.unlock()
		return nil, newPartitionMismatchError(previous.manifest)
	case !isIdentical && !config.Resume:
		previous.unlock()
		return nil, newMismatchError(previous.manifest, current)
	case previous.RecordsDigest != current.RecordsDigest:
		config.Printf("The input has changed. --resume uses the records as originally read; --fresh would use the new input.")
	}
	return previous, nil
}

// isResumeCandidate reports whether current may be intended to resume previous. Stdin has no
// name to identify it, so a run that reads it must also match on the command or the records.
func isResumeCandidate(config Config, previous, current manifest) bool {
	switch {
	case config.IsStateExplicit:
		return true
	case previous.LocationDigest != current.LocationDigest:
		return false
	case slices.Contains(config.InputNames, "-"):
		return previous.CommandDigest == current.CommandDigest || previous.RecordsDigest == current.RecordsDigest
	}
	return true
}

func newMismatchError(previous, current manifest) error {
	difference, resumeEffect := "input and the command differ", "its remaining records, as originally read, with this command"
	switch {
	case previous.RecordsDigest == current.RecordsDigest:
		difference, resumeEffect = "command differs", "its remaining records with this command"
	case previous.CommandDigest == current.CommandDigest:
		difference, resumeEffect = "input differs", "its remaining records, as originally read"
	}
	return fmt.Errorf("the %s from the unfinished run of %s. Add one of:\n  --resume  to run %s\n  --fresh   to discard it and run every record",
		difference, formatStartTime(previous.StartTime), resumeEffect)
}

// resumeRun reopens state, which is locked, with the current invocation's commandDigest and settings.
func resumeRun(ctx context.Context, config Config, state *runState, commandDigest string, settings *pb.JobSettings) (*Run, error) {
	run, err := startCoordinator(state, config)
	if err != nil {
		return nil, fmt.Errorf("cannot open the unfinished run: %w; discard it with --fresh", err)
	}
	run.isResumed = true
	if err = run.checkResumable(ctx); err == nil {
		state.CommandDigest, state.IsOutputClosed = commandDigest, false
		err = cmp.Or(run.resumeJob(ctx, settings), state.saveManifest())
	}
	if err != nil {
		return nil, errors.Join(err, run.Close())
	}
	return run, nil
}

// checkResumable requires --resume for a run that finished or was blocked with failed records. Otherwise the
// command line is ambiguous: a retry of those records, or the next scheduled run of all records.
func (r *Run) checkResumable(ctx context.Context) error {
	job, err := r.GetJob().Status(ctx)
	if err != nil || r.config.Resume || job.Counts.GetFailed() == 0 {
		return err
	}
	response, err := r.Client.Jobs().WaitJob(ctx, &pb.WaitJobRequest{Id: job.Id, Timeout: durationpb.New(statusPollInterval)})
	if err != nil || job.State != pb.JobState_JOB_STATE_FINISHED && !response.Blocked {
		return err
	}
	return fmt.Errorf("the run of %s ended with %s. Add one of:%s",
		formatStartTime(r.state.StartTime), notation.Pluralize(job.Counts.GetFailed(), "failed record"), FormatRetryFlags(response.Blocked))
}

// resumeJob replaces the job's settings with newSettings, unpauses it and retries its failed records.
func (r *Run) resumeJob(ctx context.Context, newSettings *pb.JobSettings) error {
	if err := r.replaceKeyLimits(ctx); err != nil {
		return err
	}
	// Explicit zero values disable the limits that newSettings omits.
	settings := &pb.JobSettings{
		Timeout: &durationpb.Duration{}, BlockInterval: &durationpb.Duration{}, Watermark: new(int32(0)),
		MaxActive: &pb.Cap{}, Rate: &pb.Rate{}, Windows: &pb.Windows{}, PauseOnErrors: new(0.0),
	}
	proto.Merge(settings, newSettings)
	if settings.GetCanary() > 0 {
		settings.Canary = nil // a canary runs once
	} else {
		settings.Canary = new(int32(0))
	}
	jobService, jobID := r.Client.Jobs(), r.state.JobID
	response, err := jobService.UpdateJob(ctx, &pb.UpdateJobRequest{Id: jobID, Settings: settings})
	if err != nil {
		return err
	}
	counts := response.Job.Counts
	r.config.Printf("Resuming the unfinished run, whose results date from %s: %s done, %s remaining.",
		formatStartTime(r.state.StartTime), notation.Pluralize(counts.GetDone(), "record"), humanize.Comma(counts.GetTotal()-counts.GetDone()))
	if response.Job.State == pb.JobState_JOB_STATE_PAUSED {
		if _, err := jobService.ResumeJob(ctx, &pb.ResumeJobRequest{Id: jobID}); err != nil {
			return err
		}
	}
	if counts.GetFailed() > 0 {
		_, err = jobService.RetryJob(ctx, &pb.RetryJobRequest{Id: jobID})
	}
	return err
}

// formatStartTime formats startTime in the local time zone, with its age of at least one second.
func formatStartTime(startTime time.Time) string {
	age := max(time.Since(startTime), time.Second)
	return fmt.Sprintf("%s (%s)", notation.FormatLocalTime(startTime), humanize.RelTime(startTime, startTime.Add(age), "ago", ""))
}
