// Package watcher watches an inbox directory, and delivers each file's rows to
// each target exactly once, despite crashes and concurrent watchers.
//
// A complete file is renamed into its own work directory under INBOX/.sluice/work.
// The holder of the run's claim first renames that directory to include its fencing
// token, which invalidates the paths that earlier holders use. It then stages every
// output and writes the state file, which is the commit point. All later steps are idempotent.
package watcher

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/flow"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// Config configures a watcher.
type Config struct {
	Inbox, OutputDirectory string
	SettleTime             time.Duration // how long a file must be unchanged to count as complete
	UntilIdle              bool          // return when the inbox is empty and no run is unfinished
	Logger                 *slog.Logger
	OnRunEnded             func(*pb.File) // called for each run that this watcher ends
}

// IncludesFile reports whether a watcher would process the file at path.
func (c Config) IncludesFile(path string) bool {
	return isSameFile(c.Inbox, filepath.Dir(path)) && !flow.IsIgnoredName(filepath.Base(path))
}

// The interval for polling requested retries, and the bounds of the backoff after a failed attempt.
const (
	retryPollInterval = time.Second
	minBackoff        = time.Second
	maxBackoff        = 30 * time.Second
)

type watcher struct {
	Config
	backend Backend
	inbox   *inbox
	monitor modificationMonitor

	retries          []*pb.File
	retriesListTime  time.Time
	backoffs         map[string]backoff // by run id
	lastPollError    string             // the last logged error that belongs to no run
	lastMonitorError string

	onStep func() // a test hook, called at each point where a crash could separate two steps
}

// A backoff postpones the next attempt at a run.
type backoff struct {
	deadline time.Time
	delay    time.Duration
	cause    string
}

// Watch processes files one at a time, oldest first, until ctx is cancelled.
func Watch(ctx context.Context, backend Backend, cfg Config) error {
	w, err := newWatcher(ctx, backend, cfg)
	if err != nil {
		return err
	}
	w.Logger.Info("watching", "inbox", cfg.Inbox, "out", cfg.OutputDirectory)
	return w.pollUntilDone(ctx)
}

func newWatcher(ctx context.Context, backend Backend, cfg Config) (*watcher, error) {
	if _, _, err := backend.loadDefinitions(ctx); err != nil {
		return nil, err
	}
	in, err := openInbox(cfg.Inbox, cfg.SettleTime)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(cfg.OutputDirectory, 0o777); err != nil {
		return nil, err
	}
	if isSameFile(cfg.Inbox, cfg.OutputDirectory) {
		return nil, errors.New("--out is the inbox, so every output would be processed as a new file; use another directory")
	}
	if isSameFile(in.joinPath(doneDirectory), cfg.OutputDirectory) || isSameFile(in.joinPath(errorDirectory), cfg.OutputDirectory) {
		return nil, errors.New("--out is the inbox's done/ or error/ directory, where an output could replace an archived file; use another directory")
	}
	return &watcher{Config: cfg, backend: backend, inbox: in, monitor: modificationMonitor{inbox: in}, backoffs: map[string]backoff{}, onStep: func() {}}, nil
}

func isSameFile(a, b string) bool {
	first, errFirst := os.Stat(a)
	second, errSecond := os.Stat(b)
	return errFirst == nil && errSecond == nil && os.SameFile(first, second)
}

func (w *watcher) pollUntilDone(ctx context.Context) error {
	// Unlike file system notifications, polling sees writes from other hosts to a network share.
	ticker := time.NewTicker(min(max(w.SettleTime/4, 10*time.Millisecond), 500*time.Millisecond))
	defer ticker.Stop()
	for {
		isIdle, err := w.pollOnce(ctx)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err == nil && isIdle && w.UntilIdle:
			return nil
		case err == nil:
			w.lastPollError = ""
		case err.Error() != w.lastPollError:
			w.lastPollError = err.Error()
			w.Logger.Warn("cannot poll the inbox; retrying", "cause", err)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
		}
	}
}

// pollOnce resumes unfinished runs, then processes complete files. isIdle means that it found no run and no file.
func (w *watcher) pollOnce(ctx context.Context) (isIdle bool, _ error) {
	w.checkForModifications()
	runs, err := w.listUnfinishedRuns(ctx)
	if err != nil {
		return false, err
	}
	for i, r := range runs {
		// Runs of one file name are serialized, so the history has each outcome before the next run starts.
		if !slices.ContainsFunc(runs[:i], r.hasSameName) && time.Now().After(w.backoffs[r.id].deadline) {
			w.processRun(ctx, r)
		}
	}
	settled, fileCount, err := w.inbox.scanFiles()
	if err != nil || len(settled) == 0 {
		return len(runs) == 0 && fileCount == 0, err
	}
	var errs []error
	for _, file := range settled {
		if !w.isComplete(file.Name()) {
			continue
		}
		// While the definitions are unavailable, files stay in the inbox, visible to their senders.
		if _, _, err := w.backend.loadDefinitions(ctx); err != nil || ctx.Err() != nil {
			return false, err
		}
		r, err := w.inbox.createRun(file)
		if errs = append(errs, err); r != nil {
			w.onStep()
			w.processRun(ctx, *r)
		}
	}
	return false, errors.Join(errs...)
}

// checkForModifications reopens the runs whose files have changed in done/. Its errors do not stop new files.
func (w *watcher) checkForModifications() {
	verify := w.monitor.verifyNextBatch
	if w.UntilIdle { // any poll can be the last
		verify = w.monitor.verifyAll
	}
	if err := verify(); err != nil && err.Error() != w.lastMonitorError {
		w.lastMonitorError = err.Error()
		w.Logger.Warn("cannot check delivered files for modifications", "cause", err)
	}
}

// isComplete reports whether the sender of a settled file has finished, and logs once why not.
func (w *watcher) isComplete(name string) bool {
	observed := w.inbox.observations[name]
	settleTime, err := w.inbox.getSettleTime(w.inbox.joinPath(name))
	if err == nil && time.Since(observed.unchangedSince) >= settleTime {
		return true
	} else if err == nil {
		err = fmt.Errorf("the last line has no line ending and open writers cannot be detected, so the file must be unchanged for %s", settleTime)
	}
	if observed.waitReason != err.Error() {
		observed.waitReason = err.Error()
		w.inbox.observations[name] = observed
		w.Logger.Info("waiting for the sender to finish", "file", name, "cause", err)
	}
	return false
}

// listUnfinishedRuns returns the runs that have a work directory, followed by the waiting retries.
func (w *watcher) listUnfinishedRuns(ctx context.Context) ([]run, error) {
	runs, err := w.inbox.listRuns()
	if err != nil {
		return nil, err
	}
	if time.Since(w.retriesListTime) >= retryPollInterval || w.UntilIdle || len(w.retries) > 0 {
		page, err := w.backend.List(ctx, &pb.ListFilesRequest{WaitingForInboxId: w.inbox.id})
		if err != nil {
			return nil, err
		}
		w.retries, w.retriesListTime = page.Files, time.Now()
	}
	for _, f := range slices.Backward(w.retries) {
		runs = append(runs, run{id: f.Id, nameHash: hashName(f.Name)})
	}
	for id := range w.backoffs {
		if !slices.ContainsFunc(runs, func(r run) bool { return r.id == id }) {
			delete(w.backoffs, id)
		}
	}
	return runs, nil
}

// processRun claims r and attempts to finish it. After an error, it schedules a backoff.
func (w *watcher) processRun(ctx context.Context, r run) {
	acquired, err := w.backend.acquireClaim(ctx, r.id)
	if acquired == nil && err == nil {
		w.backoffs[r.id] = backoff{deadline: time.Now().Add(minBackoff)}
		return
	}
	a := &attempt{watcher: w, run: r, claim: acquired}
	if err == nil {
		err = a.finishRun(acquired.getContext())
		acquired.release(err == nil)
	}
	if err == nil {
		err = a.removeWorkDirectory()
	}
	if err == nil || ctx.Err() != nil {
		return
	}
	last := w.backoffs[r.id]
	if err.Error() != last.cause {
		name := a.file.GetName()
		if name == "" && r.settledInfo != nil {
			name = r.settledInfo.Name()
		}
		w.Logger.Warn("cannot finish the run; retrying with backoff", "file", name, "id", r.id, "cause", err)
	}
	delay := min(max(last.delay*3/2, minBackoff), maxBackoff)
	w.backoffs[r.id] = backoff{time.Now().Add(delay), delay, err.Error()}
}
