package sqltable

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"

	"github.com/sluice/sluice/internal/data/table"
	"github.com/sluice/sluice/internal/data/table/cell"
)

// A reader converts a cursor's rows to records.
type reader struct {
	options         Options
	cursor          cursor
	closeConnection func()

	names           []string
	selectedColumns []column
	rowCount        atomic.Int64
	terminalErr     error // returned by every later Next
	record          []byte
	conformedRecord []byte
}

type column struct {
	cursorIndex int
	keyPrefix   []byte // the JSON before its value: any comma, the name and a colon
}

func (r *reader) selectColumns() error {
	cursorNames := r.cursor.getColumnNames()
	if len(cursorNames) == 0 {
		return errors.New("the query returns no columns; write a SELECT")
	}
	r.names = []string{}
	for cursorIndex, name := range cursorNames {
		if table.IsReportColumn(name) {
			continue
		}
		if slices.Contains(r.names, name) {
			return fmt.Errorf("the query has two columns named %q; rename one with AS", name)
		}
		var keyPrefix []byte
		if len(r.selectedColumns) > 0 {
			keyPrefix = []byte(",")
		}
		r.names, r.selectedColumns = append(r.names, name), append(r.selectedColumns, column{cursorIndex, append(cell.AppendString(keyPrefix, []byte(name)), ':')})
	}
	if r.options.Schema == nil {
		return nil
	}
	fields, err := r.options.Schema.Bind(r.names)
	if err != nil {
		return fmt.Errorf("%s: %w", r.options.Name(), err)
	}
	for i, f := range fields {
		if f != nil {
			r.names[i] = f.Name
		}
	}
	return nil
}

func (r *reader) Columns() []string { return r.names }

func (r *reader) Progress() (done, total int64) { return r.rowCount.Load(), 0 }

func (r *reader) Close() error {
	r.closeConnection()
	return nil
}

func (r *reader) Next() (table.Row, error) {
	if r.options.Limit > 0 && r.rowCount.Load() == r.options.Limit {
		return table.Row{}, io.EOF
	}
	if r.terminalErr == nil {
		r.terminalErr = r.advanceCursor()
	}
	if r.terminalErr != nil {
		return table.Row{}, r.terminalErr
	}
	line := r.rowCount.Add(1)
	err := r.encodeRecord()
	record := r.record
	if err == nil && r.options.Schema != nil {
		r.conformedRecord, err = r.options.Schema.Conform(r.conformedRecord[:0], record)
		record = r.conformedRecord
	}
	if err == nil && len(record) > table.MaxRecordBytes {
		err = cell.ErrTooLong
	}
	if err != nil {
		return table.Row{}, &table.RowError{File: r.options.Name(), Line: line, Raw: string(r.record), Err: err}
	}
	return table.Row{Line: line, JSON: record}, nil
}

// advanceCursor fetches the next row. It replaces a driver's io.EOF, so that a lost connection is not mistaken for the last row.
func (r *reader) advanceCursor() error {
	hasRow, err := r.cursor.fetchRow()
	switch {
	case errors.Is(err, io.EOF):
		err = io.ErrUnexpectedEOF
	case err == nil && hasRow:
		return nil
	case err == nil:
		return io.EOF
	}
	return fmt.Errorf("%s: reading stopped after %d rows: %w", r.options.Name(), r.rowCount.Load(), err)
}

// encodeRecord builds r.record. An invalid value becomes null, so that the other fields still identify the row.
func (r *reader) encodeRecord() (firstErr error) {
	r.record = append(r.record[:0], '{')
	for i, c := range r.selectedColumns {
		r.record = append(r.record, c.keyPrefix...)
		extendedRecord, err := r.cursor.appendValue(r.record, c.cursorIndex)
		if err == nil && len(extendedRecord) > table.MaxRecordBytes {
			err = cell.ErrTooLong
		}
		if err == nil {
			r.record = extendedRecord
			continue
		}
		if r.record = append(r.record, "null"...); firstErr == nil {
			firstErr = fmt.Errorf("column %q: %w", r.names[i], err)
		}
	}
	r.record = append(r.record, '}')
	return firstErr
}
