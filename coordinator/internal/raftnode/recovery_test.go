package raftnode

import (
	"bytes"
	"path/filepath"
	"slices"
	"testing"
)

func createBackup(t *testing.T, names ...string) (backup []byte, source *Node) {
	n, term, _ := openStandalone(t, t.TempDir(), 0)
	for _, name := range names {
		proposeAndWait(t, term, []byte(name))
	}
	var stream bytes.Buffer
	requireNoError(t, n.Backup(&stream))
	return stream.Bytes(), n
}

func (h *testHost) openMachine() *listMachine { return openListMachine(filepath.Join(h.dir, "state")) }

func TestRestoredBackupCreatesJoinableCluster(t *testing.T) {
	c := newCluster(t, 3, Config{})
	backup, source := createBackup(t, "a", "b")
	restored := c.hosts[1]
	requireNoError(t, RestoreBackup(restored.dir, restored.openMachine(), bytes.NewReader(backup)))
	requireError(t, RestoreBackup(restored.dir, restored.openMachine(), bytes.NewReader(backup)), nil, "already contains")
	for _, h := range c.hosts {
		h.start()
	}
	c.commitEntry("c")
	c.waitForConvergence("a", "b", "c")
	if _, term := c.waitForLeader(); restored.node.ClusterID() == source.ClusterID() || term.Number <= source.Stats().Term {
		t.Fatalf("cluster %s in term %d follows cluster %s", restored.node.ClusterID(), term.Number, source.ClusterID())
	}
}

func TestBackupCorruptionIsDetected(t *testing.T) {
	t.Parallel()
	backup, _ := createBackup(t, "a")
	requireNoError(t, VerifyBackup(bytes.NewReader(backup)))
	for i := range backup {
		flipped := slices.Clone(backup)
		flipped[i] ^= 1 << (i % 8)
		requireError(t, VerifyBackup(bytes.NewReader(flipped)), ErrCorrupt, "backup")
		requireError(t, VerifyBackup(bytes.NewReader(backup[:i])), ErrCorrupt, "backup")
	}
	requireError(t, VerifyBackup(bytes.NewReader(slices.Concat(backup, backup))), ErrCorrupt, "trailing bytes")
	requireError(t, VerifyBackup(bytes.NewReader(manifest{Format: formatVersion + 1}.encodeHeader())), ErrNewerFormat, "version 2")
	requireError(t, VerifyBackup(bytes.NewReader(manifest{Files: []manifestFile{{Name: "../list"}}}.encodeHeader())), ErrCorrupt, "../list")

	dir := t.TempDir()
	machine := openListMachine(filepath.Join(dir, "state"))
	requireError(t, RestoreBackup(dir, machine, bytes.NewReader(backup[:len(backup)-1])), ErrCorrupt, "truncated")
	requireNoError(t, RestoreBackup(dir, machine, bytes.NewReader(backup)))
	if _, _, machine := openStandalone(t, dir, 0); !slices.Equal(machine.listNames(), []string{"a"}) {
		t.Fatalf("restored %v", machine.listNames())
	}
}

func TestForceNewKeepsLogAndRejectsOldMembers(t *testing.T) {
	c := startCluster(t, 3, Config{})
	survivor, term := c.waitForLeader()
	followers, oldID := c.listFollowers(), survivor.node.ClusterID()
	// Close could outlast the survivor's leader lease, so only stop them here.
	followers[0].node.stop(ErrClosed)
	followers[1].node.stop(ErrClosed)
	lastIndex := survivor.node.Stats().LastIndex
	term.Propose([]byte("uncommitted"))
	waitUntil(t, "the append", func() bool { return survivor.node.Stats().LastIndex > lastIndex })
	for _, h := range c.hosts {
		h.kill()
	}

	requireNoError(t, ForceNew(survivor.dir, survivor.openMachine()))
	survivor.start()
	c.commitEntry("single-node")
	if survivor.node.ClusterID() == oldID {
		t.Fatal("the cluster kept its id")
	}
	followers[0].wipe()
	followers[0].start()
	c.waitForConvergence("first", "uncommitted", "single-node")

	followers[1].start()
	followers[1].waitForLog("belongs to cluster " + survivor.node.ClusterID())
	if members := must(survivor.node.ListMembers(t.Context())); len(members) != 2 {
		t.Fatalf("members are %+v", members)
	}
	emptyHost := c.addHost()
	requireError(t, ForceNew(emptyHost.dir, emptyHost.openMachine()), nil, "no cluster data")
}
