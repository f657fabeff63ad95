package sqltable

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	_ "modernc.org/sqlite" // registers the driver
)

type sqlite struct {
	*session
	path string
}

func openSQLite(ctx context.Context, path string) (database, error) {
	if _, err := os.Stat(path); err != nil {
		return nil, fmt.Errorf("cannot open the SQLite file: %w", err)
	}
	pool, err := openSQLitePool(path, "mode=ro&_pragma=busy_timeout(10000)&_pragma=query_only(1)")
	if err != nil {
		return nil, err
	}
	s, err := newSession(ctx, pool)
	if err != nil {
		return nil, fmt.Errorf("cannot open %s: %w", path, err)
	}
	return sqlite{s, path}, nil
}

func (sqlite) getDialect() Dialect { return SQLite }

func (db sqlite) getName(context.Context) (string, error) {
	path, err := filepath.EvalSymlinks(db.path)
	return filepath.Base(path), err
}

func openSQLitePool(path, options string) (*sql.DB, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	// With _dqs=0, a misspelt "column" is an error rather than a string.
	uri := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"), RawQuery: "_dqs=0&" + options}
	return sql.Open("sqlite", uri.String())
}

func (db sqlite) listRelations(ctx context.Context) (tables []relation, _ error) {
	names, err := db.queryStrings(ctx, `SELECT name FROM sqlite_schema WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*' ORDER BY 1`)
	for _, name := range names {
		tables = append(tables, relation{name: name, table: TableName{"main", name}})
	}
	return tables, err
}

func (db sqlite) getPrimaryKey(ctx context.Context, r relation) ([]string, error) {
	return db.queryStrings(ctx, `SELECT name FROM pragma_table_info(?) WHERE pk > 0 ORDER BY pk`, r.name)
}

func (db sqlite) openCursor(ctx context.Context, statement string, _ *relation) (cursor, error) {
	statement, err := extractSingleStatement(statement)
	if err != nil {
		return nil, err
	}
	types, err := db.executeQuery(ctx, statement)
	if err == nil && slices.ContainsFunc(types, isParsedAsTime) {
		_, err = db.executeQuery(ctx, formatUntypedQuery(statement, len(types)))
	}
	if err != nil {
		return nil, err
	}
	return db.newCursor(types, func(t *sql.ColumnType) (encodeText, encodeBytes encoder) {
		if strings.HasPrefix(t.DatabaseTypeName(), "JSON") {
			return appendJSONOrText, appendBinary
		}
		return appendText, appendBinary
	}), nil
}

// sqlTokenPattern matches a comment, a quoted string or identifier, a word, or one other character.
var sqlTokenPattern = regexp.MustCompile(`--.*|/\*(?s:.*?)(?:\*/|$)|'[^']*'|"[^"]*"|\x60[^\x60]*\x60|\[[^\]]*\]|[\pL\pN_$]+|\S`)

func isComment(token string) bool {
	return strings.HasPrefix(token, "--") || strings.HasPrefix(token, "/*")
}

// extractSingleStatement removes the trailing semicolon and comments from sqlText. It rejects
// a second statement, because the driver would execute both and return the rows of only one.
func extractSingleStatement(sqlText string) (string, error) {
	end, isTerminated := 0, false
	for _, bounds := range sqlTokenPattern.FindAllStringIndex(sqlText, -1) {
		switch token := sqlText[bounds[0]:bounds[1]]; {
		case isComment(token):
		case token == ";":
			isTerminated = end > 0
		case isTerminated:
			return "", errors.New("it has more than one statement; keep one, or join them with UNION ALL")
		default:
			end = bounds[1]
		}
	}
	return sqlText[:end], nil
}

// isParsedAsTime reports whether the driver would parse the column's text as a time.Time,
// which does not record whether the text had a time of day or an offset.
func isParsedAsTime(t *sql.ColumnType) bool {
	return slices.Contains([]string{"DATE", "DATETIME", "TIMESTAMP"}, t.DatabaseTypeName())
}

// formatUntypedQuery wraps statement so that it returns the same values without their declared types.
func formatUntypedQuery(statement string, columnCount int) string {
	names := make([]string, columnCount)
	for i := range names {
		names[i] = fmt.Sprint("c", i)
	}
	return fmt.Sprintf("WITH sluice_rows(%s) AS (%s) SELECT +%s FROM sluice_rows", strings.Join(names, ", "), statement, strings.Join(names, ", +"))
}

// appendJSONOrText falls back to a string, because SQLite stores any text in a JSON column.
func appendJSONOrText(dst, text []byte) ([]byte, error) {
	if json.Valid(text) {
		return appendJSON(dst, text)
	}
	return appendText(dst, text)
}
