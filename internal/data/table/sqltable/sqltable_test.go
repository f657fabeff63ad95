package sqltable

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/data/schema"
	"github.com/sluice/sluice/internal/data/table"
	"github.com/sluice/sluice/internal/data/table/sqltable/sqltest"
)

// readLines returns one line for each record, row error and terminal error.
func readLines(t *testing.T, url string, options Options) string {
	var lines []string
	r, err := Open(t.Context(), url, options)
	if err == nil {
		defer r.Close()
		err = table.ForEachRow(r,
			func(row table.Row) error { lines = append(lines, string(row.JSON)); return nil },
			func(rowErr *table.RowError) error { lines = append(lines, rowErr.Error()); return nil })
	}
	if err != nil {
		lines = append(lines, err.Error())
	}
	return strings.Join(lines, "\n")
}

func expectOutput(t *testing.T, url string, options Options, expected string) {
	t.Helper()
	if actual := readLines(t, url, options); actual != expected {
		t.Errorf("%+v:\n     got %.400s\nexpected %s", options, actual, expected)
	}
}

func expectError(t *testing.T, url string, options Options, expected string) {
	t.Helper()
	if actual := readLines(t, url, options); !strings.Contains(actual, expected) {
		t.Errorf("%+v: got %.400s, expected %s", options, actual, expected)
	}
}

func TestColumnTypesMapToJSON(t *testing.T) {
	sqltest.ForEach(t, func(t *testing.T, db *sqltest.Database) {
		var columns, values, expected, nulls []string
		for i, c := range db.ListTypeCases() {
			columns, values = append(columns, fmt.Sprintf("c%d %s", i, c.Type)), append(values, c.SQL)
			expected, nulls = append(expected, fmt.Sprintf(`"c%d":%s`, i, c.JSON)), append(nulls, fmt.Sprintf(`"c%d":null`, i))
		}
		db.Exec(fmt.Sprintf("CREATE TABLE t (%s); INSERT INTO t VALUES (%s); INSERT INTO t (c0) VALUES (NULL)", strings.Join(columns, ","), strings.Join(values, ",")))
		if db.Server == "postgres" { // settings that change the output format of values
			db.URL += "?timezone=Asia/Kolkata&datestyle=German&bytea_output=escape&extra_float_digits=0"
		}
		actual := strings.Split(readLines(t, db.URL, Options{Table: "t"}), "\n")
		for i, fields := range [][]string{expected, nulls} {
			if record := "{" + strings.Join(fields, ",") + "}"; len(actual) != 2 || actual[i] != record {
				t.Fatalf("\n got %s\nexpected %s", actual, record)
			}
		}
	})
}

func TestTablesAndQueries(t *testing.T) {
	sqltest.ForEach(t, func(t *testing.T, db *sqltest.Database) {
		specialName := db.Quote("x\"`; y")
		db.Exec(`CREATE TABLE entries (a int, b int, sluice_status text, day date, PRIMARY KEY (b, a));
			INSERT INTO entries (a, b) VALUES (1, 2), (2, 1), (1, 1);
			CREATE VIEW firsts AS SELECT a FROM entries WHERE b = 2; CREATE TABLE ` + specialName + ` (n int PRIMARY KEY)`)
		expectOutput(t, db.URL, Options{Table: "Entries", Limit: 2}, `{"a":1,"b":1,"day":null}`+"\n"+`{"a":2,"b":1,"day":null}`)
		expectOutput(t, db.URL, Options{Table: "firsts"}, `{"a":1}`)
		expectOutput(t, db.URL, Options{Table: "x\"`; y"}, "")
		expectOutput(t, db.URL, Options{Query: "SELECT a, day FROM entries ORDER BY a DESC;\n", Limit: 1}, `{"a":2,"day":null}`)
		expectOutput(t, db.URL, Options{Query: "/* a; b */ SELECT ';' AS a, day FROM entries -- it's one;\nLIMIT 1; -- the first"}, `{"a":";","day":null}`)
		expectError(t, db.URL, Options{Query: "SELECT a FROM entries; SELECT b FROM entries"}, "the query failed")
		expectError(t, db.URL, Options{}, "--table or --query (the database has entries, firsts, x")
		expectError(t, db.URL, Options{Table: "entry"}, `no table "entry" (the database has entries, firsts, x`)
		expectError(t, db.URL, Options{Query: "SELECT a, a FROM entries"}, `two columns named "a"`)
		expectError(t, db.URL, Options{Query: "SELECT nope FROM entries"}, "nope")
		for _, writeStatement := range []string{"DELETE FROM entries", "DELETE FROM entries RETURNING a", "DROP VIEW firsts"} {
			if db.Server == "mysql" && strings.Contains(writeStatement, "RETURNING") { // it has no such clause
				continue
			}
			expectError(t, db.URL, Options{Query: writeStatement}, map[string]string{"postgres": "read-only", "mysql": "READ ONLY", "sqlite": "readonly"}[db.Dialect])
		}
		expectOutput(t, db.URL, Options{Table: "firsts"}, `{"a":1}`)
		if err := CheckTables(t.Context(), db.URL, "entries", "firsts", "ENTRIES"); err == nil || !strings.Contains(err.Error(), "twice") {
			t.Errorf("got error %v, expected one for a duplicate table", err)
		}
	})
}

func TestPostgresSchemas(t *testing.T) {
	db := sqltest.New(t, "postgres")
	db.Exec(`CREATE TABLE t AS SELECT 1 AS n; CREATE SCHEMA "Old"; CREATE TABLE "Old".t AS SELECT 2 AS n`)
	for name, expected := range map[string]string{"t": `{"n":1}`, "public.t": `{"n":1}`, "old.t": `{"n":2}`} {
		expectOutput(t, db.URL, Options{Table: name}, expected)
	}
}

func TestBadRowsAreReportedAndSkipped(t *testing.T) {
	sqltest.ForEach(t, func(t *testing.T, db *sqltest.Database) {
		db.Exec("CREATE TABLE t (id int PRIMARY KEY, v " + map[bool]string{true: "longtext", false: "text"}[db.Dialect == "mysql"] +
			"); INSERT INTO t VALUES (1, '" + strings.Repeat("x", 1<<20) + "'), (2, 'many'), (3, '7')")
		integerSchema, err := schema.Parse([]byte("fields: [{name: V, type: integer}]"))
		if err != nil {
			t.Fatal(err)
		}
		actual := strings.Split(readLines(t, db.URL, Options{Table: "t", Schema: integerSchema}), "\n")
		if len(actual) != 3 || !strings.HasPrefix(actual[0], `t:1: column "V": the record is larger`) || !strings.Contains(actual[1], `t:2: V "many"`) || actual[2] != `{"id":3,"V":7}` {
			t.Errorf("got %.200q", actual)
		}
	})
}

func TestSQLitePathsAndStatements(t *testing.T) {
	db := sqltest.New(t, "sqlite")
	db.Exec(`CREATE TABLE t (v); INSERT INTO t VALUES (CAST(x'e9' AS text))`)
	path := strings.TrimPrefix(db.URL, "sqlite:")
	for _, url := range []string{path, "sqlite://" + path} {
		expectError(t, url, Options{Table: "t"}, `t:1: column "v": the text is not valid UTF-8`)
	}
	expectError(t, path, Options{Query: `SELECT "misspelt" FROM t`}, "no such column")
	expectOutput(t, path, Options{Query: "SELECT 1 AS \"a;\", 2 AS [b;], 3 AS `c;`, '--'';' AS d;;"}, `{"a;":1,"b;":2,"c;":3,"d":"--';"}`)
	expectError(t, path, Options{Query: "-- nothing"}, "no columns")
	expectError(t, db.URL+".missing", Options{Table: "t"}, "cannot open")
	if _, err := os.Stat(path + ".missing"); err == nil {
		t.Error("reading created the missing database file")
	}
}

// unboundedQueries return more rows than a test can read.
var unboundedQueries = map[string]string{
	"postgres": "SELECT generate_series(1, 1000000000000) AS n",
	"mysql":    "SELECT /*+ NO_BNL() */ 1 AS n FROM t a, t b, t c, t d, t e, t f", // a hash join would spill to disk before its first row
	"sqlite":   "WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s) SELECT n FROM s",
}

func TestInterruptedStreamFails(t *testing.T) {
	sqltest.ForEach(t, func(t *testing.T, db *sqltest.Database) {
		db.Exec("CREATE TABLE t (n int); INSERT INTO t VALUES (1)" + strings.Repeat(", (1)", 99))
		expectOutput(t, db.URL, Options{Query: unboundedQueries[db.Dialect], Limit: 1}, `{"n":1}`)

		for _, failureMode := range []string{"cancel", "disconnect"} {
			ctx, interrupt := context.WithCancel(t.Context())
			defer interrupt()
			url := db.URL
			if failureMode == "disconnect" && db.Dialect != "sqlite" {
				url, interrupt = startProxy(t, url)
			}
			r, err := Open(ctx, url, Options{Query: unboundedQueries[db.Dialect]})
			if err != nil {
				t.Fatal(err)
			}
			err = table.ForEachRow(r, func(table.Row) error { interrupt(); return nil }, nil)
			if err == nil || errors.Is(err, io.EOF) || !strings.Contains(err.Error(), "reading stopped after") {
				t.Errorf("%s: got error %v, expected an interrupted read", failureMode, err)
			}
			_ = r.Close()
		}
	})
}

// startProxy returns a URL that forwards one connection to the same server, until disconnect is called.
func startProxy(t *testing.T, text string) (_ string, disconnect func()) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	u, _ := url.Parse(text)
	serverConn, err := net.Dial("tcp", u.Host)
	if err != nil {
		t.Fatal(err)
	}
	go func() {
		clientConn, err := listener.Accept()
		if err != nil {
			return
		}
		defer clientConn.Close()
		go func() { _, _ = io.Copy(serverConn, clientConn) }()
		_, _ = io.Copy(clientConn, serverConn)
	}()
	if u.Host = listener.Addr().String(); u.Scheme == "postgres" {
		u.RawQuery = "sslmode=disable"
	}
	return u.String(), func() { _ = serverConn.Close() }
}

func TestErrorsOmitPassword(t *testing.T) {
	sqltest.ForEach(t, func(t *testing.T, db *sqltest.Database) {
		if db.Dialect == "sqlite" {
			for _, text := range []string{"me:hunter2@tcp(db)/app", "host=db password=hunter2", "oracle://me:hunter2@db/app"} {
				expectOutput(t, text, Options{Table: "t"}, errNotURL.Error())
			}
			return
		}
		u, _ := url.Parse(db.URL)
		urlSuffix := "@" + u.Host + u.Path
		urls := []string{"me:hunter2" + urlSuffix, "me:hunter2" + urlSuffix + "?sslmode=x", "me:hunter2" + urlSuffix + "?connect_timeout=x", "me" + urlSuffix + "?password=hunter2&port=x", "me" + urlSuffix + "?password=hunter2;"}
		for _, separator := range []string{"/", "?", "#", "@", "%", " ", ":", "?a="} {
			urls = append(urls, "me:hunter2"+separator+"hunter2"+urlSuffix, "127.0.0.1:"+u.Port()+separator+"hunter2"+urlSuffix)
		}
		for _, authority := range urls {
			_, err := Open(t.Context(), db.Dialect+"://"+authority, Options{Table: "t"})
			if err == nil || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("%s: got error %v, expected one without the password", authority, err)
			}
		}
	})
}
