package sqltable

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/go-sql-driver/mysql"
)

// mySQLReadTimeouts lets a slow consumer prolong a read. Only MariaDB
// executes the first conditional comment, and only MySQL the second.
const mySQLReadTimeouts = "SET SESSION net_write_timeout = 3600 /*M! , max_statement_time = 0 */ /*!50708 , max_execution_time = 0 */"

// mySQL is a connection to MySQL or MariaDB.
type mySQL struct {
	*session
	databaseName string
}

func connectMySQL(ctx context.Context, u *url.URL) (database, error) {
	// A cancellation can reach Rows.Close before the driver's own watcher, and Close then drains the whole result.
	pool, err := openMySQLPool(u, func(dialCtx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(dialCtx, network, address)
		if err == nil {
			context.AfterFunc(ctx, func() { _ = conn.Close() })
		}
		return conn, err
	})
	if err != nil {
		return nil, err
	}
	// The driver's timeout applies only to dialing.
	connectCtx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	s, err := newSession(connectCtx, pool)
	if err != nil {
		return nil, err
	}
	for _, statement := range []string{mySQLReadTimeouts, "SET SESSION TRANSACTION READ ONLY"} {
		if _, err := s.conn.ExecContext(connectCtx, statement); err != nil {
			s.close()
			return nil, err
		}
	}
	return mySQL{s, parseMySQLDatabaseName(u)}, nil
}

func (mySQL) getDialect() Dialect { return MySQL }

func (db mySQL) getName(context.Context) (string, error) { return db.databaseName, nil }

func parseMySQLDatabaseName(u *url.URL) string { return strings.TrimPrefix(u.Path, "/") }

// openMySQLPool accepts only known options, because the driver would execute any other as SET. dial may be nil.
func openMySQLPool(u *url.URL, dial func(ctx context.Context, network, address string) (net.Conn, error)) (*sql.DB, error) {
	options := u.Query()
	for key := range options {
		if key != "tls" && key != "socket" {
			return nil, errors.New("a MySQL URL accepts only the options tls (true, false, skip-verify or preferred) and socket")
		}
	}
	config := mysql.NewConfig()
	config.User = u.User.Username()
	config.Passwd, _ = u.User.Password()
	config.Net, config.Addr = "tcp", net.JoinHostPort(cmp.Or(u.Hostname(), "127.0.0.1"), cmp.Or(u.Port(), "3306"))
	if options.Has("socket") {
		config.Net, config.Addr = "unix", options.Get("socket")
	}
	config.TLSConfig = cmp.Or(options.Get("tls"), "preferred")
	config.ClientFoundRows = true // an UPDATE counts the rows that it matches, as in the other databases
	config.Logger, config.DialFunc = &mysql.NopLogger{}, dial
	if config.DBName = parseMySQLDatabaseName(u); config.DBName == "" {
		return nil, errors.New("the MySQL URL has no database name; append /DB")
	}
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(connector), nil
}

func (db mySQL) listRelations(ctx context.Context) (tables []relation, _ error) {
	names, err := db.queryStrings(ctx, "SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE() ORDER BY 1")
	for _, name := range names {
		tables = append(tables, relation{name: name, table: TableName{db.databaseName, name}})
	}
	return tables, err
}

func (db mySQL) getPrimaryKey(ctx context.Context, r relation) ([]string, error) {
	return db.queryStrings(ctx, `SELECT column_name FROM information_schema.statistics
		WHERE table_schema = DATABASE() AND table_name = ? AND index_name = 'PRIMARY' ORDER BY seq_in_index`, r.name)
}

func (db mySQL) openCursor(ctx context.Context, statement string, source *relation) (cursor, error) {
	var checkClauses []string
	if source != nil { // only a user's query depends on the session's time zone
		if _, err := db.conn.ExecContext(ctx, "SET SESSION time_zone = '+00:00'"); err != nil {
			return nil, err
		}
		// MariaDB's JSON is text with a check constraint. MySQL has a JSON type, and rejects this query.
		checkClauses, _ = db.queryStrings(ctx, `SELECT check_clause FROM information_schema.check_constraints
			WHERE constraint_schema = ? AND table_name = ?`, source.table.Schema, source.table.Name)
	}
	timeZones, err := db.queryStrings(ctx, "SELECT IF(@@time_zone = 'SYSTEM', @@system_time_zone, @@time_zone)")
	if err != nil {
		return nil, err
	}
	isUTC := slices.Contains(timeZones, "UTC") || slices.Contains(timeZones, "+00:00")
	types, err := db.executeQuery(ctx, statement)
	if err != nil {
		return nil, err
	}
	return db.newCursor(types, func(t *sql.ColumnType) (encodeText, encodeBytes encoder) {
		if slices.Contains(checkClauses, "json_valid("+MySQL.QuoteIdentifier(t.Name())+")") {
			return appendText, appendJSON
		}
		return appendText, selectMySQLEncoder(t.DatabaseTypeName(), isUTC)
	}), nil
}

func selectMySQLEncoder(typeName string, isUTC bool) encoder {
	switch typeName {
	case "DECIMAL", "UNSIGNED BIGINT":
		return appendNumber
	case "JSON":
		return appendJSON
	case "BIT":
		return appendBits
	case "BINARY", "VARBINARY", "TINYBLOB", "BLOB", "MEDIUMBLOB", "LONGBLOB", "GEOMETRY", "VECTOR":
		return appendBinary
	case "DATETIME", "TIMESTAMP":
		if isUTC && typeName == "TIMESTAMP" {
			return newTimestampEncoder("Z")
		}
		return newTimestampEncoder("")
	}
	return appendText
}

func appendBits(dst, bigEndianBytes []byte) ([]byte, error) {
	var n uint64
	for _, b := range bigEndianBytes {
		n = n<<8 | uint64(b)
	}
	return strconv.AppendUint(dst, n, 10), nil
}
