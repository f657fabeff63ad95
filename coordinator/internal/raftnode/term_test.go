package raftnode

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/hashicorp/raft"
)

func TestConcurrentProposalsGetTheirOwnReplies(t *testing.T) {
	t.Parallel()
	_, term, machine := openStandalone(t, t.TempDir(), 0)
	var callers sync.WaitGroup
	for caller := range 20 {
		callers.Go(func() {
			for i := range 10 {
				a, b := fmt.Sprint(caller, "a", i), fmt.Sprint(caller, "b", i)
				replies, err := term.Propose([]byte(a), nil, newPaddedEntry(b, 20<<10)).Wait(t.Context())
				if err != nil || !slices.Equal(replies, []any{a, nil, b}) {
					t.Errorf("proposed %s and %s, got %v, %v", a, b, replies, err)
				}
				if err := term.Barrier(t.Context()); err != nil {
					t.Error(err)
				}
			}
		})
	}
	callers.Wait()
	if actual := len(machine.listNames()); actual != 400 {
		t.Fatalf("applied %d entries, expected 400", actual)
	}
}

func TestOversizedProposalCommits(t *testing.T) {
	t.Parallel()
	_, term, machine := openStandalone(t, t.TempDir(), 0)
	entries := slices.Repeat([][]byte{newPaddedEntry("x", 5<<10)}, 4*maxAppendEntries)
	proposeAndWait(t, term, entries...)
	proposeAndWait(t, term)
	if actual := len(machine.listNames()); actual != len(entries) {
		t.Fatalf("applied %d entries, expected %d", actual, len(entries))
	}
}

func TestBytesInFlightAreBoundedUntilApplied(t *testing.T) {
	t.Parallel()
	_, term, machine := openStandalone(t, t.TempDir(), 0)
	machine.applyMu.Lock()
	proposal := term.Propose(newPaddedEntry("large", maxInFlightBytes))
	if term.inFlightBytes.TryAcquire(1) {
		t.Error("the in-flight limit was not reached")
	}
	cancelledCtx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := proposal.Wait(cancelledCtx)
	machine.applyMu.Unlock()
	requireError(t, err, ErrOutcomeUnknown, "canceled")
	proposeAndWait(t, term, []byte("next"))
}

func TestClosedNodeRejectsProposals(t *testing.T) {
	t.Parallel()
	n, term, _ := openStandalone(t, t.TempDir(), 0)
	requireNoError(t, n.Close())
	<-term.Done()
	_, err := term.Propose([]byte("stale")).Wait(t.Context())
	requireError(t, err, ErrNotLeader, "")
	requireError(t, term.Barrier(t.Context()), ErrNotLeader, "")
	_, err = n.WaitForLeadership(t.Context())
	requireError(t, err, ErrClosed, "")
}

func TestProposalFromEarlierTermIsNotApplied(t *testing.T) {
	t.Parallel()
	n, term, machine := openStandalone(t, t.TempDir(), 0)
	n.raft.ApplyLog(raft.Log{Data: []byte("stale"), Extensions: encodeTermTag(term.Number - 1)}, 0)
	replies, err := term.Propose([]byte("current")).Wait(t.Context())
	if err != nil || replies[0] != "current" || !slices.Equal(machine.listNames(), []string{"current"}) {
		t.Fatalf("got %v, %v, with state %v", replies, err, machine.listNames())
	}
}

func TestPartitionedLeaderAcknowledgesNothing(t *testing.T) {
	c := startCluster(t, 3, Config{Insecure: true})
	oldLeader, term := c.waitForLeader()
	leaderChanged := oldLeader.node.LeaderChanged()
	c.partitionedHost.Store(oldLeader)
	proposal := term.Propose([]byte("uncommitted"))
	requireError(t, term.Barrier(t.Context()), ErrNotLeader, "")
	if _, err := proposal.Wait(t.Context()); err == nil {
		t.Fatal("a minority acknowledged a write")
	}
	<-term.Done()
	<-leaderChanged
	c.commitEntry("after")
	c.partitionedHost.Store(nil)
	if state := c.waitForConvergence("first", "after"); slices.Contains(state, "uncommitted") {
		t.Fatalf("state %v contains the deposed leader's entry", state)
	}
}

func TestCloseDrainsProposalsAndTransfersLeadership(t *testing.T) {
	c := startCluster(t, 3, Config{})
	c.listFollowers()[0].kill() // the transfer target must be the running follower, and needs the leader's vote
	c.commitEntry("second")
	oldLeader, term := c.waitForLeader()
	transferTarget := c.listFollowers()[0]
	proposal := term.Propose([]byte("last"))
	requireNoError(t, oldLeader.node.Close())
	_, err := proposal.Wait(t.Context())
	requireNoError(t, err)
	// The target cannot win a pre-vote without a quorum, so only a leadership transfer raises its term.
	waitUntil(t, "the transfer target starts an election", func() bool { return transferTarget.node.Stats().Term > term.Number })
	oldLeader.start()
	c.waitForConvergence("second", "last")
}
