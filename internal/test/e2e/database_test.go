package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/data/table/sqltable/sqltest"
)

const createTracksSQL = `CREATE TABLE tracks (id int PRIMARY KEY, title varchar(20) NOT NULL, lufs decimal(4,1), sluice_status text, sluice_result text, sluice_error text);
	INSERT INTO tracks (id, title) VALUES (1, 'a'), (2, 'b'), (3, 'c')`

func newDatabaseEnv(t *testing.T, db *sqltest.Database, coordinatorCount int) *testEnv {
	env := newTestEnv(t, coordinatorCount)
	env.Env = append(env.Env, "DB="+db.URL)
	return env
}

// runJob submits a job with submitArgs, completes each record with the text {"lufs":-ID.5}, and returns the job's id.
func (env *testEnv) runJob(submitArgs ...string) string {
	env.t.Helper()
	job := env.runSluice(append([]string{"submit", "q"}, submitArgs...)...)
	env.runSluice("agent", "q", "--until-idle", "--", "printf", `{"lufs":-%s.5}`, "{{id}}")
	return job
}

func (env *testEnv) expectFailure(expectedText string, args ...string) {
	env.t.Helper()
	if _, err := env.Run(env.ctx, args...); err == nil || !strings.Contains(err.Error(), expectedText) {
		env.t.Errorf("sluice %s: got error %v, expected one with %q", args, err, expectedText)
	}
}

func TestResultsReturnToSourceTable(t *testing.T) {
	t.Parallel()
	sqltest.ForEach(t, func(t *testing.T, db *sqltest.Database) {
		db.Exec(createTracksSQL)
		env := newDatabaseEnv(t, db, 1)
		job := env.runJob("--db-env", "DB", "--table", "tracks")
		queryJob := env.runJob("--db-env", "DB", "--query", "SELECT id, title FROM tracks WHERE lufs IS NULL ORDER BY id")
		db.Exec("UPDATE tracks SET title = 'edited' WHERE id = 1; DELETE FROM tracks WHERE id = 2")

		for _, id := range []string{job, queryJob} {
			env.expectFailure("sluice job results "+id+" --db-env DB --update tracks --key id --set",
				"job", "results", id, "--db-env", "DB", "--table", "tracks", "--key", "id")
		}
		for range 2 {
			summary := env.runSluice("job", "results", job, "--db-env", "DB", "--update", "tracks", "--key", "id", "--set", "lufs=result.lufs", "--json")
			if expected := `{"not_found":1,"table":"tracks","updated":2}`; summary != expected {
				t.Errorf("got %s, expected %s", summary, expected)
			}
			db.ExpectRows("SELECT id, title, lufs, sluice_status FROM tracks ORDER BY id", "1,edited,-1.5,NULL;3,c,-3.5,NULL")
		}
	})
}

func TestExportDetectsIndirectSource(t *testing.T) {
	t.Parallel()
	sqltest.ForEach(t, func(t *testing.T, db *sqltest.Database) {
		db.Exec(createTracksSQL + "; CREATE VIEW todo AS SELECT id FROM tracks")
		env := newDatabaseEnv(t, db, 1)
		env.runSluice("split", "--db-env", "DB", "--table", "tracks", "--out", "blocks")
		tableJob := env.runJob("--db-env", "DB", "--table", "tracks")
		indirectJobs := []string{
			env.runJob("--db-env", "DB", "--query", "WITH t AS (SELECT id, title FROM tracks) SELECT * FROM t ORDER BY id"),
			env.runJob("--db-env", "DB", "--table", "todo"),
			env.runJob("blocks", "--again"),
		}
		for _, job := range indirectJobs {
			env.expectFailure("--update tracks", "job", "results", job, "--db-env", "DB", "--table", "tracks", "--key", "id")
		}
		db.Exec("DELETE FROM tracks")
		env.expectFailure("--update tracks", "job", "results", tableJob, "--db-env", "DB", "--table", "tracks", "--key", "id")

		otherDB := sqltest.New(t, db.Server)
		otherDB.Exec(createTracksSQL)
		env.runSluice("job", "results", tableJob, "--db", otherDB.URL, "--table", "tracks", "--key", "id")
		otherDB.ExpectRows("SELECT count(sluice_status) FROM tracks", "3")
	}, "postgres", "mariadb", "sqlite")
}

func TestExportAfterRetryReplacesFailedRows(t *testing.T) {
	t.Parallel()
	db := sqltest.New(t, "sqlite")
	env := newDatabaseEnv(t, db, 1)
	env.writeFile("in.csv", "id\n1\n2\n")
	job := env.runSluice("submit", "q", "in.csv", "--attempts", "1")
	env.runSluice("agent", "q", "--until-idle", "--", "test", "{{id}}", "=", "1")
	exportResults := func() {
		env.runSluice("job", "results", job, "--db-env", "DB", "--table", "everything")
		env.runSluice("job", "results", job, "--db-env", "DB", "--table", "failures", "--status", "failed")
	}
	exportResults()
	db.ExpectRows("SELECT id FROM failures", "2")

	env.runSluice("job", "retry", job)
	env.runSluice("agent", "q", "--until-idle", "--", "true")
	exportResults()
	db.ExpectRows("SELECT id, sluice_status FROM everything ORDER BY id", "1,done;2,done")
	db.ExpectRows("SELECT id FROM failures", "")
}

func TestRunUpdatesOnlyDoneRecordsAndResumes(t *testing.T) {
	t.Parallel()
	db := sqltest.New(t, "sqlite")
	db.Exec(createTracksSQL)
	env := newDatabaseEnv(t, db, 0)
	env.writeFile("1", "-1.5")
	env.writeFile("3", "-3.5")
	buildArgs := func(flags ...string) []string {
		args := []string{"run", "--db-env", "DB", "--state", "state", "--attempts", "1", "--update", "tracks", "--key", "id"}
		return append(append(args, flags...), "--", "cat", "{{id}}")
	}
	env.expectFailure(`no column "gain"`, buildArgs("--table", "tracks", "--set", "gain=result")...)
	env.expectFailure(`no field "reslt"`, buildArgs("--table", "tracks", "--set", "lufs=reslt")...)
	env.expectFailure("Updated 2 rows of tracks", buildArgs("--table", "tracks", "--set", "lufs=result")...)
	db.ExpectRows("SELECT lufs FROM tracks ORDER BY id", "-1.5;NULL;-3.5")

	env.writeFile("2", "-2.5")
	env.writeFile("1", "9") // record 1 is done, and must not run again
	env.expectFailure("The results are kept", buildArgs("--table", "tracks", "--set", "lufs=result.lufs", "--resume")...)
	env.runSluice(buildArgs("--table", "tracks", "--set", "lufs=result", "--resume")...)
	db.ExpectRows("SELECT lufs FROM tracks ORDER BY id", "-1.5;-2.5;-3.5")

	env.writeFile("in.csv", "ID\n1\n")
	env.runSluice(buildArgs("in.csv", "--set", "lufs=result")...)
	db.ExpectRows("SELECT lufs FROM tracks ORDER BY id", "9;-2.5;-3.5")
}

func TestJSONNullStaysDistinctThroughJob(t *testing.T) {
	t.Parallel()
	db := sqltest.New(t, "sqlite")
	db.Exec(`CREATE TABLE source (id int PRIMARY KEY, details json); INSERT INTO source VALUES (1, 'null'), (2, NULL)`)
	env := newDatabaseEnv(t, db, 1)
	db.Exec("CREATE TABLE copy (id int, details json, sluice_status text, sluice_result text, sluice_error text)")
	env.runSluice("job", "results", env.runJob("--db-env", "DB", "--table", "source"), "--db-env", "DB", "--table", "copy")
	db.ExpectRows("SELECT id, details FROM copy ORDER BY id", "1,null;2,NULL")
}

func TestReleasedTablesAndLedgerRemainCompatible(t *testing.T) {
	t.Parallel()
	releasedBinary := requireReleasedBinary(t)
	sqltest.ForEach(t, func(t *testing.T, db *sqltest.Database) {
		env := newDatabaseEnv(t, db, 1)
		runReleased := func(args ...string) {
			command := env.Command(env.ctx, args...)
			command.Path = releasedBinary
			if output, err := command.CombinedOutput(); err != nil {
				t.Fatalf("released sluice %s: %v: %s", args, err, output)
			}
		}
		env.writeFile("in.csv", "id,name\n1,Ana\n2,Bo\n")
		job := env.runJob("in.csv")
		for table, flags := range map[string][]string{"appended": nil, "keyed": {"--key", "id"}} {
			args := append([]string{"job", "results", job, "--db-env", "DB", "--table", table}, flags...)
			query, expected := "SELECT * FROM "+table+" ORDER BY id", `1,Ana,done,{"lufs":-1.5},NULL;2,Bo,done,{"lufs":-2.5},NULL`
			runReleased(args...)
			env.runSluice(args...)
			db.ExpectRows(query, expected)
			db.Exec("DELETE FROM " + table)
			env.runSluice(args...)
			db.ExpectRows(query, expected)
		}

		env.writeFile("flows.yaml", `
schemas: {s: {fields: [{name: id}, {name: at, type: datetime}]}}
mappings: {m: {at: now()}}
targets: {t: {db_env: DB, table: loaded, key: [id]}}
routes: [{name: r, pattern: "%", source_schema: s, mapping: m, target_schema: s, target: t}]`)
		env.requireNoError(os.Mkdir(filepath.Join(env.Dir, "inbox"), 0o777))
		watchArgs := []string{"watch", "inbox", "--out", "out", "--defs", "flows.yaml", "--until-idle", "--settle", "10ms"}
		env.addToInbox("first.csv", "id\na\nb\n")
		runReleased(watchArgs...)
		env.addToInbox("second.csv", "id\nb\nc\n")
		env.runSluice(watchArgs...)
		db.ExpectRows("SELECT id FROM loaded WHERE at IS NOT NULL ORDER BY id", "a;b;c")
	}, "postgres", "mariadb", "mysql", "sqlite")
}
