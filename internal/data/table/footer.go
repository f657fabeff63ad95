package table

import (
	"slices"

	"github.com/sluice/sluice/internal/data/table/cell"
)

// A footerTrimmer omits empty rows, and the rows that start in the last lineCount lines.
// It counts back from the last non-empty line.
type footerTrimmer struct {
	rows        rowSource
	lineCount   int64
	pending     []*bufferedRow // a FIFO of the rows that may be in the footer
	reusableRow *bufferedRow   // the row that Next returned last, whose memory is reused
	lastLine    int64
}

// A bufferedRow is a copy of a row in reusable memory.
type bufferedRow struct {
	cell.Row
	text []byte
}

func (s *source) trimFooter(rows rowSource) rowSource {
	if s.footerLineCount == 0 {
		return rows
	}
	return &footerTrimmer{rows: rows, lineCount: s.footerLineCount}
}

func (t *footerTrimmer) Next() (*cell.Row, error) {
	for len(t.pending) == 0 || t.pending[0].Line > t.lastLine-t.lineCount {
		row, err := t.rows.Next()
		if err != nil {
			return nil, err
		}
		if isEmpty(row) {
			continue
		}
		if t.reusableRow == nil {
			t.reusableRow = new(bufferedRow)
		}
		t.reusableRow.copyFrom(row)
		t.pending, t.reusableRow, t.lastLine = append(t.pending, t.reusableRow), nil, row.Line+row.LineBreaks
	}
	t.reusableRow = t.pending[0]
	t.pending = slices.Delete(t.pending, 0, 1)
	return &t.reusableRow.Row, nil
}

func (b *bufferedRow) copyFrom(row *cell.Row) {
	cells := b.Cells[:0]
	b.text = b.text[:0]
	for _, c := range row.Cells {
		cells = append(cells, cell.Cell{Kind: c.Kind, Text: b.appendText(c.Text)})
	}
	b.Row = *row
	if b.Cells = cells; row.Raw != nil {
		b.Raw = b.appendText(row.Raw)
	}
}

func (b *bufferedRow) appendText(text []byte) []byte {
	b.text = append(b.text, text...)
	return b.text[len(b.text)-len(text):]
}
