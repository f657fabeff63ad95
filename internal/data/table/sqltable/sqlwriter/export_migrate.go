package sqlwriter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/data/fieldpath"
	"github.com/sluice/sluice/internal/data/table/sqltable"
)

// sqliteNumberKinds are the kinds that a column with numeric affinity stores exactly.
const sqliteNumberKinds = integerKinds | floatKinds | kindString

// kindsByTypeName has the kinds that each scalar type which an Export creates can store.
// Any other type is text or was chosen by a user, and is never altered.
var kindsByTypeName = map[sqltable.Dialect]map[string]valueKinds{
	sqltable.Postgres: {"bigint": integerKinds, "numeric": numberKinds, "boolean": kindBoolean},
	sqltable.MySQL:    {"bigint": integerKinds, "bigint(20)": integerKinds, "double": floatKinds, "tinyint(1)": kindBoolean},
	sqltable.SQLite:   {"BIGINT": sqliteNumberKinds, "NUMERIC": sqliteNumberKinds, "BOOLEAN": sqliteNumberKinds | kindBoolean},
}

// migrateTable adds the missing columns of definitions to a table that an Export created, and widens
// the types that cannot store the surveyed values. It returns the table's new description.
func (s *fieldCollector) migrateTable(ctx context.Context, c *connection, table *tableInfo, definitions []columnDefinition) (*tableInfo, error) {
	quotedTable, columnNames := c.dialect.QuoteTable(table.name), listColumnNames(table.columns)
	resultColumnCount := len(slices.DeleteFunc(slices.Clone(columnNames), func(name string) bool { return !isResultFieldColumn(name) }))
	var statements []string
	for _, definition := range definitions {
		name := c.truncateIdentifier(definition.name)
		index, err := fieldpath.Match(columnNames, name)
		switch {
		case err == nil:
			widening, err := s.listWideningStatements(ctx, c, table, table.columns[index], definition)
			if err != nil {
				return nil, err
			}
			statements = append(statements, widening...)
		case !errors.Is(err, fieldpath.ErrMissing), definition.isKey: // matchColumns reports these
		case isResultFieldColumn(name) && resultColumnCount >= maxResultFields:
		default:
			if isResultFieldColumn(name) {
				resultColumnCount++
			}
			statements = append(statements, fmt.Sprintf("ALTER TABLE %s ADD COLUMN %s %s", quotedTable, c.dialect.QuoteIdentifier(name), c.formatColumnType(definition)))
		}
	}
	if len(statements) == 0 {
		return table, nil
	}
	err := c.runTransaction(ctx, &batch{}, false, func() error {
		for _, statement := range statements {
			if _, err := c.execStatement(ctx, statement); err != nil {
				return fmt.Errorf("cannot adapt the table %s to these records; alter it, or export to a new table: %s: %w", table.name, statement, err)
			}
		}
		return nil
	})
	migrated, describeErr := c.ensureTable(ctx, table.name, definitions, exportTableComment)
	if err != nil && describeErr == nil && len(migrated.columns) > len(table.columns) { // a concurrent export added a column first
		return s.migrateTable(ctx, c, migrated, definitions)
	}
	return migrated, cmp.Or(err, describeErr)
}

// listWideningStatements returns no statements if existing can store the surveyed values of definition's field.
func (s *fieldCollector) listWideningStatements(ctx context.Context, c *connection, table *tableInfo, existing *column, definition columnDefinition) ([]string, error) {
	newKinds := s.kindsByName[definition.name].coerced
	storedKinds, isCreatedType := kindsByTypeName[c.dialect][existing.typeName]
	if !isCreatedType || newKinds&^storedKinds == 0 {
		return nil, nil
	}
	quotedColumn := c.dialect.QuoteIdentifier(existing.name)
	if storedKinds == integerKinds {
		hasLargeInteger, err := c.hasRow(ctx, table, fmt.Sprintf("WHERE %s NOT BETWEEN -%[2]d AND %[2]d LIMIT 1", quotedColumn, int64(maxSmallInteger)))
		if err != nil {
			return nil, err
		}
		if !hasLargeInteger {
			storedKinds = kindSmallInteger
		}
	}
	kinds := storedKinds | newKinds
	if kinds&documentKinds != 0 { // every database can convert the stored values to text, but not to JSON
		kinds = kindString
	}
	columnType := c.formatColumnType(s.defineColumn(c, definition.name, definition.isKey, kinds))
	return c.listAlterTypeStatements(c.dialect.QuoteTable(table.name), quotedColumn, columnType), nil
}
