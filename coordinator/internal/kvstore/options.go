package kvstore

import (
	"fmt"
	"log/slog"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
)

var filterPolicy = bloom.FilterPolicy(10)

func (s *Store) buildOptions() *pebble.Options {
	options := &pebble.Options{
		FS:                 guardedFS{s.fs, s.handleBlobReadError},
		DisableWAL:         true,
		FormatMajorVersion: pebble.FormatValueSeparation,
		Logger:             pebbleLogger{s.logger, s.handleFatalError},
		EventListener: &pebble.EventListener{
			BackgroundError:      s.handleBackgroundError,
			DataCorruption:       s.handleCorruption,
			BlobFileRewriteBegin: func(pebble.BlobFileRewriteInfo) { s.activeBlobRewrites.Add(1) },
			BlobFileRewriteEnd:   s.handleBlobRewriteEnd,
		},
		// Memtables are charged to the cache, so CacheSize approximates Pebble's total memory.
		CacheSize:                   64 << 20,
		MemTableSize:                16 << 20,
		MemTableStopWritesThreshold: 3,
		L0StopWritesThreshold:       48,
		// Without this delay, an idle store never flushes a range delete.
		FlushDelayDeleteRange: 5 * time.Second,
	}
	for i := range options.Levels {
		options.Levels[i].FilterPolicy = filterPolicy
	}
	// Nearly all bytes are in chunks, which are compressed already.
	options.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionNone })
	// Chunks are written once, to blob files, and compaction moves only their keys.
	options.Experimental.EnableColumnarBlocks = func() bool { return true }
	options.Experimental.ValueSeparationPolicy = func() pebble.ValueSeparationPolicy {
		garbageRatio := 0.2
		if s.blobRewriteRequests.Load() > 0 {
			garbageRatio = 0
		}
		return pebble.ValueSeparationPolicy{
			Enabled:               true,
			MinimumSize:           2 << 10,
			MaxBlobReferenceDepth: 100,
			// An idle store never rechecks a file's age, so there is no minimum.
			RewriteMinimumAge:  0,
			TargetGarbageRatio: garbageRatio,
		}
	}
	return options
}

type pebbleLogger struct {
	*slog.Logger
	onFatal func(error)
}

func (l pebbleLogger) Infof(format string, args ...any)  { l.Debug(fmt.Sprintf(format, args...)) }
func (l pebbleLogger) Errorf(format string, args ...any) { l.Error(fmt.Sprintf(format, args...)) }
func (l pebbleLogger) Fatalf(format string, args ...any) { l.onFatal(fmt.Errorf(format, args...)) }
