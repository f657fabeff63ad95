package sqlwriter

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/data/fieldpath"
	"github.com/sluice/sluice/internal/data/formula"
	"github.com/sluice/sluice/internal/data/schema"
	"github.com/sluice/sluice/internal/data/table/sqltable"
)

// A tableInfo describes an existing table or view.
type tableInfo struct {
	name          sqltable.TableName // with its schema
	columns       []*column
	uniqueIndexes map[string][]string // the columns of each; "" represents an expression or a prefix
	isExportTable bool                // an Export created it: it has exportTableComment
	canInsert     bool                // false if the role is known to lack the privilege
}

// A column describes how values are bound to one column of a table.
type column struct {
	name     string
	typeName string // as the catalog reports it
	bind     binder
	// valueFormat converts a parameter, %[1]s, to an SQL value for the column.
	valueFormat string
	// keyFormat is valueFormat for a comparison with the column, if that differs.
	keyFormat string
	isJSON    bool
	isNotNull bool
	// keepsJSONNull makes a text column store the JSON value null as "null", not as SQL NULL.
	keepsJSONNull bool
	// isOpaque means that a value may be read back in a different format than it was written in.
	isOpaque bool
	// needsUTCSession is set for MySQL's TIMESTAMP, which accepts no offset.
	needsUTCSession bool
	// ignoresTrailingSpaces is set for a MySQL collation that compares bytes, except for trailing spaces.
	ignoresTrailingSpaces bool
}

// A columnDefinition is a column of a table that Sluice creates.
type columnDefinition struct {
	name      string
	valueType schema.Type
	scale     int  // decimal places of a Number, or -1 for any
	isFloat   bool // a Number that a 64-bit float stores exactly
	isKey     bool
}

func listColumnNames(columns []*column) []string {
	names := make([]string, len(columns))
	for i, c := range columns {
		names[i] = c.name
	}
	return names
}

// findColumns returns the column for each field name. It fails if two fields match the same column.
func (c *connection) findColumns(table *tableInfo, fieldNames []string) ([]*column, error) {
	names := listColumnNames(table.columns)
	columns := make([]*column, len(fieldNames))
	for i, fieldName := range fieldNames {
		index, err := fieldpath.Match(names, c.truncateIdentifier(fieldName))
		if errors.Is(err, fieldpath.ErrMissing) {
			err = fmt.Errorf("the table %s has no column %s (it has %s)", table.name, formula.Quote(fieldName), formula.FormatNames(names))
		}
		if err != nil {
			return nil, err
		}
		if other := slices.Index(columns, table.columns[index]); other >= 0 {
			return nil, newSameColumnError(fieldNames[other], fieldName, names[index])
		}
		columns[i] = table.columns[index]
	}
	return columns, nil
}

func newSameColumnError(firstField, secondField, columnName string) error {
	return fmt.Errorf("the fields %q and %q would both be written to the column %q; rename or remove one", firstField, secondField, columnName)
}

// findUniqueIndex returns the name of the widest unique index that has only columns of key, or "".
func (t *tableInfo) findUniqueIndex(key []*column) (indexName string) {
	keyNames := listColumnNames(key)
	for _, name := range slices.Sorted(maps.Keys(t.uniqueIndexes)) {
		columns := t.uniqueIndexes[name]
		hasOtherColumn := slices.ContainsFunc(columns, func(column string) bool { return !slices.Contains(keyNames, column) })
		if !hasOtherColumn && len(columns) > len(t.uniqueIndexes[indexName]) {
			indexName = name
		}
	}
	return indexName
}

// loadUniqueIndexes runs a query that returns the name of an index and of one of its columns in each row.
func (t *tableInfo) loadUniqueIndexes(ctx context.Context, c *connection, query string, args ...any) error {
	t.uniqueIndexes = map[string][]string{}
	var indexName, columnName string
	return c.queryRows(ctx, query, args, []any{&indexName, &columnName}, func() {
		t.uniqueIndexes[indexName] = append(t.uniqueIndexes[indexName], columnName)
	})
}

// ensureTable describes a table, and first creates it if it does not exist. comment may be empty, and needs no escaping.
// It must run outside a transaction, which CREATE would commit in MySQL.
func (c *connection) ensureTable(ctx context.Context, name sqltable.TableName, columns []columnDefinition, comment string) (*tableInfo, error) {
	table, err := c.describeTable(ctx, c, name)
	if table != nil || err != nil {
		return table, err
	}
	var definitions, key []string
	fieldByColumn := map[string]string{}
	for _, definition := range columns {
		columnName := c.truncateIdentifier(definition.name)
		if other, exists := fieldByColumn[columnName]; exists {
			return nil, newSameColumnError(other, definition.name, columnName)
		}
		fieldByColumn[columnName] = definition.name
		definitions = append(definitions, c.dialect.QuoteIdentifier(columnName)+" "+c.formatColumnType(definition))
		if definition.isKey {
			key = append(key, columnName)
		}
	}
	if len(key) > 0 {
		definitions = append(definitions, "PRIMARY KEY ("+c.dialect.QuoteIdentifiers(key)+")")
	}
	// A concurrent CREATE can make this one fail, so its error is returned only if the table is still missing.
	_, createErr := c.execStatement(ctx, c.formatCreateTable(c.dialect.QuoteTable(name), strings.Join(definitions, ", "), comment))
	if table, err = c.describeTable(ctx, c, name); table != nil || err != nil {
		return table, err
	}
	if createErr == nil {
		createErr = errors.New("it exists, but this user cannot see its columns")
	}
	return nil, fmt.Errorf("cannot create the table %s: %w", name, createErr)
}
