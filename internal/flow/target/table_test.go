package target

import (
	"os"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/data/table/sqltable/sqltest"
	"github.com/sluice/sluice/internal/flow"
)

func TestDeliveryPreservesValuesAndLastKeyWins(t *testing.T) {
	db := sqltest.New(t, "sqlite")
	t.Setenv("DB", db.URL)
	plan, err := flow.ParsePlan(`
schemas: {s: {fields: [{name: id}, {name: note}]}}
targets: {t: {db_env: DB, table: t, key: [id]}}
routes: [{name: r, pattern: "%", source_schema: s, target_schema: s, target: t}]`, "in.csv", time.Now())
	if err != nil {
		t.Fatal(err)
	}
	stage := &Stage{Plan: plan, WorkDirectory: t.TempDir()}
	if err := os.WriteFile(stage.getRowsPath(0), []byte(`{"id":"a","note":"first"}`+"\n"+`{"id":"a","note":"'); --"}`+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := stage.Deliver(t.Context(), 0, "1", nil); err != nil {
		t.Fatal(err)
	}
	db.ExpectRows("SELECT * FROM t", "a,'); --")
}
