package sqltable

import (
	"context"
	"encoding/hex"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/sluice/sluice/internal/data/schema"
)

// postgresSessionSetup fixes the text format of values, and disables synchronized scans, which
// make row order nondeterministic. It keeps the time zone, on which a query's results depend.
// The consumer determines the duration of a read, so it disables the timeouts that the URL did not set.
const postgresSessionSetup = `BEGIN READ ONLY;
	SET LOCAL client_encoding = UTF8; SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = iso_8601;
	SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = hex; SET LOCAL synchronize_seqscans = off;
	SELECT set_config(name, '0', true) FROM pg_settings
	WHERE name IN ('statement_timeout', 'transaction_timeout') AND source <> 'client'`

type postgres struct{ conn *pgconn.PgConn }

func connectPostgres(ctx context.Context, url string) (database, error) {
	config, err := parsePostgresConfig(url)
	if err != nil {
		return nil, err
	}
	conn, err := pgconn.ConnectConfig(ctx, &config.Config)
	if err != nil {
		return nil, err
	}
	db := postgres{conn}
	if err := conn.Exec(ctx, postgresSessionSetup).Close(); err != nil {
		db.close()
		return nil, err
	}
	return db, nil
}

func (postgres) getDialect() Dialect { return Postgres }

func (db postgres) getName(ctx context.Context) (string, error) {
	result := db.conn.ExecParams(ctx, "SELECT current_database()", nil, nil, nil, nil).Read() // a pooler's URL may have an alias
	if result.Err != nil {
		return "", result.Err
	}
	return string(result.Rows[0][0]), nil
}

func (db postgres) close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = db.conn.Close(ctx)
}

func (db postgres) listRelations(ctx context.Context) (tables []relation, _ error) {
	result := db.conn.ExecParams(ctx, `
		SELECT CASE WHEN pg_table_is_visible(c.oid) THEN relname::text ELSE nspname || '.' || relname END,
			nspname, relname
		FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
		WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname <> 'information_schema' AND nspname !~ '^pg_'
		ORDER BY NOT pg_table_is_visible(c.oid), 1`, nil, nil, nil, nil).Read()
	for _, row := range result.Rows {
		tables = append(tables, relation{name: string(row[0]), table: TableName{string(row[1]), string(row[2])}})
	}
	return tables, result.Err
}

func (db postgres) getPrimaryKey(ctx context.Context, r relation) (columns []string, _ error) {
	result := db.conn.ExecParams(ctx, `
		SELECT attname
		FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY (conkey)
		WHERE conrelid = $1::regclass AND contype = 'p'
		ORDER BY array_position(conkey, attnum)`, [][]byte{[]byte(Postgres.QuoteTable(r.table))}, nil, nil, nil).Read()
	for _, row := range result.Rows {
		columns = append(columns, string(row[0]))
	}
	return columns, result.Err
}

func (db postgres) openCursor(ctx context.Context, statement string, _ *relation) (cursor, error) {
	c := &postgresCursor{rows: db.conn.ExecParams(ctx, statement, nil, nil, nil, nil)}
	if len(c.rows.FieldDescriptions()) == 0 {
		_, err := c.rows.Close()
		return c, err
	}
	types := pgtype.NewMap()
	for _, f := range c.rows.FieldDescriptions() {
		c.names, c.encoders = append(c.names, f.Name), append(c.encoders, selectPostgresEncoder(types, f.DataTypeOID))
	}
	return c, nil
}

type postgresCursor struct {
	rows     *pgconn.ResultReader
	names    []string
	encoders []encoder
}

func (c *postgresCursor) getColumnNames() []string { return c.names }

func (c *postgresCursor) fetchRow() (bool, error) {
	if c.rows.NextRow() {
		return true, nil
	}
	_, err := c.rows.Close()
	return false, err
}

func (c *postgresCursor) appendValue(dst []byte, columnIndex int) ([]byte, error) {
	value := c.rows.Values()[columnIndex]
	if value == nil {
		return append(dst, "null"...), nil
	}
	return c.encoders[columnIndex](dst, value)
}

func selectPostgresEncoder(types *pgtype.Map, oid uint32) encoder {
	switch oid {
	case pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.OIDOID, pgtype.Float4OID, pgtype.Float8OID, pgtype.NumericOID:
		return appendNumber
	case pgtype.BoolOID:
		return func(dst, text []byte) ([]byte, error) { return strconv.AppendBool(dst, string(text) == "t"), nil }
	case pgtype.JSONOID, pgtype.JSONBOID:
		return appendJSON
	case pgtype.ByteaOID:
		return appendBytea
	case pgtype.TimestampOID:
		return newTimestampEncoder("")
	case pgtype.TimestamptzOID:
		return appendTimestampTZ
	}
	// Only an array of boxes uses semicolons as delimiters, which pgtype cannot parse.
	if t, isKnown := types.TypeForOID(oid); isKnown && oid != pgtype.BoxArrayOID {
		if array, ok := t.Codec.(*pgtype.ArrayCodec); ok {
			return newArrayEncoder(types, array.ElementType.OID)
		}
	}
	return appendText
}

func appendBytea(dst, text []byte) ([]byte, error) {
	data, err := hex.AppendDecode(nil, text[min(len(text), len(`\x`)):])
	if err != nil {
		return nil, err
	}
	return appendBinary(dst, data)
}

// appendTimestampTZ appends a timestamptz in UTC, regardless of the session's time zone.
func appendTimestampTZ(dst, text []byte) ([]byte, error) {
	for _, layout := range []string{time.DateTime + "-07", time.DateTime + "-07:00", time.DateTime + "-07:00:00"} {
		if t, err := time.Parse(layout, string(text)); err == nil {
			return append(t.UTC().AppendFormat(append(dst, '"'), time.RFC3339Nano), '"'), nil
		}
	}
	return appendText(dst, text)
}

func newArrayEncoder(types *pgtype.Map, elementOID uint32) encoder {
	e := arrayFormatter{encodeElement: selectPostgresEncoder(types, elementOID), isJSON: elementOID == pgtype.JSONOID || elementOID == pgtype.JSONBOID}
	return func(dst, text []byte) ([]byte, error) {
		var array pgtype.Array[pgtype.Text]
		if err := types.Scan(pgtype.TextArrayOID, pgtype.TextFormatCode, text, &array); err != nil {
			return nil, err
		}
		return e.appendArray(dst, array.Elements, array.Dims)
	}
}

// An arrayFormatter formats a PostgreSQL array as nested JSON arrays.
type arrayFormatter struct {
	encodeElement encoder
	isJSON        bool // an element can be an array itself, so schema.ValueMarker follows each inner dimension
}

func (f arrayFormatter) appendArray(dst []byte, elements []pgtype.Text, dimensions []pgtype.ArrayDimension) (_ []byte, err error) {
	switch {
	case len(elements) == 0:
		return append(dst, "[]"...), nil
	case len(dimensions) == 0 && !elements[0].Valid:
		return append(dst, "null"...), nil
	case len(dimensions) == 0:
		return f.encodeElement(dst, []byte(elements[0].String))
	}
	separator := byte('[')
	for subarray := range slices.Chunk(elements, len(elements)/int(dimensions[0].Length)) {
		if dst, err = f.appendArray(append(dst, separator), subarray, dimensions[1:]); err != nil {
			return nil, err
		}
		if f.isJSON && len(dimensions) > 1 {
			dst = append(dst, schema.ValueMarker)
		}
		separator = ','
	}
	return append(dst, ']'), nil
}
