// Package localrun is the engine of `sluice run`: one job, executed by an in-process coordinator
// and agent that listen on no port. Its state persists on disk, so an interrupted run can resume.
package localrun

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/agent/command"
	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/coordinator"
	"github.com/sluice/sluice/internal/cli/progress"
	"github.com/sluice/sluice/internal/notation"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// Queue is the name of a run's only queue.
	Queue = "run"
	// statusPollInterval bounds the latency from a record's commit to its output.
	statusPollInterval = 50 * time.Millisecond
)

// A Run is a locked state directory and its running coordinator. The caller calls one of its Close methods.
type Run struct {
	// Client is connected to the run's coordinator.
	Client *client.Client

	config    Config
	state     *runState
	node      *coordinator.Coordinator
	isResumed bool
}

// startCoordinator takes ownership of state's lock, and releases it on failure.
func startCoordinator(state *runState, config Config) (*Run, error) {
	node, err := coordinator.Start(coordinator.Config{Dir: state.getDataPath(), Logger: config.Logger, Version: config.Version})
	if err != nil {
		state.unlock()
		return nil, err
	}
	apiClient, err := node.Connect()
	if err != nil {
		defer state.unlock()
		return nil, errors.Join(err, node.Close())
	}
	return &Run{Client: apiClient, config: config, state: state, node: node}, nil
}

// GetJob returns the run's job.
func (r *Run) GetJob() *client.Job { return r.Client.Job(r.state.JobID) }

// Execute runs an agent until the job has ended, is blocked or is paused, and returns the job's last status.
// If printer is not nil, it receives the records in input order as they finish.
func (r *Run) Execute(ctx context.Context, agentConfig agent.Config, commandHandler *command.Handler, display *progress.Display, printer *OutputPrinter) (*pb.Job, error) {
	job, err := r.GetJob().Status(ctx)
	if err != nil {
		return nil, err
	}
	agentConfig.Embedded = true
	handler := localHandler{Handler: commandHandler, printf: r.config.Printf, maxAttempts: int(job.Settings.GetAttempts())}

	group, ctx := errgroup.WithContext(ctx)
	agentCtx, stopAgent := context.WithCancel(ctx)
	group.Go(func() error { return agent.Run(agentCtx, r.Client, agentConfig, handler) })
	group.Go(func() (err error) {
		defer stopAgent()
		var onStatus func(*pb.Job) error
		if printer != nil {
			onStatus = func(status *pb.Job) error { return printer.printFinishedRows(ctx, r.GetJob(), status) }
		}
		job, err = display.WatchJob(ctx, r.Client, r.state.JobID, statusPollInterval, onStatus)
		if err == nil && printer != nil && progress.IsBlocked(job) {
			err = printer.printRemainingRows(ctx, r.GetJob())
		}
		return err
	})
	err = group.Wait()
	return job, err
}

// HasResumableState reports whether the state should persist after an error. It is false for
// a new run that completed no attempt, for example because the command names an unknown field.
func (r *Run) HasResumableState(ctx context.Context) bool {
	if r.isResumed || ctx.Err() != nil {
		return true
	}
	job, err := r.GetJob().Status(ctx)
	return err != nil || job.State == pb.JobState_JOB_STATE_PAUSED || notation.CountFinished(job.Counts)+job.Counts.GetDelayed() > 0
}

// Close stops the coordinator and keeps the state, so that the run can resume.
func (r *Run) Close() error {
	defer r.state.unlock()
	return r.stopCoordinator()
}

// CloseAndDelete stops the coordinator and deletes the state.
func (r *Run) CloseAndDelete() error {
	return errors.Join(r.stopCoordinator(), r.state.removeDirectory())
}

// CloseAfterBrokenPipe closes a run whose stdout has no reader, as in `sluice run … | head`. It deletes
// the state if every record is done. Otherwise the run can resume, but does not block a different run.
func (r *Run) CloseAfterBrokenPipe(ctx context.Context) error {
	job, err := r.GetJob().Status(ctx)
	if err == nil && job.Counts.GetDone() == job.Counts.GetTotal() {
		return r.CloseAndDelete()
	}
	r.state.IsOutputClosed = true
	return errors.Join(r.state.saveManifest(), r.Close())
}

func (r *Run) stopCoordinator() error {
	return errors.Join(r.node.Err(), r.Client.Close(), r.node.Close())
}
