package table

import (
	"io"
	"slices"

	"github.com/sluice/sluice/internal/data/table/cell"
)

type delimitedWriter struct {
	textWriter
	*delimitedEncoder
	line []byte
}

func newDelimitedWriter(out io.Writer, delimiter string, options WriteOptions) (CellWriter, error) {
	w := &delimitedWriter{textWriter: newTextWriter(out), delimitedEncoder: newDelimitedEncoder(delimiter)}
	w.escapesFormulas = !options.Raw && options.Schema == nil && slices.Contains(options.Columns, StatusColumn)
	if len(options.Columns) == 0 {
		return w, nil
	}
	// Cells with any candidate delimiter are quoted where it could mislead delimiter detection: in the header, in a single
	// column, and in a CSV report, which a spreadsheet may split at it.
	defaultQuoting := w.requiresQuotes
	for _, b := range []byte(candidateDelimiters) {
		w.requiresQuotes[b] = true
	}
	header := make([]cell.Cell, len(options.Columns))
	for i, name := range options.Columns {
		header[i] = newTextCell(name)
	}
	err := w.WriteCells(header)
	if len(header) > 1 && (!w.escapesFormulas || delimiter == "\t") {
		w.requiresQuotes = defaultQuoting
	}
	return w, err
}

func (w *delimitedWriter) WriteCells(cells []cell.Cell) error {
	if w.line = w.appendRow(w.line[:0], cells); len(w.line) == 0 && len(cells) > 0 {
		w.line = append(w.line, `""`...) // other parsers skip an empty line
	}
	return w.writeLine(w.line)
}

type delimitedEncoder struct {
	delimiter       string
	requiresQuotes  [256]bool // by byte value
	escapesFormulas bool
}

func newDelimitedEncoder(delimiter string) *delimitedEncoder {
	e := &delimitedEncoder{delimiter: delimiter}
	e.requiresQuotes[delimiter[0]], e.requiresQuotes['\r'], e.requiresQuotes['\n'] = true, true, true
	e.requiresQuotes['"'] = delimiter != "\t" // many TSV parsers do not support quoting
	return e
}

func (e *delimitedEncoder) appendRow(dst []byte, cells []cell.Cell) []byte {
	for i, c := range cells {
		if i > 0 {
			dst = append(dst, e.delimiter...)
		}
		text := c.Text
		if e.escapesFormulas {
			text = escapeFormula(text)
		}
		if !e.needsQuotes(text) {
			dst = append(dst, text...)
			continue
		}
		dst = append(dst, '"')
		for _, b := range text {
			if dst = append(dst, b); b == '"' {
				dst = append(dst, '"')
			}
		}
		dst = append(dst, '"')
	}
	return dst
}

func (e *delimitedEncoder) needsQuotes(text []byte) bool {
	for _, b := range text {
		if e.requiresQuotes[b] {
			return true
		}
	}
	return len(text) > 0 && text[0] == '"'
}
