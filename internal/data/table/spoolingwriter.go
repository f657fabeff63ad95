package table

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/data/table/cell"
	"github.com/sluice/sluice/internal/data/table/spool"
)

// A spoolingWriter writes a table whose columns are known only after its last row. It buffers the rows in a temporary
// file, each as its length and then, for each cell, the column index, kind, length and text.
type spoolingWriter struct {
	out     io.Writer
	format  string
	options WriteOptions
	getRank func(column string) int // the sort key of a column; ties keep insertion order

	columns  *columnLookup
	spool    *spool.File
	buffer   *bufio.Writer
	row      []byte
	rowCount int64
}

func newSpoolingWriter(out io.Writer, format string, options WriteOptions) (*spoolingWriter, error) {
	if _, err := parseDialect(options.Delimiter, format); err != nil {
		return nil, err
	}
	file, err := spool.New()
	if err != nil {
		return nil, err
	}
	return &spoolingWriter{
		out: out, format: format, options: options, getRank: func(string) int { return 0 },
		columns: newColumnLookup(options.Columns), spool: file, buffer: bufio.NewWriterSize(file, 128<<10),
	}, nil
}

func (g *spoolingWriter) Write(record []byte) error {
	for m := range iterateMembers(record) {
		g.addCell(m.name, m.cell)
	}
	return g.endRow()
}

func (g *spoolingWriter) addCell(column string, c cell.Cell) {
	index, found := g.columns.findColumn(column)
	if !found {
		index = g.columns.addColumn(strings.Clone(column))
	}
	g.row = append(binary.AppendUvarint(g.row, uint64(index)), byte(c.Kind))
	g.row = append(binary.AppendUvarint(g.row, uint64(len(c.Text))), c.Text...)
}

func (g *spoolingWriter) endRow() error {
	if len(g.columns.names) > cell.MaxColumns {
		return fmt.Errorf("the records have more than %d different fields; write JSON Lines instead", cell.MaxColumns)
	}
	_, _ = g.buffer.Write(binary.AppendUvarint(g.buffer.AvailableBuffer(), uint64(len(g.row)))) // bufio.Writer errors are sticky
	_, err := g.buffer.Write(g.row)
	g.row, g.rowCount = g.row[:0], g.rowCount+1
	return err
}

func (g *spoolingWriter) Close() error {
	defer g.Abort()
	if err := g.buffer.Flush(); err != nil {
		return err
	}
	if _, err := g.spool.Seek(0, io.SeekStart); err != nil {
		return err
	}
	g.options.Columns = slices.SortedStableFunc(slices.Values(g.columns.names), func(a, b string) int { return cmp.Compare(g.getRank(a), g.getRank(b)) })
	w, err := NewCellWriter(g.out, g.format, g.options)
	if err != nil {
		return err
	}
	if err := g.replayRows(w); err != nil {
		w.Abort()
		return err
	}
	return w.Close()
}

func (g *spoolingWriter) replayRows(w CellWriter) error {
	outputIndexes := make([]int, len(g.options.Columns)) // by insertion order
	for index, name := range g.options.Columns {
		outputIndexes[g.columns.indexByName[name]] = index
	}
	reader, cells := bufio.NewReaderSize(g.spool, 128<<10), make([]cell.Cell, len(outputIndexes))
	for rowIndex := range g.rowCount {
		size, err := binary.ReadUvarint(reader)
		if err != nil {
			return err
		}
		g.row = slices.Grow(g.row[:0], int(size))[:size]
		if _, err := io.ReadFull(reader, g.row); err != nil {
			return err
		}
		clear(cells)
		for rest := g.row; len(rest) > 0; {
			column, indexBytes := binary.Uvarint(rest)
			size, sizeBytes := binary.Uvarint(rest[indexBytes+1:])
			cells[outputIndexes[column]] = cell.Cell{Kind: cell.Kind(rest[indexBytes]), Text: rest[indexBytes+1+sizeBytes:][:size]}
			rest = rest[indexBytes+1+sizeBytes:][size:]
		}
		if err := w.WriteCells(cells); err != nil {
			return fmt.Errorf("record %d: %w", rowIndex+1, err)
		}
	}
	return nil
}

func (g *spoolingWriter) Abort() { _ = g.spool.Close() }
