package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/data/table"
	"github.com/sluice/sluice/internal/data/table/sqltable"
)

// databaseFlags are the flags of every command that uses a database. No message includes
// the value of --db or --db-env, because either may contain a password.
type databaseFlags struct {
	url, urlVariable, query string
	tables                  []string
	isFlagSet               func(flag string) bool
}

func (f *databaseFlags) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.url, "db", "", "read from the database at this `URL`: postgres://..., mysql://... or sqlite:PATH")
	flags.StringVar(&f.urlVariable, "db-env", "", "as --db, with the URL in this environment `VARIABLE`, where other users cannot see it")
	flags.StringArrayVar(&f.tables, "table", nil, "read the table or view with this `NAME` (repeatable)")
	flags.StringVar(&f.query, "query", "", "read the rows of this `SQL` statement")
	f.isFlagSet = flags.Changed
}

// isInput reports whether the input is a database. With --update, a URL alone is only the destination.
func (f *databaseFlags) isInput() bool {
	return f.isFlagSet("table") || f.isFlagSet("query") || (f.isFlagSet("db") || f.isFlagSet("db-env")) && !f.isFlagSet("update")
}

// listSourceNames validates the flags and returns a name for each table or query. With neither,
// it returns one source, whose openReader fails with the list of tables.
func (f *databaseFlags) listSourceNames() ([]string, error) {
	if _, err := f.resolveURL(); err != nil {
		return nil, err
	}
	if f.query != "" && len(f.tables) > 0 {
		return nil, errors.New("specify --table or --query, not both")
	}
	if len(f.tables) > 0 {
		return f.tables, nil
	}
	return []string{sqltable.Options{Query: f.query}.Name()}, nil
}

// getInputDatabaseName returns "" unless the input is a database.
func (f *databaseFlags) getInputDatabaseName(ctx context.Context) (string, error) {
	if !f.isInput() {
		return "", nil
	}
	url, err := f.resolveURL()
	if err != nil {
		return "", err
	}
	return sqltable.GetDatabaseName(ctx, url)
}

var variableNamePattern = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// resolveURL returns the database's URL.
func (f *databaseFlags) resolveURL() (string, error) {
	switch {
	case f.url != "" && f.urlVariable != "":
		return "", errors.New("specify --db or --db-env, not both")
	case f.url != "":
		return f.url, nil
	case f.urlVariable == "":
		return "", errors.New("specify the database with --db URL or --db-env VARIABLE")
	case !variableNamePattern.MatchString(f.urlVariable):
		return "", errors.New("--db-env takes the name of a variable, without $, as in --db-env DATABASE_URL")
	case strings.TrimSpace(os.Getenv(f.urlVariable)) == "":
		return "", fmt.Errorf("the variable %s is not set; export it with the database's URL", f.urlVariable)
	}
	return os.Getenv(f.urlVariable), nil
}

// openReader opens the source at index, applying --limit and --schema.
func (f *databaseFlags) openReader(cmd *cobra.Command, index int, read *readFlags) (table.Reader, error) {
	url, err := f.resolveURL()
	if err != nil {
		return nil, err
	}
	readOptions, err := read.resolveOptions(cmd)
	if err != nil {
		return nil, err
	}
	if index == 0 && len(f.tables) > 1 { // report a missing table before reading any
		if err := sqltable.CheckTables(cmd.Context(), url, f.tables...); err != nil {
			return nil, err
		}
	}
	options := sqltable.Options{Query: f.query, Limit: readOptions.Limit, Schema: readOptions.Schema}
	if len(f.tables) > 0 {
		options.Table = f.tables[index]
	}
	return sqltable.Open(cmd.Context(), url, options)
}
