package sqlwriter

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/sluice/sluice/internal/data/table/sqltable"
	"github.com/sluice/sluice/internal/data/table/sqltable/sqltest"
)

func requireExport(t *testing.T, e Export, records []Record) (writtenRows int64) {
	t.Helper()
	counts, err := e.Write(t.Context(), iterateValues(records))
	requireNoError(t, err)
	return counts.WrittenRows
}

func TestRepeatedExportRestoresMissingRows(t *testing.T) {
	t.Parallel()
	sqltest.ForEach(t, func(t *testing.T, db *sqltest.Database) {
		records := newDoneRecords(`{"id":1}`, `"a"`, `{"id":2}`, `{"b":1.50}`, `{"id":2}`, `{"b":1.50}`)
		e := Export{URL: db.URL, Table: "t", JobUID: "job1"}
		const query, expected = "SELECT id, sluice_result FROM t ORDER BY id", `1,a;2,{"b":1.50};2,{"b":1.50}`
		for _, step := range []struct {
			statement   string
			writtenRows int64
		}{{"SELECT 1", 3}, {"SELECT 2", 0}, {"DELETE FROM t", 3}, {"DROP TABLE t", 3}, {"DELETE FROM t WHERE id = 2", 2}} {
			db.Exec(step.statement)
			if writtenRows := requireExport(t, e, records); writtenRows != step.writtenRows {
				t.Errorf("after %s: wrote %d rows, expected %d", step.statement, writtenRows, step.writtenRows)
			}
			db.ExpectRows(query, expected)
		}

		// Another job's rows are appended even if they are equal, and once however many exports run together.
		e.JobUID = "job2"
		var exports sync.WaitGroup
		for range 3 {
			exports.Go(func() {
				if _, err := e.Write(t.Context(), iterateValues(records[:1])); err != nil {
					t.Error(err)
				}
			})
		}
		exports.Wait()
		db.ExpectRows(query, "1,a;"+expected)
	})
}

func newFailedRecord(row int64, json string) Record {
	return Record{Row: row, JSON: json, Status: "failed", Error: "timeout"}
}

func TestExportReplacesStaleOutcomes(t *testing.T) {
	t.Parallel()
	sqltest.ForEach(t, func(t *testing.T, db *sqltest.Database) {
		const query = "SELECT id, sluice_status, sluice_result FROM t ORDER BY 1, 2, 3"
		first, second := Export{URL: db.URL, Table: "t", JobUID: "job1"}, Export{URL: db.URL, Table: "t", JobUID: "job2"}
		done := newDoneRecords(`{"id":1}`, "10", `{"id":2}`, "20", `{"id":3}`, "30")
		unfinished := []Record{done[0], newFailedRecord(2, `{"id":2}`), {Row: 3, JSON: `{"id":3}`, Status: "ready"}}
		requireExport(t, first, unfinished)
		requireExport(t, second, []Record{unfinished[1], done[2]})
		if writtenRows := requireExport(t, first, done); writtenRows != 2 {
			t.Errorf("wrote %d rows, expected 2", writtenRows)
		}
		db.ExpectRows(query, "1,done,10;2,done,20;2,failed,NULL;3,done,30;3,done,30")

		// A row is deleted if it has an exported status that its record no longer has.
		second.Statuses = []string{"cancelled"}
		requireExport(t, second, nil)
		db.ExpectRows("SELECT count(*) FROM t", "5")
		second.Statuses = []string{"failed"}
		requireExport(t, second, nil)
		db.ExpectRows(query, "1,done,10;2,done,20;3,done,30;3,done,30")

		// The coordinator may have dropped done records, so their rows stay.
		requireExport(t, first, done[:1])
		db.ExpectRows("SELECT count(*) FROM t", "4")
	})
}

func TestExportReplacesStaleOutcomesInUserTable(t *testing.T) {
	t.Parallel()
	sqltest.ForEach(t, func(t *testing.T, db *sqltest.Database) {
		db.Exec("CREATE TABLE t (id int, sluice_status text, sluice_result text, sluice_error text); INSERT INTO t VALUES (2, 'done', 'old', NULL)")
		const query = "SELECT id, sluice_status, sluice_result FROM t ORDER BY 1, 2, 3"
		e := Export{URL: db.URL, Table: "t", JobUID: "job1"}
		done := newDoneRecords(`{"id":1}`, "10", `{"id":2}`, "20", `{"id":3}`, "30")
		requireExport(t, e, []Record{done[0], newFailedRecord(2, `{"id":2}`), newFailedRecord(3, `{"id":3}`)})
		for range 2 {
			requireExport(t, e, []Record{done[0], done[1], newFailedRecord(3, `{"id":3}`)})
			db.ExpectRows(query, "1,done,10;2,done,20;2,done,old;3,failed,NULL")
		}

		requireExport(t, Export{URL: db.URL, Table: "t", JobUID: "job2"}, []Record{newFailedRecord(1, `{"id":9}`)})
		_, err := e.Write(t.Context(), iterateValues(done))
		expectRejection(t, err, "outdated rows", "--key")
		db.ExpectRows(query, "1,done,10;2,done,20;2,done,old;3,failed,NULL;9,failed,NULL")
	})
}

func TestExportMigratesCreatedTable(t *testing.T) {
	t.Parallel()
	sqltest.ForEach(t, func(t *testing.T, db *sqltest.Database) {
		e := Export{URL: db.URL, Table: "t", Key: []string{"id"}}
		query := fmt.Sprintf("SELECT id, price, zip, big, %s FROM t ORDER BY id", db.Quote("sluice_result.n"))
		requireExport(t, e, newDoneRecords(`{"id":1,"price":10,"zip":12345,"big":9007199254740993}`, `{"n":0.1}`))
		requireExport(t, e, newDoneRecords(`{"id":2,"price":10.5,"zip":"02134","big":0.5}`, `{"n":"n/a"}`))
		db.ExpectRows(query, "1,10,12345,9007199254740993,0.1;2,10.5,02134,0.5,n/a")
		requireExport(t, e, newDoneRecords(`{"id":"3","price":"7"}`, ""))
		db.ExpectRows("SELECT id FROM t WHERE price > 9 ORDER BY price", "1;2")

		var exports sync.WaitGroup
		for range 2 {
			exports.Go(func() {
				if _, err := e.Write(t.Context(), iterateValues(newDoneRecords(`{"id":1,"note":"ignored"}`, `{"m":null}`))); err != nil {
					t.Error(err)
				}
			})
		}
		exports.Wait()
		requireExport(t, e, newDoneRecords(`{"id":"x","price":"n/a","note":"new"}`, `{"m":5}`))
		db.ExpectRows(fmt.Sprintf("SELECT id, price, note, %s FROM t ORDER BY id", db.Quote("sluice_result.m")), "1,10,NULL,NULL;2,10.5,NULL,NULL;3,7,NULL,NULL;x,n/a,new,5")

		db.Exec("CREATE TABLE custom (id bigint, sluice_status text, sluice_result text, sluice_error text)")
		_, err := Export{URL: db.URL, Table: "custom"}.Write(t.Context(), iterateValues(newDoneRecords(`{"id":1,"note":"new"}`, "")))
		expectRejection(t, err, `no column "note"`)
	})
}

func TestExportToCreatedTableKeepsJSONNull(t *testing.T) {
	t.Parallel()
	sqltest.ForEach(t, func(t *testing.T, db *sqltest.Database) {
		e := Export{URL: db.URL, Table: "t", Key: []string{"id"}}
		requireExport(t, e, newDoneRecords("{\"id\":1,\"a\":null\t,\"b\":null}", "null", `{"id":2,"a":null}`, "", `{"id":3,"a":"123"}`, ""))
		requireExport(t, e, newDoneRecords("{\"id\":4,\"b\":null\t}", ""))
		db.ExpectRows("SELECT a, b FROM t ORDER BY id", `null,NULL;NULL,NULL;"123",NULL;NULL,null`)
	})
}

func TestKeyedExportChangesOnlyOutcomeColumns(t *testing.T) {
	t.Parallel()
	sqltest.ForEach(t, func(t *testing.T, db *sqltest.Database) {
		e := Export{URL: db.URL, Table: "t", Key: []string{"id"}}
		query := "SELECT id, title, sluice_status, " + db.Quote("sluice_result.n") + ", sluice_error FROM t ORDER BY id"
		records := newDoneRecords(`{"title":"first","id":1}`, `{"n":1}`, `{"title":"old","id":2}`, `{"n":2}`, `{"title":"second","id":2}`, `{"n":3}`)
		requireExport(t, e, records)
		db.ExpectRows(query, "1,first,done,1,NULL;2,second,done,3,NULL")

		db.Exec("DELETE FROM t")
		requireExport(t, e, records)
		db.Exec("UPDATE t SET title = 'edited'")
		requireExport(t, e, []Record{{Row: 1, JSON: `{"title":"first","id":1}`, Status: "failed", Error: "bad\x00byte"}})
		db.ExpectRows(query, "1,edited,failed,NULL,bad\uFFFDbyte;2,edited,done,3,NULL")
	})
}

func TestExportCreatesTypedColumns(t *testing.T) {
	t.Parallel()
	sqltest.ForEach(t, func(t *testing.T, db *sqltest.Database) {
		longName := strings.Repeat("x", 70)
		e := Export{URL: db.URL, Table: "t", Key: []string{"id"}}
		requireExport(t, e, newDoneRecords(
			`{"id":1,"zip":"007"}`, `{"lufs":-23,"ok":true,"tags":["a"],"peak":{"left":1},"mixed":1,"wide":0.12345678901234567891,"a":1,"A":2,"`+longName+`":5}`,
			`{"id":2,"zip":null}`, `"{\"lufs\": -9, \"mixed\": \"n/a\"}"`))
		requireExport(t, e, newDoneRecords(`{"id":3}`, `{"lufs":-0.5}`))

		expected := map[string]string{
			"postgres": "INT8 TEXT TEXT TEXT TEXT TEXT INT8 NUMERIC BOOL JSONB NUMERIC TEXT NUMERIC NUMERIC",
			"mysql":    "BIGINT TEXT TEXT TEXT TEXT TEXT BIGINT DOUBLE TINYINT JSON DOUBLE TEXT TEXT DOUBLE",
			"mariadb":  "BIGINT TEXT TEXT TEXT TEXT TEXT BIGINT DOUBLE TINYINT TEXT DOUBLE TEXT TEXT DOUBLE",
			"sqlite":   "BIGINT TEXT TEXT TEXT TEXT TEXT BIGINT NUMERIC BOOLEAN JSON NUMERIC TEXT TEXT NUMERIC",
		}[db.Server]
		rows, err := db.Pool.Query("SELECT * FROM t")
		requireNoError(t, err)
		columns, err := rows.ColumnTypes()
		requireNoError(t, errors.Join(err, rows.Close()))
		var types []string
		for _, column := range columns {
			types = append(types, strings.TrimPrefix(column.DatabaseTypeName(), "LONG"))
		}
		if actual := strings.Join(types, " "); actual != expected {
			t.Fatalf("got the types %s, expected %s", actual, expected)
		}
		db.ExpectRows(fmt.Sprintf("SELECT zip, %s, %s, %s, %s, %s FROM t ORDER BY id", db.Quote("sluice_result.lufs"), db.Quote("sluice_result.peak.left"),
			db.Quote("sluice_result.mixed"), db.Quote("sluice_result.wide"), db.Quote(columns[len(columns)-1].Name())),
			"007,-23,1,1,0.12345678901234567891,5;NULL,-9,NULL,n/a,NULL,NULL;NULL,-0.5,NULL,NULL,NULL,NULL")
	}, "postgres", "mariadb", "mysql", "sqlite")
}

func TestExportRejectsSourceTable(t *testing.T) {
	t.Parallel()
	sqltest.ForEach(t, func(t *testing.T, db *sqltest.Database) {
		db.Exec(`CREATE TABLE tracks (id int PRIMARY KEY, sluice_status text, sluice_result text, sluice_error text);
			CREATE VIEW todo AS SELECT id FROM tracks; INSERT INTO tracks (id) VALUES (1)`)
		databaseName, err := sqltable.GetDatabaseName(t.Context(), db.URL)
		requireNoError(t, err)
		records := newDoneRecords(`{"id":1}`, "1", `{"id":2}`, "2")
		e := Export{URL: db.URL, Table: "tracks", Key: []string{"id"}}
		expectSourceError := func(source Source) {
			t.Helper()
			e.Sources = []Source{{Name: "albums.csv"}, source}
			if _, err := e.Write(t.Context(), iterateValues(records)); !errors.Is(err, ErrSourceTable) {
				t.Errorf("source %+v: got error %v, expected ErrSourceTable", source, err)
			}
		}
		schemaName := map[string]string{"postgres": "public", "mysql": db.Name, "sqlite": "main"}[db.Dialect]
		for _, name := range []string{"tracks", "Tracks", schemaName + ".tracks", "todo", "query"} {
			expectSourceError(Source{name, databaseName})
			expectSourceError(Source{Name: name})
		}
		expectSourceError(Source{Name: "blocks/block-000001.jsonl"})
		db.Exec("UPDATE tracks SET sluice_status = 'todo'")
		expectSourceError(Source{"query", databaseName})
		db.ExpectRows("SELECT id, sluice_result FROM tracks", "1,NULL")

		unrelatedSources := []Source{{"tracks", "other"}, {Name: "tracks.csv"}}
		if db.Dialect == "mysql" {
			expectSourceError(Source{"query", "other"})
		} else {
			unrelatedSources = append(unrelatedSources, Source{"query", "other"})
		}
		e.Sources = unrelatedSources
		requireExport(t, e, records)
		db.ExpectRows("SELECT id, sluice_result FROM tracks ORDER BY id", "1,1;2,2")

		// Neither that export nor the deletion of every row makes the source acceptable.
		expectSourceError(Source{"tracks", databaseName})
		db.Exec("DELETE FROM tracks")
		expectSourceError(Source{"tracks", databaseName})

		// A table that holds only exported rows is accepted, as is one that an export created.
		e.Sources = []Source{{"query", databaseName}, {"todo", databaseName}, {"created", databaseName}}
		for _, e.Table = range []string{"tracks", "tracks", "created", "created"} {
			requireExport(t, e, records)
		}
	})
}

func TestExportNamesJobRowWithNUL(t *testing.T) {
	t.Parallel()
	db := sqltest.New(t, "postgres")
	records := newDoneRecords(`{"id":1}`, `"ok"`, `{"id":2}`, `"a\u0000b"`)
	records[1].Row = 70
	_, err := Export{URL: db.URL, Table: "t"}.Write(t.Context(), iterateValues(records))
	expectRejection(t, err, "row 70", "sluice_result", "NUL")
}
