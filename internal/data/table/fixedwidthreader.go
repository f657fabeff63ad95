package table

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/data/schema"
	"github.com/sluice/sluice/internal/data/table/cell"
	"github.com/sluice/sluice/internal/data/table/scan"
)

func hasWidths(s *schema.Schema) bool { return s != nil && len(s.Fields) > 0 && s.Fields[0].Width > 0 }

var errNoWidths = errors.New("fixed width needs a schema that gives each field a width")

// A fixedWidthReader splits lines at the schema's positions, and trims the padding.
type fixedWidthReader struct {
	lines       *scan.Lines
	schema      *schema.Schema
	endPosition int   // of the last field
	offsets     []int // of each character of the current line, and of its end
	cells       []cell.Cell
}

func (s *source) openFixedWidth() (*CellReader, error) {
	if !hasWidths(s.Schema) {
		return nil, errNoWidths
	}
	rows := &fixedWidthReader{lines: scan.NewLines(s.reader), schema: s.Schema}
	for _, field := range s.Schema.Fields {
		rows.endPosition = max(rows.endPosition, field.Start-1+field.Width)
	}
	if err := rows.lines.SkipLines(max(s.skipLineCount, int64(s.HeaderRow))); err != nil {
		return nil, err
	}
	r, err := newCellReader(s, s.trimFooter(rows), s.Schema.Names())
	if err == nil {
		r.sample, err = readSample(r.rows, 0)
		r.enableSummaryDetection()
	}
	return r, err
}

func (f *fixedWidthReader) Next() (*cell.Row, error) {
	row, err := f.lines.Next()
	if err != nil || row.Err != nil {
		return row, err
	}
	line := row.Raw
	if !utf8.Valid(line) {
		return row, nil // validateText rejects it
	}
	f.offsets = f.offsets[:0]
	if !f.schema.CountBytes && utf8.RuneCount(line) < len(line) {
		for offset := range string(line) {
			f.offsets = append(f.offsets, offset)
		}
	}
	f.cells = f.cells[:0]
	for i := range f.schema.Fields {
		field := &f.schema.Fields[i]
		text := line[f.getByteOffset(line, field.Start-1):f.getByteOffset(line, field.Start-1+field.Width)]
		if f.schema.CountBytes && !utf8.Valid(text) {
			row.Err = fmt.Errorf("%s starts or ends inside a character; check the widths, or count characters rather than bytes", field.Name)
		}
		if f.isTruncatedNumber(field, text) {
			row.Err = fmt.Errorf("the line ends inside %s, at %q; it is truncated, or the widths are wrong", field.Name, text)
		}
		f.cells = append(f.cells, cell.Cell{Kind: cell.Text, Text: bytes.Trim(text, " ")})
	}
	if rest := bytes.TrimSpace(line[f.getByteOffset(line, f.endPosition):]); len(rest) > 0 && row.Err == nil {
		row.Err = fmt.Errorf("the line continues past position %d with %q; check the widths, or add a field for it", f.endPosition, truncateText(rest, 40))
	}
	row.Cells = f.cells
	return row, nil
}

var paddedNumberPattern = regexp.MustCompile(`^( +\S|[-+]?0\d)`)

// isTruncatedNumber distinguishes a number that has lost its last digits from a line whose trailing spaces were
// trimmed: a left-padded number must fill its field.
func (f *fixedWidthReader) isTruncatedNumber(field *schema.Field, text []byte) bool {
	return isNumeric(field) && measureWidth(f.schema, text) < field.Width && paddedNumberPattern.Match(text)
}

func isNumeric(field *schema.Field) bool {
	return field.Type == schema.Number || field.Type == schema.Integer
}

// measureWidth returns the width of text in the schema's unit: bytes or characters.
func measureWidth(s *schema.Schema, text []byte) int {
	if s.CountBytes {
		return len(text)
	}
	return utf8.RuneCount(text)
}

// getByteOffset converts a 0-based position to a byte offset in line.
func (f *fixedWidthReader) getByteOffset(line []byte, position int) int {
	switch {
	case len(f.offsets) == 0:
		return min(position, len(line))
	case position < len(f.offsets):
		return f.offsets[position]
	}
	return len(line)
}
