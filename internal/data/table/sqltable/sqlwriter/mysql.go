package sqlwriter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"
	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/data/schema"
	"github.com/sluice/sluice/internal/data/table/cell"
	"github.com/sluice/sluice/internal/data/table/sqltable"
)

// mySQL writes to MySQL and MariaDB.
type mySQL struct {
	isMariaDB bool
}

func (db *mySQL) initializeSession(ctx context.Context, c *connection) error {
	// Without these modes, the server truncates a value to fit its column, and replaces an AUTO_INCREMENT key of 0.
	// wait_timeout prevents a client that stalls in its transaction from blocking its replacement.
	if _, err := c.execStatement(ctx, "SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION', wait_timeout = 60, autocommit = 1"); err != nil {
		return err
	}
	return c.queryRows(ctx, "SELECT VERSION() LIKE '%MariaDB%'", nil, []any{&db.isMariaDB}, func() {})
}

const mySQLColumnsQuery = `
	SELECT table_schema, table_name, column_name, is_nullable = 'NO', data_type, column_type, coalesce(character_maximum_length, 0),
		coalesce(numeric_scale, -1), coalesce(datetime_precision, 0), coalesce(character_set_name, ''), coalesce(collation_name, '')
	FROM information_schema.columns WHERE table_schema = ? AND table_name = ? ORDER BY ordinal_position`

const mySQLIndexesQuery = `
	SELECT index_name, IF(sub_part IS NULL, coalesce(column_name, ''), '')
	FROM information_schema.statistics WHERE table_schema = ? AND table_name = ? AND non_unique = 0`

func (db *mySQL) describeTable(ctx context.Context, c *connection, name sqltable.TableName) (*tableInfo, error) {
	if name.Schema == "" {
		if err := c.queryRows(ctx, "SELECT DATABASE()", nil, []any{&name.Schema}, func() {}); err != nil {
			return nil, err
		}
	}
	args := []any{name.Schema, name.Name}
	var checks []string
	if db.isMariaDB { // its JSON is text with a check constraint
		var check string
		const query = "SELECT check_clause FROM information_schema.check_constraints WHERE constraint_schema = ? AND table_name = ?"
		if err := c.queryRows(ctx, query, args, []any{&check}, func() { checks = append(checks, check) }); err != nil {
			return nil, err
		}
	}
	table := &tableInfo{canInsert: true}
	var d mySQLColumnDescription
	targets := []any{&table.name.Schema, &table.name.Name, &d.name, &d.isNotNull, &d.dataType, &d.columnType, &d.maxLength, &d.scale, &d.fractionDigits, &d.characterSet, &d.collation}
	err := c.queryRows(ctx, mySQLColumnsQuery, args, targets, func() {
		d.hasJSONCheck = slices.Contains(checks, "json_valid("+c.dialect.QuoteIdentifier(d.name)+")")
		table.columns = append(table.columns, d.buildColumn())
	})
	if err != nil || table.columns == nil {
		return nil, err
	}
	const commentQuery = "SELECT table_comment = '" + exportTableComment + "' FROM information_schema.tables WHERE table_schema = ? AND table_name = ?"
	if err := c.queryRows(ctx, commentQuery, args, []any{&table.isExportTable}, func() {}); err != nil {
		return nil, err
	}
	return table, table.loadUniqueIndexes(ctx, c, mySQLIndexesQuery, args...)
}

// A mySQLColumnDescription is a row of mySQLColumnsQuery.
type mySQLColumnDescription struct {
	name                    string
	isNotNull, hasJSONCheck bool
	dataType                string // such as enum
	columnType              string // such as enum('a','b')
	maxLength               int64
	scale, fractionDigits   int // scale is -1 if there is none
	characterSet, collation string
}

func (d mySQLColumnDescription) buildColumn() *column {
	c := &column{name: d.name, typeName: d.columnType, isNotNull: d.isNotNull, bind: bindText}
	if d.collation != "" {
		c.keyFormat = "CONVERT(%[1]s USING " + d.characterSet + ") COLLATE " + d.collation
		c.ignoresTrailingSpaces = d.collation == d.characterSet+"_bin" && d.dataType == "varchar"
	}
	// Text would be compared with a number as a double, and stored in a BIT as its bytes.
	decimalCast := fmt.Sprintf("CAST(%%[1]s AS DECIMAL(65, %d))", max(d.scale, 0))
	switch d.dataType {
	case "tinyint", "smallint", "mediumint", "int", "bigint", "decimal":
		c.bind, c.keyFormat = newDecimalBinder(d.scale), decimalCast
	case "bit":
		c.bind, c.valueFormat = newDecimalBinder(0), decimalCast
	case "year":
		c.bind, c.valueFormat = bindYear, decimalCast
	case "float":
		c.bind = newMySQLFloatBinder(32, d.scale)
	case "double":
		c.bind = newMySQLFloatBinder(64, d.scale)
	case "date":
		c.bind = bindDate
	case "time":
		c.bind = newTimeBinder(d.fractionDigits, "")
	case "datetime", "timestamp":
		c.bind, c.needsUTCSession = newTimestampBinder(d.fractionDigits, ""), d.dataType == "timestamp"
	case "json":
		c.bind, c.isJSON = bindMachineJSON, true
	case "enum", "set":
		c.bind, c.isOpaque = newEnumBinder(d.columnType), true
	case "char", "varchar", "tinytext", "text", "mediumtext", "longtext":
		if c.bind, c.isJSON = newTextBinder(d.maxLength), d.hasJSONCheck; c.isJSON {
			c.bind = bindJSON
		}
	case "binary":
		c.bind, c.valueFormat = newBinaryBinder("", d.maxLength), "UNHEX(%[1]s)"
	case "varbinary", "tinyblob", "blob", "mediumblob", "longblob", "vector", "geometry", "point", "linestring", "polygon",
		"multipoint", "multilinestring", "multipolygon", "geomcollection", "geometrycollection":
		c.bind, c.valueFormat = newBinaryBinder("", 0), "UNHEX(%[1]s)"
	case "uuid":
		c.bind = bindUUID
	default:
		c.isOpaque = true
	}
	return c
}

// newMySQLFloatBinder also handles FLOAT(M,D), which rounds to D decimal places.
func newMySQLFloatBinder(bitSize, scale int) binder {
	bindFloat := newFloatBinder(bitSize)
	return func(value gjson.Result) (any, error) {
		if scale >= 0 {
			if _, err := formatDecimal(getNumberText(value), scale); err != nil {
				return nil, err
			}
		}
		return bindFloat(value)
	}
}

func bindYear(value gjson.Result) (any, error) {
	year, err := formatDecimal(getText(value), 0)
	if err == nil && year != "0" && len(year) != 4 { // the server would infer the century
		err = errors.New("is not a year with four digits")
	}
	return year, err
}

// newEnumBinder rejects a number that is not a member, which the server would interpret as a member's index.
func newEnumBinder(columnType string) binder {
	return func(value gjson.Result) (any, error) {
		text := getText(value)
		if _, err := formatDecimal(text, 0); err == nil && !strings.Contains(columnType, "'"+text+"'") {
			return nil, fmt.Errorf("is not a member of %s", columnType)
		}
		return text, nil
	}
}

var mySQLTypes = map[schema.Type]string{
	schema.Integer: "bigint", schema.Number: "decimal(65, 20)", schema.Boolean: "boolean",
	schema.Date: "date", schema.Time: "time(6)", schema.DateTime: "datetime(6)", schema.Object: "json", schema.Array: "json",
}

func (db *mySQL) formatColumnType(definition columnDefinition) string {
	columnType := mySQLTypes[definition.valueType]
	switch {
	case columnType == "" && definition.isKey && db.isMariaDB: // only these two collations distinguish "a", "A" and "a "
		return "varchar(255) COLLATE utf8mb4_nopad_bin"
	case columnType == "" && definition.isKey:
		return "varchar(255) COLLATE utf8mb4_0900_bin"
	case definition.isFloat:
		return "double"
	case definition.valueType == schema.Number && definition.scale >= 0:
		return fmt.Sprintf("decimal(65, %d)", min(definition.scale, 30))
	}
	return cmp.Or(columnType, "longtext")
}

func (*mySQL) formatCreateTable(quotedName, columnList, comment string) string {
	return fmt.Sprintf("CREATE TABLE IF NOT EXISTS %s (%s) ENGINE = InnoDB CHARACTER SET utf8mb4 COMMENT '%s'", quotedName, columnList, comment)
}

func (*mySQL) listAlterTypeStatements(quotedTable, quotedColumn, columnType string) []string {
	return []string{fmt.Sprintf("ALTER TABLE %s MODIFY %s %s", quotedTable, quotedColumn, columnType)}
}

func (*mySQL) truncateIdentifier(name string) string {
	return strings.TrimRight(fmt.Sprintf("%.64s", name), " ")
}

// listBeginStatements sets the time zone only for a TIMESTAMP column, because defaults and triggers depend on it.
func (*mySQL) listBeginStatements(b *batch, failOnLock bool) (statements []string) {
	if slices.ContainsFunc(b.columns, func(c *column) bool { return c.needsUTCSession }) {
		statements = append(statements, "SET SESSION time_zone = '+00:00'")
	}
	if failOnLock {
		statements = append(statements, "SET SESSION innodb_lock_wait_timeout = 1")
	}
	return append(statements, "BEGIN")
}

// formatInsert guards ON DUPLICATE KEY UPDATE, which fires on any unique index. If the existing row
// has another key, the statement fails by evaluating a subquery of two rows: see mySQLOtherKeyError.
func (*mySQL) formatInsert(b *batch, updatedColumns []*column) (string, []any) {
	statement := formatInsertInto(sqltable.MySQL, b) + b.formatValuesClause()
	if b.keyLength == 0 {
		return statement, b.values
	}
	quote := sqltable.MySQL.QuoteIdentifier
	isSameKey := joinColumns(b.getKeyColumns(), " AND ", func(_ int, c *column) string {
		if c.ignoresTrailingSpaces {
			return fmt.Sprintf("CAST(%[1]s AS BINARY) <=> CAST(VALUES(%[1]s) AS BINARY)", quote(c.name))
		}
		return fmt.Sprintf("%[1]s <=> VALUES(%[1]s)", quote(c.name))
	})
	statement += fmt.Sprintf(" ON DUPLICATE KEY UPDATE %[1]s = IF(IF(%[2]s, 1, (SELECT 1 UNION ALL SELECT 2)), %[1]s, %[1]s)", quote(b.columns[0].name), isSameKey)
	for _, c := range updatedColumns {
		statement += fmt.Sprintf(", %[1]s = VALUES(%[1]s)", quote(c.name))
	}
	return statement, b.values
}

// mySQLOtherKeyError is ER_SUBQUERY_NO_1_ROW.
var mySQLOtherKeyError = &mysql.MySQLError{Number: 1242}

func (*mySQL) formatRelation(b *batch) (string, []any) {
	rows := []byte{'['}
	for index := range b.countRows() {
		separator := byte('[')
		for _, parameter := range b.getRow(index) {
			if text, isText := parameter.(string); isText {
				rows = cell.AppendString(append(rows, separator), []byte(text))
			} else {
				rows = append(append(rows, separator), "null"...)
			}
			separator = ','
		}
		rows = append(rows, "],"...)
	}
	columns := joinColumns(b.columns, ", ", func(i int, _ *column) string {
		return fmt.Sprintf("c%[1]d longtext CHARACTER SET utf8mb4 PATH '$[%[1]d]'", i)
	})
	return "JSON_TABLE(?, '$[*]' COLUMNS (row_index FOR ORDINALITY, " + columns + ")) AS v", []any{string(append(rows[:len(rows)-1], ']'))}
}

var mySQLTransientErrors = []uint16{
	1021, 1114, // disk full, table full
	1047, 1053, 1317, 1927, 4031, // node not ready, shutdown, query or connection killed, idle timeout
	1205, 1213, // lock wait timeout, deadlock
	1290, 1792, 1836, // read-only server or transaction
}

func (*mySQL) isPermanent(err error) bool {
	serverErr, ok := errors.AsType[*mysql.MySQLError](err)
	return ok && !slices.Contains(mySQLTransientErrors, serverErr.Number) || errors.Is(err, mysql.ErrPktTooLarge)
}
