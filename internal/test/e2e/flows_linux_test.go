package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestStalledSenderIsDeliveredOnlyAfterClose(t *testing.T) {
	runInBothFlowModes(t, twoTableDefinitions, func(_ *testing.T, m flowMode) {
		sender := must(os.Create(filepath.Join(m.Dir, "inbox/a.csv")))
		defer sender.Close()
		must(sender.WriteString("id,n\na,1\nb,25"))
		watcher := m.spawnSluice(m.appendLocalFlag("--defs=flows.yaml", "watch", "inbox", "--out", "out", "--settle", "0", "--until-idle")...)
		m.waitUntil("the watcher to inspect the file", func() bool {
			return strings.Contains(watcher.LogTail(), "open for writing") || slices.Contains(m.listDirectory("inbox/done"), "a.csv")
		})
		must(sender.WriteString("000\n"))
		m.requireNoError(sender.Close())
		m.requireNoError(watcher.Wait(m.ctx))
		m.expectTable("first", "a1 b25000")
	})
}

func TestFileModifiedAfterDeliveryFails(t *testing.T) {
	runInBothFlowModes(t, twoTableDefinitions, func(t *testing.T, m flowMode) {
		delivered := m.processFile("a.csv", "id,n\nb,25", 0)
		m.writeFile("inbox/done/a.csv", "id,n\nb,25000\n")
		m.drainInbox(1)
		if run := m.showFile(delivered.ID); run.State != "failed" || run.Path != "error/a.csv" || !strings.Contains(run.Error, "was modified") {
			t.Errorf("got %+v, expected a failed run", run)
		}
		m.expectRetryRequiresAgain(delivered.ID)
		m.retryFile(0, delivered.ID, "--again")
		m.expectTable("first", "b25 b25000")
	})
}
