package sqlwriter

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/sluice/sluice/internal/data/table/sqltable/sqltest"
)

func TestDeliveryIsIdempotent(t *testing.T) {
	t.Parallel()
	sqltest.ForEach(t, func(t *testing.T, db *sqltest.Database) {
		var records []string
		for n := range maxBatchRows + 2000 {
			records = append(records, fmt.Sprintf(`{"n":%d}`, n))
		}
		d := Delivery{URL: db.URL, Table: "t", ID: "first", Fields: parseFields(t, "{name: n, type: integer}")}
		requireDelivery(t, d, records[:1]...)
		d.ID = "second"
		var writers sync.WaitGroup
		for range 3 {
			writers.Go(func() {
				if _, err := deliverRecords(t, d, records[1:]...); err != nil {
					t.Error(err)
				}
			})
		}
		writers.Wait()
		if isRepeat, err := deliverRecords(t, d, records...); !isRepeat || err != nil {
			t.Fatalf("got isRepeat %v and error %v, expected a repeat", isRepeat, err)
		}
		db.ExpectRows("SELECT count(*), count(DISTINCT n) FROM t", "7000,7000")
	})
}

func TestValuesAndNamesAreEscaped(t *testing.T) {
	t.Parallel()
	const name, quotedName = "a\"b`; -- %s ? $1", `"a\"b` + "`" + `; -- %s ? $1"`
	sqltest.ForEach(t, func(t *testing.T, db *sqltest.Database) {
		d := Delivery{URL: db.URL, Table: name, Key: []string{"id"}, Fields: parseFields(t, `{name: `+quotedName+`}, {name: id}, {name: big, type: integer},
			{name: total, type: number, scale: 2}, {name: ok, type: boolean}, {name: day, type: date}, {name: at, type: datetime}`)}
		requireDelivery(t, d, `{"id":"b",`+quotedName+`:"'); \\ é😀","big":9007199254740993,"total":12.25,"ok":true,"day":"2027-01-02","at":"2027-01-02T10:00:00+01:00"}`)
		query := fmt.Sprintf("SELECT %[1]s, big, total FROM %[1]s WHERE ok AND day = '2027-01-02' AND at IS NOT NULL", db.Quote(name))
		db.ExpectRows(query, `'); \ é😀,9007199254740993,12.25`)
		requireUpdate(t, Update{URL: db.URL, Table: name, Key: d.Key, Assignments: []Assignment{{name, "result"}}}, newDoneRecords(`{"id":"b"}`, `"\"},'"`))
		db.ExpectRows(query, `"},',9007199254740993,12.25`)
	})
}

func TestCreatedTableDistinguishesSimilarKeys(t *testing.T) {
	t.Parallel()
	sqltest.ForEach(t, func(t *testing.T, db *sqltest.Database) {
		d := Delivery{URL: db.URL, Table: "t", Key: []string{"id"}, Fields: parseFields(t, "{name: id}, {name: n, type: integer}")}
		requireDelivery(t, d, `{"id":"a","n":0}`, `{"id":"A","n":1}`, `{"id":"a ","n":2}`, `{"id":"b","n":0}`, `{"id":"a","n":3}`)
		requireDelivery(t, d, `{"id":"b","n":4}`)
		db.ExpectRows("SELECT id, n FROM t ORDER BY n", "A,1;a ,2;a,3;b,4")
	})
}

func TestUpsertMatchesOnlyItsKey(t *testing.T) {
	t.Parallel()
	sqltest.ForEach(t, func(t *testing.T, db *sqltest.Database) {
		db.Exec("CREATE TABLE users (id int PRIMARY KEY, email varchar(20) UNIQUE); INSERT INTO users VALUES (1, 'ana')")
		d := Delivery{URL: db.URL, Table: "users", Key: []string{"id"}, Fields: parseFields(t, "{name: id}, {name: email}")}
		_, err := deliverRecords(t, d, `{"id":3,"email":"bo"}`, `{"id":2,"email":"ana"}`, `{"id":4,"email":"cy"}`)
		expectRejection(t, err, "rejected row 2")
		db.ExpectRows("SELECT * FROM users", "1,ana")
		requireDelivery(t, d, `{"id":1,"email":"ana2"}`, `{"id":2,"email":"ana"}`)
		db.ExpectRows("SELECT * FROM users ORDER BY id", "1,ana2;2,ana")

		db.Exec("CREATE TABLE unindexed (id int, email varchar(20), UNIQUE (id, email))")
		d.Table = "unindexed"
		_, err = deliverRecords(t, d, `{"id":1,"email":"ana"}`)
		expectRejection(t, err, "no primary key or unique index on exactly the key (id)")
	})
}

func TestUpsertAcceptsEquivalentKeys(t *testing.T) {
	t.Parallel()
	db := sqltest.New(t, "postgres")
	d := Delivery{URL: db.URL, Table: "t", Key: []string{"id"}, Fields: parseFields(t, "{name: id, type: number}, {name: n, type: integer}")}
	requireDelivery(t, d, `{"id":1.0,"n":1}`, `{"id":1.00,"n":2}`)
	db.ExpectRows("SELECT n FROM t", "2")
	counts := requireUpdate(t, Update{URL: db.URL, Table: "t", Key: d.Key, Assignments: []Assignment{{"n", "result"}}}, newDoneRecords(`{"id":1.0}`, "3", `{"id":1.00}`, "4"))
	expectCounts(t, counts, UpdateCounts{UpdatedRows: 2})
	db.ExpectRows("SELECT n FROM t", "4")
}

func TestMySQLKeysAreNotAltered(t *testing.T) {
	t.Parallel()
	sqltest.ForEach(t, func(t *testing.T, db *sqltest.Database) {
		db.Exec("CREATE TABLE serial (id int AUTO_INCREMENT PRIMARY KEY, n int)")
		d := Delivery{URL: db.URL, Table: "serial", Key: []string{"id"}, Fields: parseFields(t, "{name: id}, {name: n}")}
		requireDelivery(t, d, `{"id":0,"n":1}`)
		db.ExpectRows("SELECT * FROM serial", "0,1")

		// Data format 1 created keys with this collation, which ignores trailing spaces.
		db.Exec("CREATE TABLE padded (id varchar(255) COLLATE utf8mb4_bin PRIMARY KEY, n int); INSERT INTO padded VALUES ('a', 1)")
		d.Table = "padded"
		requireDelivery(t, d, `{"id":"a","n":2}`)
		_, err := deliverRecords(t, d, `{"id":"a ","n":3}`)
		expectRejection(t, err, "a row that has a different key")
		db.ExpectRows("SELECT * FROM padded", "a,2")
	}, "mariadb", "mysql")
}

func TestRejectedRowRollsBackDelivery(t *testing.T) {
	t.Parallel()
	sqltest.ForEach(t, func(t *testing.T, db *sqltest.Database) {
		db.Exec("CREATE TABLE t (n int CHECK (n <> 5004), other int)")
		var records []string
		for n := 1; n <= maxBatchRows+10; n++ {
			records = append(records, fmt.Sprintf(`{"N":%d}`, n))
		}
		d := Delivery{URL: db.URL, Table: "t", ID: "1", Fields: parseFields(t, "{name: N, type: integer}")}
		_, err := deliverRecords(t, d, records...)
		expectRejection(t, err, "rejected row 5004")
		requireDelivery(t, d, records[0])
		db.ExpectRows("SELECT n FROM t", "1")
	})
}

func TestLongColumnNames(t *testing.T) {
	t.Parallel()
	name := "q" + strings.Repeat("é", 70)
	sqltest.ForEach(t, func(t *testing.T, db *sqltest.Database) {
		d := Delivery{URL: db.URL, Table: "t", Fields: parseFields(t, "{name: "+name+"}")}
		for range 2 {
			requireDelivery(t, d, `{"`+name+`":"yes"}`)
		}
		db.ExpectRows("SELECT * FROM t", "yes;yes")
		d.Fields = parseFields(t, fmt.Sprintf("{name: %[1]s1}, {name: %[1]s2}", name))
		for _, d.Table = range []string{"t", "new"} {
			_, err := deliverRecords(t, d, `{}`)
			expectRejection(t, err, "would both be written to the column")
		}
	}, "postgres", "mariadb", "mysql")
}

func TestPoolerConnectionKeepsNoSessionState(t *testing.T) {
	t.Parallel()
	db := sqltest.New(t, "pgbouncer")
	d := Delivery{URL: db.URL, Table: "t", Fields: parseFields(t, "{name: id, type: integer}, {name: n}")}
	for id := range 2 {
		requireDelivery(t, d, fmt.Sprintf(`{"id":%d}`, id))
		requireUpdate(t, Update{URL: db.URL, Table: "t", Key: []string{"id"}, Assignments: []Assignment{{"n", "result"}}}, newDoneRecords(`{"id":0}`, "1"))
		db.ExpectRows("SELECT count(*) FROM pg_prepared_statements", "0")
		db.ExpectRows("SELECT name FROM pg_settings WHERE source = 'session' AND name ~ 'timeout|seqscans'", "")
	}
}

// It is not parallel, because setting read_only waits for the open transactions of other tests.
func TestReadOnlyDatabaseIsUnavailable(t *testing.T) {
	sqltest.ForEach(t, func(t *testing.T, db *sqltest.Database) {
		d := Delivery{URL: db.CreateUser(), Table: "t", Fields: parseFields(t, "{name: n, type: integer}")}
		setReadOnly := func(value string) { db.Exec("SET GLOBAL read_only = " + value) } // other tests use an administrator, who is exempt
		if db.Dialect == "postgres" {
			db.Exec("GRANT ALL ON SCHEMA public TO " + db.Name)
			setReadOnly = func(value string) { db.Exec("ALTER ROLE " + db.Name + " SET default_transaction_read_only = " + value) }
		} else {
			db.Exec("GRANT ALL ON " + db.Name + ".* TO " + db.Name)
		}
		defer setReadOnly("off")
		for _, d.ID = range []string{"creates the table", "finds the table"} {
			setReadOnly("on")
			if _, err := deliverRecords(t, d, `{"n":1}`); !errors.Is(err, ErrUnavailable) {
				t.Errorf("delivery that %s: got error %v, expected ErrUnavailable", d.ID, err)
			}
			setReadOnly("off")
			requireDelivery(t, d, `{"n":1}`)
		}
		db.ExpectRows("SELECT count(*) FROM t", "2")
	}, "postgres", "mariadb", "mysql")
}

func TestRoleThatOwnsOnlyItsSchema(t *testing.T) {
	t.Parallel()
	db := sqltest.New(t, "postgres")
	d := Delivery{URL: db.CreateUser(), Table: "etl.t", ID: "1", Fields: parseFields(t, "{name: n, type: integer}")}
	db.Exec("REVOKE CREATE ON SCHEMA public FROM PUBLIC; CREATE SCHEMA etl AUTHORIZATION " + db.Name)
	requireDelivery(t, d, `{"n":1}`)

	// Another role creates a ledger in the default schema, which this role first cannot write and then can.
	requireDelivery(t, Delivery{URL: db.URL, Table: "other", Fields: d.Fields}, `{"n":1}`)
	requireDelivery(t, d, `{"n":1}`)
	db.Exec("GRANT INSERT ON public.sluice_deliveries TO " + db.Name)
	requireDelivery(t, d, `{"n":1}`)
	db.ExpectRows("SELECT count(*) FROM etl.t", "1")
}
