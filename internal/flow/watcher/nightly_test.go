package watcher

import (
	"fmt"
	"strings"
	"testing"
)

// Both tables receive every row. The trigger makes the second reject files until dropTrigger runs.
const (
	twoTables = `
schemas:
  s: {fields: [{name: id}, {name: n, type: number}]}
targets:
  first: {db_env: TEST_DB, table: first}
  second: {db_env: TEST_DB, table: second}
flows:
  both: {source_schema: s, target_schema: s, outputs: [{target: first}, {target: second}]}
routes:
  - {name: both, pattern: "%", flow: both}
`
	createTables = `
CREATE TABLE first (id TEXT, n INTEGER);
CREATE TABLE second (id TEXT, n INTEGER);
CREATE TRIGGER reject_negative BEFORE INSERT ON second WHEN new.n < 0 BEGIN SELECT raise(ABORT, 'n is negative'); END`
	dropTrigger = "DROP TRIGGER reject_negative"
)

func newTwoTableFixture(t *testing.T) *fixture {
	fx := newFixture(t)
	fx.writeFile("flows.yaml", twoTables)
	fx.querySQL(createTables)
	return fx
}

func (fx *fixture) expectTables(expectedFirst, expectedSecond string) {
	fx.Helper()
	for table, expected := range map[string]string{"first": expectedFirst, "second": expectedSecond} {
		if actual := fx.querySQL("SELECT coalesce(group_concat(id || n, ' '), '') FROM " + table); actual != expected {
			fx.Fatalf("table %s has %q, expected %q", table, actual, expected)
		}
	}
}

func (fx *fixture) expectResolvedBy(runIndex int, expectedID string) {
	fx.Helper()
	if actual := fx.listRuns()[runIndex].ResolvedById; actual != expectedID {
		fx.Fatalf("run %d is resolved by %q, expected %q", runIndex, actual, expectedID)
	}
}

func TestPartialDeliveryDoesNotAffectUnrelatedFiles(t *testing.T) {
	fx := newTwoTableFixture(t)
	monday := fx.processFile("orders.csv", "id,n\nmon,-1\n")
	fx.processFile("orders.csv", "id,n\ntue,2\n")
	wednesday := fx.processFile("orders.csv", "id,n\nwed,-3\n")
	fx.processFile("orders.csv", "id,n\nthu,4\n")
	fx.expectStates("FAILED DONE FAILED DONE")
	fx.expectResolvedBy(0, "")

	fx.querySQL(dropTrigger)
	retry := fx.requestRetry(wednesday.Id, false)
	fx.drainInbox()
	fx.expectResolvedBy(0, "")
	fx.expectResolvedBy(2, retry.Id)
	retry = fx.requestRetry(monday.Id, false)
	for _, image := range append(fx.recordCrashImages(), fx) {
		image.drainInbox()
		image.expectResolvedBy(0, retry.Id)
		image.expectTables("mon-1 tue2 wed-3 thu4", "tue2 thu4 wed-3 mon-1")
	}
}

func TestCorrectionOfEveryRowInInboxIsNotDeliveredTwice(t *testing.T) {
	fx := newTwoTableFixture(t)
	fx.processFile("orders.csv", "id,n\na,-5\n")
	fx.processFile("orders.csv", "id,n\na,5\n")
	fx.expectStates("FAILED FAILED")
	fx.expectTables("a-5", "")
}

func TestUnrelatedFileResolvesNoFailure(t *testing.T) {
	for _, content := range []string{"id,n\nmon,x\n", "id,n\nmon,1\nmon,x\n", "id,amount\nmon,1\n"} {
		fx := newTwoTableFixture(t)
		fx.processFile("orders.csv", content)
		fx.processFile("orders.csv", "id,n\ntue,2\n")
		fx.expectStates("FAILED DONE")
		fx.expectResolvedBy(0, "")
	}
}

func TestCorrectionOfPartialDeliveryFailsAcrossCrashes(t *testing.T) {
	fx := newTwoTableFixture(t)
	fx.processFile("orders.csv", "id,n\na,1\nb,-2\n")
	fx.processFile("orders.csv", "id,n\ntue,3\n")
	// The correction also has another delimiter, column order, row order and number format.
	fx.writeFile("in/orders.csv", "n;id\r\n2;b\r\n1.0;a\r\n")
	for _, image := range append(fx.recordCrashImages(), fx) {
		image.drainInbox()
		image.expectStates("FAILED DONE FAILED")
		image.expectTables("a1 b-2 tue3", "tue3")
	}
	fx.querySQL("DELETE FROM first WHERE id != 'tue'")
	retry := fx.requestRetry(fx.listRuns()[2].Id, true)
	fx.drainInbox()
	fx.expectTables("tue3 b2 a1", "tue3 b2 a1")
	fx.expectResolvedBy(0, retry.Id)
}

func TestEditOfEveryRowIsStillACorrection(t *testing.T) {
	fx := newTwoTableFixture(t)
	failed := fx.processFile("orders.csv", "id,n\na,-1\n")
	fx.writeFile("in/"+failed.Path, "id,n\na,1\n")
	fx.requestRetry(failed.Id, false)
	fx.drainInbox()
	fx.expectStates("FAILED FAILED")
	fx.expectTables("a-1", "")
}

// The failed file has no readable row until the schema changes, so only its retry can detect the correction.
func TestRetryFailsIfCorrectionOfUnreadableFileWasDelivered(t *testing.T) {
	for _, isResent := range []bool{false, true} {
		fx := newTwoTableFixture(t)
		const original = "id,amount\na,1\nb,2\n"
		failed := fx.processFile("orders.csv", original)
		correction := fx.processFile("orders.csv", validRows)
		fx.writeFile("flows.yaml", strings.NewReplacer(
			"source_schema: s,", "source_schema: renamed, mapping: m,",
			"targets:", "  renamed: {fields: [{name: id}, {name: amount, type: number}]}\nmappings: {m: {n: amount}}\ntargets:",
		).Replace(twoTables))
		if isResent {
			fx.writeFile("in/orders.csv", original)
		} else {
			fx.requestRetry(failed.Id, false)
		}
		fx.drainInbox()
		if retry := fx.listRuns()[2]; !retry.RequiresAgain || !strings.Contains(retry.Error, correction.Id) {
			t.Errorf("got %v, expected an error that names run %s", retry, correction.Id)
		}
		fx.expectTables("a1 b2", "a1 b2")
	}
}

// formatRows returns a file with the ids from start to end, followed by lastRow.
func formatRows(start, end int, lastRow string) string {
	text := []byte("id,n\n")
	for id := start; id < end; id++ {
		text = fmt.Appendf(text, "%d,1\n", id)
	}
	return string(text) + lastRow
}

func TestLargeFilesAreComparedBySample(t *testing.T) {
	fx := newTwoTableFixture(t)
	failed := fx.processFile("orders.csv", formatRows(0, 2000, "x,-1\n"))
	fx.processFile("orders.csv", formatRows(1990, 4000, ""))
	fx.processFile("orders.csv", formatRows(0, 500, ""))
	fx.processFile("orders.csv", formatRows(0, 2000, "x,1\n"))
	fx.expectStates("FAILED DONE FAILED FAILED")
	fx.querySQL(dropTrigger)
	fx.requestRetry(failed.Id, false)
	fx.drainInbox()
	if actual := fx.querySQL("SELECT (SELECT count(*) FROM first) || ' ' || count(*) FROM second"); actual != "4011 4011" {
		t.Errorf("the tables have %s rows, expected 4011 each", actual)
	}
}

func TestUpsertedRowsDoNotBlockLaterSnapshot(t *testing.T) {
	fx := newTwoTableFixture(t)
	fx.writeFile("flows.yaml", strings.Replace(twoTables, "table: first}", "table: first, key: [id]}", 1))
	fx.querySQL("CREATE UNIQUE INDEX first_id ON first (id)")
	failed := fx.processFile("stock.csv", "id,n\na,1\nb,-2\nc,3\n")
	fx.processFile("stock.csv", "id,n\na,1\nb,5\n")
	fx.expectStates("FAILED DONE")
	fx.expectResolvedBy(0, "") // row c has not reached the second table
	fx.querySQL(dropTrigger)
	fx.requestRetry(failed.Id, false)
	fx.drainInbox()
	fx.expectTables("a1 b5 c3", "a1 b5")
}

func TestModifiedFileDoesNotBlockUnrelatedFile(t *testing.T) {
	fx := newTwoTableFixture(t)
	fx.processFile("orders.csv", "id,n\nmon,1\n")
	fx.writeFile("in/done/orders.csv", "id,n\nmon,1\nmon,2\n")
	fx.drainInbox()
	fx.processFile("orders.csv", "id,n\ntue,2\n")
	fx.expectStates("FAILED DONE")
	fx.expectResolvedBy(0, "")
}
