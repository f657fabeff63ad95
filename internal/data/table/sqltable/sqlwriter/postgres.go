package sqlwriter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/sluice/sluice/internal/data/schema"
	"github.com/sluice/sluice/internal/data/table/sqltable"
)

// postgres sends a batch as one text array for each column, and casts the elements on the server.
type postgres struct{}

const postgresColumnsQuery = `
	SELECT attname, attnotnull, atttypid::bigint, atttypmod FROM pg_attribute
	WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum`

const postgresIndexesQuery = `
	SELECT indexrelid::text, coalesce(attname, '')
	FROM pg_index CROSS JOIN generate_series(0, indnkeyatts - 1) AS key_index
	LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[key_index]
	WHERE indrelid = $1::regclass AND indisunique AND indisvalid AND indpred IS NULL`

func (postgres) describeTable(ctx context.Context, c *connection, name sqltable.TableName) (*tableInfo, error) {
	table := &tableInfo{}
	// Unlike a cast to regclass, this does not fail if the role lacks USAGE on the schema.
	err := c.queryRows(ctx, `
		SELECT nspname, relname, has_any_column_privilege(c.oid, 'INSERT'), coalesce(obj_description(c.oid, 'pg_class'), '') = $3
		FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
		WHERE relname = $2::name AND (nspname = $1::name OR $1::name = '' AND pg_table_is_visible(c.oid))`,
		[]any{name.Schema, name.Name, exportTableComment}, []any{&table.name.Schema, &table.name.Name, &table.canInsert, &table.isExportTable}, func() {})
	if err != nil || table.name.Name == "" {
		return nil, err
	}
	quotedName := c.dialect.QuoteTable(table.name)
	if table.columns, err = loadPostgresColumns(ctx, c, quotedName); err != nil {
		return nil, err
	}
	return table, table.loadUniqueIndexes(ctx, c, postgresIndexesQuery, quotedName)
}

func loadPostgresColumns(ctx context.Context, c *connection, quotedTableName string) (columns []*column, _ error) {
	type attribute struct {
		name      string
		isNotNull bool
		typeKey   postgresTypeKey
	}
	var row attribute
	var attributes []attribute
	targets := []any{&row.name, &row.isNotNull, &row.typeKey.oid, &row.typeKey.modifier}
	if err := c.queryRows(ctx, postgresColumnsQuery, []any{quotedTableName}, targets, func() { attributes = append(attributes, row) }); err != nil {
		return nil, err
	}
	loader := postgresTypeLoader{c, map[postgresTypeKey]*postgresType{}}
	for _, a := range attributes {
		columnType, err := loader.loadType(ctx, a.typeKey)
		if err != nil {
			return nil, err
		}
		columns = append(columns, columnType.buildColumn(a.name, a.isNotNull))
	}
	return columns, nil
}

var postgresTypes = map[schema.Type]string{
	schema.Integer: "bigint", schema.Number: "numeric", schema.Boolean: "boolean",
	schema.Date: "date", schema.Time: "time", schema.DateTime: "timestamptz", schema.Object: "jsonb", schema.Array: "jsonb",
}

func (postgres) formatColumnType(definition columnDefinition) string {
	return cmp.Or(postgresTypes[definition.valueType], "text")
}

// formatCreateTable omits IF NOT EXISTS, so that it never sets the comment of an existing table. Both statements run in one transaction.
func (postgres) formatCreateTable(quotedName, columnList, comment string) string {
	return fmt.Sprintf("CREATE TABLE %[1]s (%[2]s); COMMENT ON TABLE %[1]s IS '%[3]s'", quotedName, columnList, comment)
}

func (postgres) listAlterTypeStatements(quotedTable, quotedColumn, columnType string) []string {
	return []string{fmt.Sprintf("ALTER TABLE %s ALTER COLUMN %s TYPE %s", quotedTable, quotedColumn, columnType)}
}

func (postgres) truncateIdentifier(name string) string {
	return strings.ToValidUTF8(name[:min(len(name), maxNameBytes)], "")
}

// listBeginStatements does not set the time zone, because defaults and triggers depend on it.
func (postgres) listBeginStatements(_ *batch, failOnLock bool) []string {
	// A client that stalls in its transaction must not block its replacement.
	statement := "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '60s'"
	if failOnLock { // below the default deadlock_timeout, so that this transaction is the deadlock victim
		statement += "; SET LOCAL lock_timeout = '500ms'"
	}
	return []string{statement}
}

func (p postgres) formatInsert(b *batch, updatedColumns []*column) (string, []any) {
	relation, args := p.formatRelation(b)
	values := joinColumns(b.columns, ", ", func(i int, c *column) string { return c.formatValue(formatRelationColumn(i)) })
	return formatInsertInto(sqltable.Postgres, b) + "SELECT " + values + " FROM " + relation + formatOnConflict(sqltable.Postgres, b, updatedColumns), args
}

func (postgres) formatRelation(b *batch) (string, []any) {
	args := make([]any, len(b.columns))
	var literal []byte
	for i := range b.columns {
		literal = append(literal[:0], '{')
		for row := range b.countRows() {
			literal = append(appendArrayElement(literal, b.getRow(row)[i]), ',')
		}
		args[i] = string(append(literal[:len(literal)-1], '}'))
	}
	// If it knows an array's length, the planner scans the whole table for each batch until the table is very
	// large. A subquery hides the length, and so makes it use the index. Without one, it needs the length for a hash join.
	arrayFormat := "$%d::text[]"
	if b.keyIndex != "" {
		arrayFormat = "(SELECT $%d::text[])"
	}
	arrays := joinColumns(b.columns, ", ", func(i int, _ *column) string { return fmt.Sprintf(arrayFormat, i+1) })
	names := joinColumns(b.columns, ", ", func(i int, _ *column) string { return fmt.Sprint("c", i) })
	return "unnest(" + arrays + ") WITH ORDINALITY AS v(" + names + ", row_index)", args
}

// postgresTransientStates are prefixes of SQLSTATE codes.
var postgresTransientStates = []string{
	"08",    // connection exception
	"25006", // read-only transaction
	"25P03", // idle_in_transaction_session_timeout
	"40",    // serialization failure, deadlock
	"53",    // insufficient resources
	"55P03", // lock_timeout
	"57P",   // shutdown
	"58",    // I/O error
}

func (postgres) isPermanent(err error) bool {
	serverErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && !slices.ContainsFunc(postgresTransientStates, func(prefix string) bool { return strings.HasPrefix(serverErr.Code, prefix) })
}
