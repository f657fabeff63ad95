package sqltable

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"strconv"
)

// A session is one connection of a database/sql driver.
type session struct {
	pool *sql.DB
	conn *sql.Conn
	rows *sql.Rows // of the last statement
}

func newSession(ctx context.Context, pool *sql.DB) (*session, error) {
	conn, err := pool.Conn(ctx)
	if err != nil {
		_ = pool.Close()
		return nil, err
	}
	return &session{pool: pool, conn: conn}, nil
}

func (s *session) close() {
	if s.rows != nil {
		_ = s.rows.Close()
	}
	_ = s.conn.Close()
	_ = s.pool.Close()
}

// queryStrings returns the values of a query that has one column.
func (s *session) queryStrings(ctx context.Context, statement string, args ...any) (values []string, err error) {
	rows, err := s.conn.QueryContext(ctx, statement, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var value string
		if err := rows.Scan(&value); err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	return values, rows.Err()
}

// executeQuery opens s.rows. It prepares statement, because only MySQL's binary protocol sends floats at full precision.
func (s *session) executeQuery(ctx context.Context, statement string) ([]*sql.ColumnType, error) {
	if s.rows != nil {
		_ = s.rows.Close()
	}
	prepared, err := s.conn.PrepareContext(ctx, statement) // closed with the connection
	if err != nil {
		return nil, err
	}
	if s.rows, err = prepared.QueryContext(ctx); err != nil {
		return nil, err
	}
	return s.rows.ColumnTypes()
}

// newCursor returns a cursor over s.rows. selectEncoders returns a column's encoders
// for the values that the driver returns as strings and as byte slices.
func (s *session) newCursor(types []*sql.ColumnType, selectEncoders func(*sql.ColumnType) (encodeText, encodeBytes encoder)) cursor {
	c := &driverCursor{rows: s.rows, values: make([]driverValue, len(types))}
	for i, t := range types {
		c.values[i].encodeText, c.values[i].encodeBytes = selectEncoders(t)
		c.names, c.targets = append(c.names, t.Name()), append(c.targets, &c.values[i])
	}
	return c
}

type driverCursor struct {
	rows    *sql.Rows
	names   []string
	values  []driverValue
	targets []any
}

func (c *driverCursor) getColumnNames() []string { return c.names }

func (c *driverCursor) fetchRow() (bool, error) {
	if c.rows.Next() {
		return true, c.rows.Scan(c.targets...)
	}
	return false, c.rows.Err()
}

func (c *driverCursor) appendValue(dst []byte, columnIndex int) ([]byte, error) {
	return append(dst, c.values[columnIndex].json...), c.values[columnIndex].err
}

// A driverValue encodes a value in Scan, because the driver's bytes are valid only during that call.
type driverValue struct {
	encodeText, encodeBytes encoder
	json                    []byte
	err                     error
}

func (v *driverValue) Scan(value any) error {
	v.json, v.err = v.appendJSON(v.json[:0], value)
	return nil
}

func (v *driverValue) appendJSON(dst []byte, value driver.Value) ([]byte, error) {
	switch value := value.(type) {
	case nil:
		return append(dst, "null"...), nil
	case int64:
		return strconv.AppendInt(dst, value, 10), nil
	case float32:
		return appendFloat(dst, float64(value), 32), nil
	case float64:
		return appendFloat(dst, value, 64), nil
	case string:
		return v.encodeText(dst, []byte(value))
	case []byte:
		return v.encodeBytes(dst, value)
	}
	return nil, fmt.Errorf("a value of the type %T cannot be read; cast it to text in a --query", value)
}
