package raftnode

import (
	"bytes"
	"os"
	"slices"
	"testing"
)

func (h *testHost) hasTextInLogFile(text string) bool {
	return bytes.Contains(must(os.ReadFile(h.node.storage.file.path)), []byte(text))
}

func TestEraseLogRemovesDataAndKeepsIdentity(t *testing.T) {
	c := startCluster(t, 3, Config{})
	c.commitEntry("erased trimmed-secret")
	c.commitEntry("erased last-secret")
	c.waitForConvergence()
	indexes, nodeIDs := map[*testHost]uint64{}, map[*testHost]string{}
	for _, h := range c.hosts {
		indexes[h], nodeIDs[h] = h.machine.GetAppliedIndex(), h.node.ID()
		if h.node.EraseLog(indexes[h]) {
			t.Fatal("entries were erased before a snapshot covered them")
		}
		h.takeSnapshot()
	}
	c.commitEntry("kept")
	expectedNames := c.waitForConvergence("kept")
	for _, h := range c.hosts {
		waitUntil(t, "erasing", func() bool { return h.node.EraseLog(indexes[h]) })
		if h.hasTextInLogFile("secret") || !h.hasTextInLogFile("kept") {
			t.Errorf("the log of %s contains erased data, or lacks a later entry", h.address)
		}
	}
	_, term := c.waitForLeader()
	for _, h := range c.hosts {
		h.kill()
	}
	for _, h := range c.hosts {
		if h.start(); h.node.ID() != nodeIDs[h] || h.node.Stats().Term < term.Number {
			t.Errorf("%s lost its id or its term", h.address)
		}
	}
	c.addHost().start()
	if names := c.waitForConvergence(); !slices.Equal(names, expectedNames) {
		t.Errorf("got %q, expected %q", names, expectedNames)
	}
}

func TestLeaderPostponesEraseForFollowerThatIsDown(t *testing.T) {
	c := startCluster(t, 3, Config{})
	follower := c.listFollowers()[0]
	follower.kill()
	c.commitEntry("missed")
	leader, term := c.waitForLeader()
	leader.takeSnapshot()
	index := leader.machine.GetAppliedIndex()
	if leader.node.EraseLog(index) && term.ctx.Err() == nil {
		t.Fatal("the leader erased entries that a follower needs")
	}
	follower.start()
	waitUntil(t, "erasing", func() bool { return leader.node.EraseLog(index) })
}

func TestFailedLogRewriteKeepsNodeRunning(t *testing.T) {
	t.Parallel()
	n, term, machine := openStandalone(t, t.TempDir(), 0)
	proposeAndWait(t, term, []byte("first"))
	requireNoError(t, n.TakeSnapshot())
	requireNoError(t, os.Mkdir(n.storage.file.path+rewriteSuffix, 0o700))
	if n.EraseLog(machine.GetAppliedIndex()) {
		t.Error("EraseLog reported success without a copy")
	}
	proposeAndWait(t, term, []byte("second"))
}
