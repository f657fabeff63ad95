package mapping

import (
	"encoding/binary"
	"errors"
	"io"

	"github.com/sluice/sluice/internal/data/schema"
	"github.com/sluice/sluice/internal/data/table"
	"github.com/sluice/sluice/internal/flow"
)

// batchBytes keeps a batch and its output within a CPU cache and the record size limit.
const batchBytes = 128 << 10

// A Reader splits a file into batches.
type Reader struct {
	Layout
	Warnings []string // the reader's warnings so far

	plan     *flow.Plan
	cells    *table.CellReader
	rowCount int64
	// overflowRow is the row that took the previous batch past batchBytes. It starts the next batch,
	// so a batch exceeds batchBytes only with a single row.
	overflowRow Rows
}

// Open opens the file at path with the plan's source schema.
func Open(plan *flow.Plan, path string) (*Reader, error) {
	r := &Reader{plan: plan}
	cells, err := table.OpenCells(path, table.Options{
		Schema: plan.Source, DisplayName: plan.File, FormatSetting: table.FormatSchemaKey,
		OnWarning: func(text string) { r.Warnings = append(r.Warnings, text) },
	})
	if err != nil {
		return nil, err
	}
	if err := plan.CheckColumns(cells.Columns()); err != nil {
		return nil, errors.Join(err, cells.Close())
	}
	r.cells = cells
	r.Layout = Layout{Columns: cells.Columns(), IsJSON: cells.Format == table.JSON || cells.Format == table.JSONL}
	return r, nil
}

// Close closes the file.
func (r *Reader) Close() error { return r.cells.Close() }

// Read fills b with the next rows, reusing its memory. It returns io.EOF when there are none.
func (r *Reader) Read(b *Batch) error {
	r.startBatch(b)
	return r.packRows(b)
}

// readUnparsed is Read for a batch that is mapped on this host. Where possible, it defers parsing to the mapper.
func (r *Reader) readUnparsed(b *Batch) error {
	r.startBatch(b)
	if err := r.cells.Cut(&b.segment, batchBytes); err != nil {
		return err
	}
	if b.segment.GetRowCount() == 0 {
		return r.packRows(b)
	}
	r.rowCount += b.segment.GetRowCount()
	return nil
}

// startBatch resets b to overflowRow, if there is one.
func (r *Reader) startBatch(b *Batch) {
	if b.FirstRow = r.rowCount; len(r.overflowRow) == 0 {
		b.FirstRow++
	}
	b.Rows, r.overflowRow = append(b.Rows[:0], r.overflowRow...), r.overflowRow[:0]
}

func (r *Reader) packRows(b *Batch) error {
	rows, lastRowOffset := b.Rows, 0
	for ; len(rows) < batchBytes || lastRowOffset == 0; r.rowCount++ {
		line, cells, err := r.cells.Next()
		if err == nil {
			lastRowOffset, rows = len(rows), Rows(binary.AppendUvarint(rows, uint64(line)<<1)).appendCells(cells)
		} else if rowErr, ok := errors.AsType[*table.RowError](err); ok {
			lastRowOffset, rows = len(rows), rows.appendMalformedRow(rowErr.Line, rowErr.Raw, getFieldName(rowErr.Err), rowErr.Err.Error())
		} else if b.Rows = rows; errors.Is(err, io.EOF) && len(rows) > 0 {
			return r.plan.CheckColumns(r.cells.GetFoundColumns())
		} else {
			return err
		}
	}
	b.Rows, r.overflowRow = rows[:lastRowOffset], append(r.overflowRow, rows[lastRowOffset:]...)
	return nil
}

// getFieldName returns the field that err concerns, or "".
func getFieldName(err error) string {
	if fieldErr, ok := errors.AsType[*schema.FieldError](err); ok {
		return fieldErr.Field
	}
	return ""
}
