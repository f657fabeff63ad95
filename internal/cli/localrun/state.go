package localrun

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/sluice/sluice/internal/atomicfile"
)

// Each run has a subdirectory of Config.StateDirectory:
//
//	run-XXXX/lock      locked by the process that executes the run
//	run-XXXX/data/     the coordinator's data directory, created only under the lock
//	run-XXXX/run.json  the manifest, written after the job is committed and removed first
//
// An unlocked directory with data and no manifest is therefore safe to delete.
const (
	runDirectoryPrefix = "run-"
	lockFileName       = "lock"
	dataDirectoryName  = "data"
	manifestFileName   = "run.json"

	// lockTimeout allows for a process that was just killed, or that is probing the lock.
	lockTimeout = 500 * time.Millisecond
)

// A manifest identifies a run. It stores only digests of the command and the input.
type manifest struct {
	LocationDigest string    `json:"place"`   // of the working directory and the input names
	CommandDigest  string    `json:"command"` // of the command and the flags that affect its results
	RecordsDigest  string    `json:"records"`
	JobID          string    `json:"job"`
	StartTime      time.Time `json:"started"`
	PartitionKey   string    `json:"partition_key,omitzero"`
	IsOrdered      bool      `json:"ordered,omitzero"`
	// IsOutputClosed means that the last process stopped because its stdout had no reader.
	IsOutputClosed bool `json:"output_closed,omitzero"`
}

// A runState is one run's directory.
type runState struct {
	manifest
	directory string
	lock      *flock.Flock
}

func newRunState(directory string) *runState {
	return &runState{directory: directory, lock: flock.New(filepath.Join(directory, lockFileName))}
}

// createRunState creates and locks a new subdirectory of stateDirectory.
func createRunState(stateDirectory string) (*runState, error) {
	if err := os.MkdirAll(stateDirectory, 0o700); err != nil {
		return nil, err
	}
	directory, err := os.MkdirTemp(stateDirectory, runDirectoryPrefix)
	if err != nil {
		return nil, err
	}
	state := newRunState(directory)
	if err := state.lock.Lock(); err != nil {
		return nil, errors.Join(err, state.removeDirectory())
	}
	return state, nil
}

func (s *runState) getDataPath() string { return filepath.Join(s.directory, dataDirectoryName) }

func (s *runState) getManifestPath() string { return filepath.Join(s.directory, manifestFileName) }

func (s *runState) saveManifest() error {
	manifestJSON, err := json.Marshal(s.manifest)
	if err != nil {
		return err
	}
	return atomicfile.WriteFile(s.getManifestPath(), manifestJSON, 0o600)
}

// tryLock reports whether it acquired the lock within timeout and the run has a manifest.
// It deletes a run without a manifest.
func (s *runState) tryLock(ctx context.Context, timeout time.Duration) bool {
	isLocked, _ := s.lock.TryLock()
	if !isLocked && timeout > 0 {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		isLocked, _ = s.lock.TryLockContext(ctx, timeout/50)
	}
	if isLocked && !isExistingPath(s.getManifestPath()) {
		_ = s.removeDirectory() // best effort: the next run retries
		return false
	}
	return isLocked
}

func (s *runState) unlock() { _ = s.lock.Unlock() } // process exit also releases the lock

// removeDirectory deletes the run. The caller holds the lock.
func (s *runState) removeDirectory() error {
	err := errors.Join(os.RemoveAll(s.getManifestPath()), os.RemoveAll(s.getDataPath()))
	s.unlock() // Windows cannot delete an open file
	return errors.Join(err, os.RemoveAll(s.directory))
}

func isExistingPath(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// listUnfinishedRuns returns the runs in stateDirectory, locked or not, newest first.
// It deletes those whose process was killed before it wrote a manifest.
func listUnfinishedRuns(ctx context.Context, stateDirectory string) ([]*runState, error) {
	entries, err := os.ReadDir(stateDirectory)
	if err != nil {
		return nil, err
	}
	var states []*runState
	for _, entry := range entries {
		state := newRunState(filepath.Join(stateDirectory, entry.Name()))
		isRunDirectory := entry.IsDir() && strings.HasPrefix(entry.Name(), runDirectoryPrefix)
		if !isRunDirectory || !isExistingPath(state.lock.Path()) || !isExistingPath(state.getDataPath()) {
			continue
		}
		manifestJSON, err := os.ReadFile(state.getManifestPath())
		if errors.Is(err, fs.ErrNotExist) {
			if state.tryLock(ctx, 0) {
				state.unlock()
			}
			continue
		}
		if err == nil {
			err = json.Unmarshal(manifestJSON, &state.manifest)
		}
		if err != nil {
			return nil, fmt.Errorf("cannot read the unfinished run in %s: %w; delete that directory to discard the run", state.directory, err)
		}
		states = append(states, state)
	}
	slices.SortFunc(states, func(a, b *runState) int { return b.StartTime.Compare(a.StartTime) })
	return states, nil
}
