// Package scan splits a text stream into rows in bounded memory: lines, delimited rows or JSON values. A malformed row
// is returned with its error and its text, and scanning continues with the next row.
package scan

import (
	"bytes"
	"errors"
	"io"

	"github.com/sluice/sluice/internal/data/table/cell"
)

// EOFMarker is the Ctrl-Z that DOS and mainframe transfers append after the last line.
const EOFMarker = 0x1a

const (
	initialWindowBytes = 128 << 10
	// maxWindowBytes is far above the row size limit, so that an oversized row can be distinguished from an unterminated
	// quote.
	maxWindowBytes = 8 * cell.MaxRowBytes
)

// A window is the buffered, unconsumed part of a stream. Scanners parse a row without copying it, and restart if it
// continues past the window.
type window struct {
	reader io.Reader
	buffer []byte
	data   []byte // the unconsumed suffix of buffer
	isEOF  bool
	line   int64 // the line on which data starts
}

func newWindow(r io.Reader) window { return window{reader: r, line: 1} }

func (w *window) isFull() bool { return len(w.data) >= maxWindowBytes }

// fill reads more input. The window must not be full.
func (w *window) fill() error {
	if len(w.data) >= len(w.buffer)/2 && len(w.buffer) < maxWindowBytes {
		w.buffer = make([]byte, max(initialWindowBytes, 2*len(w.buffer)))
	}
	// Doubling the buffered data keeps the total cost of restarts linear.
	n := copy(w.buffer, w.data)
	for minBytes := min(2*n+1, len(w.buffer)); n < minBytes && !w.isEOF; {
		readBytes, err := w.reader.Read(w.buffer[n:])
		n += readBytes
		if w.isEOF = errors.Is(err, io.EOF); err != nil && !w.isEOF {
			return err
		}
	}
	w.data = w.buffer[:n]
	return nil
}

// consume returns the next n bytes, and counts their line endings.
func (w *window) consume(n int) []byte {
	consumed := w.data[:n]
	w.data = w.data[n:]
	w.line += countLines(consumed)
	return consumed
}

// consumeLine consumes through the first line ending at or after startOffset, and returns the text before it. For a
// line that exceeds the window, it returns a prefix.
func (w *window) consumeLine(startOffset int, findLineEnd func([]byte) int) ([]byte, error) {
	var start []byte
	for {
		end := findLineEnd(w.data[startOffset:])
		if end < 0 {
			end = len(w.data)
		} else {
			end += startOffset
		}
		size, isComplete := w.measureLineEnd(end)
		if isComplete {
			text := w.data[:end]
			if startOffset > 0 {
				w.line += countLines(text)
			}
			w.data, w.line = w.data[end+size:], w.line+1
			if start != nil {
				return start, nil
			}
			return text, nil
		}
		if w.isFull() {
			if start == nil {
				start = bytes.Clone(w.data[:cell.MaxRowBytes+1])
			}
			w.consume(startOffset)
			w.data, startOffset = w.data[end-startOffset:], 0
		}
		if err := w.fill(); err != nil {
			return nil, err
		}
	}
}

func (w *window) skipLines(lineCount int64, findLineEnd func([]byte) int) error {
	for ; lineCount > 0 && (len(w.data) > 0 || !w.isEOF); lineCount-- {
		if _, err := w.consumeLine(0, findLineEnd); err != nil {
			return err
		}
	}
	return nil
}

// measureLineEnd returns the length of the line ending at offset i. isComplete is false if that depends on more input.
func (w *window) measureLineEnd(i int) (size int, isComplete bool) {
	switch {
	case i == len(w.data):
		return 0, w.isEOF
	case w.data[i] != '\r':
		return 1, true
	case i+1 == len(w.data):
		return 1, w.isEOF
	case w.data[i+1] == '\n':
		return 2, true
	}
	return 1, true
}

// ensureData fills an empty window, and returns io.EOF at the end of the input.
func (w *window) ensureData() error {
	if len(w.data) == 0 && !w.isEOF {
		if err := w.fill(); err != nil {
			return err
		}
	}
	if len(w.data) == 0 {
		return io.EOF
	}
	return nil
}

// indexLineEnd returns the index of the first CR or LF, or -1. It searches in chunks, so that a file with only one of
// the two is not scanned to the end for the other.
func indexLineEnd(b []byte) int {
	const step = 512
	for startOffset := 0; startOffset < len(b); startOffset += step {
		chunk := b[startOffset:min(startOffset+step, len(b))]
		lf := bytes.IndexByte(chunk, '\n')
		if lf >= 0 {
			chunk = chunk[:lf]
		}
		if cr := bytes.IndexByte(chunk, '\r'); cr >= 0 {
			return startOffset + cr
		}
		if lf >= 0 {
			return startOffset + lf
		}
	}
	return -1
}

func countLines(b []byte) int64 {
	n := bytes.Count(b, []byte("\n"))
	if cr := bytes.Count(b, []byte("\r")); cr > 0 {
		n += cr - bytes.Count(b, []byte("\r\n"))
	}
	return int64(n)
}
