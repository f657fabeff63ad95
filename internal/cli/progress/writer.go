package progress

import (
	"bytes"
	"io"

	"github.com/sluice/sluice/internal/cli/terminal"
)

// maxLineBytes is the buffer size above which an unterminated line is flushed.
const maxLineBytes = 4 << 20

// WrapWriter returns a writer to output, a terminal, that escapes control characters and
// prints above the bar. It is safe for concurrent use.
func (d *Display) WrapWriter(output io.Writer) io.Writer {
	return &lineWriter{display: d, output: output}
}

// A lineWriter writes only complete lines, because the bar's next frame would erase a partial one.
type lineWriter struct {
	display *Display
	output  io.Writer
	buffer  []byte
}

func (w *lineWriter) Write(data []byte) (int, error) {
	w.display.mu.Lock()
	defer w.display.mu.Unlock()
	w.buffer = append(w.buffer, data...)
	if len(w.buffer) > maxLineBytes {
		w.buffer = append(w.buffer, '\n')
	}
	end := bytes.LastIndexByte(w.buffer, '\n') + 1
	lines := terminal.EscapeControls(string(w.buffer[:end]))
	w.buffer = append(w.buffer[:0], w.buffer[end:]...)

	output := w.output
	if w.display.renderer != nil {
		output = w.display.renderer
	}
	_, err := io.WriteString(output, lines)
	return len(data), err
}
