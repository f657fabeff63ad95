package raftnode

import "github.com/sluice/sluice/coordinator/internal/stall"

// Entry is a proposed entry with its log index and term.
type Entry struct {
	Index, Term uint64
	Data        []byte
}

// StateMachine is the replicated state. Apply and Restore are never called concurrently.
type StateMachine interface {
	// Apply returns one reply for each entry. It receives only proposed entries, in order, and never one at
	// or below GetAppliedIndex. Indexes have gaps. It may retain Data, but not modify it. If its storage
	// fails, it panics with an error, which stops the node.
	Apply(entries []Entry) []any
	// GetAppliedIndex returns the index of the last entry applied. After a crash it may
	// be lower than before, and the log is then replayed.
	GetAppliedIndex() uint64
	// Checkpoint creates the flat directory dir with hard links to a durable, immutable copy of the state.
	// It runs concurrently with Apply, and includes at least the entries applied before the call.
	Checkpoint(dir string) (appliedIndex uint64, err error)
	// Restore durably replaces the state with a checkpoint, and leaves dir intact.
	Restore(dir string) error
	// VerifyFile checks a file of a checkpoint against the Machine's own checksums.
	// An error means corruption, unless it matches *fs.PathError.
	VerifyFile(path string) error
	// GetStallMonitor returns the monitor of every operation in which Apply can block:
	// storage calls and lock acquisitions. The node stops if they stall. Computation has no
	// timeout, because a committed entry is equally slow on every node and after every restart.
	GetStallMonitor() *stall.Monitor
}
