package simulation

import (
	"fmt"
	"log/slog"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/kvstore"
)

// A node is one replica's state, on a disk that can lose power.
type node struct {
	*fsm.FSM
	t               *testing.T
	disk            *vfs.MemFS
	kv              *kvstore.Store
	checkpointCount int
}

func newNode(t *testing.T) *node {
	n := &node{t: t, disk: vfs.NewCrashableMem()}
	n.open()
	t.Cleanup(func() {
		n.requireNoError(n.Close())
		*n = node{} // a parallel test's cleanups are kept until the last seed has run
	})
	return n
}

func (n *node) requireNoError(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n *node) open() {
	var err error
	n.kv, err = kvstore.OpenOnFS(n.disk, "/state", slog.New(slog.DiscardHandler))
	n.requireNoError(err)
	n.FSM, err = fsm.New(n.kv)
	n.requireNoError(err)
}

func (n *node) restart() {
	n.requireNoError(n.Close())
	n.open()
}

// simulatePowerLoss discards whatever is not synced, so the log has to be replayed.
func (n *node) simulatePowerLoss() {
	remaining := n.disk.CrashClone(vfs.CrashCloneCfg{})
	n.requireNoError(n.Close())
	n.disk = remaining
	n.open()
}

// recoverFromSnapshot takes a checkpoint, loses power and restores it. Raft trims
// the log up to a checkpoint's index, so there is nothing to replay.
func (n *node) recoverFromSnapshot() {
	n.checkpointCount++
	dir := fmt.Sprint("/checkpoint", n.checkpointCount)
	index, err := n.Checkpoint(dir)
	n.requireNoError(err)
	n.simulatePowerLoss()
	n.requireNoError(n.Restore(dir))
	if n.GetAppliedIndex() != index {
		n.t.Fatalf("a checkpoint of entry %d holds only entry %d", index, n.GetAppliedIndex())
	}
}

// dumpState returns every key and value.
func (n *node) dumpState() (pairs []string) {
	n.Commit()
	n.kv.Scan([]byte{0}, []byte{0xff}, func(key, value []byte) bool {
		pairs = append(pairs, string(key)+" = "+string(value))
		return true
	})
	return pairs
}

func (n *node) assertSameState(other *node) {
	ownPairs, otherPairs := append(n.dumpState(), "the end"), append(other.dumpState(), "the end")
	if slices.Equal(ownPairs, otherPairs) {
		return
	}
	i := 0
	for ownPairs[i] == otherPairs[i] {
		i++
	}
	n.t.Fatalf("the replicas differ: one has %q where the other has %q", ownPairs[i], otherPairs[i])
}
