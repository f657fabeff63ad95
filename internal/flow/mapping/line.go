package mapping

import (
	"bytes"
	"cmp"

	"github.com/sluice/sluice/internal/data/table"
	"github.com/sluice/sluice/internal/data/table/cell"
	"github.com/sluice/sluice/internal/flow"
)

// IsText reports whether a sink's mapped rows are encoded lines of its file. Otherwise they are packed cells.
func IsText(sink *flow.Sink) bool {
	return sink.Format == table.CSV || sink.Format == table.TSV || sink.Format == table.Fixed
}

// A lineEncoder completes a line whose cells were appended with one separator byte after each. Most lines need no
// further encoding; the others go through the table's CellWriter.
type lineEncoder struct {
	separator    byte
	canJoinCells bool  // a line that needs no quoting is its cells joined by separator
	cellEnds     []int // the end offset of each cell of the current line
	cells        []cell.Cell
	writer       table.CellWriter
	buffer       bytes.Buffer
}

func newLineEncoder(sink *flow.Sink) (e *lineEncoder, err error) {
	fieldCount := len(sink.Schema.Fields)
	delimiter := cmp.Or(sink.Schema.Delimiter, map[string]string{table.CSV: ",", table.TSV: "\t"}[sink.Format], " ")
	e = &lineEncoder{
		separator: delimiter[0], canJoinCells: sink.Format != table.Fixed && len(delimiter) == 1 && fieldCount > 1,
		cellEnds: make([]int, fieldCount), cells: make([]cell.Cell, fieldCount),
	}
	if e.writer, err = table.NewCellWriter(&e.buffer, sink.Format, table.WriteOptions{Schema: sink.Schema}); err != nil {
		return nil, err
	}
	return e, e.writer.Close() // for a text format, Close only flushes; this flushes the header
}

func (e *lineEncoder) endCell(rows Rows, column int) Rows {
	e.cellEnds[column] = len(rows)
	return append(rows, e.separator)
}

// endLine completes the line at offset start, or returns the field that the format cannot encode.
func (e *lineEncoder) endLine(rows Rows, start int) (_ Rows, field string, _ error) {
	line := rows[start : len(rows)-1]
	if e.canJoinCells && bytes.Count(line, []byte{e.separator}) == len(e.cellEnds)-1 &&
		bytes.IndexByte(line, '"') < 0 && bytes.IndexByte(line, '\n') < 0 && bytes.IndexByte(line, '\r') < 0 {
		rows[len(rows)-1] = '\n'
		return rows, "", nil
	}
	cellStart := start
	for i, end := range e.cellEnds {
		e.cells[i], cellStart = cell.Cell{Kind: cell.Text, Text: rows[cellStart:end]}, end+1
	}
	e.buffer.Reset()
	if err := cmp.Or(e.writer.WriteCells(e.cells), e.writer.Close()); err != nil {
		return rows, getFieldName(err), err
	}
	return append(rows[:start], e.buffer.Bytes()...), "", nil
}
