package raftnode

import (
	"slices"
	"testing"
	"time"
)

// proposeWithBlockedLeaderSync returns a proposal that both followers have synced and the leader has not.
func proposeWithBlockedLeaderSync(t *testing.T, c *testCluster) (*testHost, *Proposal) {
	leader, term := c.waitForLeader()
	followers, index := c.listFollowers(), leader.node.raft.LastIndex()+1
	leader.node.storage.file.blockWritesMu.Lock()
	proposal := term.Propose([]byte("unsynced"))
	waitUntil(t, "Raft counts the entry as committed", func() bool { return leader.node.raft.CommitIndex() == index })
	for _, h := range followers {
		waitUntil(t, "a follower syncs the entry", func() bool { return h.node.raft.LastIndex() == index })
	}
	// Raft sends its commit index to followers at least every 100 ms.
	syncTime := time.Now()
	waitUntil(t, "more appends", func() bool { return followers[0].node.raft.LastContact().Sub(syncTime) > 300*time.Millisecond })
	return leader, proposal
}

func TestLeaderSyncPrecedesApplyAndReply(t *testing.T) {
	c := startCluster(t, 3, Config{logStallTimeout: time.Hour})
	leader, proposal := proposeWithBlockedLeaderSync(t, c)
	isApplied := slices.ContainsFunc(c.hosts, func(h *testHost) bool { return slices.Contains(h.machine.listNames(), "unsynced") })
	leader.node.storage.file.blockWritesMu.Unlock()
	if isApplied {
		t.Fatal("the entry was applied before the leader synced it")
	}
	_, _ = proposal.Wait(t.Context())
	c.waitForConvergence("unsynced")
}

func TestLeaderRejoinsAfterLosingUnsyncedEntry(t *testing.T) {
	c := startCluster(t, 3, Config{logStallTimeout: time.Hour})
	leader, proposal := proposeWithBlockedLeaderSync(t, c)
	file := leader.node.storage.file
	requireNoError(t, file.db.Close())
	file.blockWritesMu.Unlock()
	if _, err := proposal.Wait(t.Context()); err == nil {
		t.Fatal("the unsynced entry was acknowledged")
	}
	leader.kill()
	leader.start()
	c.commitEntry("after")
	c.waitForConvergence("first", "unsynced", "after")
}
