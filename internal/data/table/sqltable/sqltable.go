// Package sqltable reads a table or a query of PostgreSQL, MySQL, MariaDB or
// SQLite as a stream of records. docs/databases.md lists the type mappings.
//
// Package sqlwriter writes to the same databases.
//
// No error includes a URL, which may contain a password.
package sqltable

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/data/fieldpath"
	"github.com/sluice/sluice/internal/data/formula"
	"github.com/sluice/sluice/internal/data/schema"
	"github.com/sluice/sluice/internal/data/table"
)

const connectTimeout = 10 * time.Second

// QuerySourceName is the name of the source of a job that was read from a query.
const QuerySourceName = "query"

// Options select the rows to read. Set either Table or Query.
type Options struct {
	Table  string // a table or a view, read in the order of its primary key
	Query  string
	Limit  int64          // maximum number of rows, invalid ones included; 0 means no limit
	Schema *schema.Schema // converts and validates the columns that it names
}

// Name returns the source's name in messages and jobs.
func (o Options) Name() string {
	if o.Query != "" {
		return QuerySourceName
	}
	return o.Table
}

// A database is one read-only connection.
type database interface {
	getDialect() Dialect
	getName(ctx context.Context) (string, error)
	listRelations(ctx context.Context) ([]relation, error)
	getPrimaryKey(ctx context.Context, r relation) (columns []string, err error)
	// openCursor executes statement. source is the table that it scans, or nil for a user's query.
	openCursor(ctx context.Context, statement string, source *relation) (cursor, error)
	close()
}

// A relation is a table or a view.
type relation struct {
	name  string // without its schema, if that is the default
	table TableName
}

// A cursor iterates over a statement's rows.
type cursor interface {
	getColumnNames() []string
	fetchRow() (hasRow bool, err error)
	// appendValue appends a column of the current row as JSON.
	appendValue(dst []byte, columnIndex int) ([]byte, error)
}

// Open returns a reader of the database at url. Cancelling ctx stops it. A row's Line is its 1-based number.
func Open(ctx context.Context, url string, options Options) (table.Reader, error) {
	if options.Limit < 0 {
		return nil, errors.New("--limit cannot be negative")
	}
	ctx, cancel := context.WithCancel(ctx)
	db, err := connectDatabase(ctx, url)
	if err != nil {
		cancel()
		return nil, err
	}
	r := &reader{options: options, closeConnection: func() {
		cancel() // before close, so that the driver does not drain the remaining rows
		db.close()
	}}
	if r.cursor, err = openSourceCursor(ctx, db, options); err == nil {
		err = r.selectColumns()
	}
	if err != nil {
		r.closeConnection()
		return nil, err
	}
	return r, nil
}

// CheckTables returns an error if one of names matches no table, or if two match the same one.
func CheckTables(ctx context.Context, url string, names ...string) error {
	db, err := connectDatabase(ctx, url)
	if err != nil {
		return err
	}
	defer db.close()
	isSeen := map[relation]bool{}
	for _, name := range names {
		r, err := findRelation(ctx, db, name)
		if err != nil {
			return err
		}
		if isSeen[r] {
			return fmt.Errorf("the table %s is specified twice", r.name)
		}
		isSeen[r] = true
	}
	return nil
}

func openSourceCursor(ctx context.Context, db database, options Options) (c cursor, err error) {
	if options.Query != "" {
		if c, err = db.openCursor(ctx, options.Query, nil); err != nil {
			return nil, fmt.Errorf("the query failed: %w", err)
		}
		return c, nil
	}
	source, err := findRelation(ctx, db, options.Table)
	if err != nil {
		return nil, err
	}
	key, err := db.getPrimaryKey(ctx, source)
	if err == nil {
		statement := "SELECT * FROM " + db.getDialect().QuoteTable(source.table)
		if len(key) > 0 { // resuming a run requires a deterministic row order
			statement += " ORDER BY " + db.getDialect().QuoteIdentifiers(key)
		}
		if options.Limit > 0 {
			statement += fmt.Sprint(" LIMIT ", options.Limit)
		}
		c, err = db.openCursor(ctx, statement, &source)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the table %s: %w", source.name, err)
	}
	return c, nil
}

// findRelation resolves name against the catalog, so that it is never interpreted as SQL.
func findRelation(ctx context.Context, db database, name string) (relation, error) {
	tables, err := db.listRelations(ctx)
	if err != nil {
		return relation{}, fmt.Errorf("cannot list the tables: %w", err)
	}
	return matchRelation(tables, name)
}

func matchRelation(tables []relation, name string) (relation, error) {
	var names, qualifiedNames []string
	for _, r := range tables {
		names, qualifiedNames = append(names, r.name), append(qualifiedNames, r.table.String())
	}
	if name == "" {
		return relation{}, fmt.Errorf("specify --table or --query (the database has %s)", formatTableList(names))
	}
	index, err := fieldpath.Match(names, name)
	if errors.Is(err, fieldpath.ErrMissing) {
		index, err = fieldpath.Match(qualifiedNames, name)
	}
	if errors.Is(err, fieldpath.ErrMissing) {
		err = fmt.Errorf("no table %s (the database has %s)", formula.Quote(name), formatTableList(names))
	}
	if err != nil {
		return relation{}, err
	}
	return tables[index], nil
}

func formatTableList(names []string) string {
	if len(names) == 0 {
		return "no tables visible to this user"
	}
	return formula.FormatNames(names)
}
