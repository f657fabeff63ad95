package scan

import (
	"bytes"
	"fmt"
	"io"

	"github.com/sluice/sluice/internal/data/table/cell"
)

// Values yields, in Row.Raw, each element of a JSON array, or each of a sequence of multi-line JSON values. It finds
// only their boundaries, and the caller validates them. Unlike jsontext.Decoder, it can therefore continue after an
// invalid value.
type Values struct {
	window
	isInArray bool
	lastToken byte // the last of [ ] , or v, for a value, that was read
	row       cell.Row
}

// NewValues reads JSON values.
func NewValues(r io.Reader) *Values { return &Values{window: newWindow(r)} }

// newSyntaxError returns a fatal error: the start of the next value cannot be determined.
func (v *Values) newSyntaxError(format string, args ...any) error {
	return &cell.FatalError{Line: v.line, Err: fmt.Errorf(format, args...)}
}

// Next returns the next row, which is valid until the next call, or io.EOF.
func (v *Values) Next() (*cell.Row, error) {
	for {
		if err := v.skipSpace(); err != nil {
			return nil, err
		}
		if len(v.data) == 0 {
			if v.isInArray {
				return nil, v.newSyntaxError("the JSON array has no closing ]; the file is truncated")
			}
			return nil, io.EOF
		}
		b := v.data[0]
		switch {
		case b == '[' && !v.isInArray:
			v.isInArray = true
		case b == ']' && v.isInArray:
			v.isInArray = false
		case b == ',' && v.lastToken == 'v':
		case b == ',' || b == ']' || b == '}' || v.isInArray && v.lastToken == 'v':
			return nil, v.newSyntaxError("unexpected %q between JSON records; look for a missing or extra comma or bracket", b)
		default:
			v.lastToken = 'v'
			return v.readValue()
		}
		v.lastToken, v.data = b, v.data[1:]
	}
}

func (v *Values) skipSpace() error {
	for {
		n := len(v.data) - len(bytes.TrimLeft(v.data, " \t\r\n"))
		if n < len(v.data) || v.isEOF {
			v.consume(n)
			return nil
		}
		if n > 0 && v.data[n-1] == '\r' {
			n-- // its LF may follow
		}
		v.consume(n)
		if err := v.fill(); err != nil {
			return err
		}
	}
}

func (v *Values) readValue() (*cell.Row, error) {
	for {
		if end := findValueEnd(v.data); end > 0 {
			v.row = cell.Row{Line: v.line}
			v.row.Raw = v.consume(end)
			return &v.row, nil
		}
		if v.isEOF {
			return nil, v.newSyntaxError("the JSON value that starts here never ends; the file is truncated, or a quote or bracket is missing")
		}
		if v.isFull() {
			return nil, v.newSyntaxError("the JSON value that starts here is larger than a record's limit of 1 MiB; if it wraps the records, make them the top-level array")
		}
		if err := v.fill(); err != nil {
			return nil, err
		}
	}
}

// findValueEnd returns the length of the value at the start of data, or 0 if it is incomplete.
func findValueEnd(data []byte) int {
	depth := 0
	for i := 0; i < len(data); i++ {
		switch data[i] {
		case '"':
			for i++; i < len(data) && data[i] != '"'; i++ {
				if data[i] == '\\' {
					i++
				}
			}
		case '{', '[':
			depth++
		case '}', ']':
			if depth--; depth <= 0 {
				return i + 1 + depth
			}
		case ',', '\n', '\r':
			if depth == 0 {
				return i
			}
		}
	}
	return 0
}
