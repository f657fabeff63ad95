package formula

import (
	"fmt"
	"strconv"
	"strings"
)

// An Error is a compilation or evaluation error at a position in a formula.
type Error struct {
	Line, Column int // from 1, in characters
	Message      string
}

func (e *Error) Error() string {
	if e.Line > 1 {
		return fmt.Sprintf("%s, at line %d, column %d of the formula", e.Message, e.Line, e.Column)
	}
	return fmt.Sprintf("%s, at column %d of the formula", e.Message, e.Column)
}

// newErrorAt converts a character offset in source to a line and a column.
func newErrorAt(source string, offset int, message string) *Error {
	e := &Error{Line: 1, Column: 1, Message: message}
	for _, r := range source {
		if offset--; offset < 0 {
			break
		}
		if e.Column++; r == '\n' {
			e.Line, e.Column = e.Line+1, 1
		}
	}
	return e
}

// NewUnknownFieldError returns the error for a field name that is not in knownNames.
func NewUnknownFieldError(name string, knownNames []string) error {
	return fmt.Errorf("no field %s (it has %s)", Quote(name), FormatNames(knownNames))
}

// FormatNames joins up to 30 names for a message, followed by the count of the others.
func FormatNames(names []string) string {
	const maxNames = 30
	switch {
	case len(names) == 0:
		return "none"
	case len(names) > maxNames:
		return fmt.Sprintf("%s and %d more", strings.Join(names[:maxNames], ", "), len(names)-maxNames)
	}
	return strings.Join(names, ", ")
}

// Quote quotes text for a message, truncated to 80 bytes.
func Quote(text string) string {
	const maxBytes = 80
	if len(text) > maxBytes {
		return strconv.Quote(strings.ToValidUTF8(text[:maxBytes], "") + "…")
	}
	return strconv.Quote(text)
}
