package kvstore

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"syscall"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// Checkpoint creates dir with a durable copy of at least the commits so far, mostly as hard links. It is
// safe to call concurrently with readers and the writer.
func (s *Store) Checkpoint(dir string) error {
	s.lifecycleMu.Lock()
	defer s.lifecycleMu.Unlock()
	// A Pebble checkpoint omits the memtables.
	if err := s.flush(); err != nil {
		return err
	}
	db := s.db
	if err := s.callPebble(func() error { return db.Checkpoint(dir) }); err != nil {
		return s.Fail(fmt.Errorf("copy the MANIFEST and link the tables into %s: %w", dir, err))
	}
	return nil
}

// Restore replaces the store's contents with those of checkpointDir. A crash leaves the old contents, the
// new contents or an empty store, and Raft restores again in each case.
func (s *Store) Restore(checkpointDir string) error {
	s.lifecycleMu.Lock()
	defer s.lifecycleMu.Unlock()
	if err := s.copyCheckpoint(checkpointDir, s.getIncomingDir()); err != nil {
		return err
	}
	if err := s.switchToIncoming(); err != nil {
		return s.Fail(err)
	}
	return nil
}

func (s *Store) switchToIncoming() error {
	if err := s.closeDB(); err != nil {
		return err
	}
	if err := s.fs.Rename(s.dir, s.getPreviousDir()); err != nil {
		return err
	}
	if err := s.fs.Rename(s.getIncomingDir(), s.dir); err != nil {
		return err
	}
	return errors.Join(s.syncDir(s.fs.PathDir(s.dir)), s.openDB())
}

func (s *Store) getIncomingDir() string { return s.dir + ".new" }
func (s *Store) getPreviousDir() string { return s.dir + ".old" }

func (s *Store) openDB() error {
	var db *pebble.DB
	err := s.callPebble(func() (err error) {
		db, err = pebble.Open(s.dir, s.buildOptions())
		return err
	})
	if s.ctx.Err() != nil && err != nil || pebble.IsCorruptionError(err) || errors.Is(err, syscall.ENOSPC) {
		return s.Fail(err)
	} else if err != nil {
		return fmt.Errorf("open the state in %s (is another process using it?): %w", s.dir, err)
	}
	s.db = db
	s.dbContext, s.cancelDB = context.WithCancel(s.ctx)
	s.writeBuffer.reset()
	s.readCache.reset()
	s.batch = s.db.NewBatch(pebble.WithMaxRetainedSizeBytes(maxRetainedBatchBytes))
	return errors.Join(s.fs.RemoveAll(s.getIncomingDir()), s.fs.RemoveAll(s.getPreviousDir()))
}

func (s *Store) copyCheckpoint(sourceDir, destinationDir string) error {
	files, err := s.fs.List(sourceDir)
	if err != nil {
		return err
	}
	if err := errors.Join(s.fs.RemoveAll(destinationDir), s.fs.MkdirAll(destinationDir, 0o700)); err != nil {
		return err
	}
	for _, file := range files {
		// Only tables and blob files are immutable.
		copyFile := vfs.Copy
		if ext := filepath.Ext(file); ext == tableExtension || ext == blobExtension {
			copyFile = vfs.LinkOrCopy
		}
		if err := copyFile(s.fs, s.fs.PathJoin(sourceDir, file), s.fs.PathJoin(destinationDir, file)); err != nil {
			return err
		}
	}
	return s.syncDir(destinationDir)
}

func (s *Store) syncDir(path string) error {
	dir, err := s.fs.OpenDir(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
