package raftnode

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

type failingMachine struct{ *listMachine }

var errMachineFailed = errors.New("the machine failed")

func (failingMachine) Apply([]Entry) []any { panic(errMachineFailed) }

func TestErrorInApplyStopsNode(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	n := must(Open(Config{Dir: dir, Machine: failingMachine{openListMachine(filepath.Join(dir, "state"))}}))
	defer n.Close()
	_, err := must(n.WaitForLeadership(t.Context())).Propose([]byte("entry")).Wait(t.Context())
	requireError(t, err, ErrOutcomeUnknown, "")
	requireError(t, context.Cause(n.ctx), errMachineFailed, "")
}

// Commit 8c54828 computed a checkpoint's checksums without verifying its files.
func TestCorruptFileWithMatchingChecksumIsRejected(t *testing.T) {
	t.Parallel()
	source := checkpoint{dir: t.TempDir()}
	requireNoError(t, os.WriteFile(filepath.Join(source.dir, "list"), []byte("{corrupt"), 0o600))
	requireNoError(t, source.scanFiles(checkpoint{}, acceptAnyFile))
	var backup bytes.Buffer
	requireNoError(t, source.writeTo(&backup, acceptAnyFile))

	dir := t.TempDir()
	machine := openListMachine(filepath.Join(dir, "state"))
	requireError(t, source.writeTo(io.Discard, machine.VerifyFile), ErrCorrupt, "list")
	requireError(t, RestoreBackup(dir, machine, &backup), ErrCorrupt, "list")
}

func acceptAnyFile(string) error { return nil }

func TestRestartedVoterIsUnhealthyUntilCaughtUp(t *testing.T) {
	c := startCluster(t, 3, Config{})
	follower := c.listFollowers()[0]
	follower.kill()
	c.commitEntry("missed")
	follower.beforeOpen = func() { follower.machine.applyMu.Lock() }
	follower.start()
	var member Member
	waitUntil(t, "the follower knows its leader", func() bool {
		leader, _ := c.waitForLeader()
		members := must(leader.node.ListMembers(t.Context()))
		member = members[slices.IndexFunc(members, func(m Member) bool { return m.Address == follower.address })]
		return member.Healthy || strings.Contains(member.Problem, "catching up")
	})
	if member.Healthy || follower.node.waitForLeaderIndex(follower.node.Leader()) || follower.node.IsCaughtUp() {
		t.Error("a follower that has applied nothing counts as caught up")
	}
	follower.machine.applyMu.Unlock()
	waitUntil(t, "the follower catches up", follower.node.IsCaughtUp)
	if names := follower.machine.listNames(); !slices.Contains(names, "missed") {
		t.Errorf("the follower caught up with only %q", names)
	}
}
