package coordinator

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/kvstore"
	"github.com/sluice/sluice/coordinator/internal/raftnode"
	"github.com/sluice/sluice/internal/atomicfile"
)

const (
	// The subdirectories of a data directory.
	stateDir = "state"
	raftDir  = "raft"
)

// VerifyBackup reads a backup to its end, and returns an error if it is truncated or corrupt.
func VerifyBackup(backup io.Reader) error { return raftnode.VerifyBackup(backup) }

// Restore atomically creates the data directory dir from a backup; dir must not contain a node's data. A
// node started there is the only member of a cluster with a new id, which others can join. The backup
// contains the tokens, but not the cluster key.
func Restore(dir string, backup io.Reader) (err error) {
	for _, subdirectory := range []string{raftDir, stateDir} {
		if _, err := os.Stat(filepath.Join(dir, subdirectory)); err == nil {
			return fmt.Errorf("%s already contains a coordinator's data; restore into a new directory", dir)
		}
	}
	stagingDir := filepath.Join(dir, "restoring")
	if err := errors.Join(os.RemoveAll(stagingDir), os.MkdirAll(stagingDir, 0o700)); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(stagingDir)) }()
	if err := withStoppedNode(stagingDir, func(s *guardedState) error { return raftnode.RestoreBackup(stagingDir, s, backup) }); err != nil {
		return err
	}
	// One rename is sufficient: a node rebuilds its state from the snapshot.
	if err := os.Rename(filepath.Join(stagingDir, raftDir), filepath.Join(dir, raftDir)); err != nil {
		return err
	}
	return atomicfile.SyncDir(dir)
}

// ForceNew makes the stopped node in dir the only member of a cluster with a new id, to recover from a
// permanent loss of quorum. Entries that only the other nodes had are lost, and those nodes must be wiped
// before they join.
func ForceNew(dir string) error {
	if _, err := os.Stat(filepath.Join(dir, raftDir)); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s contains no coordinator data", dir)
	}
	return withStoppedNode(dir, func(s *guardedState) error { return raftnode.ForceNew(dir, s) })
}

func withStoppedNode(dir string, operation func(*guardedState) error) error {
	s, err := openState(dir, slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	return waitUnlessFailed(s.store.Context(), func() error { return cmp.Or(operation(s), s.Close()) })
}

func openState(dir string, logger *slog.Logger) (*guardedState, error) {
	if err := errors.Join(os.MkdirAll(dir, 0o700), raftnode.CheckFormat(dir)); err != nil {
		return nil, err
	}
	if err := raftnode.ReleaseReserve(dir); err != nil {
		return nil, err
	}
	path := filepath.Join(dir, stateDir)
	store, err := kvstore.Open(path, logger)
	if err != nil {
		return nil, err
	}
	s := &guardedState{store: store}
	err = s.write(func() (err error) {
		if s.FSM, err = fsm.New(store); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		return nil
	})
	if err != nil {
		store.Close()
		return nil, err
	}
	return s, nil
}
