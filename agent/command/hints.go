package command

import (
	"bytes"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// flushHintDelay is how long the first reply may take before a hint about output buffering is logged.
	flushHintDelay = 3 * time.Second
	// emptyResultThreshold is how many initial results must be empty to trigger a hint, unless the handler is closed sooner.
	emptyResultThreshold = 5
)

// hintLogger logs each hint at most once, for misconfigurations that would otherwise be silent.
type hintLogger struct {
	logger   *slog.Logger
	hasReply atomic.Bool // a worker has replied to a request

	mu             sync.Mutex
	loggedMessages map[string]bool
	flushHintTimer *time.Timer // started by the first request
	resultCount    int         // the number of results so far
	hasOutput      bool
	hasStderr      bool
}

// warnOnce logs message unless it has already been logged.
func (h *hintLogger) warnOnce(message string, attributes ...any) {
	h.mu.Lock()
	isLogged := h.loggedMessages[message]
	h.loggedMessages[message] = true
	h.mu.Unlock()
	if !isLogged {
		h.logger.Warn(message, attributes...)
	}
}

func (h *hintLogger) recordRequest() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.flushHintTimer == nil {
		h.flushHintTimer = time.AfterFunc(flushHintDelay, func() {
			if !h.hasReply.Load() {
				h.warnOnce("the worker has not replied yet; unless it is just slow, end each reply with a newline and flush stdout (in Python: print(reply, flush=True))")
			}
		})
	}
}

func (h *hintLogger) recordReply() {
	if !h.hasReply.Load() {
		h.hasReply.Store(true)
	}
}

// recordWorkerFailure cancels the hint about output buffering, because a worker that wrote an invalid line
// or exited has its own error.
func (h *hintLogger) recordWorkerFailure() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.flushHintTimer.Stop()
}

func (h *hintLogger) recordResult(output, stderr []byte) {
	h.mu.Lock()
	h.resultCount++
	h.hasOutput = h.hasOutput || len(bytes.TrimSpace(output)) > 0
	h.hasStderr = h.hasStderr || len(bytes.TrimSpace(stderr)) > 0
	h.mu.Unlock()
	h.warnIfResultsEmpty(func(resultCount int) bool { return resultCount == emptyResultThreshold })
}

func (h *hintLogger) warnIfResultsEmpty(isDue func(resultCount int) bool) {
	h.mu.Lock()
	isOutputOnStderr := isDue(h.resultCount) && !h.hasOutput && h.hasStderr
	h.mu.Unlock()
	if isOutputOnStderr {
		h.warnOnce("the first results are all empty, but the command writes to stderr; to keep that as the result, add --capture stderr or --capture both")
	}
}

func (h *hintLogger) close() {
	h.warnIfResultsEmpty(func(resultCount int) bool { return resultCount < emptyResultThreshold })
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.flushHintTimer != nil {
		h.flushHintTimer.Stop()
	}
}
