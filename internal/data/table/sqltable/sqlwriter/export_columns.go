package sqlwriter

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/data/formula"
	"github.com/sluice/sluice/internal/data/schema"
	"github.com/sluice/sluice/internal/data/table"
	"github.com/sluice/sluice/internal/data/table/cell"
	"github.com/sluice/sluice/internal/data/table/sqltable"
)

// maxResultFields limits the columns that a new table gets for the fields of results,
// so that its rows fit in a page. table.ResultColumn always holds the complete result.
const maxResultFields = 100

// jobColumn and rowColumn identify the record that a row was exported from. An Export creates and fills
// them, and without Export.Key they are the primary key. A table that a user created need not have them.
const (
	jobColumn = "sluice_job"
	rowColumn = "sluice_row"
)

// outcomeColumns follow the input's columns, in this order.
var outcomeColumns = []string{table.StatusColumn, table.ResultColumn, table.ErrorColumn}

// A fieldCollector collects the fields of records and of their results, under their names in a report.
type fieldCollector struct {
	inputNames, resultNames []string // in order of appearance
	kindsByName             map[string]fieldKinds
}

func newFieldCollector() *fieldCollector {
	return &fieldCollector{kindsByName: map[string]fieldKinds{}}
}

func (s *fieldCollector) addRecord(record *Record) error {
	for name, value := range iterateMembers(record.JSON) {
		s.addValue(&s.inputNames, getInputColumnName(name), value)
	}
	for name, value := range flattenResult(record.parseResult()) {
		if _, isKnown := s.kindsByName[name]; isKnown || len(s.resultNames) < maxResultFields {
			s.addValue(&s.resultNames, name, gjson.Parse(formula.BorrowString(value)))
		}
	}
	if len(s.inputNames) > cell.MaxColumns {
		return cell.ErrTooWide
	}
	return nil
}

func (s *fieldCollector) addValue(names *[]string, name string, value gjson.Result) {
	kinds, isKnown := s.kindsByName[name]
	if !isKnown {
		*names = append(*names, name)
	}
	s.kindsByName[name] = kinds.addValue(value)
}

// getInputColumnName avoids the names of the columns that an Export adds.
func getInputColumnName(fieldName string) string {
	const prefix = "record."
	baseName := fieldName
	for strings.HasPrefix(baseName, prefix) {
		baseName = baseName[len(prefix):]
	}
	if strings.EqualFold(baseName, jobColumn) || strings.EqualFold(baseName, rowColumn) {
		return prefix + fieldName
	}
	return table.NameInputColumn(fieldName)
}

func flattenResult(result gjson.Result) iter.Seq2[string, []byte] {
	if !result.IsObject() {
		return table.FlattenResult(nil)
	}
	return table.FlattenResult([]byte(result.Raw))
}

// listStorableResultNames omits the result fields whose column names would collide or be invalid in some database.
func (s *fieldCollector) listStorableResultNames(c *connection) []string {
	foldName := func(name string) string { return strings.ToLower(c.truncateIdentifier(name)) }
	nameCounts := map[string]int{}
	for _, name := range s.resultNames {
		nameCounts[foldName(name)]++
	}
	return slices.DeleteFunc(slices.Clone(s.resultNames), func(name string) bool {
		return nameCounts[foldName(name)] > 1 || strings.ContainsFunc(name, func(r rune) bool { return unicode.IsControl(r) || r > 0xffff })
	})
}

// defineColumns returns the columns of a new table.
func (s *fieldCollector) defineColumns(c *connection, key []string) (definitions []columnDefinition) {
	for _, name := range slices.Concat(s.inputNames, outcomeColumns) {
		definitions = append(definitions, s.defineColumn(c, name, slices.Contains(key, name), s.kindsByName[name].exact))
	}
	definitions = append(definitions,
		columnDefinition{name: jobColumn, valueType: schema.String, isKey: len(key) == 0},
		columnDefinition{name: rowColumn, valueType: schema.Integer, isKey: len(key) == 0})
	for _, name := range s.listStorableResultNames(c) {
		definitions = append(definitions, s.defineColumn(c, name, false, s.kindsByName[name].exact))
	}
	return definitions
}

func (s *fieldCollector) defineColumn(c *connection, name string, isKey bool, kinds valueKinds) columnDefinition {
	definition := columnDefinition{name: name, scale: -1, isKey: isKey}
	definition.valueType, definition.isFloat = kinds.selectType(c.dialect, !isResultFieldColumn(name))
	return definition
}

func isResultFieldColumn(name string) bool { return strings.HasPrefix(name, table.ResultColumn+".") }

func (s *fieldCollector) checkKey(key []string) error {
	for _, name := range key {
		if !slices.Contains(s.inputNames, name) {
			return fmt.Errorf("the key is not in the records: %w", formula.NewUnknownFieldError(name, s.inputNames))
		}
	}
	return nil
}

// A rowLayout maps a record to a table's columns. In order, those are the key, the other inputs,
// outcomeColumns, jobColumn and rowColumn if the table has them and they are not the key, and result fields.
type rowLayout struct {
	fieldList
	columns []*column
	// isKeyedByRecord means that the key is jobColumn and rowColumn.
	isKeyedByRecord bool
	statusIndex     int // of the first of outcomeColumns
	jobIndex        int // of jobColumn, which rowColumn follows; -1 if the table lacks them
	hasResultFields bool
	jobUID          gjson.Result
	values          []gjson.Result
}

// matchColumns includes every result column of the table, so that an upsert overwrites all of an earlier result.
func (s *fieldCollector) matchColumns(c *connection, info *tableInfo, e Export) (*rowLayout, error) {
	layout := &rowLayout{jobIndex: -1, jobUID: newString(e.JobUID)}
	key, names, recordKey := e.Key, slices.Concat(s.inputNames, outcomeColumns), []string{jobColumn, rowColumn}
	recordKeyColumns, missingErr := c.findColumns(info, recordKey)
	if missingErr == nil {
		names = append(names, recordKey...)
		if len(key) == 0 && len(info.uniqueIndexes[info.findUniqueIndex(recordKeyColumns)]) == len(recordKey) {
			key, layout.isKeyedByRecord = recordKey, true
		}
	}
	layout.fieldList = newFieldList(key, names)
	if layout.statusIndex = layout.indexByName[table.StatusColumn]; missingErr == nil {
		layout.jobIndex = layout.indexByName[jobColumn]
	}
	var err error
	if layout.columns, err = c.findColumns(info, layout.names); err != nil {
		return nil, err
	}
	fieldByColumn := map[string]string{}
	for _, name := range s.listStorableResultNames(c) {
		fieldByColumn[c.truncateIdentifier(name)] = name
	}
	for _, column := range info.columns {
		if isResultFieldColumn(column.name) {
			layout.indexByName[cmp.Or(fieldByColumn[column.name], column.name)] = len(layout.columns)
			layout.columns, layout.hasResultFields = append(layout.columns, column), true
		}
	}
	for _, column := range layout.columns[:layout.statusIndex] {
		column.keepsJSONNull = info.isExportTable
	}
	layout.values = make([]gjson.Result, len(layout.columns))
	return layout, nil
}

// getUpdatedColumns returns the columns that an upsert changes. A key of the user's leaves the inputs unchanged.
func (l *rowLayout) getUpdatedColumns() []*column {
	if l.isKeyedByRecord {
		return l.columns[l.keyLength:]
	}
	return l.columns[l.statusIndex:]
}

// extractValues returns a value for each column, valid until the next call.
func (l *rowLayout) extractValues(record *Record) []gjson.Result {
	clear(l.values)
	for name, value := range iterateMembers(record.JSON) {
		l.values[l.indexByName[getInputColumnName(name)]] = value
	}
	result := record.parseResult()
	if result.Exists() && result.Type == gjson.Null {
		result.Raw = sqltable.JSONNull
	}
	outcome := l.values[l.statusIndex:]
	outcome[0], outcome[1] = newString(record.Status), result
	if record.Error != "" { // a command's stderr may hold any bytes, and must not prevent the export
		outcome[2] = newString(strings.ToValidUTF8(strings.ReplaceAll(record.Error, "\x00", "\uFFFD"), "\uFFFD"))
	}
	if l.jobIndex >= 0 {
		l.values[l.jobIndex], l.values[l.jobIndex+1] = l.jobUID, gjson.Result{Type: gjson.Number, Raw: strconv.FormatInt(record.Row, 10)}
	}
	if l.hasResultFields {
		for name, value := range flattenResult(result) {
			if index, hasColumn := l.indexByName[name]; hasColumn {
				l.values[index] = gjson.Parse(formula.BorrowString(value))
			}
		}
	}
	return l.values
}

func newString(text string) gjson.Result {
	return gjson.Result{Type: gjson.String, Str: text, Raw: string(gjson.AppendJSONString(nil, text))}
}
