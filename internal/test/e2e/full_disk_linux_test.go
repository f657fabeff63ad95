package e2e

import (
	"strings"
	"syscall"
	"testing"
)

func TestFullDiskStopsCoordinatorWithoutDataLoss(t *testing.T) {
	t.Parallel()
	env := newTestEnv(t, 1)
	node := env.cluster.Coordinators[0]
	id := must(env.cluster.Client.Add(env.ctx, "q", task{Name: "kept"}))
	env.requireNoError(node.FillDisk(uint64(len(node.LogTail())) + 600)) // 600 bytes for the error message
	env.writeFile("f.csv", generateTaskCSV(1000, blockRowsAfter(0)))
	env.spawnSluice("submit", "q", "f.csv")
	if status := env.getExitStatus(node.Wait(env.ctx)); status == 0 || !strings.Contains(node.LogTail(), syscall.EFBIG.Error()) {
		t.Errorf("expected a failure with EFBIG, got exit status %d and log %s", status, node.LogTail())
	}
	env.requireNoError(node.Restart())
	env.requireNoError(env.cluster.WaitUntilHealthy(env.ctx))
	if records := env.runSluice("record", "list", "q", "--json"); !strings.Contains(records, "kept") {
		t.Errorf("record %s is %s", id, records)
	}
}
