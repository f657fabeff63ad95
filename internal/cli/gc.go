package cli

import (
	"os"
	"runtime/debug"
)

const (
	// streamingGCPercent suits a heap of a few network buffers. They contain no pointers,
	// so more frequent collection saves memory at little CPU cost.
	streamingGCPercent = 50
	// ballastBytes raises the GC's heap target. Without the ballast, a lightly loaded coordinator
	// collects about every hundred calls, which determines its 99th-percentile latency.
	ballastBytes = 16 << 20
)

// hasUserGCSettings reports whether the environment configures the garbage collector, which disables all tuning here.
func hasUserGCSettings() bool { return os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" }

// tuneGCForStreaming reduces the peak memory of a command that streams records.
func tuneGCForStreaming() {
	if !hasUserGCSettings() {
		debug.SetGCPercent(streamingGCPercent)
	}
}

// allocateHeapBallast returns a buffer that the caller keeps reachable and never writes.
// It counts as live heap, including toward GOMEMLIMIT, but occupies no physical memory.
func allocateHeapBallast() []byte {
	if hasUserGCSettings() {
		return nil
	}
	return make([]byte, ballastBytes)
}
