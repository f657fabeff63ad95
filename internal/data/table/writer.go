package table

import (
	"fmt"
	"io"

	"github.com/sluice/sluice/internal/data/schema"
	"github.com/sluice/sluice/internal/data/table/cell"
)

// A Writer writes records as a table. It never drops or truncates a field: a record that the format cannot represent
// is an error.
type Writer interface {
	// Write appends one valid JSON object.
	Write(record []byte) error
	// Close completes the table. It does not close the underlying writer.
	Close() error
	// Abort releases temporary files without completing the table. It is a no-op after Close.
	Abort()
}

// NewWriter writes records in one of the formats.
func NewWriter(w io.Writer, format string, options WriteOptions) (Writer, error) {
	format, err := parseFormat(format)
	switch {
	case err != nil:
		return nil, err
	case options.Schema != nil:
		options.Columns = options.Schema.Names()
	case format == JSON || format == JSONL:
		return newJSONWriter(w, format), nil
	case options.Columns == nil && format != Fixed:
		return newSpoolingWriter(w, format, options)
	}
	cells, err := NewCellWriter(w, format, options)
	if err != nil {
		return nil, err
	}
	return &recordWriter{
		CellWriter: cells, columns: newColumnLookup(options.Columns), cells: make([]cell.Cell, len(options.Columns)),
		schema: options.Schema, formatsValues: options.Schema != nil && (format == CSV || format == TSV || format == Fixed),
	}, nil
}

// A recordWriter converts each record to the cells of a fixed list of columns.
type recordWriter struct {
	CellWriter
	columns *columnLookup
	cells   []cell.Cell

	schema                      *schema.Schema
	formatsValues               bool // the format is untyped, so the schema's value formats apply
	conformBuffer, formatBuffer []byte
}

func (w *recordWriter) Write(record []byte) (err error) {
	if w.schema != nil {
		if w.conformBuffer, err = w.schema.Conform(w.conformBuffer[:0], record); err != nil {
			return err
		}
		record = w.conformBuffer
	}
	clear(w.cells)
	w.formatBuffer = w.formatBuffer[:0]
	for m := range iterateMembers(record) {
		index, found := w.columns.findColumn(m.name)
		if !found {
			return fmt.Errorf("the field %q has no column (the table has %s)", m.name, formatList(w.columns.names))
		}
		if w.cells[index] = m.cell; w.formatsValues {
			start := len(w.formatBuffer)
			if w.formatBuffer, err = w.schema.Fields[index].AppendCell(w.formatBuffer, m.json); err != nil {
				return err
			}
			w.cells[index] = cell.Cell{Kind: cell.Text, Text: w.formatBuffer[start:]}
		}
	}
	return w.WriteCells(w.cells)
}
