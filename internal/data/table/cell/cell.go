// Package cell defines the values that every table format reads and writes,
// and the limits that they share.
package cell

import (
	"bytes"
	"errors"
	"fmt"
)

// Limits on one row.
const (
	MaxRowBytes = 1 << 20
	MaxColumns  = 16384 // as in a worksheet
)

// The errors for a row that exceeds a limit.
var (
	ErrTooLong = errors.New("the record is larger than the limit of 1 MiB; keep large values in files and pass their paths")
	ErrTooWide = fmt.Errorf("the row has more than the limit of %d columns", MaxColumns)
)

// Kind is the type of a cell's value.
type Kind uint8

// The kinds of cell. Text formats yield only Text.
const (
	Null   Kind = iota // no value, and no text
	Text               // any UTF-8
	Number             // a JSON number
	Bool               // true or false
	Time               // a workbook's date or time in ISO 8601, or a duration as H:MM:SS
	JSON               // a compact object or array
	Error              // a workbook's cell that has no usable value; the text is an error code such as #N/A, or a description
)

// A Cell is one value. The Text of a cell from a reader is valid until the reader's next row.
type Cell struct {
	Kind Kind
	Text []byte
}

// IsBlank reports whether the cell is empty or only white space.
func (c Cell) IsBlank() bool {
	return len(c.Text) == 0 || !c.StartsWithVisibleASCII() && len(bytes.TrimSpace(c.Text)) == 0
}

// StartsWithVisibleASCII is a fast test that the cell is not blank.
func (c Cell) StartsWithVisibleASCII() bool {
	return len(c.Text) > 0 && c.Text[0] > ' ' && c.Text[0] < 0x80
}

// DescribeError completes a sentence whose subject is a cell of kind Error.
func (c Cell) DescribeError() string {
	if bytes.HasPrefix(c.Text, []byte("#")) {
		return fmt.Sprintf("holds the error %s; correct or clear it, or list it in the schema's missingValues", c.Text)
	}
	return string(c.Text)
}

// A Row is one parsed row of a file, before validation.
type Row struct {
	Line       int64 // 1-based; in a workbook, the row's number
	LineBreaks int64 // inside the row's cells, in delimited text
	Cells      []Cell
	Raw        []byte // the unparsed text; nil in a workbook
	Err        error  // set if the row is malformed; reading can continue
}

// Clone returns a deep copy, which remains valid after the next read.
func (r *Row) Clone() Row {
	c := Row{Line: r.Line, LineBreaks: r.LineBreaks, Cells: make([]Cell, len(r.Cells)), Raw: bytes.Clone(r.Raw), Err: r.Err}
	for i, v := range r.Cells {
		c.Cells[i] = Cell{v.Kind, bytes.Clone(v.Text)}
	}
	return c
}

// A FatalError is an error at a known line, after which reading cannot continue.
type FatalError struct {
	Line int64
	Err  error
}

func (e *FatalError) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }

func (e *FatalError) Unwrap() error { return e.Err }
