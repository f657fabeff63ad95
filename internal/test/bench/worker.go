package main

import (
	"bufio"
	"io"

	"github.com/tidwall/gjson"
)

// runStreamWorker responds to each request of `sluice agent --stream` with success. Like the handlers of the other
// benchmarks, it does no work.
func runStreamWorker(requests io.Reader, responses io.Writer) error {
	w := bufio.NewWriter(responses)
	lines := bufio.NewScanner(flushingReader{requests, w})
	for lines.Scan() {
		_, _ = w.WriteString(`{"id":` + gjson.GetBytes(lines.Bytes(), "id").Raw + "}\n") // Flush returns the error
	}
	return lines.Err()
}

// A flushingReader flushes w before each read of r, which may block.
type flushingReader struct {
	r io.Reader
	w *bufio.Writer
}

func (f flushingReader) Read(p []byte) (int, error) {
	if err := f.w.Flush(); err != nil {
		return 0, err
	}
	return f.r.Read(p)
}
