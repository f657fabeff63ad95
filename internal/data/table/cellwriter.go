package table

import (
	"bufio"
	"cmp"
	"io"

	"github.com/sluice/sluice/internal/data/schema"
	"github.com/sluice/sluice/internal/data/table/cell"
	"github.com/sluice/sluice/internal/data/table/xlsx"
)

// WriteOptions configure writing.
type WriteOptions struct {
	// Columns are the fields of every record, in order. If nil, they are collected from the records, which are buffered in
	// a temporary file until Close. A report always collects its columns, and starts with these.
	Columns []string
	// Schema replaces Columns, and defines the positions of fixed-width fields. A Writer also validates records against
	// it, and applies its value formats.
	Schema *schema.Schema
	// Format overrides the format that the extension of a created file implies.
	Format string
	// Delimiter replaces the comma of CSV or the tab of TSV.
	Delimiter string
	// Raw disables the escaping of cells that a spreadsheet would evaluate as formulas. Only reports are escaped: tables
	// that have StatusColumn and no Schema.
	Raw bool
}

// A CellWriter writes rows of one cell for each column.
type CellWriter interface {
	// WriteCells rejects a row that the format cannot represent, and writes none of it.
	WriteCells([]cell.Cell) error
	// Close completes the table. It does not close the underlying writer.
	Close() error
	// Abort releases temporary files without completing the table.
	Abort()
}

// NewCellWriter writes rows under options.Columns or options.Schema.
func NewCellWriter(w io.Writer, format string, options WriteOptions) (CellWriter, error) {
	format, err := parseFormat(format)
	if err != nil {
		return nil, err
	}
	if options.Schema != nil {
		options.Columns, options.Delimiter = options.Schema.Names(), cmp.Or(options.Delimiter, options.Schema.Delimiter)
	}
	if len(options.Columns) > cell.MaxColumns {
		return nil, cell.ErrTooWide
	}
	switch format {
	case XLSX:
		workbook, err := xlsx.NewWriter(w, options.Columns)
		if err != nil {
			return nil, err
		}
		return workbook, nil
	case JSON, JSONL:
		return &jsonCellWriter{jsonWriter: newJSONWriter(w, format), keys: encodeObjectKeys(options.Columns)}, nil
	case Fixed:
		return newFixedWidthWriter(w, options.Schema)
	}
	dialect, err := parseDialect(options.Delimiter, format)
	if err != nil {
		return nil, err
	}
	return newDelimitedWriter(w, dialect.Delimiter, options)
}

// A textWriter buffers the lines of a text format.
type textWriter struct{ out *bufio.Writer }

func newTextWriter(w io.Writer) textWriter { return textWriter{bufio.NewWriterSize(w, 128<<10)} }

// writeLine flushes only at line boundaries, so an aborted stream does not end in a truncated value.
func (w textWriter) writeLine(line []byte) error {
	exceedsBuffer := len(line) >= w.out.Available()
	_, _ = w.out.Write(line) // bufio.Writer errors are sticky
	if err := w.out.WriteByte('\n'); err != nil || !exceedsBuffer {
		return err
	}
	return w.out.Flush()
}

func (w textWriter) Close() error { return w.out.Flush() }

func (w textWriter) Abort() {}
