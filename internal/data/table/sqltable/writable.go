package sqltable

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
)

// OpenWritable opens a read-write connection pool. url has the same format as for Open.
// It creates the file of a sqlite: URL if that is missing.
func OpenWritable(ctx context.Context, url string) (pool *sql.DB, _ Dialect, _ error) {
	parsed, err := parseLocation(url)
	if err != nil {
		return nil, 0, err
	}
	switch parsed.dialect {
	case Postgres:
		pool, err = openPostgresPool(parsed.urlOrPath)
	case MySQL:
		pool, err = openMySQLPool(parsed.url, nil)
	case SQLite:
		pool, err = openSQLitePool(parsed.urlOrPath, "_pragma=busy_timeout(60000)&_pragma=foreign_keys(1)")
	}
	if err != nil {
		return nil, 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if err := pool.PingContext(ctx); err != nil {
		return nil, 0, errors.Join(fmt.Errorf("cannot connect: %w", err), pool.Close())
	}
	return pool, parsed.dialect, nil
}

func openPostgresPool(url string) (*sql.DB, error) {
	config, err := parsePostgresConfig(url)
	if err != nil {
		return nil, err
	}
	// A named prepared statement would persist on a pooler's server connection, and collide with the next client's.
	config.DefaultQueryExecMode = pgx.QueryExecModeExec
	return stdlib.OpenDB(*config), nil
}
