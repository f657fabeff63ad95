package raftnode

import (
	"os"
	"strings"
	"testing"
)

// This package relies on behaviour that hashicorp/raft does not document. Before
// changing the version, confirm each assumption in the new source:
//
// The log (log.go, append.go, erase.go)
//   - Raft reads a command's Data from GetLog only to pass it to the transport or the
//     FSM, and passes the entry's Index, Term and Type with it.
//   - A proposal's Extensions reach StoreLogs unchanged, and entries from a leader have
//     none. Raft uses the entries that StoreLogs has changed (discardIfStale).
//   - With TrailingLogs at its maximum, DeleteRange is called only for a conflicting
//     tail, also after installing a snapshot, since the store is not monotonic.
//   - The oldest entry of a trimmed log is read only for its term, and is never sent.
//   - The leader counts its own copy when StoreLogs returns, and writes a new term to
//     the stable store before it responds in that term.
//   - The term is stored under the key "CurrentTerm" (stable.go), and a missing key may
//     be reported as a zero value.
//
// The FSM and snapshots (fsm.go, snapshots.go, compact.go, recovery.go)
//   - ApplyBatch receives every committed command in order, and configuration entries,
//     but no no-ops. Snapshot and Restore run between two batches.
//   - Persist receives the sink that Create returned. Restore receives the reader that
//     Open returned, inside a ReadCloserWrapper.
//   - Snapshots are copied with io.Copy, so only WriteTo and ReadFrom are called.
//   - With NoSnapshotRestoreOnStart, Raft treats the latest snapshot's index as applied
//     without opening it. A follower closes the sink before it restores.
//   - Snapshot returns ErrNothingNewToSnapshot until the FSM has received an entry. Raft
//     lists the store before each send, so a snapshot can be replaced without notifying it.
//
// The transport (transport.go, members.go)
//   - A heartbeat is an AppendEntries with no previous entry and no entries. Without a
//     heartbeat handler, it goes through the main loop.
//   - After AppendEntries, Raft reads from the request how many entries were sent.
//   - A follower skips the consistency check when PrevLogEntry is 0, and commits up to
//     the lower of LeaderCommitIndex and the end of its own log.
//   - MaxRPCsInFlight of 1 disables pipelining, so every append goes through AppendEntries.
//   - Pre-vote is enabled only for a transport that has RequestPreVote.
//   - A ServerAddress is opaque, and is the key of the connection pool and of a vote.
//
// Leadership (leadership.go, term.go)
//   - An observer's filter runs on Raft's own goroutine, at each change of state or leader.
//   - Lowering HeartbeatTimeout with ReloadConfig makes a follower check its leader immediately.
//   - With BatchApplyCh, ApplyLog queues up to MaxAppendEntries entries, in order, without blocking.
//
// The workarounds for hashicorp/raft#498, #503, #612, #695, #696 and #697 are each
// marked with that number, and can be removed once the bug is fixed.
func TestRaftVersionMatchesReviewedAssumptions(t *testing.T) {
	const requirement = "\tgithub.com/hashicorp/raft v1.7.3"
	for line := range strings.Lines(string(must(os.ReadFile("../../../go.mod")))) {
		if module, _, _ := strings.Cut(line, "//"); strings.TrimRight(module, " \r\n") == requirement {
			return
		}
	}
	t.Fatalf("go.mod no longer requires%s: confirm the assumptions listed above this test, then update it", requirement)
}
