package e2e

import (
	"database/sql"
	"os"
	"path/filepath"
	"strings"
	"testing"

	_ "modernc.org/sqlite"
)

// Table "second" has a CHECK constraint, so it can reject a file whose rows table "first" has accepted.
const twoTableDefinitions = `
schemas:
  s: {fields: [{name: id}, {name: n, type: integer}]}
targets:
  first: {db_env: REVIEW_DB, table: first}
  second: {db_env: REVIEW_DB, table: second}
flows:
  both: {source_schema: s, target_schema: s, outputs: [{target: first}, {target: second}]}
routes:
  - {name: both, pattern: "%", flow: both, max_rejects: 0}
`

const (
	validRows               = "id,n\na,1\nb,2\n"
	invalidRows             = "id,n\na,1\nb,two\n"
	constraintViolatingRows = "id,n\na,1\nb,-2\n"
)

func (m flowMode) createConstrainedTable() {
	db := must(sql.Open("sqlite", filepath.Join(m.Dir, "review.db")))
	defer db.Close()
	must(db.ExecContext(m.ctx, "CREATE TABLE second (id TEXT, n INTEGER CHECK (n > 0))"))
}

func TestRetryAfterCorrectedCopyRequiresAgain(t *testing.T) {
	runInBothFlowModes(t, twoTableDefinitions, func(t *testing.T, m flowMode) {
		failed := m.processFile("a.csv", invalidRows, 1)
		corrected := m.processFile("a.csv", validRows, 0)
		m.applyDefinitions(strings.Replace(twoTableDefinitions, "max_rejects: 0", "max_rejects: 1", 1))
		m.expectRetryRequiresAgain(failed.ID)
		if run := m.showFile(failed.ID); run.State != "failed" || run.ResolvedByID != corrected.ID {
			t.Errorf("got %+v, expected a failure resolved by %s", run, corrected.ID)
		}
		if list := must(m.runFileCommand("list", "--state", "failed")); !strings.Contains(list, "resolved by "+corrected.ID) {
			t.Errorf("file list printed:\n%s", list)
		}
		if run := m.processFile("a.csv", invalidRows, 1); !strings.Contains(run.Error, "--again") {
			t.Errorf("resubmitting the failed content returned %+v", run)
		}
		m.expectTable("first", "a1 b2")
		m.retryFile(0, failed.ID, "--again")
		m.expectTable("first", "a1 b2 a1")
	})
}

func TestCorrectionAfterPartialDeliveryRequiresAgain(t *testing.T) {
	runInBothFlowModes(t, twoTableDefinitions, func(t *testing.T, m flowMode) {
		m.createConstrainedTable()
		partial := m.processFile("a.csv", constraintViolatingRows, 1)
		m.writeFile("inbox/error/a.csv", validRows)
		retried, resubmitted := m.retryFile(1, partial.ID), m.processFile("a.csv", validRows+"c,3\n", 1)
		for _, run := range []fileDetails{retried, resubmitted} {
			if !strings.Contains(run.Error, "target first") || !strings.Contains(run.Error, partial.ID) || !strings.Contains(run.Error, "--again") {
				t.Errorf("got %+v, expected an error that names the target, the run and --again", run)
			}
			m.expectRetryRequiresAgain(run.ID)
		}
		m.expectTable("first", "a1 b-2")
		m.expectTable("second", "")

		delivered := m.retryFile(0, retried.ID, "--again")
		m.expectTable("first", "a1 b-2 a1 b2")
		for _, id := range []string{partial.ID, retried.ID} {
			if run := m.showFile(id); run.ResolvedByID != delivered.ID {
				t.Errorf("got %+v, expected a failure resolved by %s", run, delivered.ID)
			}
		}
		m.processFile("a.csv", "id,n\nd,4\n", 0)
		m.expectTable("second", "a1 b2 d4")
	})
}

// Archived files are cleaned up, so a newer file can have the path that an older run recorded.
func TestRetryRejectsNewerFileAtArchivedPath(t *testing.T) {
	runInBothFlowModes(t, twoTableDefinitions, func(t *testing.T, m flowMode) {
		delivered, failed := m.processFile("a.csv", validRows, 0), m.processFile("b.csv", invalidRows, 1)
		m.requireNoError(os.RemoveAll(filepath.Join(m.Dir, "inbox/done")))
		m.requireNoError(os.RemoveAll(filepath.Join(m.Dir, "inbox/error")))
		m.processFile("a.csv", "id,n\nc,3\n", 0)
		newerFailure := m.processFile("b.csv", "id,n\nd,4\ne,five\n", 1)
		m.applyDefinitions(strings.Replace(twoTableDefinitions, "max_rejects: 0", "max_rejects: 1", 1))

		for _, idOrName := range []string{delivered.ID, "a.csv"} { // the name selects the failed retry
			if run := m.retryFile(1, idOrName, "--again"); !strings.Contains(run.Error, "SHA-256") {
				t.Errorf("got %+v, expected a hash mismatch", run)
			}
		}
		if run := m.retryFile(1, failed.ID); !strings.Contains(run.Error, newerFailure.ID) {
			t.Errorf("got %+v, expected an error that names run %s", run, newerFailure.ID)
		}
		m.expectTable("first", "a1 b2 c3")
		if run := m.showFile(delivered.ID); run.State != "done" {
			t.Errorf("got %+v, expected the first run to stay done", run)
		}

		m.writeFile("inbox/error/b.csv", invalidRows)
		m.retryFile(0, "b.csv")
		m.expectTable("first", "a1 b2 c3 a1")
	})
}

func TestFailuresFromReleasedVersionRequireAgain(t *testing.T) {
	for coordinatorCount, name := range flowModeNames {
		t.Run(name, func(t *testing.T) {
			m := flowMode{newReleasedFlowEnv(t, coordinatorCount)}
			m.Env = append(m.Env, "REVIEW_DB=sqlite:review.db")
			m.applyDefinitions(twoTableDefinitions)
			m.startFlowAgent()
			m.createConstrainedTable()
			failed, corrected := m.processFile("a.csv", invalidRows, 1), m.processFile("a.csv", validRows, 0)
			partial := m.processFile("b.csv", constraintViolatingRows, 1)

			if m.Binary = sluicePath; m.cluster != nil {
				m.requireNoError(m.restartWith(m.cluster.Coordinators[0], sluicePath))
			}
			m.expectRetryRequiresAgain(failed.ID)
			if run := m.showFile(failed.ID); run.ResolvedByID != corrected.ID {
				t.Errorf("got %+v, expected a failure resolved by %s", run, corrected.ID)
			}
			if run := m.processFile("b.csv", validRows, 1); !strings.Contains(run.Error, partial.ID) {
				t.Errorf("got %+v, expected an error that names run %s", run, partial.ID)
			}
			m.expectTable("first", "a1 b2 a1 b-2")
		})
	}
}
