package table

import (
	"errors"
	"io"
	"strings"
)

// After the first bad row, ForEachRow searches within these limits for more, so that the user can correct them
// together.
const (
	maxReportedRows  = 5
	maxLookaheadRows = 100_000
)

// A BadRowsError lists the first malformed rows of a table, up to maxReportedRows.
type BadRowsError []*RowError

func (b BadRowsError) Error() string {
	lines := make([]string, len(b))
	for i, row := range b {
		lines[i] = row.Error()
	}
	return strings.Join(lines, "\n")
}

// ForEachRow calls onRecord for each record and onRowError for each malformed row, in order, and returns their first
// error. If onRowError is nil, it stops at the first malformed row and returns a BadRowsError.
func ForEachRow(r Reader, onRecord func(Row) error, onRowError func(*RowError) error) error {
	for {
		row, err := r.Next()
		if err == nil {
			err = onRecord(row)
		} else if rowErr, ok := errors.AsType[*RowError](err); ok && onRowError != nil {
			err = onRowError(rowErr)
		} else if ok {
			return collectBadRows(r, BadRowsError{rowErr})
		} else if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

func collectBadRows(r Reader, rowErrors BadRowsError) error {
	for rowCount := 0; rowCount < maxLookaheadRows && len(rowErrors) < maxReportedRows; rowCount++ {
		_, err := r.Next()
		if rowErr, ok := errors.AsType[*RowError](err); ok {
			rowErrors = append(rowErrors, rowErr)
		} else if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return errors.Join(rowErrors, err)
		}
	}
	return rowErrors
}
