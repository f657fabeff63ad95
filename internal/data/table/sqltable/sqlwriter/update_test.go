package sqlwriter

import (
	"fmt"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/data/table/sqltable/sqltest"
)

func requireUpdate(t *testing.T, u Update, records []Record) UpdateCounts {
	t.Helper()
	counts, err := u.Apply(t.Context(), iterateValues(records))
	requireNoError(t, err)
	return counts
}

func expectCounts(t *testing.T, actual, expected UpdateCounts) {
	t.Helper()
	if actual != expected {
		t.Errorf("got %+v, expected %+v", actual, expected)
	}
}

// createNumberedTable creates t with the ids from 1 to rowCount. It returns an
// Update of its column n, and a record for each row whose result is its id.
func createNumberedTable(t *testing.T, db *sqltest.Database, rowCount int) (Update, []Record) {
	db.Exec("CREATE TABLE t (id int PRIMARY KEY, n int CHECK (n >= 0))")
	var keys, pairs []string
	for id := 1; id <= rowCount; id++ {
		keys = append(keys, fmt.Sprintf(`{"id":%d}`, id))
		pairs = append(pairs, keys[id-1], fmt.Sprint(id))
	}
	requireDelivery(t, Delivery{URL: db.URL, Table: "t", Fields: parseFields(t, "{name: id}")}, keys...)
	return Update{URL: db.URL, Table: "t", Key: []string{"id"}, Assignments: []Assignment{{"n", "result"}}}, newDoneRecords(pairs...)
}

func TestUpdateChangesOnlyAssignedColumns(t *testing.T) {
	t.Parallel()
	sqltest.ForEach(t, func(t *testing.T, db *sqltest.Database) {
		columns := map[string]string{
			"postgres": "id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, measured_at timestamp(0)",
			"mysql":    "id int AUTO_INCREMENT PRIMARY KEY, measured_at datetime",
			"sqlite":   "id integer PRIMARY KEY, measured_at datetime",
		}[db.Dialect]
		db.Exec("CREATE TABLE tracks (" + columns + `, title text NOT NULL, lufs decimal(5,1));
			INSERT INTO tracks (title) VALUES ('edited'), ('deleted'), ('c'), ('not in the job'); DELETE FROM tracks WHERE id = 2`)
		u := Update{
			URL: db.URL, Table: "Tracks", Key: []string{"ID"}, Now: time.Date(2027, 1, 2, 3, 4, 5, 678, time.UTC),
			Assignments: []Assignment{{"lufs", "result.lufs + gain"}, {"measured_at", "now()"}},
		}
		records := newDoneRecords(
			`{"id":1,"title":"a","gain":0}`, `{"lufs":-23.1}`,
			`{"id":2,"title":"b","gain":0}`, `{"lufs":-1}`,
			`{"id":"3","title":"c","gain":0}`, `{"lufs":-2}`,
			`{"id":3,"title":"c","gain":"1"}`, `"{\"lufs\": -9.5}"`)
		for range 2 {
			expectCounts(t, requireUpdate(t, u, records), UpdateCounts{UpdatedRows: 2, MissingKeys: 1, FirstMissingRow: 2})
			db.ExpectRows("SELECT id, title, lufs FROM tracks ORDER BY id", "1,edited,-23.1;3,c,-8.5;4,not in the job,NULL")
			db.ExpectRows("SELECT count(*) FROM tracks WHERE measured_at IN ('2027-01-02 03:04:05', '2027-01-02T03:04:05Z')", "2")
		}
	})
}

func TestUpdateComparesKeysByColumnType(t *testing.T) {
	t.Parallel()
	sqltest.ForEach(t, func(t *testing.T, db *sqltest.Database) {
		types := map[string][3]string{
			"postgres": {"varchar(9)", "bytea", `'\xff00'`},
			"mysql":    {"varchar(9) CHARACTER SET latin1", "binary(2)", "x'ff00'"},
			"sqlite":   {"text", "blob", "x'ff00'"},
		}[db.Dialect]
		db.Exec(fmt.Sprintf(`CREATE TABLE t (big bigint, name %s, hash %s, day date, n int, PRIMARY KEY (big, name, hash, day));
			INSERT INTO t VALUES (9007199254740992, 'José', %[3]s, '2024-01-31', 0), (9007199254740993, 'José', %[3]s, '2024-01-31', 0)`, types[0], types[1], types[2]))
		u := Update{URL: db.URL, Table: "t", Key: []string{"big", "name", "hash", "day"}, Assignments: []Assignment{{"n", "result"}}}
		expectCounts(t, requireUpdate(t, u, newDoneRecords(readTable(t, db.URL, "t")[1], "7")), UpdateCounts{UpdatedRows: 1})
		db.ExpectRows("SELECT n FROM t ORDER BY big", "0;7")
	})
}

func TestUpdateRejectsAmbiguousInput(t *testing.T) {
	t.Parallel()
	sqltest.ForEach(t, func(t *testing.T, db *sqltest.Database) {
		db.Exec("CREATE TABLE t (id int, n int); INSERT INTO t VALUES (1, 0), (2, 0), (2, 0)")
		for _, c := range []struct{ column, formula, record, expected string }{
			{"n", "result.n", `{"id":2}`, "row 2: the key (id) matches 2 rows"},
			{"n", "result.n", `{"id":null}`, `row 2: the key column "id" has no value`},
			{"n", "result.n", `{"other":1}`, `row 2: the key is not in the record`},
			{"n", "result.misspelt", `{"id":3}`, `has no member "misspelt"`},
			{"n", "misspelt", `{"id":3}`, `the field "misspelt" is missing`},
			{"n", "result.", `{"id":3}`, `the formula for the column "n"`},
			{"id", "result.n", `{"id":3}`, "part of the key"},
			{"absent", "result.n", `{"id":3}`, `no column "absent" (it has id, n)`},
		} {
			u := Update{URL: db.URL, Table: "t", Key: []string{"id"}, Assignments: []Assignment{{c.column, c.formula}}}
			_, err := u.Apply(t.Context(), iterateValues(newDoneRecords(`{"id":1}`, `{"n":5}`, c.record, `{"n":5}`)))
			expectRejection(t, err, c.expected)
		}
		db.ExpectRows("SELECT sum(n) FROM t", "0")

		u := Update{URL: db.URL, Table: "t", Key: []string{"id"}, Assignments: []Assignment{{"n", "result.n ?? nil"}}}
		expectCounts(t, requireUpdate(t, u, newDoneRecords(`{"id":9}`, `{}`, `{"id":1}`, ``)), UpdateCounts{UpdatedRows: 1, MissingKeys: 1, FirstMissingRow: 1})
		db.ExpectRows("SELECT n FROM t WHERE id = 1", "NULL")
	})
}

func TestUpdateCommitsEachBatchAndNamesRejectedRow(t *testing.T) {
	t.Parallel()
	sqltest.ForEach(t, func(t *testing.T, db *sqltest.Database) {
		u, records := createNumberedTable(t, db, maxBatchRows+10)
		records[maxBatchRows+3].Result = "-1"
		counts, err := u.Apply(t.Context(), iterateValues(records))
		expectRejection(t, err, "row 5004: ")
		expectCounts(t, counts, UpdateCounts{UpdatedRows: maxBatchRows})
		db.ExpectRows("SELECT count(n) FROM t", "5000")

		u.Assignments[0].Formula = "result < 0 ? id : result"
		expectCounts(t, requireUpdate(t, u, records), UpdateCounts{UpdatedRows: maxBatchRows + 10})
		db.ExpectRows("SELECT count(*) FROM t WHERE n = id", "5010")

		if db.Dialect == "mysql" {
			db.Exec("ALTER TABLE t DROP PRIMARY KEY")
			expectRejection(t, u.Check(t.Context()), "no unique index on the key (id)")
		}
	})
}

func TestBlockedUpdateReleasesLocks(t *testing.T) {
	t.Parallel()
	sqltest.ForEach(t, func(t *testing.T, db *sqltest.Database) {
		u, records := createNumberedTable(t, db, 3)
		other, err := db.Pool.Begin()
		requireNoError(t, err)
		_, err = other.Exec("UPDATE t SET n = 0 WHERE id = 3")
		requireNoError(t, err)
		u.OnRetry = func(error) {
			db.ExpectRows("SELECT id FROM t WHERE id = 1 FOR UPDATE NOWAIT", "1")
			requireNoError(t, other.Commit())
		}
		expectCounts(t, requireUpdate(t, u, records), UpdateCounts{UpdatedRows: 3})
		db.ExpectRows("SELECT n FROM t ORDER BY id", "1;2;3")
	}, "postgres", "mariadb", "mysql")
}

func TestUpdateReconnects(t *testing.T) {
	t.Parallel()
	db := sqltest.New(t, "postgres")
	u, records := createNumberedTable(t, db, maxBatchRows+10)
	retryCount := 0
	u.OnRetry = func(error) { retryCount++ }
	counts, err := u.Apply(t.Context(), func(yield func(Record, error) bool) {
		for _, record := range records {
			if record.Row == maxBatchRows+5 {
				db.Exec("SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'sluice'")
			}
			if !yield(record, nil) {
				return
			}
		}
	})
	if err != nil || retryCount != 1 {
		t.Errorf("got error %v after %d retries, expected success after one", err, retryCount)
	}
	expectCounts(t, counts, UpdateCounts{UpdatedRows: maxBatchRows + 10})
	db.ExpectRows("SELECT count(*) FROM t WHERE n = id", "5010")
}

func TestUpdateNeedsOnlySelectAndUpdatePrivileges(t *testing.T) {
	t.Parallel()
	db := sqltest.New(t, "postgres")
	u, records := createNumberedTable(t, db, 2)
	u.URL = db.CreateUser()
	db.Exec("GRANT SELECT (id) ON t TO " + db.Name)
	expectRejection(t, u.Check(t.Context()), "permission denied")
	db.Exec("GRANT UPDATE (n) ON t TO " + db.Name)
	expectCounts(t, requireUpdate(t, u, records), UpdateCounts{UpdatedRows: 2})

	db.Exec("ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY r ON t FOR SELECT USING (true); CREATE POLICY w ON t FOR UPDATE USING (id = 1)")
	_, err := u.Apply(t.Context(), iterateValues(records))
	expectRejection(t, err, "row 2: ", "row security")
}
