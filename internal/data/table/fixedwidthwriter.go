package table

import (
	"bytes"
	"fmt"
	"io"
	"slices"

	"github.com/sluice/sluice/internal/data/schema"
	"github.com/sluice/sluice/internal/data/table/cell"
)

// A fixedWidthWriter right-aligns numbers and left-aligns other values. It writes no header.
type fixedWidthWriter struct {
	textWriter
	schema     *schema.Schema
	fieldOrder []int // field indexes, sorted by start position
	line       []byte
}

func newFixedWidthWriter(w io.Writer, s *schema.Schema) (CellWriter, error) {
	if !hasWidths(s) {
		return nil, errNoWidths
	}
	order := make([]int, len(s.Fields))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return s.Fields[a].Start - s.Fields[b].Start })
	for i := 1; i < len(order); i++ {
		if previous, next := &s.Fields[order[i-1]], &s.Fields[order[i]]; previous.Start+previous.Width > next.Start {
			return nil, fmt.Errorf("the fields %s and %s overlap, so both cannot be written", previous.Name, next.Name)
		}
	}
	return &fixedWidthWriter{textWriter: newTextWriter(w), schema: s, fieldOrder: order}, nil
}

func (w *fixedWidthWriter) WriteCells(cells []cell.Cell) error {
	w.line = w.line[:0]
	position := 1
	for _, i := range w.fieldOrder {
		field, text := &w.schema.Fields[i], cells[i].Text
		width := measureWidth(w.schema, text)
		if width > field.Width {
			return &schema.FieldError{Field: field.Name, Value: string(text), Problem: fmt.Sprintf("is wider than its width of %d", field.Width)}
		}
		if bytes.ContainsAny(text, "\r\n") {
			return &schema.FieldError{Field: field.Name, Value: string(text), Problem: "holds a line break, which fixed width cannot"}
		}
		leftPadding, rightPadding := field.Start-position, field.Width-width
		if isNumeric(field) {
			leftPadding, rightPadding = leftPadding+rightPadding, 0
		}
		w.line = appendSpaces(append(appendSpaces(w.line, leftPadding), text...), rightPadding)
		position = field.Start + field.Width
	}
	return w.writeLine(w.line)
}

func appendSpaces(dst []byte, count int) []byte {
	for range count {
		dst = append(dst, ' ')
	}
	return dst
}
