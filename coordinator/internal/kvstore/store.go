// Package kvstore is an ordered key-value store on Pebble.
//
// It has no write-ahead log, because the Raft log serves as one. Each commit is atomic, a crash loses a
// suffix of the commits, and Checkpoint makes them all durable.
//
// The first I/O error or corruption, including in the background, fails the store permanently, because a
// replica that continued without its state would diverge. Reads and Commit report the failure by panicking
// with the error; see Context.
package kvstore

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sluice/sluice/coordinator/internal/stall"
)

const (
	// commitThresholdBytes is large enough that most leases and stored replies are created and deleted
	// within one commit.
	commitThresholdBytes = 512 << 10
	// maxRetainedBatchBytes fits the largest commit of a sustained upload.
	maxRetainedBatchBytes = 8 << 20
)

// A Store supports many readers or one writer, and the caller must enforce that exclusion. Reads see
// uncommitted writes.
type Store struct {
	fs     vfs.FS
	dir    string
	logger *slog.Logger

	writeBuffer   writeBuffer
	readCache     readCache
	iteratorCache iteratorCache
	batch         *pebble.Batch // reused to avoid allocation

	stallMonitor stall.Monitor

	lifecycleMu sync.Mutex // excludes Checkpoint, which is concurrent with the writer, from Restore and Close
	db          *pebble.DB
	// dbContext is cancelled before db is closed, and when the store fails.
	dbContext                               context.Context
	cancelDB                                context.CancelFunc
	compactions                             sync.WaitGroup // active calls to Compact
	blobRewriteRequests, activeBlobRewrites atomic.Int32

	ctx            context.Context // cancelled at the first failure
	cancel         context.CancelCauseFunc
	deadlocked     chan struct{} // closed after a fatal Pebble error
	markDeadlocked func()
}

// Open opens the store in dir, or creates an empty one.
func Open(dir string, logger *slog.Logger) (*Store, error) { return OpenOnFS(vfs.Default, dir, logger) }

// OpenOnFS is Open on any file system, such as one that can lose its unsynced writes.
func OpenOnFS(fs vfs.FS, dir string, logger *slog.Logger) (*Store, error) {
	s := &Store{fs: fs, dir: dir, logger: logger, deadlocked: make(chan struct{})}
	s.ctx, s.cancel = context.WithCancelCause(context.Background())
	s.markDeadlocked = sync.OnceFunc(func() { close(s.deadlocked) })
	return s, s.openDB()
}

// GetStallMonitor returns the monitor of the Pebble calls that reads and Commit make.
func (s *Store) GetStallMonitor() *stall.Monitor { return &s.stallMonitor }

// Get returns key's value, which the caller must not modify, or nil if key is absent.
func (s *Store) Get(key []byte) []byte {
	if w, isBuffered := s.writeBuffer.writes.Get(string(key)); isBuffered || s.writeBuffer.deletedRanges.findUpperBound(key) != nil {
		return w.value
	}
	value, isCached := s.readCache.get(key)
	if !isCached {
		value = s.readStored(key)
		s.readCache.put(key, value)
	}
	return value
}

func (s *Store) readStored(key []byte) []byte {
	s.stallMonitor.Begin()
	defer s.stallMonitor.End()
	value, closer, err := s.db.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return nil
	}
	s.panicOnError(err)
	value = append([]byte{}, value...)
	s.panicOnError(closer.Close())
	return value
}

// Scan calls visit for the keys in [low, high) in order, until visit returns false. It does not see writes
// made during the scan. key and value are valid only during the call to visit.
func (s *Store) Scan(low, high []byte, visit func(key, value []byte) bool) {
	s.scanMerged(low, high, true, func(key, value []byte) bool {
		// Time in visit is not a storage stall.
		s.stallMonitor.End()
		defer s.stallMonitor.Begin()
		return visit(key, value)
	})
}

// Seek returns the first key in [low, high), or nil, without reading its value.
func (s *Store) Seek(low, high []byte) (firstKey []byte) {
	s.scanMerged(low, high, false, func(key, _ []byte) bool {
		firstKey = bytes.Clone(key)
		return false
	})
	return firstKey
}

// scanMerged merges the buffered writes with Pebble's keys. It reads Pebble's values only if
// shouldReadValues is set.
func (s *Store) scanMerged(low, high []byte, shouldReadValues bool, visit func(key, value []byte) bool) {
	if bytes.Compare(low, high) >= 0 {
		return
	}
	s.stallMonitor.Begin()
	defer s.stallMonitor.End()
	writes, deletedRanges, release := s.writeBuffer.acquireSnapshot()
	defer release()
	it, err := s.iteratorCache.acquire(s.db, low, high)
	s.panicOnError(err)
	defer func() { s.panicOnError(s.iteratorCache.release(it)) }()
	it.First()
	// visitStoredBefore visits Pebble's keys below limit, and skips limit, which a buffered write
	// overrides.
	visitStoredBefore := func(limit string) bool {
		for it.Valid() && string(it.Key()) <= limit {
			if upperBound := deletedRanges.findUpperBound(it.Key()); upperBound != nil {
				it.SeekGE(upperBound)
				continue
			}
			if string(it.Key()) != limit {
				var value []byte
				if shouldReadValues {
					value, err = it.ValueAndErr()
					s.panicOnError(err)
				}
				if !visit(it.Key(), value) {
					return false
				}
			}
			it.Next()
		}
		s.panicOnError(it.Error())
		return true
	}
	shouldContinue := true
	writes.Ascend(string(low), func(key string, w bufferedWrite) bool {
		if key >= string(high) {
			return false
		}
		shouldContinue = visitStoredBefore(key) && (w.value == nil || visit([]byte(key), w.value))
		return shouldContinue
	})
	if shouldContinue {
		visitStoredBefore(string(high))
	}
}

// Set writes key. It retains value, which the caller must not modify.
func (s *Store) Set(key, value []byte) { s.writeBuffer.set(key, value) }

// Delete removes a key.
func (s *Store) Delete(key []byte) { s.writeBuffer.delete(key) }

// SingleDelete removes a key that was set exactly once since it was last absent. The set and the delete
// cancel out when a flush or compaction merges them, so a key range that is consumed as a queue leaves no
// tombstones.
func (s *Store) SingleDelete(key []byte) { s.writeBuffer.singleDelete(key) }

// DeleteRange removes the keys in [low, high).
func (s *Store) DeleteRange(low, high []byte) { s.writeBuffer.deleteRange(low, high) }

// IsCommitDue reports whether the buffered writes have reached commitThresholdBytes, or include a range
// delete, which frees disk space.
func (s *Store) IsCommitDue() bool {
	return s.writeBuffer.sizeBytes >= commitThresholdBytes || len(s.writeBuffer.deletedRanges) > 0
}

// GetBufferedBytes returns the size of the writes since the last commit.
func (s *Store) GetBufferedBytes() int { return s.writeBuffer.sizeBytes }

// Commit applies the writes since the last commit, atomically.
func (s *Store) Commit() {
	s.stallMonitor.Begin()
	defer s.stallMonitor.End()
	s.panicOnError(context.Cause(s.ctx))
	s.panicOnError(s.writeBuffer.writeToBatch(s.batch))
	s.panicOnError(s.batch.Commit(pebble.NoSync))
	s.batch.Reset()
	s.writeBuffer.reset()
	s.readCache.reset()
	s.iteratorCache.clear()
}

// Close makes every commit durable and closes the store.
func (s *Store) Close() error {
	s.lifecycleMu.Lock()
	defer s.lifecycleMu.Unlock()
	return errors.Join(s.flush(), s.closeDB())
}

func (s *Store) closeDB() error {
	if s.db == nil {
		return nil // Restore failed
	}
	db := s.db
	s.db = nil
	s.cancelDB()
	return s.callPebble(func() error {
		s.compactions.Wait()
		s.iteratorCache.clear()
		return db.Close()
	})
}

func (s *Store) flush() error {
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	flushed, err := s.db.AsyncFlush()
	if err != nil {
		return err
	}
	select {
	case <-flushed:
		return nil
	case <-s.ctx.Done():
		return context.Cause(s.ctx)
	}
}
