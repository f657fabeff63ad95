package watcher

import (
	"context"
	"database/sql"
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const definitions = `
schemas:
  s: {fields: [{name: id}, {name: n, type: integer}]}
mappings:
  double: {n: n * 2}
targets:
  file: {path: "{{file.stem}}.tsv"}
  only: {path: "only/{{file.stem}}.jsonl", on_existing: error}
  table: {db_env: TEST_DB, table: numbers}
flows:
  plain: {source_schema: s, mapping: double, target_schema: s, target: file}
  three:
    source_schema: s
    target_schema: s
    outputs: [{mapping: double, target: file}, {where: n > 1, target: table}, {target: only}]
routes:
  - {name: plain, pattern: "plain%", flow: plain}
  - {name: three, pattern: "three%", flow: three, max_rejects: 1}
`

const (
	validRows      = "id,n\na,1\nb,2\n"
	rowsWithReject = validRows + "c,=x\n"
	doubledRows    = "id\tn\na\t2\nb\t4\n"
)

// A fixture is a directory with an inbox, an output directory, definitions and a database.
type fixture struct {
	*testing.T
	dir     string
	backend Backend
}

func newFixture(t *testing.T) *fixture {
	fx := openFixture(t, t.TempDir())
	fx.writeFile("flows.yaml", definitions)
	fx.writeFile("in/.keep", "")
	return fx
}

func openFixture(t *testing.T, dir string) *fixture {
	return &fixture{t, dir, NewLocalBackend(filepath.Join(dir, "in"), filepath.Join(dir, "flows.yaml"))}
}

func (fx *fixture) requireNoError(err error) {
	fx.Helper()
	if err != nil {
		fx.Fatal(err)
	}
}

func (fx *fixture) joinPath(name string) string { return filepath.Join(fx.dir, name) }

func (fx *fixture) writeFile(name, text string) {
	fx.requireNoError(os.MkdirAll(filepath.Dir(fx.joinPath(name)), 0o777))
	fx.requireNoError(os.WriteFile(fx.joinPath(name), []byte(text), 0o666))
}

func (fx *fixture) newWatcher() *watcher {
	fx.Setenv("TEST_DB", "sqlite:"+fx.joinPath("db"))
	w, err := newWatcher(fx.Context(), fx.backend, Config{Inbox: fx.joinPath("in"), OutputDirectory: fx.joinPath("out"), UntilIdle: true, Logger: slog.New(slog.DiscardHandler)})
	fx.requireNoError(err)
	return w
}

func (fx *fixture) drainInbox() {
	fx.Helper()
	ctx, cancel := context.WithTimeout(fx.Context(), time.Minute)
	defer cancel()
	fx.requireNoError(fx.newWatcher().pollUntilDone(ctx))
}

// readFiles returns the contents of the inbox and output files, including anything left in work or staging directories.
func (fx *fixture) readFiles() map[string]string {
	files := map[string]string{}
	fx.requireNoError(fs.WalkDir(os.DirFS(fx.dir), ".", func(name string, entry fs.DirEntry, err error) error {
		isExcluded := name == "in/.keep" || strings.HasPrefix(name, "in/.sluice") && !strings.HasPrefix(name, "in/.sluice/work/") || !strings.Contains(name, "/")
		if err == nil && !isExcluded && (!entry.IsDir() || strings.Contains(name, ".sluice")) {
			text, _ := os.ReadFile(fx.joinPath(name))
			files[name] = string(text)
		}
		return err
	}))
	return files
}

// expectFiles compares readFiles with expected. An expected content that ends in … is matched as a substring.
func (fx *fixture) expectFiles(expected map[string]string) {
	fx.Helper()
	actual := fx.readFiles()
	if !maps.EqualFunc(actual, expected, func(actual, expected string) bool {
		part, isPart := strings.CutSuffix(expected, "…")
		return actual == expected || isPart && strings.Contains(actual, part)
	}) {
		fx.Fatalf("got %q\nexpected %q", actual, expected)
	}
}

func (fx *fixture) listRuns() []*pb.File {
	page, err := fx.backend.List(fx.Context(), &pb.ListFilesRequest{})
	fx.requireNoError(err)
	slices.Reverse(page.Files)
	return page.Files
}

func (fx *fixture) expectStates(expected string) {
	fx.Helper()
	var actual []string
	for _, f := range fx.listRuns() {
		actual = append(actual, strings.TrimPrefix(f.State.String(), "FILE_STATE_"))
	}
	if strings.Join(actual, " ") != expected {
		fx.Fatalf("the history has %v, expected %s", actual, expected)
	}
}

func (fx *fixture) querySQL(query string) (result string) {
	fx.Helper()
	db, err := sql.Open("sqlite", fx.joinPath("db"))
	fx.requireNoError(err)
	defer db.Close()
	if err := db.QueryRow(query).Scan(&result); !errors.Is(err, sql.ErrNoRows) {
		fx.requireNoError(err)
	}
	return result
}

func (fx *fixture) expectThreeDelivered() {
	fx.Helper()
	fx.expectFiles(map[string]string{
		"in/done/three.csv":          rowsWithReject,
		"in/error/three.rejects.csv": "sluice_line,sluice_field,id,n,sluice_status,sluice_result,sluice_error\n4,n,c,'=x,rejected,,…",
		"out/three.tsv":              doubledRows,
		"out/only/three.jsonl":       `{"id":"a","n":1}` + "\n" + `{"id":"b","n":2}` + "\n",
	})
	if actual := fx.querySQL("SELECT group_concat(id || n) FROM numbers"); actual != "b2" {
		fx.Fatalf("the table has %s", actual)
	}
	fx.expectStates("DONE")
	if f := fx.listRuns()[0]; f.Rows != 3 || f.Rejected != 1 || len(f.Outputs) != 3 || f.Path != "done/three.csv" {
		fx.Fatalf("the history has %v", f)
	}
}

// recordCrashImages runs a watcher, and returns a copy of the fixture from each point between two steps.
func (fx *fixture) recordCrashImages() (images []*fixture) {
	w := fx.newWatcher()
	w.onStep = func() {
		dir := fx.TempDir()
		fx.requireNoError(os.CopyFS(dir, os.DirFS(fx.dir)))
		images = append(images, openFixture(fx.T, dir))
	}
	fx.requireNoError(w.pollUntilDone(fx.Context()))
	if len(images) < 5 {
		fx.Fatalf("only %d steps", len(images))
	}
	return images
}
