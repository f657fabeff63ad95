package kvstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cockroachdb/pebble/v2"
)

// flushRetryDelay throttles Pebble after a failure, because it retries a flush immediately and
// indefinitely.
const flushRetryDelay = 50 * time.Millisecond

// Context returns a context that is cancelled when the store fails, with the failure as its cause. A failed
// store commits nothing.
func (s *Store) Context() context.Context { return s.ctx }

// Fail marks the store as failed, and returns the first failure.
func (s *Store) Fail(err error) error {
	advice := "check the disk and its free space, then restart the coordinator"
	if errors.Is(err, ErrCorrupt) || pebble.IsCorruptionError(err) {
		advice = "move the data directory aside, then restart the coordinator to copy the data from the other coordinators, or restore a backup"
	}
	return s.Abort(fmt.Errorf("%w; %s", err, advice))
}

// Abort is Fail without the recovery advice, for an error that is unrelated to the disk.
func (s *Store) Abort(err error) error {
	s.cancel(fmt.Errorf("cannot use the state in %s: %w", s.dir, err))
	return context.Cause(s.ctx)
}

func (s *Store) panicOnError(err error) {
	if err != nil {
		panic(s.Fail(err))
	}
}

func (s *Store) handleBackgroundError(err error) {
	switch {
	case err == nil, errors.Is(err, errNoSpaceForCompaction), errors.Is(err, pebble.ErrCancelledCompaction):
	case s.ctx.Err() != nil:
		time.Sleep(flushRetryDelay)
	default:
		_ = s.Fail(err)
	}
}

func (s *Store) handleCorruption(info pebble.DataCorruptionInfo) {
	_ = s.Fail(newCorruptionError(info.Path, info.Details))
}

// handleBlobRewriteEnd receives the only background error that Pebble does not pass to BackgroundError.
func (s *Store) handleBlobRewriteEnd(info pebble.BlobFileRewriteInfo) {
	s.activeBlobRewrites.Add(-1)
	s.handleBackgroundError(info.Err)
}

// handleBlobReadError prevents a read error from reaching a blob file rewrite, which would panic in Pebble
// v2.1.7 while releasing its buffers.
func (s *Store) handleBlobReadError(err error) {
	if s.activeBlobRewrites.Load() > 0 {
		s.handleFatalError(err)
	}
}

// handleFatalError never returns, because Pebble's state is undefined after a
// fatal error. It is called on any goroutine, where a panic would end the process.
func (s *Store) handleFatalError(err error) {
	_ = s.Fail(err)
	s.markDeadlocked()
	select {}
}

// callPebble returns the result of call, or the store's failure once a fatal error may have blocked call forever.
func (s *Store) callPebble(call func() error) error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	select {
	case err := <-result:
		return err
	case <-s.deadlocked:
		return context.Cause(s.ctx)
	}
}
