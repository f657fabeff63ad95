package watcher

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/flow/history"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// processFile drops a file, drains the inbox, and returns the newest run.
func (fx *fixture) processFile(name, content string) *pb.File {
	fx.Helper()
	fx.writeFile("in/"+name, content)
	fx.drainInbox()
	runs := fx.listRuns()
	return runs[len(runs)-1]
}

func (fx *fixture) requestRetry(id string, again bool) *pb.File {
	fx.Helper()
	retry, err := fx.backend.Retry(fx.Context(), id, again)
	fx.requireNoError(err)
	return retry
}

func (fx *fixture) allowRejects() {
	fx.writeFile("flows.yaml", strings.Replace(definitions, "flow: plain}", "flow: plain, max_rejects: 1}", 1))
}

func TestFailuresOfOneNameCanBeRetriedInArrivalOrder(t *testing.T) {
	fx := newFixture(t)
	monday, tuesday := fx.processFile("plain.csv", rowsWithReject), fx.processFile("plain.csv", "id,n\nd,4\ne,x\n")
	fx.requestRetry(monday.Id, false)
	fx.drainInbox()
	fx.allowRejects()
	mondayRetry, tuesdayRetry := fx.requestRetry(fx.listRuns()[2].Id, false), fx.requestRetry(tuesday.Id, false)
	fx.drainInbox()
	fx.expectStates("FAILED FAILED FAILED DONE DONE")
	for i, expected := range []string{mondayRetry.Id, tuesdayRetry.Id, mondayRetry.Id} {
		if actual := fx.listRuns()[i].ResolvedById; actual != expected {
			t.Errorf("run %d is resolved by %q, expected %s", i, actual, expected)
		}
	}
}

func TestWaitingRetryFailsIfCorrectionIsDeliveredFirst(t *testing.T) {
	fx := newFixture(t)
	original, correction := fx.processFile("plain.csv", rowsWithReject), fx.processFile("plain.csv", validRows+"c,y\n")
	fx.allowRejects()
	fx.writeFile("in/"+original.Path, validRows+"c,3\n")
	fx.requestRetry(correction.Id, false)
	fx.requestRetry(original.Id, false)
	for _, image := range fx.recordCrashImages() {
		image.drainInbox()
		image.expectStates("FAILED FAILED DONE FAILED")
		if _, isDeliveredTwice := image.readFiles()["out/plain-2.tsv"]; isDeliveredTwice || !image.listRuns()[3].RequiresAgain {
			t.Fatalf("got %v and %q", image.listRuns()[3], image.readFiles())
		}
	}
}

func TestResentOldFileResolvesNoFailure(t *testing.T) {
	fx := newFixture(t)
	for _, content := range []string{validRows, rowsWithReject, validRows} {
		fx.processFile("plain.csv", content)
	}
	fx.expectStates("DONE FAILED DUPLICATE")
	if id := fx.listRuns()[1].ResolvedById; id != "" {
		t.Errorf("the failure is resolved by %s", id)
	}
}

func TestDeliveryResolvesSeveralPagesOfFailures(t *testing.T) {
	fx := newFixture(t)
	for range 40 {
		fx.processFile("plain.csv", rowsWithReject)
	}
	delivered := fx.processFile("plain.csv", validRows)
	for _, f := range fx.listRuns()[:40] {
		if f.ResolvedById != delivered.Id {
			t.Fatalf("got %v, expected a failure resolved by %s", f, delivered.Id)
		}
	}
}

func TestRetryWaitsForConcurrentRunOfSameName(t *testing.T) {
	fx := newFixture(t)
	retry := fx.requestRetry(fx.processFile("plain.csv", rowsWithReject).Id, false)
	fx.allowRejects()
	w := fx.newWatcher()
	// Another watcher takes a correction after this one has listed the work directories.
	correction := run{id: history.NewID(time.Now()), nameHash: hashName("plain.csv")}
	fx.requireNoError(w.inbox.reserveName(correction))
	w.processRun(t.Context(), run{id: retry.Id, nameHash: correction.nameHash})
	fx.expectStates("FAILED WAITING")
	if _, err := os.Stat(fx.joinPath("out/plain.tsv")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the retry delivered its output: %v", err)
	}
	fx.drainInbox()
	fx.expectStates("FAILED DONE")
}
