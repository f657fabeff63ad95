package sqlwriter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
	sqlitedriver "modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/sluice/sluice/internal/data/schema"
	"github.com/sluice/sluice/internal/data/table/sqltable"
)

type sqlite struct{}

// sqliteIndexesQuery adds the primary key, which has no index if it is the rowid.
const sqliteIndexesQuery = `
	SELECT list.name, coalesce(info.name, '') FROM pragma_index_list(?1) AS list, pragma_index_info(list.name) AS info
	WHERE list."unique" AND NOT list.partial
	UNION ALL SELECT 'PRIMARY KEY', name FROM pragma_table_info(?1) WHERE pk > 0`

func (sqlite) describeTable(ctx context.Context, c *connection, name sqltable.TableName) (*tableInfo, error) {
	table := &tableInfo{name: sqltable.TableName{Schema: "main"}, canInsert: true}
	var columnName, declaredType string
	var isNotNull bool
	err := c.queryRows(ctx, `SELECT t.name, c.name, upper(c.type), c."notnull" FROM pragma_table_list(?1) AS t, pragma_table_info(?1) AS c WHERE t.schema = ?2`,
		[]any{name.Name, cmp.Or(name.Schema, "main")}, []any{&table.name.Name, &columnName, &declaredType, &isNotNull}, func() {
			isJSON := strings.HasPrefix(declaredType, "JSON")
			table.columns = append(table.columns, &column{name: columnName, typeName: declaredType, isNotNull: isNotNull, isJSON: isJSON, bind: selectSQLiteBinder(declaredType)})
		})
	if err != nil || table.columns == nil {
		return nil, err
	}
	const commentQuery = "SELECT instr(sql, '/* " + exportTableComment + " */') > 0 FROM sqlite_schema WHERE type = 'table' AND name = ?"
	if err := c.queryRows(ctx, commentQuery, []any{table.name.Name}, []any{&table.isExportTable}, func() {}); err != nil {
		return nil, err
	}
	return table, table.loadUniqueIndexes(ctx, c, sqliteIndexesQuery, name.Name)
}

// selectSQLiteBinder follows the order of SQLite's rules for column affinity.
func selectSQLiteBinder(declaredType string) binder {
	containsAny := func(words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(declaredType, word) })
	}
	switch {
	case strings.HasPrefix(declaredType, "JSON"):
		return bindSQLiteJSON
	case containsAny("INT"):
		return newSQLiteNumberBinder(declaredType, parseMachineNumber)
	case containsAny("CHAR", "CLOB", "TEXT"):
		return bindText
	case containsAny("BLOB", "BINARY"):
		return bindSQLiteBlob
	case declaredType == "" || declaredType == "ANY":
		return bindSQLiteUntyped
	case containsAny("REAL", "FLOA", "DOUB"): //nolint:misspell // SQLite matches these prefixes
		return newSQLiteNumberBinder(declaredType, func(text string) (any, error) { return parseFloat(text, 64) })
	case declaredType == "NUMERIC": // the type that a Delivery creates for any number, quotients included
		return newSQLiteNumberBinder(declaredType, func(text string) (any, error) {
			if number, err := parseMachineNumber(text); err == nil {
				return number, nil
			}
			return parseFloat(text, 64)
		})
	}
	return newSQLiteNumberBinder(declaredType, parseMachineNumber)
}

var (
	// sqliteNumberPattern matches the text that a column with numeric affinity converts to a number.
	sqliteNumberPattern = regexp.MustCompile(`^[\s\v]*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?[\s\v]*$`)
	// sqliteNumericTypePattern matches the declared types that name a number. Others, such as STRING and UUID, have numeric affinity too.
	sqliteNumericTypePattern = regexp.MustCompile(`\b(U|TINY|SMALL|MEDIUM|BIG)?(INT(EGER|\d*)\b|NUM|DEC|REAL|FLOAT|DOUBLE|BOOL|MONEY|SERIAL)`)
)

// newSQLiteNumberBinder binds a column with numeric affinity. Unless declaredType names
// a number, it rejects text that the conversion to a number would change, such as 02134.
func newSQLiteNumberBinder(declaredType string, parseNumber func(text string) (any, error)) binder {
	isNumericType := sqliteNumericTypePattern.MatchString(declaredType)
	return func(value gjson.Result) (any, error) {
		if float, ok := parseNonFinite(value); ok && isNumericType && !math.IsNaN(float) { // SQLite stores NaN as NULL
			return float, nil
		}
		text := getNumberText(value)
		if value.Type != gjson.Number && !sqliteNumberPattern.MatchString(text) {
			return text, nil
		}
		number, err := parseNumber(strings.TrimSpace(text))
		if value.Type == gjson.String && !isNumericType {
			if storedText := formatSQLiteNumber(number, text); err != nil || storedText != text {
				return nil, fmt.Errorf("would be stored as the number %s, because the type %s has numeric affinity; declare the column as TEXT", storedText, declaredType)
			}
		}
		return number, err
	}
}

// formatSQLiteNumber returns number as it is read back. Unless it is an int64, it is the float nearest to text.
func formatSQLiteNumber(number any, text string) string {
	if integer, isInteger := number.(int64); isInteger {
		return strconv.FormatInt(integer, 10)
	}
	float, _ := strconv.ParseFloat(strings.TrimSpace(text), 64)
	return strconv.FormatFloat(float, 'f', -1, 64)
}

func bindSQLiteUntyped(value gjson.Result) (any, error) {
	if value.Type == gjson.Number || value.IsBool() {
		return parseMachineNumber(getNumberText(value))
	}
	return getText(value), nil
}

// bindSQLiteBlob binds base64 text as a blob, and any other value as in an untyped column.
func bindSQLiteBlob(value gjson.Result) (any, error) {
	if data, err := decodeBinary(value); err == nil && !strings.ContainsAny(value.Str, "\r\n") {
		return data, nil
	}
	return bindSQLiteUntyped(value)
}

// bindSQLiteJSON validates numbers, because a column that is declared as JSON has numeric affinity.
func bindSQLiteJSON(value gjson.Result) (any, error) {
	if value.Type == gjson.Number {
		return parseMachineNumber(value.Raw)
	}
	return value.Raw, nil
}

// sqliteTypes avoids "integer", which as a primary key is the rowid and can hold no other value.
var sqliteTypes = map[schema.Type]string{
	schema.Integer: "bigint", schema.Number: "numeric", schema.Boolean: "boolean", schema.Object: "json", schema.Array: "json",
}

func (sqlite) formatColumnType(definition columnDefinition) string {
	return cmp.Or(sqliteTypes[definition.valueType], "text")
}

// formatCreateTable puts the comment in the statement, which SQLite stores as written.
func (sqlite) formatCreateTable(quotedName, columnList, comment string) string {
	if comment != "" {
		columnList = "/* " + comment + " */ " + columnList
	}
	return fmt.Sprintf("CREATE TABLE IF NOT EXISTS %s (%s)", quotedName, columnList)
}

// listAlterTypeStatements replaces the column, because SQLite cannot alter a type. That fails for an indexed column.
func (sqlite) listAlterTypeStatements(quotedTable, quotedColumn, columnType string) []string {
	return []string{
		fmt.Sprintf("ALTER TABLE %s ADD COLUMN sluice_replacement %s", quotedTable, columnType),
		fmt.Sprintf("UPDATE %s SET sluice_replacement = %s", quotedTable, quotedColumn),
		fmt.Sprintf("ALTER TABLE %s DROP COLUMN %s", quotedTable, quotedColumn),
		fmt.Sprintf("ALTER TABLE %s RENAME COLUMN sluice_replacement TO %s", quotedTable, quotedColumn),
	}
}

func (sqlite) truncateIdentifier(name string) string { return name }

// listBeginStatements acquires the write lock immediately, so that the transaction waits for other writers instead of failing midway.
func (sqlite) listBeginStatements(*batch, bool) []string { return []string{"BEGIN IMMEDIATE"} }

func (sqlite) formatInsert(b *batch, updatedColumns []*column) (string, []any) {
	return formatInsertInto(sqltable.SQLite, b) + b.formatValuesClause() + formatOnConflict(sqltable.SQLite, b, updatedColumns), b.values
}

func (sqlite) formatRelation(b *batch) (string, []any) {
	columns := joinColumns(b.columns, ", ", func(i int, _ *column) string { return fmt.Sprintf("column%d AS c%d", i+1, i) })
	return "(SELECT row_number() OVER () AS row_index, " + columns + " FROM (" + b.formatValuesClause() + ")) AS v", b.values
}

var sqliteTransientErrors = []int{
	sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_INTERRUPT,
	sqlite3.SQLITE_IOERR, sqlite3.SQLITE_FULL, sqlite3.SQLITE_CANTOPEN,
}

func (sqlite) isPermanent(err error) bool {
	const primaryCodeMask = 0xff
	driverErr, ok := errors.AsType[*sqlitedriver.Error](err)
	return ok && !slices.Contains(sqliteTransientErrors, driverErr.Code()&primaryCodeMask)
}
