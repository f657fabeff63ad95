package fsm

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/coordinator/internal/fsm/cause"
	"github.com/sluice/sluice/coordinator/internal/fsm/fsmpb"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/raftnode"
)

// ApplyResult is the result of applying one entry.
type ApplyResult struct {
	Replies []*fsmpb.Reply // one for each command
	Events  lease.Events
}

// Append adds the result of a later entry.
func (a *ApplyResult) Append(later *ApplyResult) {
	a.Replies = append(a.Replies, later.Replies...)
	a.Events.Append(later.Events)
}

// Apply applies entries in order, and returns an *ApplyResult for each.
func (f *FSM) Apply(entries []raftnode.Entry) []any {
	decodedEntries := make([]*fsmpb.Entry, len(entries))
	for i, entry := range entries {
		decodedEntries[i] = decodeEntry(entry)
	}
	f.lockForWrite()
	defer f.mu.Unlock()
	results := make([]any, len(entries))
	for i, entry := range entries {
		results[i] = f.applyEntry(decodedEntries[i], entry.Term)
		f.meta.AppliedIndex = entry.Index
	}
	f.hasUncommittedChanges = true
	f.leases.EvictInactiveJobs()
	if f.isCommitDue() {
		f.commitLocked()
	}
	f.appliedIndex.Store(f.meta.AppliedIndex)
	return results
}

// isCommitDue weighs the store's buffer against the dirty partitions, all of which a commit rewrites.
func (f *FSM) isCommitDue() bool {
	const bufferedBytesPerDirtyEntry = 256
	return f.leases.IsCacheFull() || f.store.IsCommitDue() && f.store.GetBufferedBytes() >= bufferedBytesPerDirtyEntry*f.leases.CountDirtyEntries()
}

func decodeEntry(entry raftnode.Entry) *fsmpb.Entry {
	decoded := new(fsmpb.Entry)
	if err := proto.Unmarshal(entry.Data, decoded); err != nil {
		panic(fmt.Sprintf("log entry %d is corrupt: %v", entry.Index, err))
	}
	if decoded.Version > CommandVersion {
		panic(fmt.Sprintf("log entry %d has command version %d, and this binary supports up to %d: upgrade Sluice on this node",
			entry.Index, decoded.Version, CommandVersion))
	}
	return decoded
}

// applyEntry applies an entry that Raft appended in logTerm.
func (f *FSM) applyEntry(entry *fsmpb.Entry, logTerm uint64) *ApplyResult {
	// An advance measured in another term spans an election, during which no holder could renew.
	if entry.Term == logTerm {
		f.meta.Clock += min(entry.ClockAdvanceNanos, int64(MaxClockAdvance))
	}
	f.meta.SessionsCheckedAt = f.sessions.expireIdleSessions(f.meta.SessionsCheckedAt, f.meta.Clock)
	now := lease.Time{Clock: f.meta.Clock, Wall: entry.Wall}
	result := &ApplyResult{Replies: make([]*fsmpb.Reply, len(entry.Commands))}
	for i, command := range entry.Commands {
		// An entry that was proposed before the version was raised may be committed after it.
		version := max(entry.Version, f.meta.CommandVersion)
		result.Replies[i] = f.applyCommandOnce(version, now, command)
	}
	result.Events = f.leases.TakeEvents()
	f.freedBytes.Add(result.Events.FreedBytes)
	return result
}

// applyCommandOnce applies command, unless its session has a stored reply for it.
func (f *FSM) applyCommandOnce(version uint32, now lease.Time, command *fsmpb.Command) *fsmpb.Reply {
	if command.Call == nil {
		return f.dispatchCommand(version, now, command)
	}
	storedReply, err := f.sessions.beginCall(command.Call, now.Clock)
	if err != nil {
		return &fsmpb.Reply{Error: cause.ToProto(err, version)}
	}
	if storedReply != nil {
		return storedReply
	}
	reply := f.dispatchCommand(version, now, command)
	if IsFinalReply(command, reply) {
		f.sessions.storeReply(command.Call, reply)
	}
	return reply
}

// IsFinalReply reports whether reply completes the call of command. The leader proposes
// an empty grant or an incomplete commit again, with the same call number.
func IsFinalReply(command *fsmpb.Command, reply *fsmpb.Reply) bool {
	if command.GetLease().GetGrant() != nil {
		return reply.Lease.GetFence() != 0
	}
	return !reply.Lease.GetIncomplete()
}

func (f *FSM) dispatchCommand(version uint32, now lease.Time, command *fsmpb.Command) *fsmpb.Reply {
	reply := new(fsmpb.Reply)
	var err error
	switch c := command.Command.(type) {
	case *fsmpb.Command_Lease:
		reply.Lease, err = f.leases.Apply(version, now, c.Lease)
	case *fsmpb.Command_Catalog:
		err = f.catalog.Apply(c.Catalog)
	case *fsmpb.Command_OpenSession:
		f.sessions.openSession(c.OpenSession, now.Clock)
	case *fsmpb.Command_RaiseVersion:
		f.meta.CommandVersion = max(f.meta.CommandVersion, c.RaiseVersion)
	}
	reply.Error = cause.ToProto(err, version)
	return reply
}
