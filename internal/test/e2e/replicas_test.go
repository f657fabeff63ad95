//go:build unix

package e2e

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/sluice/sluice/coordinator/coordinatortest"
	"github.com/sluice/sluice/internal/test/localcluster"
)

// replicaDump is the replicated state of one stopped coordinator.
type replicaDump struct {
	appliedIndex uint64
	values       map[string]string
}

// dumpReplica reads a copy of the state, since opening the original could migrate it.
func (env *testEnv) dumpReplica(node *localcluster.Coordinator) replicaDump {
	directory := filepath.Join(env.t.TempDir(), "state")
	env.requireNoError(os.CopyFS(directory, os.DirFS(filepath.Join(node.Dir, "state"))))
	var dump replicaDump
	dump.appliedIndex, dump.values = coordinatortest.DumpState(env.t, directory)
	return dump
}

// stopAndCompareReplicas stops all coordinators and compares everything that they store.
// Until they stop at the same log index, it calls startAll and tries again.
func (env *testEnv) stopAndCompareReplicas(startAll func()) {
	env.t.Helper()
	for {
		// A read commits a barrier, which tells followers that all before it is committed.
		env.runSluice("queue", "list")
		for _, node := range env.cluster.Coordinators {
			env.requireNoError(node.Signal(syscall.SIGTERM))
		}
		valuesByIndex := map[uint64]map[string]string{}
		for _, node := range env.cluster.Coordinators {
			env.requireNoError(node.Wait(env.ctx))
			dump := env.dumpReplica(node)
			if dump.appliedIndex == 0 {
				env.t.Fatalf("%s has applied no log entry", node)
			}
			if expected, found := valuesByIndex[dump.appliedIndex]; found {
				env.checkReplicaValues(node, dump, expected)
			}
			valuesByIndex[dump.appliedIndex] = dump.values
		}
		if len(valuesByIndex) == 1 {
			return
		}
		startAll()
		env.requireNoError(env.cluster.WaitUntilHealthy(env.ctx))
	}
}

func (env *testEnv) checkReplicaValues(node *localcluster.Coordinator, dump replicaDump, expected map[string]string) {
	env.t.Helper()
	for _, key := range slices.Concat(slices.Sorted(maps.Keys(expected)), slices.Sorted(maps.Keys(dump.values))) {
		value, found := dump.values[key]
		if expectedValue, expectedFound := expected[key]; found != expectedFound || value != expectedValue {
			env.t.Fatalf("replicas differ at log index %d, key %q: %s has %.300q (present: %t), another has %.300q (present: %t)",
				dump.appliedIndex, key, node, value, found, expectedValue, expectedFound)
		}
	}
}
