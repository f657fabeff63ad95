// Package mapping executes a plan on a file: a Reader splits it into batches, Mappers convert those to rows for each
// sink, and Run does both in parallel.
package mapping

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/data/formula"
	"github.com/sluice/sluice/internal/data/schema"
	"github.com/sluice/sluice/internal/data/table"
	"github.com/sluice/sluice/internal/data/table/cell"
	"github.com/sluice/sluice/internal/data/table/xlsx"
	"github.com/sluice/sluice/internal/flow"
)

// A Mapper maps batches of one file, on one goroutine.
type Mapper struct {
	plan   *flow.Plan
	layout Layout
	inputs []input
	sinks  []sinkState

	row   formula.Row
	cells []cell.Cell
}

// An input is a column that is bound to a field of the source schema.
type input struct {
	field  *schema.Field
	column int
	value  *formula.Value
	isText bool // the field accepts all non-empty text unchanged
}

type sinkState struct {
	*flow.Sink
	encoder     *lineEncoder // nil if the sink's rows are packed cells
	startOffset int          // the offset in the sink's buffer of the current source row's output
	rowCount    int64        // output rows of the current source row
}

// newRowParser returns a Mapper with no sinks, which supports only parseRow.
func newRowParser(plan *flow.Plan, layout Layout) *Mapper {
	m := &Mapper{plan: plan, layout: layout, cells: make([]cell.Cell, len(layout.Columns))}
	names := plan.Source.Names()
	stem, _ := flow.SplitName(plan.File)
	m.row.Now = plan.Now
	m.row.Values = append(make([]formula.Value, len(names)), formula.Text(plan.File), formula.Text(stem), formula.Value{}, formula.Value{})
	for i, column := range layout.Columns {
		if slot := slices.Index(names, column); slot >= 0 {
			field := &plan.Source.Fields[slot]
			m.inputs = append(m.inputs, input{field, i, &m.row.Values[slot], field.AcceptsText()})
		}
	}
	return m
}

// NewMapper returns a Mapper that applies plan to a file with the given layout.
func NewMapper(plan *flow.Plan, layout Layout) (*Mapper, error) {
	m := newRowParser(plan, layout)
	for i := range plan.Sinks {
		s := sinkState{Sink: &plan.Sinks[i]}
		if IsText(s.Sink) {
			var err error
			if s.encoder, err = newLineEncoder(s.Sink); err != nil {
				return nil, err
			}
		}
		m.sinks = append(m.sinks, s)
	}
	return m, nil
}

// Map maps b into out, reusing out's memory. A row that one output rejects is written to no sink.
func (m *Mapper) Map(b *Batch, out *Mapped) (err error) {
	out.RowCount, out.Rejects, out.SinkRowCounts = 0, out.Rejects[:0], make([]int64, len(m.sinks))
	out.Sinks = slices.Grow(out.Sinks[:0], len(m.sinks))[:len(m.sinks)]
	for i := range out.Sinks {
		out.Sinks[i] = out.Sinks[i][:0]
	}
	for rows := b.Rows; len(rows) > 0; {
		header, size := binary.Uvarint(rows)
		if size <= 0 {
			return errCorruptBatch
		}
		line := int64(header >> 1)
		if header&1 == 1 {
			var malformed [3]cell.Cell
			if rows, err = rows[size:].Next(malformed[:]); err != nil {
				return err
			}
			out.addMalformed(line, string(malformed[0].Text), string(malformed[1].Text), string(malformed[2].Text))
		} else if rows, err = rows[size:].Next(m.cells); err != nil {
			return err
		} else {
			m.mapOrRejectRow(out, b.FirstRow+out.RowCount, line, m.cells)
		}
	}
	for range b.segment.GetRowCount() {
		if line, cells, err := b.segment.Next(); err == nil {
			m.mapOrRejectRow(out, b.FirstRow+out.RowCount, line, cells)
		} else if rowErr, ok := errors.AsType[*table.RowError](err); ok {
			out.addMalformed(rowErr.Line, rowErr.Raw, "", rowErr.Err.Error())
		} else if errors.Is(err, io.EOF) {
			return errCorruptBatch
		} else {
			return err
		}
	}
	return nil
}

func (out *Mapped) addMalformed(line int64, text, field, cause string) {
	out.RowCount++
	out.Rejects = append(out.Rejects, Reject{Line: line, Field: field, Cause: cause, Record: (&table.RowError{Raw: text}).Record()})
}

// mapOrRejectRow appends one row to out.Sinks, or to out.Rejects if it is invalid.
func (m *Mapper) mapOrRejectRow(out *Mapped, rowNumber, line int64, cells []cell.Cell) {
	out.RowCount++
	for i := range m.sinks {
		m.sinks[i].startOffset, m.sinks[i].rowCount = len(out.Sinks[i]), 0
	}
	positionValues := m.row.Values[len(m.row.Values)-2:] // file.row and file.line
	positionValues[0], positionValues[1] = formula.Int(rowNumber), formula.Int(line)
	field, cause := m.mapRow(cells, out.Sinks)
	if cause == nil {
		for i := range m.sinks {
			out.SinkRowCounts[i] += m.sinks[i].rowCount
		}
		return
	}
	for i := range m.sinks {
		out.Sinks[i] = out.Sinks[i][:m.sinks[i].startOffset]
	}
	out.Rejects = append(out.Rejects, Reject{line, field, strings.ToValidUTF8(cause.Error(), "\uFFFD"), m.encodeOriginalRow(cells)})
}

// parseRow sets m.row from cells, or returns the invalid field.
func (m *Mapper) parseRow(cells []cell.Cell) (field string, err error) {
	m.row.Reset()
	for i := range m.inputs {
		in := &m.inputs[i]
		switch c := &cells[in.column]; {
		case c.Kind == cell.Text && in.isText && len(c.Text) > 0:
			*in.value = formula.Text(formula.BorrowString(c.Text))
		case c.Kind == cell.Text && !m.layout.IsJSON:
			*in.value, err = in.field.Parse(c.Text)
		default: // a typed cell of a workbook, a report or JSON, to which the declared format does not apply
			*in.value, err = in.field.ParseJSON(c.AppendJSON(nil))
		}
		if err != nil {
			return in.field.Name, err
		}
	}
	return "", nil
}

// mapRow appends a row to the sink of each output whose condition it meets, or returns the invalid field.
func (m *Mapper) mapRow(cells []cell.Cell, sinks []Rows) (field string, err error) {
	if field, err = m.parseRow(cells); err != nil {
		return field, err
	}
	for i := range m.plan.Outputs {
		output := &m.plan.Outputs[i]
		if output.Where != nil {
			condition, err := output.Where.Eval(&m.row)
			if err != nil {
				return "", fmt.Errorf("where: %w", err)
			} else if !condition.IsTrue() {
				continue
			}
		}
		if sinks[output.Sink], field, err = m.appendOutput(sinks[output.Sink], output); err != nil {
			return field, err
		}
	}
	return "", nil
}

func (m *Mapper) appendOutput(rows Rows, output *flow.Output) (_ Rows, field string, _ error) {
	s, start := &m.sinks[output.Sink], len(rows)
	encoder, fields := s.encoder, s.Schema.Fields
	for i, mapping := range output.Formulas {
		f, cellOffset := &fields[i], len(rows)
		var v formula.Value
		var err error
		if slot, ok := mapping.GetCopiedSlot(); ok {
			v = m.row.Values[slot]
		} else if v, err = mapping.Eval(&m.row); err != nil {
			return rows, f.Name, fmt.Errorf("%s: %w", f.Name, err)
		}
		if encoder != nil && v.Type() == schema.String && !v.IsBlank() && f.AcceptsText() { // fast path for unconstrained strings
			rows = encoder.endCell(append(rows, v.String()...), i)
			continue
		}
		if v, err = f.Coerce(v); err != nil {
			return rows, f.Name, err
		}
		if encoder != nil {
			rows = encoder.endCell(f.AppendText(rows, v), i)
			continue
		}
		rows = v.AppendText(append(rows, 0))
		if err := s.validateCell(f, v, rows[cellOffset+1:]); err != nil {
			return rows, f.Name, fmt.Errorf("%s %w", f.Name, err)
		}
		rows = rows.writeCellHeader(cellOffset, getCellKind(v))
	}
	if s.rowCount++; len(rows)-start > cell.MaxRowBytes {
		return rows, "", cell.ErrTooLong
	} else if encoder != nil {
		return encoder.endLine(rows, start)
	}
	return rows, "", nil
}

// validateCell returns an error for a value that the target cannot store, which would otherwise fail the whole file on
// delivery.
func (s *sinkState) validateCell(f *schema.Field, v formula.Value, text []byte) error {
	switch {
	case s.Format == table.XLSX && !xlsx.CanFitInCell(text):
		return fmt.Errorf("is longer than the limit of %d characters for a workbook cell", xlsx.MaxCellChars)
	case v.IsNull() && slices.Contains(s.Key, f.Name):
		return errors.New("is part of the table's key, but has no value")
	}
	return nil
}

func getCellKind(v formula.Value) cell.Kind {
	switch v.Type() {
	case formula.Null:
		return cell.Null
	case formula.Number:
		return cell.Number
	case formula.Boolean:
		return cell.Bool
	case formula.Object, formula.Array:
		return cell.JSON
	}
	return cell.Text
}

// encodeOriginalRow returns cells as a JSON object of strings, which the source schema parses from CSV to the same values.
func (m *Mapper) encodeOriginalRow(cells []cell.Cell) []byte {
	for _, in := range m.inputs {
		c := &cells[in.column]
		if c.Kind != cell.Number {
			continue
		}
		if formatted, err := in.field.AppendCell(nil, c.Text); err == nil {
			c.Text = formatted
		}
	}
	record := []byte{'{'}
	for i, c := range cells {
		if i > 0 {
			record = append(record, ',')
		}
		record = cell.AppendString(append(cell.AppendString(record, []byte(m.layout.Columns[i])), ':'), c.Text)
	}
	return append(record, '}')
}
