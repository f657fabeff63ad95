//go:build unix

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/coordinator/coordinatortest"
	"github.com/sluice/sluice/internal/test/localcluster"
)

const (
	releasedCommandVersion = 1
	// versionCheckWindow exceeds the interval at which a leader tries to raise the command version.
	versionCheckWindow = 6 * time.Second
)

// getCommandVersion returns the cluster's command version from an upgraded node's metrics.
func (env *testEnv) getCommandVersion(node *localcluster.Coordinator) int {
	env.t.Helper()
	version, err := env.cluster.GetMetric(env.ctx, node, "sluice_command_version")
	env.requireNoError(err)
	return int(version)
}

func TestRollingUpgradeUnderLoadKeepsReplicasEqual(t *testing.T) {
	t.Parallel()
	releasedBinary := requireReleasedBinary(t)
	env := newTestEnvWithBinary(t, releasedBinary, 3)
	nodes := env.cluster.Coordinators
	startAll := func() {
		for _, node := range nodes {
			env.requireNoError(node.Restart())
		}
	}
	load := newUpgradeLoad(env)
	env.writeFile("pending.csv", "n\n1\n")
	attachedClient := env.spawnSluice("job", "wait", env.runSluice("submit", "pending", "pending.csv"))

	// Upgraded followers apply the entries of a released leader.
	lastNode := env.findLeader()
	upgradedNodes := slices.DeleteFunc(slices.Clone(nodes), func(node *localcluster.Coordinator) bool { return node == lastNode })
	for _, node := range upgradedNodes {
		load.runRoundsDuring(func() error { return env.restartWith(node, sluicePath) })
	}

	// A released follower applies the entries of an upgraded leader.
	for env.findLeader() == lastNode {
		env.requireNoError(env.restartWith(lastNode, releasedBinary))
	}
	for deadline := time.Now().Add(versionCheckWindow); time.Now().Before(deadline); {
		load.runRound()
	}
	for _, node := range upgradedNodes {
		if version := env.getCommandVersion(node); version != releasedCommandVersion {
			t.Fatalf("%s has command version %d while %s runs the released binary", node, version, lastNode)
		}
	}
	// Compared now, because later commands could overwrite a difference.
	env.stopAndCompareReplicas(startAll)
	startAll()
	env.requireNoError(env.cluster.WaitUntilHealthy(env.ctx))

	load.runRoundsDuring(func() error { return env.restartWith(lastNode, sluicePath) })
	for _, node := range nodes {
		for env.getCommandVersion(node) != coordinatortest.CommandVersion {
			load.runRound()
		}
	}
	load.runRound()
	load.checkSavedResults()
	env.runSluice("agent", "pending", "--until-idle", "--", "true")
	env.requireNoError(attachedClient.Wait(env.ctx))
	env.stopAndCompareReplicas(startAll)
}

func TestReleasedDataDirectoryAndBackupOpen(t *testing.T) {
	t.Parallel()
	env := newTestEnvWithBinary(t, requireReleasedBinary(t), 1)
	node := env.cluster.Coordinators[0]
	load := newUpgradeLoad(env)
	load.runRound()
	// A graceful stop flushes the first round to the store. The second stays in the log.
	env.requireNoError(env.restartWith(node, env.Binary))
	load.runRound()
	env.writeFile("pending.csv", "n\n1\n2\n3\n")
	job := env.runSluice("submit", "pending", "pending.csv")
	lease := decodeLines[struct{ Lease string }](env, env.runSluice("lease", "pending", "--for", "1h"))[0].Lease
	env.runSluice("renew", lease, "--save", `{"n":"saved"}`)
	viewerURL := env.runSluice("token", "create", "--name", "viewer", "--role", "view")
	env.runSluice("cluster", "backup", "released.backup")

	checkStoredData := func() {
		t.Helper()
		load.checkSavedResults()
		env.expectExit(2, "add", "people", `{"email":"ana1"}`)
		env.runSluice("agent", "pending", "--until-idle", "--", "echo", "{{n}}")
		results := decodeLines[resultLine](env, env.runSluice("job", "results", job, "--url", viewerURL))
		if len(results) != 3 || results[0].Result != "saved" || results[2].Result != "3" {
			t.Errorf("the unfinished job ended with %+v", results)
		}
	}
	env.Binary = sluicePath
	env.requireNoError(node.RestartWith(sluicePath))
	env.requireNoError(env.cluster.WaitUntilHealthy(env.ctx))
	env.runSluice("release", lease)
	checkStoredData()

	keyPath := filepath.Join(node.Dir, "cluster.key")
	key := must(os.ReadFile(keyPath))
	env.requireNoError(node.Wipe())
	env.runSluice("cluster", "restore", "released.backup", "--data", node.Dir)
	env.requireNoError(os.WriteFile(keyPath, key, 0o600))
	env.requireNoError(node.Restart())
	env.requireNoError(env.cluster.WaitUntilHealthy(env.ctx))
	checkStoredData()
}

func TestReleasedRunResumes(t *testing.T) {
	t.Parallel()
	env := newTestEnvWithBinary(t, requireReleasedBinary(t), 0)
	env.writeFile("in.csv", "n\n1\n2\n3\n4\n")
	env.writeFile("handler.sh", `echo "$1" >> started; [ "$1" = 3 ] && until [ -e unblock ]; do sleep 0.01; done; echo "output $1"`)
	args := []string{"run", "in.csv", "--slots", "1", "--attempts", "1", "--", "sh", "handler.sh", "{{n}}"}
	releasedRun := env.spawnSluice(args...)
	env.waitUntil("row 2 to commit and row 3 to start", func() bool {
		return strings.Contains(releasedRun.LogTail(), "output 2") && strings.Contains(env.readFile("started"), "3")
	})
	releasedRun.Kill()

	env.Binary = sluicePath
	env.unblockWorkers()
	if output := env.runSluice(args...); output != "output 1\noutput 2\noutput 3\noutput 4" {
		t.Errorf("the resumed run printed %q", output)
	}
	if started := slices.Sorted(strings.FieldsSeq(env.readFile("started"))); !slices.Equal(started, []string{"1", "2", "3", "3", "4"}) {
		t.Errorf("started rows %v, expected only row 3 twice", started)
	}
}

// checkFileHistory compares the output of `file list`, newest first, as "NAME STATE".
func (env *testEnv) checkFileHistory(listFlags []string, expected ...string) {
	env.t.Helper()
	var history []string
	for _, run := range decodeLines[fileRun](env, env.runSluice(append([]string{"file", "list", "--json"}, listFlags...)...)) {
		history = append(history, fmt.Sprint(run.Name, " ", run.State))
	}
	if !slices.Equal(history, expected) {
		env.t.Errorf("the file history is %q, expected %q", history, expected)
	}
}

func TestReleasedInboxKeepsItsHistory(t *testing.T) {
	t.Parallel()
	env := newReleasedFlowEnv(t, 0)
	watchArgs := []string{"watch", "inbox", "--out", "out", "--defs", "flows.yaml", "--settle", "0", "--until-idle"}
	env.addToInbox("routed", "n,text\n1,a\n")
	env.runSluice(watchArgs...)
	env.addToInbox("unrouted", "n,text\n2,b\n")
	env.expectExit(1, watchArgs...)

	env.Binary = sluicePath
	env.addToInbox("routed", "n,text\n1,a\n")
	env.runSluice(watchArgs...)
	env.writeFile("flows.yaml", strings.Replace(releasedDefinitions, "routed%", "%", 1))
	env.runSluice("file", "retry", "unrouted", "--inbox", "inbox")
	env.runSluice(watchArgs...)
	env.checkFileHistory([]string{"--inbox", "inbox"}, "unrouted done", "routed duplicate", "unrouted failed", "routed done")
	if names := env.listDirectory("out"); len(names) != 2 || env.readFile("out/unrouted.csv") != "n,text\n2,B\n" {
		t.Errorf("the output directory has %v", names)
	}
}

func TestFileInterruptedUnderReleasedWatcherIsDeliveredOnce(t *testing.T) {
	t.Parallel()
	env := newReleasedFlowEnv(t, 1)
	env.runSluice("apply", "flows.yaml")
	env.addToInbox("routed", "n,text\n1,a\n")
	watchArgs := []string{"watch", "inbox", "--out", "out", "--settle", "0"}
	releasedWatcher := env.spawnSluice(watchArgs...)
	env.waitUntil("the file to wait for an agent", func() bool { return strings.Contains(releasedWatcher.LogTail(), "sluice agent --flows") })
	env.requireNoError(releasedWatcher.Signal(syscall.SIGTERM))
	env.requireNoError(releasedWatcher.Wait(env.ctx))

	env.Binary = sluicePath
	env.requireNoError(env.restartWith(env.cluster.Coordinators[0], sluicePath))
	env.spawnSluice("agent", "--flows")
	env.runSluice(append(watchArgs, "--until-idle")...)
	env.checkFileHistory(nil, "routed done")
	if names := env.listDirectory("out"); len(names) != 1 || env.readFile("out/routed.csv") != "n,text\n1,A\n" {
		t.Errorf("the output directory has %v", names)
	}
}
