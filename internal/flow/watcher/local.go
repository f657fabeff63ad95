package watcher

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/flow"
	"github.com/sluice/sluice/internal/flow/history"
	"github.com/sluice/sluice/internal/flow/mapping"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// localBackend stores the history in the inbox, and claims runs with file locks.
type localBackend struct {
	history.History
	stateDirectory  string
	definitionsFile string
	definitionsText []byte
	parsed          *flow.Definitions
	lastPruneTime   time.Time
}

// NewLocalBackend returns the Backend that needs no cluster. It rereads definitionsFile for each file.
func NewLocalBackend(inbox, definitionsFile string) Backend {
	statePath := filepath.Join(inbox, stateDirectory)
	return &localBackend{Store: directoryStore(filepath.Join(statePath, "history")), stateDirectory: statePath, definitionsFile: definitionsFile}
}

// OpenLocalHistory opens the history that a local Backend stored in inbox.
func OpenLocalHistory(inbox string) (History, error) {
	if _, err := os.Stat(filepath.Join(inbox, stateDirectory)); err != nil {
		return nil, fmt.Errorf("%s has no file history, because no watcher has used it: %w", inbox, err)
	}
	return NewLocalBackend(inbox, ""), nil
}

func (l *localBackend) loadDefinitions(context.Context) (*flow.Definitions, uint64, error) {
	text, err := flow.ReadFile(l.definitionsFile)
	if err != nil || l.parsed != nil && bytes.Equal(text, l.definitionsText) {
		return l.parsed, 0, err
	}
	ds, err := flow.Parse(l.definitionsFile, text)
	if err != nil {
		return nil, 0, err
	}
	if len(ds.ListRoutes()) == 0 { // for example, an editor has truncated the file while saving it
		return nil, 0, fmt.Errorf("%s has no routes", l.definitionsFile)
	}
	l.definitionsText, l.parsed = text, ds
	return ds, 0, nil
}

func (l *localBackend) Retry(ctx context.Context, id string, again bool) (*pb.File, error) {
	if err := l.Migrate(ctx); err != nil {
		return nil, err
	}
	return l.History.Retry(ctx, id, again, time.Now())
}

// pruneInterval limits how often the whole history directory is listed.
const pruneInterval = time.Hour

func (l *localBackend) recordRun(ctx context.Context, f *pb.File) (*pb.File, error) {
	if err := l.Migrate(ctx); err != nil {
		return nil, err
	}
	if time.Since(l.lastPruneTime) >= pruneInterval {
		l.lastPruneTime = time.Now()
		_ = l.Prune(ctx, l.lastPruneTime) // it can race with another watcher; the next call deletes the remainder
	}
	return l.Record(ctx, f)
}

func (l *localBackend) newRunner(*pb.File, *slog.Logger) mapping.Runner { return mapping.Run }

func (l *localBackend) getQueueClient() *client.Client { return nil }

func (l *localBackend) acquireClaim(ctx context.Context, id string) (claim, error) {
	lock := flock.New(filepath.Join(l.stateDirectory, id+".lock"))
	if isLocked, err := lock.TryLock(); !isLocked {
		return nil, err
	}
	return &lockClaim{ctx, lock}, nil
}

// A lockClaim is held until its process exits, so it cannot be lost.
type lockClaim struct {
	ctx  context.Context
	lock *flock.Flock
}

func (c *lockClaim) getContext() context.Context { return c.ctx }
func (c *lockClaim) getFence(last uint64) uint64 { return last + 1 }
func (c *lockClaim) checkHeld() error            { return c.ctx.Err() }

func (c *lockClaim) release(isFinished bool) {
	_ = c.lock.Unlock() // process exit also releases the lock
	if isFinished {
		_ = os.Remove(c.lock.Path())
	}
}
