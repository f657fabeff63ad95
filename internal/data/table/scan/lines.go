package scan

import (
	"bytes"
	"io"

	"github.com/sluice/sluice/internal/data/table/cell"
)

// Lines yields each line as a row of one cell.
type Lines struct {
	window
	findLineEnd func([]byte) int
	cell        [1]cell.Cell
	row         cell.Row
}

// NewLines reads lines that end in LF, CR LF or CR.
func NewLines(r io.Reader) *Lines {
	return &Lines{window: newWindow(r), findLineEnd: indexLineEnd}
}

// NewNullLines reads lines that end in NUL, as find -print0 writes them.
func NewNullLines(r io.Reader) *Lines {
	return &Lines{window: newWindow(r), findLineEnd: func(b []byte) int { return bytes.IndexByte(b, 0) }}
}

// SkipLines discards the next lineCount lines.
func (l *Lines) SkipLines(lineCount int64) error { return l.skipLines(lineCount, l.findLineEnd) }

// Next returns the next row, which is valid until the next call, or io.EOF.
func (l *Lines) Next() (*cell.Row, error) {
	if err := l.ensureData(); err != nil {
		return nil, err
	}
	line := l.line
	text, err := l.consumeLine(0, l.findLineEnd)
	if err != nil {
		return nil, err
	}
	l.cell[0] = cell.Cell{Kind: cell.Text, Text: text}
	l.row = cell.Row{Line: line, Cells: l.cell[:], Raw: text}
	if len(text) > cell.MaxRowBytes {
		l.row.Err = cell.ErrTooLong
	}
	return &l.row, nil
}
