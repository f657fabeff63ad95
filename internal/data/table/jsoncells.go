package table

import (
	"errors"
	"slices"

	"github.com/sluice/sluice/internal/data/table/cell"
)

// openJSONCells reads JSON records as rows with one cell for each field of the schema.
func (s *source) openJSONCells() (*CellReader, error) {
	if s.Schema == nil {
		return nil, errors.New("JSON has no header, so reading it as columns takes a schema")
	}
	columnCount := len(s.Schema.Fields)
	rows := &jsonRowReader{objects: newJSONReader(s), columns: newColumnLookup(s.Schema.Names()), cells: make([]cell.Cell, columnCount), isFieldPresent: make([]bool, columnCount)}
	return newCellReader(s, rows, s.Schema.Names())
}

type jsonRowReader struct {
	objects        *jsonReader
	columns        *columnLookup
	cells          []cell.Cell
	isFieldPresent []bool // for each field, whether any record has had it
	firstRecord    []byte // the first valid record
}

func (j *jsonRowReader) Next() (*cell.Row, error) {
	row, record, err := j.objects.nextRecord()
	if err != nil {
		return nil, err
	}
	clear(j.cells)
	for m := range iterateMembers(record) {
		if index, found := j.columns.findColumn(m.name); found {
			j.cells[index], j.isFieldPresent[index] = m.cell, true
		}
	}
	if row.Cells = j.cells; j.firstRecord == nil && row.Err == nil {
		j.firstRecord = slices.Clone(record)
	}
	return row, nil
}

// listFoundFields returns the schema's fields that any record had, and the first record's other fields.
func (j *jsonRowReader) listFoundFields() (names []string) {
	for index, name := range j.columns.names {
		if j.isFieldPresent[index] {
			names = append(names, name)
		}
	}
	for m := range iterateMembers(j.firstRecord) {
		if _, found := j.columns.findColumn(m.name); !found {
			names = append(names, m.name)
		}
	}
	return names
}
