package raftnode

// Raft's leader syncs an entry before it sends it, which serializes two fsyncs. Here the leader's write
// runs concurrently with replication (Ongaro's thesis, 10.2.1). Raft counts the leader's copy immediately,
// so its commit index can exceed the durable index, and nothing may rely on it alone:
//
//   - the state machine, and therefore every reply, waits for the write (fsm.go);
//   - the commit index sent to followers is capped at the synced index (transport.go);
//   - a term change waits for the write (stable.go), so the node never responds to another leader or a
//     candidate with entries that it could still lose.

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/hashicorp/raft"
)

// pendingAppend is an append that is visible in memory but not yet synced. There is at most one, because it
// holds logStore.writeMu.
type pendingAppend struct {
	firstIndex uint64
	done       chan struct{}
}

func (s *logStore) StoreLog(entry *raft.Log) error { return s.StoreLogs([]*raft.Log{entry}) }

// StoreLogs returns once the entries are synced, unless they are this node's own proposals.
func (s *logStore) StoreLogs(entries []*raft.Log) error {
	s.writeMu.Lock()
	if err := s.prepareAppend(entries); err != nil {
		s.writeMu.Unlock()
		return err
	}
	pending := &pendingAppend{entries[0].Index, make(chan struct{})}
	s.pendingAppend.Store(pending)
	s.addEntries(entries...)
	writeAndUnlock := func() error {
		defer s.writeMu.Unlock()
		if err := s.stopOnError(s.file.writeEntries(entries)); err != nil {
			return err
		}
		s.pendingAppend.Store(nil)
		close(pending.done)
		notify(s.appended)
		return nil
	}
	if slices.ContainsFunc(entries, func(entry *raft.Log) bool { return !isLocalProposal(entry) }) {
		return writeAndUnlock()
	}
	go writeAndUnlock() //nolint:errcheck // an error has stopped the node
	return nil
}

func (s *logStore) prepareAppend(entries []*raft.Log) error {
	if s.ctx.Err() != nil {
		return ErrClosed
	}
	if _, lastIndex := s.getIndexRange(); lastIndex != 0 && entries[0].Index != lastIndex+1 {
		return fmt.Errorf("entry %d does not follow entry %d", entries[0].Index, lastIndex)
	}
	for _, entry := range entries {
		discardIfStale(entry)
	}
	return nil
}

// getSyncedIndex returns an index up to which every entry in the log is durable.
func (s *logStore) getSyncedIndex() uint64 {
	if pending := s.pendingAppend.Load(); pending != nil {
		return pending.firstIndex - 1
	}
	return math.MaxUint64
}

// waitForSync returns nil once the log is durable up to index, or ErrClosed if the node stops first.
func (s *logStore) waitForSync(index uint64) error {
	pending := s.pendingAppend.Load()
	if pending == nil || index < pending.firstIndex {
		return nil
	}
	select {
	case <-pending.done:
		return nil
	case <-s.ctx.Done():
		return ErrClosed
	}
}

// encodeTermTag returns the tag for a proposal's Extensions, which are neither stored nor sent.
func encodeTermTag(term uint64) []byte { return binary.BigEndian.AppendUint64(nil, term) }

func isLocalProposal(entry *raft.Log) bool { return len(entry.Extensions) > 0 }

// discardIfStale turns a proposal into a no-op if it waited in Raft's queue while the node lost and
// regained leadership. It was planned on an outdated state, and the entries before it may have been
// dropped.
func discardIfStale(entry *raft.Log) {
	if isLocalProposal(entry) && binary.BigEndian.Uint64(entry.Extensions) != entry.Term {
		entry.Type, entry.Data = raft.LogNoop, nil
	}
}
