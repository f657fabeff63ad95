package sqltable

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"strings"
)

var (
	errNotURL = errors.New("the database is neither an existing SQLite file nor a URL such as " +
		"postgres://USER:PASSWORD@HOST:5432/DB, mysql://USER:PASSWORD@HOST:3306/DB or sqlite:PATH")
	errInvalidURL = errors.New("the database URL is not valid; write SCHEME://USER:PASSWORD@HOST:PORT/DB, " +
		"and in a password or an option write / as %2F, ? as %3F, # as %23, @ as %40, % as %25 and a space as %20")
)

// A Dialect is an SQL dialect.
type Dialect int

// The supported dialects. MariaDB uses MySQL.
const (
	Postgres Dialect = iota
	MySQL
	SQLite
)

// A location is a server's URL, or the path of an SQLite file.
type location struct {
	dialect   Dialect
	url       *url.URL // for MySQL
	urlOrPath string   // PostgreSQL's URL, or SQLite's path
}

func parseLocation(text string) (parsed location, err error) {
	text = strings.TrimSpace(text)
	switch scheme, rest, _ := strings.Cut(text, ":"); strings.ToLower(scheme) {
	case "postgres", "postgresql":
		parsed.dialect = Postgres
		parsed.urlOrPath, err = normalizePostgresURL(text)
		return parsed, err
	case "mysql", "mariadb":
		parsed.dialect = MySQL
	case "sqlite", "sqlite3", "file":
		return location{dialect: SQLite, urlOrPath: strings.TrimPrefix(rest, "//")}, nil
	default:
		if _, err := os.Stat(text); err != nil {
			return parsed, errNotURL
		}
		return location{dialect: SQLite, urlOrPath: text}, nil
	}
	parsed.url, err = parseURL(text)
	return parsed, err
}

func connectDatabase(ctx context.Context, text string) (db database, _ error) {
	parsed, err := parseLocation(text)
	if err != nil {
		return nil, err
	}
	switch parsed.dialect {
	case Postgres:
		db, err = connectPostgres(ctx, parsed.urlOrPath)
	case MySQL:
		db, err = connectMySQL(ctx, parsed.url)
	case SQLite:
		return openSQLite(ctx, parsed.urlOrPath)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot connect to the database: %w", err)
	}
	return db, nil
}

// postgresHostsPattern matches a URL's scheme and user, and then its hosts.
var postgresHostsPattern = regexp.MustCompile(`^([^/]*//(?:[^/?#]*@)?)([^/?#]*)`)

// normalizePostgresURL applies parseURL to everything except the hosts, which for libpq
// may be a list or a percent-encoded socket path, both of which net/url rejects.
func normalizePostgresURL(text string) (string, error) {
	match := postgresHostsPattern.FindStringSubmatch(text)
	if match == nil {
		return "", errInvalidURL
	}
	u, err := parseURL(match[1] + "host" + text[len(match[0]):])
	if err != nil {
		return "", err
	}
	normalized := u.String()
	placeholder := postgresHostsPattern.FindStringSubmatch(normalized)
	return placeholder[1] + match[2] + normalized[len(placeholder[0]):], nil
}

// parseURL rejects a URL in which an unescaped character may have moved part of
// the password into the host, the database name or an option, all of which
// appear in error messages.
func parseURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || u.Opaque != "" || u.Fragment != "" || strings.Contains(u.EscapedPath()+u.RawQuery, "@") {
		return nil, errInvalidURL
	}
	if _, err := url.ParseQuery(u.RawQuery); err != nil {
		return nil, errInvalidURL
	}
	return u, nil
}
