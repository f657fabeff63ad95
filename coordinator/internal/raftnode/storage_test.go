package raftnode

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/hashicorp/raft"
)

func TestAcknowledgedWritesSurviveUnflushedStateLoss(t *testing.T) {
	c := startCluster(t, 3, Config{})
	for _, h := range c.hosts {
		h.takeSnapshot()
	}
	c.commitEntry("unflushed")
	expected, id := c.waitForConvergence(), c.hosts[0].node.ClusterID()
	for _, h := range c.hosts {
		h.kill()
	}
	for _, h := range c.hosts {
		h.start()
	}
	if actual := c.waitForConvergence(); !slices.Equal(actual, expected) || c.hosts[2].node.ClusterID() != id {
		t.Fatalf("state is %v, expected %v", actual, expected)
	}
}

func TestReplayIsBoundedInBytes(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	n, term, _ := openStandalone(t, dir, 0)
	const size, count = 1 << 20, 16
	for i := range count {
		proposeAndWait(t, term, newPaddedEntry(fmt.Sprint(i), size))
	}
	requireNoError(t, n.Close())
	n, _, machine := openStandalone(t, dir, 0)
	requireNoError(t, n.Close())
	cachedBytes := 0
	for _, s := range n.storage.log.entries {
		cachedBytes += len(s.data)
	}
	if len(machine.listNames()) != count || machine.largestBatchBytes >= maxBatchBytes+size || cachedBytes > maxCacheBytes {
		t.Fatalf("replayed %v, up to %d bytes at once, with %d cached", machine.listNames(), machine.largestBatchBytes, cachedBytes)
	}
}

func TestLogAndOldSnapshotsAreTrimmed(t *testing.T) {
	t.Parallel()
	const snapshotBytes = 128 << 10
	dir := t.TempDir()
	n, term, _ := openStandalone(t, dir, snapshotBytes)
	for range 50 {
		proposeAndWait(t, term, newPaddedEntry("x", 32<<10))
	}
	waitUntil(t, "a short log and one snapshot", func() bool {
		return n.Stats().LogBytes < 2*snapshotBytes && len(must(os.ReadDir(n.storage.snapshots.dir))) == 1
	})
	requireNoError(t, n.Close())
	// As after a crash between saving a leader's snapshot and restoring it.
	requireNoError(t, os.RemoveAll(filepath.Join(dir, "state")))
	if _, _, machine := openStandalone(t, dir, snapshotBytes); len(machine.listNames()) != 50 {
		t.Fatalf("%d entries were restored, expected 50", len(machine.listNames()))
	}
}

func TestAppendDoesNotRewriteEarlierEntries(t *testing.T) {
	t.Parallel()
	file := must(openBoltFile(filepath.Join(t.TempDir(), "log.db")))
	defer file.db.Close()
	const size, count = 200 << 10, 20
	for index := range uint64(count) {
		requireNoError(t, file.writeEntries([]*raft.Log{{Index: index + 1, Data: make([]byte, size)}}))
	}
	stats := file.db.Stats()
	if writtenBytes := stats.TxStats.GetPageAlloc(); writtenBytes > size*count*5/4 {
		t.Fatalf("wrote %d bytes for %d", writtenBytes, size*count)
	}
}

func TestOpenRejectsCorruptData(t *testing.T) {
	t.Parallel()
	findSnapshotFile := func(dir, name string) string {
		return must(filepath.Glob(filepath.Join(dir, "raft", "snapshots", "*", name)))[0]
	}
	logPath := filepath.Join("raft", "log.db")
	for name, c := range map[string]struct {
		corrupt       func(t *testing.T, dir string)
		expectedError error
		expectedText  string
	}{
		"a flipped bit in an entry": {func(t *testing.T, dir string) { flipBit(t, filepath.Join(dir, logPath), "in-the-log") }, ErrCorrupt, "checksum mismatch"},
		"a flipped bit in the id":   {func(t *testing.T, dir string) { flipBit(t, filepath.Join(dir, logPath), `"cluster"`) }, ErrCorrupt, "checksum mismatch"},
		"a flipped bit in a snapshot": {func(t *testing.T, dir string) {
			requireNoError(t, os.RemoveAll(filepath.Join(dir, "state")))
			flipBit(t, findSnapshotFile(dir, "files/list"), "in-the-snapshot")
		}, ErrCorrupt, "list"},
		"a flipped bit in a snapshot's metadata": {func(t *testing.T, dir string) { flipBit(t, findSnapshotFile(dir, "meta"), "Index") }, ErrCorrupt, "meta"},
		"an invalid log file": {func(t *testing.T, dir string) {
			requireNoError(t, os.WriteFile(filepath.Join(dir, logPath), make([]byte, 64<<10), 0o600))
		}, ErrCorrupt, "log.db"},
		"state without its log": {func(t *testing.T, dir string) { requireNoError(t, os.Remove(filepath.Join(dir, logPath))) }, ErrCorrupt, "no log"},
		"a newer format": {func(t *testing.T, dir string) {
			requireNoError(t, os.WriteFile(filepath.Join(dir, "raft", "format"), []byte("2\n"), 0o600))
		}, ErrNewerFormat, "format version 2"},
		"a directory in use": {func(t *testing.T, dir string) { openStandalone(t, dir, 0) }, ErrLocked, "log.db"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			n, term, _ := openStandalone(t, dir, 0)
			proposeAndWait(t, term, []byte("in-the-snapshot"))
			requireNoError(t, n.raft.Snapshot().Error())
			proposeAndWait(t, term, []byte("in-the-log"))
			requireNoError(t, n.Close())
			c.corrupt(t, dir)
			requireError(t, tryOpenStandalone(dir), c.expectedError, c.expectedText)
		})
	}
}

func TestCorruptLogEntryStopsLeader(t *testing.T) {
	c := startCluster(t, 3, Config{})
	follower := c.listFollowers()[0]
	follower.kill()
	c.commitEntry("before") // the leader has already loaded this entry for the stopped follower
	c.commitEntry(string(newPaddedEntry("filler", maxBatchBytes)))
	c.commitEntry("corrupted")
	for range maxCacheBytes / maxBatchBytes {
		c.commitEntry(string(newPaddedEntry("filler", maxBatchBytes)))
	}
	leader, _ := c.waitForLeader()
	flipBit(t, leader.node.storage.file.path, "corrupted")
	follower.start()
	requireError(t, leader.waitForFatalError(), ErrCorrupt, "log.db")
	c.waitForConvergence("corrupted")
}

func TestLeaderDiskFailureCausesFailover(t *testing.T) {
	c := startCluster(t, 3, Config{})
	leader, term := c.waitForLeader()
	requireNoError(t, leader.node.storage.file.db.Close()) // every write now fails
	if _, err := term.Propose([]byte("unwritten")).Wait(t.Context()); err == nil {
		t.Fatal("a write that failed was acknowledged")
	}
	requireError(t, leader.waitForFatalError(), nil, "write to")
	c.commitEntry("after")
	c.waitForConvergence("first", "after")
}

func TestFailedVoteWriteStopsNodeWithoutPanic(t *testing.T) {
	c := startCluster(t, 3, Config{})
	follower := c.listFollowers()[0]
	requireNoError(t, follower.node.storage.file.db.Close())
	requireNoError(t, follower.node.storage.stable.SetUint64([]byte(currentTermKey), 99))
	requireError(t, follower.waitForFatalError(), nil, "write to")
	if err := follower.node.storage.log.StoreLog(&raft.Log{Index: 99}); !errors.Is(err, ErrClosed) {
		t.Fatalf("StoreLog returned %v, expected ErrClosed", err)
	}
}
