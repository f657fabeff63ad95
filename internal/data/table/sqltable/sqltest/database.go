// Package sqltest creates an empty test database on each server that .ci/databases starts.
package sqltest

import (
	"crypto/rand"
	"database/sql"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	_ "github.com/go-sql-driver/mysql" // registers the driver
	_ "github.com/jackc/pgx/v5/stdlib" // registers the driver
	_ "modernc.org/sqlite"             // registers the driver
)

var allServers = []string{"postgres", "pgbouncer", "mariadb", "mysql", "sqlite"}

// A Database is dropped when its test ends.
type Database struct {
	Server  string // one of allServers
	Dialect string // postgres, mysql or sqlite
	Name    string // unique, so that it can also name a role
	URL     string // in the format of --db
	Pool    *sql.DB

	t *testing.T
}

// ForEach runs a parallel subtest on each of servers, or on allServers if there are none.
func ForEach(t *testing.T, test func(*testing.T, *Database), servers ...string) {
	if len(servers) == 0 {
		servers = allServers
	}
	for _, server := range servers {
		t.Run(server, func(t *testing.T) {
			t.Parallel()
			test(t, New(t, server))
		})
	}
}

// New creates a database, or skips the test if the server is not available.
func New(t *testing.T, server string) *Database {
	t.Helper()
	db := &Database{Server: server, Dialect: server, Name: "test_" + strings.ToLower(rand.Text()), t: t}
	if server == "sqlite" {
		path := filepath.Join(t.TempDir(), db.Name+" a#b%20.db")
		db.URL = "sqlite:" + path
		db.openPool("sqlite", path+"?_pragma=busy_timeout(60000)&_pragma=synchronous(0)")
		return db
	}
	variable := "SLUICE_TEST_" + strings.ToUpper(server)
	if os.Getenv(variable) == "" {
		t.Skipf("%s is not set; .ci/databases starts the servers, and needs micromamba for MySQL", variable)
	}
	u, err := url.Parse(os.Getenv(variable))
	if err != nil {
		t.Fatal(err)
	}
	db.Dialect = u.Scheme
	admin := *db
	admin.connect(*u)
	admin.Exec("CREATE DATABASE " + db.Name + map[string]string{"mysql": " CHARACTER SET utf8mb4"}[db.Dialect])
	t.Cleanup(func() {
		admin.Exec("DROP DATABASE " + db.Name + map[string]string{"postgres": " WITH (FORCE)"}[db.Dialect])
		admin.Exec("DROP USER IF EXISTS " + db.Name)
	})
	u.Path = "/" + db.Name
	db.connect(*u)
	return db
}

func (db *Database) connect(u url.URL) {
	db.URL = u.String()
	if db.Dialect == "postgres" {
		db.openPool("pgx", db.URL+"?default_query_exec_mode=simple_protocol")
	} else {
		db.openPool("mysql", fmt.Sprintf("%s@tcp(%s)%s?multiStatements=true", u.User, u.Host, u.Path))
	}
}

func (db *Database) openPool(driver, source string) {
	pool, err := sql.Open(driver, source)
	if err != nil {
		db.t.Fatal(err)
	}
	db.t.Cleanup(func() { _ = pool.Close() })
	db.Pool = pool
}

// CreateUser creates a user with no privileges, whose name is db.Name, and returns its URL.
func (db *Database) CreateUser() string {
	db.t.Helper()
	password := rand.Text()
	db.Exec(fmt.Sprintf("CREATE USER %s %s '%s'", db.Name, map[string]string{"postgres": "PASSWORD", "mysql": "IDENTIFIED BY"}[db.Dialect], password))
	u, _ := url.Parse(db.URL)
	u.User = url.UserPassword(db.Name, password)
	return u.String()
}

// Exec runs statements, and fails the test on an error.
func (db *Database) Exec(statements string) {
	db.t.Helper()
	if _, err := db.Pool.Exec(statements); err != nil {
		db.t.Fatalf("%.200s: %v", statements, err)
	}
}

// Quote returns name as a quoted SQL identifier.
func (db *Database) Quote(name string) string {
	quote := map[bool]string{true: "`", false: `"`}[db.Dialect == "mysql"]
	return quote + strings.ReplaceAll(name, quote, quote+quote) + quote
}

// ExpectRows compares a query's result with rows such as "1,Ana;2,NULL".
func (db *Database) ExpectRows(query, expected string) {
	db.t.Helper()
	rows, err := db.Pool.Query(query)
	if err != nil {
		db.t.Fatalf("%s: %v", query, err)
	}
	defer rows.Close()
	names, err := rows.Columns()
	var lines []string
	for err == nil && rows.Next() {
		values, targets := make([]sql.NullString, len(names)), make([]any, len(names))
		for i := range values {
			targets[i] = &values[i]
		}
		err = rows.Scan(targets...)
		texts := make([]string, len(names))
		for i, value := range values {
			texts[i] = map[bool]string{true: value.String, false: "NULL"}[value.Valid]
		}
		lines = append(lines, strings.Join(texts, ","))
	}
	if actual := strings.Join(lines, ";"); err != nil || rows.Err() != nil || actual != expected {
		db.t.Errorf("%s: errors %v, %v\n     got %.400s\nexpected %s", query, err, rows.Err(), actual, expected)
	}
}
