package sqlwriter

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/data/formula"
)

// Limits of one statement, and so of one transaction of an Update.
const (
	maxBatchRows   = 5000
	maxBatchValues = 30_000  // SQLite accepts 32,766 parameters
	maxBatchBytes  = 1 << 20 // exceeded by at most one row; MySQL's smallest usual packet limit is 16 MiB
)

// A batch holds the bound rows of one statement.
type batch struct {
	table     *tableInfo
	columns   []*column // those of the key come first
	keyLength int
	keyIndex  string // a unique index on the key or on part of it; empty if there is none

	values     []any   // row by row; nil is NULL
	rowNumbers []int64 // of the source, for messages
	firstRow   int64   // the number of the first row that was added
	byteCount  int
	indexByKey map[string]int
}

func newBatch(table *tableInfo, columns []*column, keyLength int) *batch {
	return &batch{table: table, columns: columns, keyLength: keyLength, keyIndex: table.findUniqueIndex(columns[:keyLength]), indexByKey: map[string]int{}}
}

func (b *batch) getKeyColumns() []*column { return b.columns[:b.keyLength] }

func (b *batch) countRows() int { return len(b.rowNumbers) }

func (b *batch) getRow(index int) []any { return b.values[index*len(b.columns):][:len(b.columns)] }

func (b *batch) isFull() bool {
	return b.countRows() >= maxBatchRows || len(b.values)+len(b.columns) > maxBatchValues || b.byteCount >= maxBatchBytes
}

func (b *batch) reset() {
	b.values, b.rowNumbers, b.byteCount = b.values[:0], b.rowNumbers[:0], 0
	clear(b.indexByKey)
}

// selectRow returns a read-only batch of one of b's rows.
func (b *batch) selectRow(index int) *batch {
	selected := *b
	selected.values, selected.rowNumbers = b.getRow(index), b.rowNumbers[index:][:1]
	return &selected
}

// addRow binds a value for each column. The row replaces an earlier one with the
// same key, because one statement cannot write a row of the table twice.
func (b *batch) addRow(rowNumber int64, values []gjson.Result) error {
	start := len(b.values)
	for i, value := range values {
		parameter, err := b.columns[i].bindValue(value)
		switch {
		case err != nil:
			return fmt.Errorf("row %d: column %q: the value %s %w", rowNumber, b.columns[i].name, formula.Quote(getText(value)), err)
		case parameter == nil && i < b.keyLength:
			return fmt.Errorf("row %d: the key column %q has no value", rowNumber, b.columns[i].name)
		}
		b.values, b.byteCount = append(b.values, parameter), b.byteCount+len(value.Raw)
	}
	if start == 0 {
		b.firstRow = rowNumber
	}
	if b.keyLength > 0 {
		key := encodeKey(b.values[start:][:b.keyLength])
		if index, isRepeated := b.indexByKey[key]; isRepeated {
			copy(b.getRow(index), b.values[start:])
			b.values, b.rowNumbers[index] = b.values[:start], rowNumber
			return nil
		}
		b.indexByKey[key] = b.countRows()
	}
	b.rowNumbers = append(b.rowNumbers, rowNumber)
	return nil
}

// encodeKey returns an unambiguous encoding of parameters.
func encodeKey(parameters []any) string {
	var key []byte
	for _, parameter := range parameters {
		switch parameter := parameter.(type) {
		case string:
			key = append(append(strconv.AppendInt(key, int64(len(parameter)), 10), ':'), parameter...)
		case int64:
			key = append(strconv.AppendInt(key, parameter, 10), ',')
		default:
			key = fmt.Appendf(key, "%#v,", parameter)
		}
	}
	return string(key)
}

// describeRows returns the batch's row numbers for an error message.
func (b *batch) describeRows() string {
	if b.countRows() == 1 {
		return fmt.Sprint("row ", b.rowNumbers[0])
	}
	return fmt.Sprint("the rows from ", b.firstRow)
}

// formatValue returns a column's SQL value, given the SQL for its parameter.
func (c *column) formatValue(parameter string) string {
	return fmt.Sprintf(cmp.Or(c.valueFormat, "%[1]s"), parameter)
}

// formatRelationColumn returns the name of a column of the relation from formatRelation.
func formatRelationColumn(index int) string { return "v.c" + strconv.Itoa(index) }

// joinColumns joins the SQL that format returns for each column.
func joinColumns(columns []*column, separator string, format func(index int, c *column) string) string {
	parts := make([]string, len(columns))
	for i, c := range columns {
		parts[i] = format(i, c)
	}
	return strings.Join(parts, separator)
}

// formatValuesClause returns a VALUES clause with a ? for each of the batch's values.
func (b *batch) formatValuesClause() string {
	row := "(" + joinColumns(b.columns, ",", func(_ int, c *column) string { return c.formatValue("?") }) + ")"
	return "VALUES " + row + strings.Repeat(","+row, b.countRows()-1)
}
