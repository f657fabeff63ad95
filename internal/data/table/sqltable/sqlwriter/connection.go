// Package sqlwriter writes JSON records to tables of PostgreSQL, MySQL, MariaDB and SQLite.
//
//   - A Delivery inserts or upserts a flow's rows exactly once.
//   - An Export writes a job's records with their outcomes.
//   - An Update sets columns of existing rows from a job's results.
//
// All three bind a value by the type of its column, as the inverse of how package
// sqltable reads that type, and reject a value that the column would alter.
package sqlwriter

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/sluice/sluice/internal/data/table/sqltable"
)

// ErrUnavailable wraps a transient error, after which the same write may succeed
// later: the database is unreachable, read-only or out of space, or another client holds a lock.
var ErrUnavailable = errors.New("the database is not available")

// A backend implements the operations that differ between dialects.
type backend interface {
	// describeTable returns nil if the table does not exist.
	describeTable(ctx context.Context, c *connection, name sqltable.TableName) (*tableInfo, error)
	formatColumnType(definition columnDefinition) string
	// formatCreateTable returns a statement that creates a table with a comment, unless the table exists.
	formatCreateTable(quotedName, columnList, comment string) string
	// listAlterTypeStatements returns the statements that change a column's type and keep its values.
	listAlterTypeStatements(quotedTable, quotedColumn, columnType string) []string
	// truncateIdentifier truncates name to the database's limit for a column name.
	truncateIdentifier(name string) string
	// listBeginStatements returns the statements that start a transaction which writes a batch's columns.
	// With failOnLock, the transaction has a short timeout for row locks.
	listBeginStatements(b *batch, failOnLock bool) []string
	// formatInsert returns an INSERT of the batch. With a key, it sets updatedColumns of an existing row.
	formatInsert(b *batch, updatedColumns []*column) (statement string, args []any)
	// formatRelation returns the batch as the relation v, with the columns c0, c1, … and row_index, from 1.
	formatRelation(b *batch) (relation string, args []any)
	// isPermanent reports whether the server rejected a statement with an error that a retry cannot resolve.
	isPermanent(err error) bool
}

// A connection is one session with a database. It keeps no session state in
// PostgreSQL, where a pooler may run each transaction on another server connection.
type connection struct {
	backend
	dialect sqltable.Dialect
	pool    *sql.DB
	conn    *sql.Conn

	preparedText string // the last batch statement, which full batches reuse
	prepared     *sql.Stmt
}

func openConnection(ctx context.Context, url string) (*connection, error) {
	pool, dialect, err := sqltable.OpenWritable(ctx, url)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	c := &connection{dialect: dialect, pool: pool}
	if c.conn, err = pool.Conn(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("%w: %w", ErrUnavailable, err), pool.Close())
	}
	switch dialect {
	case sqltable.Postgres:
		c.backend = postgres{}
	case sqltable.SQLite:
		c.backend = sqlite{}
	case sqltable.MySQL:
		db := &mySQL{}
		c.backend = db
		if err := db.initializeSession(ctx, c); err != nil {
			c.close()
			return nil, err
		}
	}
	return c, nil
}

func (c *connection) close() {
	if c.prepared != nil {
		_ = c.prepared.Close()
	}
	_ = c.conn.Close()
	_ = c.pool.Close()
}

// classifyError wraps ErrUnavailable around any driver error that is not permanent.
func (c *connection) classifyError(ctx context.Context, err error) error {
	switch {
	case err == nil || c.isPermanent(err):
		return err
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

// execStatement returns the number of rows that the statement matched.
func (c *connection) execStatement(ctx context.Context, statement string, args ...any) (rowCount int64, err error) {
	var result sql.Result
	if c.dialect == sqltable.Postgres || len(args) == 0 {
		result, err = c.conn.ExecContext(ctx, statement, args...)
	} else if err = c.prepareStatement(ctx, statement); err == nil {
		result, err = c.prepared.ExecContext(ctx, args...)
	}
	if err == nil {
		rowCount, err = result.RowsAffected()
	}
	return rowCount, c.classifyError(ctx, err)
}

func (c *connection) prepareStatement(ctx context.Context, statement string) error {
	if statement == c.preparedText {
		return nil
	}
	prepared, err := c.conn.PrepareContext(ctx, statement)
	if err != nil {
		return err
	}
	if c.prepared != nil {
		_ = c.prepared.Close()
	}
	c.preparedText, c.prepared = statement, prepared
	return nil
}

// queryRows scans each row of a query into targets, and then calls visit.
func (c *connection) queryRows(ctx context.Context, query string, args, targets []any, visit func()) error {
	rows, err := c.conn.QueryContext(ctx, query, args...)
	if err != nil {
		return c.classifyError(ctx, err)
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		visit()
	}
	return c.classifyError(ctx, rows.Err())
}

// hasRow reports whether a query of table with the given trailing clauses returns a row. The clauses must limit it to one.
func (c *connection) hasRow(ctx context.Context, table *tableInfo, clauses string, args ...any) (found bool, err error) {
	err = c.queryRows(ctx, "SELECT 1 FROM "+c.dialect.QuoteTable(table.name)+" "+clauses, args, []any{new(int)}, func() { found = true })
	return found, err
}

// errRollback makes runTransaction roll back and succeed.
var errRollback = errors.New("roll back")

// runTransaction calls write in a transaction, and commits unless it fails. The other parameters are those of listBeginStatements.
func (c *connection) runTransaction(ctx context.Context, b *batch, failOnLock bool, write func() error) (err error) {
	for _, statement := range c.listBeginStatements(b, failOnLock) {
		if err == nil {
			_, err = c.execStatement(ctx, statement)
		}
	}
	if err == nil {
		err = write()
	}
	if err == nil {
		_, err = c.execStatement(ctx, "COMMIT")
	}
	if err != nil {
		_, _ = c.execStatement(ctx, "ROLLBACK") // if this fails, closing the connection rolls back
	}
	if errors.Is(err, errRollback) {
		return nil
	}
	return err
}
