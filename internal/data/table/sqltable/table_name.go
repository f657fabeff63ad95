package sqltable

import (
	"context"
	"strings"
)

// A TableName identifies a table or a view in its exact letter case.
type TableName struct {
	Schema string // a database in MySQL; empty for the connection's default
	Name   string
}

// ParseTableName splits NAME or SCHEMA.NAME.
func ParseTableName(text string) TableName {
	if schema, name, isQualified := strings.Cut(text, "."); isQualified {
		return TableName{schema, name}
	}
	return TableName{Name: text}
}

func (n TableName) String() string {
	if n.Schema == "" {
		return n.Name
	}
	return n.Schema + "." + n.Name
}

// QuoteIdentifier returns name as a quoted SQL identifier.
func (d Dialect) QuoteIdentifier(name string) string {
	quote := `"`
	if d == MySQL {
		quote = "`"
	}
	return quote + strings.ReplaceAll(name, quote, quote+quote) + quote
}

// QuoteIdentifiers returns names as a comma-separated list of quoted identifiers.
func (d Dialect) QuoteIdentifiers(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = d.QuoteIdentifier(name)
	}
	return strings.Join(quoted, ", ")
}

// QuoteTable returns the quoted name of table, qualified by its schema if it has one.
func (d Dialect) QuoteTable(table TableName) string {
	if table.Schema == "" {
		return d.QuoteIdentifier(table.Name)
	}
	return d.QuoteIdentifier(table.Schema) + "." + d.QuoteIdentifier(table.Name)
}

// FindTable returns the table that Open reads for Options.Table, with its schema.
func FindTable(ctx context.Context, url, name string) (TableName, error) {
	db, err := connectDatabase(ctx, url)
	if err != nil {
		return TableName{}, err
	}
	defer db.close()
	found, err := findRelation(ctx, db, name)
	return found.table, err
}

// FindTables is FindTable for several names. It omits those that match no table, or more than one.
func FindTables(ctx context.Context, url string, names []string) (map[string]TableName, error) {
	db, err := connectDatabase(ctx, url)
	if err != nil {
		return nil, err
	}
	defer db.close()
	relations, err := db.listRelations(ctx)
	tableByName := map[string]TableName{}
	for _, name := range names {
		if found, err := matchRelation(relations, name); err == nil {
			tableByName[name] = found.table
		}
	}
	return tableByName, err
}

// GetDatabaseName returns the name of the database at url, or the base name of an SQLite file. It
// omits the server and the directory, so that a replica or another mount of the file has the same name.
func GetDatabaseName(ctx context.Context, url string) (string, error) {
	db, err := connectDatabase(ctx, url)
	if err != nil {
		return "", err
	}
	defer db.close()
	return db.getName(ctx)
}
