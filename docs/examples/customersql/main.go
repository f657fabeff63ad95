// Customersql writes each raw row to SQLite as a customer and its contracts, in one
// transaction. A handler runs twice if its agent crashes between the database's commit
// and Sluice's, so the record's uid is the transaction's idempotency key.
package main

import (
	"context"
	"database/sql"
	"flag"
	"log"
	"os"
	"strings"
	"time"

	_ "modernc.org/sqlite"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/client"
)

const createTablesSQL = `
create table if not exists customers (uid text primary key, id text, company text);
create table if not exists contracts (customer text, product text);`

type rawRow struct {
	Customer  string `json:"customer"`
	Company   string `json:"company"`
	Contracts string `json:"contracts"`
}

func insertCustomer(ctx context.Context, db *sql.DB, uid string, row rawRow) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // a no-op after Commit
	result, err := tx.ExecContext(ctx, `insert into customers values (?, ?, ?) on conflict (uid) do nothing`, uid, row.Customer, row.Company)
	if err != nil {
		return err
	}
	if insertedCount, err := result.RowsAffected(); err != nil || insertedCount == 0 {
		return err // nil if a previous attempt committed this uid
	}
	for product := range strings.SplitSeq(row.Contracts, ";") {
		if _, err := tx.ExecContext(ctx, `insert into contracts values (?, ?)`, row.Customer, product); err != nil {
			return err
		}
	}
	return tx.Commit()
}

func runAgent(databasePath string, config agent.Config) error {
	db, err := sql.Open("sqlite", databasePath+"?_pragma=busy_timeout(30000)&_txlock=immediate")
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.Exec(createTablesSQL); err != nil {
		return err
	}
	apiClient, err := client.Connect(os.Getenv("SLUICE_URL"))
	if err != nil {
		return err
	}
	defer apiClient.Close()
	return agent.Run(context.Background(), apiClient, config, agent.Each(func(ctx context.Context, record *agent.Record) agent.Outcome {
		var row rawRow
		if err := record.Decode(&row); err != nil {
			return agent.Outcome{Err: err, Permanent: true}
		}
		return agent.Outcome{Err: insertCustomer(ctx, db, record.UID(), row), Delete: true}
	}))
}

func main() {
	config := agent.Config{Queue: "raw", Slots: 1, UntilIdle: true} // SQLite has one writer
	databasePath := flag.String("db", "customers.db", "the database file")
	flag.DurationVar(&config.LeaseDuration, "lease", 10*time.Second, "lease duration: the time before a lost agent's records are reassigned")
	flag.Parse()
	if err := runAgent(*databasePath, config); err != nil {
		log.Fatal(err)
	}
}
