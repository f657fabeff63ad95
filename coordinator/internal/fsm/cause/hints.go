package cause

// Hints are suffixes for the messages of some codes, such as a CLI command that resolves
// the error. A hint can use the code's parameters through explicit indexes, as in %[1]s.
type Hints map[Code]string

func (h Hints) getFormat(code Code) string { return getCurrentFormat(code) + h[code] }

// Format is the package's Format function with the hints appended.
func (h Hints) Format(stored string) string { return formatStored(stored, h.getFormat) }

// AnnotateError appends the hints to the message of an *Error. It returns any other err unchanged.
func (h Hints) AnnotateError(err error) error {
	e, ok := err.(*Error) //nolint:errorlint // unwrapping would drop the wrapper's text
	if !ok {
		return err
	}
	return messages[e.code].reason.Errorf("%s", e.formatMessage(h.getFormat))
}
