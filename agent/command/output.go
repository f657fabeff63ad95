package command

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"sync"
)

// maxTailBytes leaves space for a cause within limits.MaxErrorBytes.
const maxTailBytes = 3800

var errOverflow = errors.New("the output limit is exceeded")

// A captureBuffer stores output up to maxBytes, and cancels a command that exceeds it.
type captureBuffer struct {
	data          []byte
	maxBytes      int
	cancel        func()
	hasOverflowed bool
	eof           <-chan struct{} // closed when its pipe reaches EOF
}

func (c *captureBuffer) Write(p []byte) (int, error) {
	if len(c.data)+len(p) > c.maxBytes {
		c.hasOverflowed = true
		c.cancel()
		return 0, errOverflow
	}
	c.data = append(c.data, p...)
	return len(p), nil
}

// A tailBuffer stores the tail of a process's stderr, and optionally forwards all of it.
type tailBuffer struct {
	data        []byte
	forwardTo   *syncWriter
	partialLine []byte // an incomplete line that has not been forwarded
}

func (t *tailBuffer) Write(p []byte) (int, error) {
	if t.data = append(t.data, p...); len(t.data) > 2*maxTailBytes {
		t.data = append(t.data[:0], t.data[len(t.data)-maxTailBytes:]...)
	}
	if t.forwardTo != nil {
		t.partialLine = append(t.partialLine, p...)
		end := bytes.LastIndexAny(t.partialLine, "\r\n") + 1
		if len(t.partialLine)-end > maxTailBytes {
			end = len(t.partialLine)
		}
		t.forwardTo.writeLines(t.partialLine[:end])
		t.partialLine = append(t.partialLine[:0], t.partialLine[end:]...)
	}
	return len(p), nil
}

// flush forwards a final line that has no newline.
func (t *tailBuffer) flush() {
	if len(t.partialLine) > 0 {
		t.forwardTo.writeLines(append(t.partialLine, '\n'))
	}
}

// formatTail returns the tail of output as valid UTF-8 for an error message.
func formatTail(output []byte) string {
	text := strings.ToValidUTF8(string(takeLastBytes(output, maxTailBytes)), "?")
	return strings.TrimSpace(text)
}

// appendTail returns cause, followed by the tail of output if that is not blank.
func appendTail(cause string, output []byte) string {
	if text := formatTail(output); text != "" {
		return cause + ": " + text
	}
	return cause
}

// A syncWriter serializes writes, so that the lines of concurrent processes do not interleave.
type syncWriter struct {
	mu sync.Mutex
	w  io.Writer
}

func (s *syncWriter) writeLines(lines []byte) {
	if len(lines) == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	_, _ = s.w.Write(lines) // a closed terminal must not fail records
}
