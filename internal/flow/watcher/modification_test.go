package watcher

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/protocol/apierror"
)

func (fx *fixture) openForAppend(name string) *os.File {
	fx.Helper()
	file, err := os.OpenFile(fx.joinPath(name), os.O_WRONLY|os.O_APPEND, 0)
	fx.requireNoError(err)
	return file
}

func (fx *fixture) listCheckpoints() []string {
	paths, err := filepath.Glob(fx.joinPath("in/" + checkpointDirectory + "/*"))
	fx.requireNoError(err)
	return paths
}

func TestModificationAfterDeliveryFailsRunAcrossCrashes(t *testing.T) {
	fx := newFixture(t)
	fx.processFile("plain.csv", truncatedRows)
	fx.writeFile("in/done/plain.csv", truncatedRows+"000\n")
	for _, image := range append(fx.recordCrashImages(), fx) {
		image.drainInbox()
		image.expectStates("FAILED")
		image.expectFiles(map[string]string{
			"in/error/plain.csv": truncatedRows + "000\n", "in/error/plain.csv.error.txt": "was modified after its 13 bytes were read…", "out/plain.tsv": "id\tn\na\t2\nb\t50\n",
		})
	}
	failed := fx.listRuns()[0]
	if _, err := fx.backend.Retry(t.Context(), failed.Id, false); !errors.Is(err, apierror.WrongState) {
		t.Errorf("a retry without again gave %v", err)
	}
	if resent := fx.processFile("plain.csv", truncatedRows+"000\n"); !resent.RequiresAgain {
		t.Errorf("the resent file gave %v", resent)
	}
	fx.requestRetry(failed.Id, true)
	fx.drainInbox()
	if fx.expectStates("FAILED FAILED DONE"); fx.readFiles()["out/plain-2.tsv"] != "id\tn\na\t2\nb\t50000\n" {
		t.Errorf("got %q", fx.readFiles())
	}
}

// Whenever an undetected writer resumes, the run either delivers the whole file or fails.
func TestModificationAtAnyStepIsNeverReportedAsDone(t *testing.T) {
	for resumeStep, stepCount := 1, 1; resumeStep <= stepCount; resumeStep++ {
		fx := newFixture(t)
		writer := fx.createPartialFile("in/plain.csv", truncatedRows)
		w := fx.newShareWatcher()
		stepCount = 0
		w.onStep = func() {
			if stepCount++; stepCount == resumeStep {
				fx.appendTo(writer, "000\n")
			}
		}
		fx.requireNoError(errors.Join(w.pollUntilDone(t.Context()), writer.Close()))
		if resumeStep > stepCount {
			break
		}
		if f := fx.listRuns()[0]; f.Modified {
			fx.expectStates("FAILED")
		} else if output := fx.readFiles()["out/plain.tsv"]; output != "id\tn\na\t2\nb\t50000\n" {
			t.Fatalf("after a write at step %d, the run is %v and delivered %q", resumeStep, f, output)
		}
	}
}

func TestModificationWhileTargetIsUnavailableDeliversNothing(t *testing.T) {
	fx := newFixture(t)
	writer := fx.createPartialFile("in/three.csv", truncatedRows)
	w := fx.newShareWatcher()
	t.Setenv("TEST_DB", "sqlite:"+fx.joinPath("missing/db"))
	fx.pollAfter(w, 0)
	fx.expectStates("RUNNING")
	fx.appendTo(writer, "000\n")
	fx.requireNoError(writer.Close())
	fx.drainInbox()
	fx.expectStates("FAILED")
	fx.expectFiles(map[string]string{"in/error/three.csv": truncatedRows + "000\n", "in/error/three.csv.error.txt": "was modified…"})
}

func TestMonitorComparesContent(t *testing.T) {
	fx := newFixture(t)
	for _, name := range []string{"plain-touched.csv", "plain-deleted.csv", "plain-overwritten.csv", "plain-touched.csv"} {
		fx.processFile(name, validRows)
	}
	fx.requireNoError(os.Remove(fx.joinPath("in/done/plain-deleted.csv")))
	fx.writeFile("in/done/plain-overwritten.csv", strings.Replace(validRows, "2", "3", 1))
	fx.writeFile("in/done/plain-touched-2.csv", validRows+"c,3\n")
	for _, name := range []string{"plain-touched.csv", "plain-overwritten.csv"} {
		fx.requireNoError(os.Chtimes(fx.joinPath("in/done/"+name), time.Time{}, time.Now().Add(time.Hour)))
	}
	w := fx.newWatcher()
	w.UntilIdle = false
	fx.pollAfter(w, 0)
	fx.expectStates("DONE DONE FAILED FAILED")

	paths := fx.listCheckpoints()
	if len(paths) != 1 {
		t.Fatalf("got checkpoints %v, expected only that of the touched file", paths)
	}
	c, err := readCheckpoint(paths[0])
	fx.requireNoError(err)
	c.ExpireTime = time.Now().Add(-time.Second)
	fx.requireNoError(w.inbox.writeCheckpoint(c))
	if fx.drainInbox(); len(fx.listCheckpoints()) > 0 {
		t.Error("an expired checkpoint was kept")
	}
}
