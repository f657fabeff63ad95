package sqltable

import (
	"net/url"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/data/table/sqltable/sqltest"
)

func TestLibpqClientOptions(t *testing.T) {
	db := sqltest.New(t, "postgres")
	u, _ := url.Parse(db.URL)
	var socketDirectory string
	if err := db.Pool.QueryRow("SHOW unix_socket_directories").Scan(&socketDirectory); err != nil {
		t.Fatal(err)
	}
	prefix := "postgres://" + u.User.String() + "@"
	options := Options{Query: "SELECT inet_client_addr() IS NULL AS is_socket, current_setting('application_name') AS name"}
	const overTCP, overSocket = `{"is_socket":false,"name":"sluice"}`, `{"is_socket":true,"name":"sluice"}`
	for rest, expected := range map[string]string{
		u.Host + u.Path + "?keepalives=1&keepalives_idle=30&keepalives_interval=10&keepalives_count=3": overTCP,
		u.Host + u.Path + "?keepalives=0&gssencmode=disable&sslcompression=0":                          overTCP,
		u.Host + u.Path + "?fallback_application_name=nightly":                                         `{"is_socket":false,"name":"nightly"}`,
		"localhost:" + u.Port() + u.Path + "?hostaddr=127.0.0.1":                                       overTCP,
		u.Path + "?hostaddr=127.0.0.1&port=" + u.Port():                                                overTCP,
		u.Host + "," + u.Host + u.Path:                                                                 overTCP,
		url.PathEscape(socketDirectory) + ":" + u.Port() + u.Path:                                      overSocket,
		u.Path + "?host=" + socketDirectory + "&port=" + u.Port():                                      overSocket,
	} {
		expectOutput(t, prefix+rest, options, expected)
	}
	expectError(t, db.URL+"?keepalives_idle=soon", options, "keepalives_idle must be an integer")
	expectError(t, db.URL+"?gssencmode=require", options, "gssencmode=require is not supported")
}

func TestHostAddressReplacesLookup(t *testing.T) {
	config, err := parsePostgresConfig("postgres://first.invalid,second.invalid/db?hostaddr=127.0.0.1,127.0.0.2")
	if err != nil {
		t.Fatal(err)
	}
	addresses, err := config.LookupFunc(t.Context(), "second.invalid")
	if err != nil || strings.Join(addresses, ",") != "127.0.0.2" || config.TLSConfig.ServerName != "first.invalid" {
		t.Errorf("got addresses %v, error %v and TLS server name %q", addresses, err, config.TLSConfig.ServerName)
	}
}

func TestReadOutlastsRoleStatementTimeout(t *testing.T) {
	sqltest.ForEach(t, func(t *testing.T, db *sqltest.Database) {
		userURL := db.CreateUser()
		query := "SELECT sleep(0.5) AS n" // an interrupted sleep returns 1 or an error
		if db.Dialect == "postgres" {
			db.Exec("ALTER ROLE " + db.Name + " SET statement_timeout = '200ms'")
			query = "SELECT 0 AS n FROM pg_sleep(0.5)"
			expectError(t, userURL+"?statement_timeout=100", Options{Query: query}, "statement timeout")
		} else {
			db.Exec("GRANT SELECT ON " + db.Name + ".* TO " + db.Name + " WITH MAX_STATEMENT_TIME 0.2")
		}
		expectOutput(t, userURL, Options{Query: query}, `{"n":0}`)
	}, "postgres", "mariadb")
}
