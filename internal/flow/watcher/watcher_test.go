package watcher

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/protocol/apierror"
)

func TestCrashAtAnyStepDeliversOnce(t *testing.T) {
	fx := newFixture(t)
	fx.writeFile("in/three.csv", rowsWithReject)
	for i, image := range fx.recordCrashImages() {
		if i > 1 { // the run has started, so it keeps its definitions
			image.writeFile("flows.yaml", strings.Replace(definitions, "n * 2", "n * 3", 1))
		}
		image.drainInbox()
		image.expectThreeDelivered()
	}
}

func TestCrashAtAnyStepFailsOnce(t *testing.T) {
	fx := newFixture(t)
	fx.writeFile("in/plain.csv", rowsWithReject)
	for _, image := range fx.recordCrashImages() {
		image.drainInbox()
		image.expectFiles(map[string]string{
			"in/error/plain.csv": rowsWithReject, "in/error/plain.rejects.csv": "4,n,c,…", "in/error/plain.csv.error.txt": "the first is plain.csv:4: n …",
		})
		image.expectStates("FAILED")
	}
}

func TestConsumedOutputIsNotRedelivered(t *testing.T) {
	fx := newFixture(t)
	fx.writeFile("in/plain.csv", validRows)
	for _, image := range fx.recordCrashImages() {
		wasConsumed := os.Remove(image.joinPath("out/plain.tsv")) == nil
		image.drainInbox()
		if _, exists := image.readFiles()["out/plain.tsv"]; exists == wasConsumed {
			t.Fatalf("the output was consumed: %v; it exists after recovery: %v", wasConsumed, exists)
		}
	}
}

// A watcher is suspended between two steps while another takes over and finishes the run. It then resumes.
func TestStaleWatcherDeliversNothing(t *testing.T) {
	for suspendStep, stepCount := 1, 1; suspendStep <= stepCount; suspendStep++ {
		fx := newFixture(t)
		fx.writeFile("in/three.csv", rowsWithReject)
		w := fx.newWatcher()
		stepCount = 0
		w.onStep = func() {
			if stepCount++; stepCount == suspendStep {
				locks, _ := filepath.Glob(fx.joinPath("in/.sluice/*.lock"))
				for _, lock := range locks {
					fx.requireNoError(os.Remove(lock))
				}
				fx.drainInbox()
			}
		}
		fx.requireNoError(w.pollUntilDone(t.Context()))
		fx.expectThreeDelivered()
		if suspendStep < 12 { // a suspended watcher skips steps, so its own count is too low
			stepCount = max(stepCount, 12)
		}
	}
}

func TestDuplicatesAndChangedFiles(t *testing.T) {
	fx := newFixture(t)
	for _, text := range []string{validRows, validRows, "id,n\nz,5\n"} {
		fx.writeFile("in/plain.csv", text)
		fx.drainInbox()
	}
	fx.expectFiles(map[string]string{
		"in/done/plain.csv": validRows, "in/done/plain-2.csv": validRows, "in/done/plain-3.csv": "id,n\nz,5\n",
		"out/plain.tsv": doubledRows, "out/plain-2.tsv": "id\tn\nz\t10\n",
	})
	fx.expectStates("DONE DUPLICATE DONE")
	first := fx.listRuns()[0]
	if _, err := fx.backend.Retry(t.Context(), first.Id, false); !errors.Is(err, apierror.WrongState) {
		t.Fatalf("a retry of a delivered file gave %v", err)
	}
	_, err := fx.backend.Retry(t.Context(), first.Id, true)
	fx.requireNoError(err)
	fx.drainInbox()
	if fx.expectStates("DONE DUPLICATE DONE DONE"); fx.readFiles()["out/plain-3.tsv"] != doubledRows {
		t.Fatalf("got %q", fx.readFiles())
	}
}

func TestInvalidFilesFailAndIgnoredFilesStay(t *testing.T) {
	fx := newFixture(t)
	longName := "plain" + strings.Repeat("x", 250)
	expected := map[string]string{
		"in/error/other.csv": validRows, "in/error/other.csv.error.txt": `no route matches the name "other.csv"…`,
		"in/error/plain.xlsx": "PK", "in/error/plain.xlsx.error.txt": "plain.xlsx failed: plain.xlsx: …",
		"in/error/" + longName[:maxNameBytes]: validRows, "in/error/" + longName[:maxNameBytes] + ".error.txt": "failed: target file: …",
	}
	for _, name := range []string{"in/~$plain.xlsx", "in/.~lock.plain.csv#", "in/plain.csv.part", "in/plain.TMP", "in/sub/plain.csv"} {
		fx.writeFile(name, validRows)
		expected[name] = validRows
	}
	fx.writeFile("in/other.csv", validRows)
	fx.writeFile("in/plain.xlsx", "PK")
	fx.writeFile("in/"+longName, validRows)
	fx.drainInbox()
	fx.expectFiles(expected)
}

func TestRetryDeliversOnlyToPendingTargets(t *testing.T) {
	fx := newFixture(t)
	fx.writeFile("in/three.csv", validRows)
	w := fx.newWatcher()
	w.onStep = func() {
		if _, err := os.Stat(fx.joinPath("out/three.tsv")); err == nil {
			fx.writeFile("out/only/three.jsonl", "existing content")
		}
	}
	fx.requireNoError(w.pollUntilDone(t.Context()))
	fx.expectStates("FAILED")
	fx.requireNoError(os.Remove(fx.joinPath("out/only/three.jsonl")))
	_, err := fx.backend.Retry(t.Context(), fx.listRuns()[0].Id, false)
	fx.requireNoError(err)
	fx.drainInbox()
	fx.expectStates("FAILED DONE")
	fx.expectFiles(map[string]string{
		"in/error/three.csv": validRows, "in/error/three.csv.error.txt": "Target file has its rows…", "in/done/three.csv": validRows,
		"out/three.tsv": doubledRows, "out/only/three.jsonl": `"b"…`,
	})
	if actual := fx.querySQL("SELECT count(*) FROM numbers"); actual != "1" {
		t.Fatalf("the table has %s rows", actual)
	}
}

func TestUnavailableDatabasePostponesRun(t *testing.T) {
	fx := newFixture(t)
	fx.writeFile("in/three.csv", rowsWithReject)
	w := fx.newWatcher()
	t.Setenv("TEST_DB", "sqlite:"+fx.joinPath("missing/db"))
	_, err := w.pollOnce(t.Context())
	fx.requireNoError(err)
	if fx.expectStates("RUNNING"); !strings.Contains(fx.listRuns()[0].Error, "not available") || fx.readFiles()["out/three.tsv"] != "" {
		t.Fatalf("got %v and %q", fx.listRuns()[0], fx.readFiles())
	}
	fx.drainInbox()
	fx.expectThreeDelivered()
}

// createPartialFile writes the start of a file, and returns it open for appending.
func (fx *fixture) createPartialFile(name, text string) *os.File {
	fx.writeFile(name, text)
	return fx.openForAppend(name)
}

func TestFileModifiedDuringReadIsReread(t *testing.T) {
	fx := newFixture(t)
	writer := fx.createPartialFile("in/plain.csv", "id,n\na,1\nb,2")
	defer writer.Close()
	w, hasWritten := fx.newShareWatcher(), false
	w.onStep = func() {
		if len(fx.listRuns()) > 0 && !hasWritten {
			_, err := fmt.Fprint(writer, "5\n")
			fx.requireNoError(err)
			hasWritten = true
		}
	}
	fx.requireNoError(w.pollUntilDone(t.Context()))
	fx.expectFiles(map[string]string{"in/done/plain.csv": "id,n\na,1\nb,25\n", "out/plain.tsv": "id\tn\na\t2\nb\t50\n"})
	if fx.expectStates("DONE"); fx.listRuns()[0].Size != 14 {
		t.Fatalf("got %v", fx.listRuns()[0])
	}
}

func TestWriteRestartsSettleTime(t *testing.T) {
	fx := newFixture(t)
	writer := fx.createPartialFile("in/plain.csv", "id,n\n1,10\n2,2")
	defer writer.Close()
	w := fx.newShareWatcher()
	w.inbox.settleTime = time.Hour
	pollAfter := func(delay time.Duration) {
		w.inbox.advanceTime(delay)
		_, err := w.pollOnce(t.Context())
		fx.requireNoError(err)
	}
	pollAfter(0)
	pollAfter(50 * time.Minute)
	_, err := writer.WriteString("5\n")
	fx.requireNoError(err)
	pollAfter(50 * time.Minute) // the first settle time has passed, but the write restarted it
	pollAfter(50 * time.Minute)
	fx.expectStates("")
	pollAfter(50 * time.Minute)
	fx.expectStates("DONE")
	fx.expectFiles(map[string]string{"in/done/plain.csv": "id,n\n1,10\n2,25\n", "out/plain.tsv": "id\tn\n1\t20\n2\t50\n"})
}

// advanceTime backdates the inbox's observations, as if duration had passed.
func (in *inbox) advanceTime(duration time.Duration) {
	for name, observed := range in.observations {
		in.observations[name] = observation{observed.FileInfo, observed.unchangedSince.Add(-duration), observed.waitReason}
	}
}

func TestOutputDirectoryCannotBeInboxOrArchive(t *testing.T) {
	fx := newFixture(t)
	for _, out := range []string{"in", "in/done", "in/error"} {
		if _, err := newWatcher(t.Context(), fx.backend, Config{Inbox: fx.joinPath("in"), OutputDirectory: fx.joinPath(out)}); err == nil || !strings.Contains(err.Error(), "--out is") {
			t.Errorf("--out %s gave %v", out, err)
		}
	}
}

func TestSettleTimeIgnoresFileTimestamps(t *testing.T) {
	fx := newFixture(t)
	in, err := openInbox(fx.joinPath("in"), time.Hour)
	fx.requireNoError(err)
	settled := func() int {
		files, _, err := in.scanFiles()
		fx.requireNoError(err)
		in.advanceTime(time.Hour)
		return len(files)
	}
	for name, offset := range map[string]time.Duration{"in/old": -100 * time.Hour, "in/ahead": 100 * time.Hour} {
		fx.writeFile(name, "x")
		fx.requireNoError(os.Chtimes(fx.joinPath(name), time.Time{}, time.Now().Add(offset)))
	}
	fx.writeFile("in/growing", "x")
	first := settled()
	fx.writeFile("in/growing", "xx")
	if actual := fmt.Sprint(first, settled(), settled()); actual != "0 2 3" {
		t.Errorf("settled files by the hour: %s", actual)
	}
}

func TestSymlinkCannotEscapeOutputDirectory(t *testing.T) {
	fx := newFixture(t)
	fx.writeFile("in/three.csv", validRows)
	w, outsideDirectory := fx.newWatcher(), t.TempDir()
	fx.requireNoError(os.Symlink(outsideDirectory, fx.joinPath("out/only")))
	fx.requireNoError(w.pollUntilDone(t.Context()))
	fx.expectStates("FAILED")
	if entries, _ := os.ReadDir(outsideDirectory); len(entries) > 0 {
		t.Errorf("wrote %v", entries)
	}
}

func TestPrunedRunIsStillDetectedAsDuplicate(t *testing.T) {
	fx := newFixture(t)
	fx.writeFile("in/plain.csv", validRows)
	fx.drainInbox()
	fx.requireNoError(fx.backend.(*localBackend).Prune(t.Context(), time.Now().AddDate(1, 0, 0)))
	fx.writeFile("in/plain.csv", validRows)
	fx.drainInbox()
	fx.expectStates("DUPLICATE")
}

func TestRunListsFirstRejects(t *testing.T) {
	fx := newFixture(t)
	fx.writeFile("in/plain.csv", validRows+strings.Repeat("c,x\n", 30))
	fx.drainInbox()
	listed := fx.listRuns()[0]
	f, err := fx.backend.Get(t.Context(), listed.Id)
	fx.requireNoError(err)
	if len(listed.Rejects) > 0 || f.Rejected != 30 || len(f.Rejects) != 20 {
		t.Fatalf("got %v, listed as %v", f, listed)
	}
	if r := f.Rejects[19]; r.Line != 23 || r.Field != "n" || !strings.Contains(r.Cause, "not an integer") {
		t.Errorf("got %v", r)
	}
}
