package kvstore

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/sluice/sluice/internal/protocol/backoff"
)

const (
	blobPollInterval = 20 * time.Millisecond
	// blobProgressTimeout is how long Compact waits for the garbage in blob files to shrink.
	blobProgressTimeout = 10 * time.Second
)

// Compact removes from the store's files every value that was deleted or overwritten by a commit before the
// call. An earlier checkpoint keeps its links to the old files. It is safe to call concurrently with
// readers and the writer; Restore and Close interrupt it.
func (s *Store) Compact(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s.lifecycleMu.Lock()
	db, dbContext := s.db, s.dbContext
	s.compactions.Add(1)
	s.lifecycleMu.Unlock()
	defer s.compactions.Done()
	defer context.AfterFunc(dbContext, cancel)()
	if dbContext.Err() != nil {
		return context.Cause(dbContext)
	}
	// Every key starts with a letter.
	if err := db.Compact(ctx, []byte{0}, []byte{0xff}, false); err != nil {
		return err
	}
	return s.rewriteBlobFiles(ctx, db)
}

// rewriteBlobFiles makes Pebble rewrite every blob file that contains an unreferenced value.
func (s *Store) rewriteBlobFiles(ctx context.Context, db *pebble.DB) error {
	s.blobRewriteRequests.Add(1)
	defer s.blobRewriteRequests.Add(-1)
	if _, err := db.AsyncFlush(); err != nil { // a flush makes Pebble schedule compactions
		return err
	}
	lowestGarbageBytes, progressTime := uint64(math.MaxUint64), time.Now()
	for {
		blobs := db.Metrics().BlobFiles
		switch garbageBytes := blobs.ValueSize - blobs.ReferencedValueSize; {
		case garbageBytes == 0:
			return nil
		case garbageBytes < lowestGarbageBytes:
			lowestGarbageBytes, progressTime = garbageBytes, time.Now()
		case time.Since(progressTime) > blobProgressTimeout:
			return fmt.Errorf("blob files still contain %d deleted bytes after %v without progress", garbageBytes, blobProgressTimeout)
		}
		if !backoff.Sleep(ctx, blobPollInterval) {
			return ctx.Err()
		}
	}
}
