package cli

import (
	"bytes"
	"database/sql"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func runSplit(args string) error {
	cmd := newSplitCommand()
	cmd.SetArgs(strings.Fields(args))
	cmd.SetOut(io.Discard)
	cmd.SetErr(io.Discard)
	return cmd.Execute()
}

// readBlockFiles returns the contents of dir's block files, with a | after each.
func readBlockFiles(t *testing.T, dir string) string {
	t.Helper()
	paths, err := expandBlockDirectories([]string{dir})
	if err != nil {
		return err.Error()
	}
	var contents bytes.Buffer
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		contents.Write(append(text, '|'))
	}
	return strings.ReplaceAll(contents.String(), "\n", "")
}

func TestSplit(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("TEST_DB", "sqlite:music.db")
	db, err := sql.Open("sqlite", "music.db")
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	if _, err := db.Exec(`CREATE TABLE a (n); INSERT INTO a VALUES (9007199254740993), (NULL), ('03'); CREATE TABLE b AS SELECT 1.5 AS m`); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile("bad.csv", []byte("a,b\n1,2\n3,4\n5\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile("upper.csv", []byte("A,B\n7,8\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct{ args, expected string }{
		{"upper.csv bad.csv --skip-bad-rows --out spelt", `{"A":"7","B":"8"}{"A":"1","B":"2"}{"A":"3","B":"4"}|`},
		{"--db-env TEST_DB --table a --table b --block-size 2 --out one", `{"n":9007199254740993}{"n":null}|{"n":"03"}{"m":1.5}|`},
		{"one --block-size 3 --out two", `{"n":9007199254740993}{"n":null}{"n":"03"}|{"m":1.5}|`},
		{"bad.csv --skip-bad-rows --out three", `{"a":"1","b":"2"}{"a":"3","b":"4"}|`},
	} {
		err := runSplit(test.args)
		if actual := readBlockFiles(t, test.args[strings.LastIndex(test.args, " ")+1:]); err != nil || actual != test.expected {
			t.Errorf("%s: got %s, %v", test.args, actual, err)
		}
	}
	for args, expected := range map[string]string{
		"bad.csv --block-size 1":                         "bad.csv:4",
		"--db music.db":                                  "(the database has a, b)",
		"--db music.db --table a --table c":              `no table "c"`,
		"--db music.db --table a --query x":              "not both",
		"--db music.db --table a --sheet 1":              "--sheet is for files",
		"--db music.db bad.csv":                          "files or a database, not both",
		"--table a":                                      "--db URL or --db-env",
		"--db-env UNSET_DB --table a":                    "UNSET_DB is not set",
		"--db-env postgres://me:hunter2@db/db --table a": "the name of a variable",
		"bad.csv --out one":                              "already holds block files",
	} {
		if err := runSplit("--out none " + args); err == nil || !strings.Contains(err.Error(), expected) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, expected %s", args, err, expected)
		}
		if remainingFiles, _ := os.ReadDir("none"); len(remainingFiles) > 0 {
			t.Errorf("%s left the files %v", args, remainingFiles)
		}
	}
	if err := os.Remove(filepath.Join("one", "block-000001.jsonl")); err != nil {
		t.Fatal(err)
	}
	if actual := readBlockFiles(t, "one"); !strings.Contains(actual, "lacks block-000001.jsonl") {
		t.Error(actual)
	}
}
