package table

import (
	"bytes"
	"encoding/json/jsontext"
	"io"

	"github.com/sluice/sluice/internal/data/table/cell"
)

// A jsonWriter writes one record a line, as JSON Lines or within an array.
type jsonWriter struct {
	textWriter
	isArray    bool
	hasRecords bool
}

func newJSONWriter(w io.Writer, format string) *jsonWriter {
	return &jsonWriter{textWriter: newTextWriter(w), isArray: format == JSON}
}

func (w *jsonWriter) Write(record []byte) error {
	if bytes.IndexByte(record, '\n') >= 0 || bytes.IndexByte(record, '\r') >= 0 {
		compacted := jsontext.Value(record).Clone()
		if err := compacted.Compact(); err != nil {
			return err
		}
		record = compacted
	}
	if !w.isArray {
		return w.writeLine(record)
	}
	separator := ","
	if !w.hasRecords {
		separator, w.hasRecords = "[", true
	}
	_ = w.writeLine([]byte(separator)) // bufio.Writer errors are sticky
	_, err := w.out.Write(record)
	return err
}

func (w *jsonWriter) Close() error {
	switch { // Flush returns any write error
	case w.hasRecords:
		_ = w.writeLine([]byte("\n]"))
	case w.isArray:
		_ = w.writeLine([]byte("[]"))
	}
	return w.out.Flush()
}

type jsonCellWriter struct {
	*jsonWriter
	keys   [][]byte
	record []byte
}

func (w *jsonCellWriter) WriteCells(cells []cell.Cell) error {
	w.record = append(w.record[:0], '{')
	for i, c := range cells {
		w.record = c.AppendJSON(append(w.record, w.keys[i]...))
	}
	return w.Write(append(w.record, '}'))
}
