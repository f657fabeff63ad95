package raftnode

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

const smallSnapshotBytes = 64 << 10

// requireOneInstall allows one more install for each election after since, because a new leader is unaware
// of earlier installs.
func (h *testHost) requireOneInstall(since *Term) {
	h.cluster.t.Helper()
	stats := h.node.Stats()
	if actual, electionCount := stats.SnapshotsInstalled, stats.Term-since.Number; actual == 0 || actual > 1+electionCount {
		h.cluster.t.Fatalf("installed %d snapshots, with %d elections meanwhile", actual, electionCount)
	}
}

func TestWipedFollowerInstallsOneSnapshotUnderLoad(t *testing.T) {
	c := startCluster(t, 3, Config{SnapshotBytes: smallSnapshotBytes})
	c.commitUntilTrimmed(10)
	wiped := c.listFollowers()[0]
	wiped.wipe()
	_, senderTerm := c.waitForLeader()
	wiped.start()
	// Block the install while the leader takes several more snapshots.
	wiped.machine.mu.Lock()
	wiped.waitForLog("joining the cluster")
	waitUntil(t, "an install", func() bool { return wiped.node.storage.snapshots.getLatestIndex() > 0 })
	for range 30 {
		c.commitEntry(string(newPaddedEntry("load", 16<<10)))
	}
	wiped.machine.mu.Unlock()
	c.waitForConvergence("first", "load")
	wiped.requireOneInstall(senderTerm)
	if actual := len(must(wiped.node.ListMembers(t.Context()))); actual != 3 {
		t.Fatalf("%d members, expected 3", actual)
	}
}

// The stale log suffix ends before, at or after the snapshot that replaces it.
func TestDeposedLeaderWithStaleLogInstallsOneSnapshot(t *testing.T) {
	t.Parallel()
	for _, extraEntryCount := range []int{-3, 0, 3} {
		t.Run(fmt.Sprint(extraEntryCount), func(t *testing.T) {
			c := startCluster(t, 3, Config{Insecure: true})
			oldLeader, term := c.waitForLeader()
			const entriesUntilSnapshot = 12
			snapshotIndex := oldLeader.node.Stats().LastIndex + entriesUntilSnapshot
			c.partitionedHost.Store(oldLeader)
			term.Propose(slices.Repeat([][]byte{[]byte("stale")}, entriesUntilSnapshot+extraEntryCount)...)
			for leader, _ := c.waitForLeader(); leader.node.Stats().LastIndex < snapshotIndex; leader, _ = c.waitForLeader() {
				c.commitEntry("committed")
			}
			c.waitForConvergence()
			for _, h := range c.listRunningHosts() {
				h.takeSnapshot()
				requireNoError(t, h.node.storage.log.trimBefore(h.node.Stats().SnapshotIndex))
			}
			_, senderTerm := c.waitForLeader()
			c.partitionedHost.Store(nil)
			c.commitEntry("healed")
			if state := c.waitForConvergence("first", "committed", "healed"); slices.Contains(state, "stale") {
				t.Fatalf("state %v contains uncommitted entries", state)
			}
			oldLeader.requireOneInstall(senderTerm)
			oldLeader.kill()
			oldLeader.start()
			c.commitEntry("restarted")
			c.waitForConvergence("healed", "restarted")
		})
	}
}

func TestCorruptSnapshotStopsSender(t *testing.T) {
	c := startCluster(t, 3, Config{})
	for _, h := range c.hosts {
		h.takeSnapshot()
		requireNoError(t, h.node.storage.log.trimBefore(h.node.Stats().SnapshotIndex))
	}
	leader, _ := c.waitForLeader()
	flipBit(t, must(filepath.Glob(filepath.Join(leader.dir, "raft/snapshots/*/files/list")))[0], "first")
	c.addHost().start()
	requireError(t, leader.waitForFatalError(), ErrCorrupt, "list")
	c.waitForConvergence("first")
}

func TestLogRetentionForFollowerIsBounded(t *testing.T) {
	c := startCluster(t, 3, Config{SnapshotBytes: smallSnapshotBytes / 4})
	follower := c.listFollowers()[0]
	followerIndex := follower.node.Stats().LastIndex
	follower.kill()
	c.commitUntilTrimmed(followerIndex + 2)
	follower.start()
	c.waitForConvergence("fill")
	if follower.node.Stats().SnapshotsInstalled == 0 {
		t.Fatal("the follower caught up from a log that was trimmed")
	}
}

func TestOpenSnapshotDoesNotBlockNewSnapshot(t *testing.T) {
	t.Parallel()
	n, term, _ := openStandalone(t, t.TempDir(), 0)
	store := n.storage.snapshots
	proposeAndWait(t, term, []byte("old"))
	requireNoError(t, n.raft.Snapshot().Error())
	meta, source, err := store.Open(must(store.List())[0].ID)
	requireNoError(t, err)
	proposeAndWait(t, term, []byte("new"))
	requireNoError(t, n.raft.Snapshot().Error())
	var stream bytes.Buffer
	must(io.Copy(&stream, source))
	if int64(stream.Len()) != meta.Size || bytes.Contains(stream.Bytes(), []byte("new")) {
		t.Fatalf("read %q, expected the old snapshot's %d bytes", &stream, meta.Size)
	}
	requireNoError(t, source.Close())
	if dirEntries := must(os.ReadDir(store.dir)); len(dirEntries) != 1 {
		t.Fatalf("%d snapshots remain, expected 1", len(dirEntries))
	}
}

func TestHardLinkedFileKeepsOriginalChecksum(t *testing.T) {
	t.Parallel()
	first, second := checkpoint{dir: t.TempDir()}, checkpoint{dir: t.TempDir()}
	requireNoError(t, os.WriteFile(filepath.Join(first.dir, "table"), []byte("rows"), 0o600))
	requireNoError(t, first.scanFiles(checkpoint{}, acceptAnyFile))
	requireNoError(t, os.Link(filepath.Join(first.dir, "table"), filepath.Join(second.dir, "table")))
	flipBit(t, filepath.Join(first.dir, "table"), "rows")
	requireNoError(t, second.scanFiles(first, acceptAnyFile))
	requireError(t, second.writeTo(io.Discard, acceptAnyFile), ErrCorrupt, "table")
}
