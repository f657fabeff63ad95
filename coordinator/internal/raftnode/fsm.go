package raftnode

import (
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync/atomic"

	"github.com/hashicorp/raft"
)

// maxBatchBytes bounds one call to Apply and one append to a follower. The entry that crosses the limit is
// included.
const maxBatchBytes = 4 << 20

// maxBatchEntries keeps one call to Apply short during a replay, because readers wait for it.
const maxBatchEntries = 64

// fsm adapts a StateMachine to raft.BatchingFSM.
type fsm struct {
	machine StateMachine
	storage *storage
	// latestTerm is the node's most recent leadership term, which receives the replies.
	latestTerm atomic.Pointer[Term]
	// appliedIndex is the index of the last processed entry. Raft's AppliedIndex is only the last queued
	// one.
	appliedIndex atomic.Uint64
	installCount atomic.Uint64
}

func (f *fsm) Apply(entry *raft.Log) any { return f.ApplyBatch([]*raft.Log{entry})[0] }

// ApplyBatch delivers replies directly to the Term, and leaves the responses of Raft's futures nil.
func (f *fsm) ApplyBatch(entries []*raft.Log) []any {
	if len(entries) == 0 {
		return nil
	}
	_ = f.storage.log.waitForSync(entries[len(entries)-1].Index) // it fails only if the node has stopped
	for remaining := entries; len(remaining) > 0 && f.storage.log.ctx.Err() == nil; {
		count, err := f.applyPrefix(remaining)
		if err != nil {
			f.storage.log.stopNode(fmt.Errorf("apply the log: %w", err))
		}
		remaining = remaining[count:]
	}
	return make([]any, len(entries))
}

// applyPrefix applies a prefix of entries within maxBatchBytes and maxBatchEntries, and returns its length.
func (f *fsm) applyPrefix(entries []*raft.Log) (count int, err error) {
	batch := make([]Entry, 0, min(len(entries), maxBatchEntries))
	appliedIndex := f.machine.GetAppliedIndex()
	for batchBytes := 0; count < len(entries) && batchBytes < maxBatchBytes && len(batch) < maxBatchEntries; count++ {
		entry := entries[count]
		if entry.Type != raft.LogCommand || entry.Index <= appliedIndex {
			continue
		}
		data, err := f.storage.log.loadData(entry)
		if err != nil {
			return 0, err
		}
		if len(data) > 0 { // an empty command is a barrier
			batch = append(batch, Entry{Index: entry.Index, Term: entry.Term, Data: data})
			batchBytes += len(data)
		}
	}
	var replies []any
	if len(batch) > 0 {
		if replies, err = f.callApply(batch); err != nil {
			return 0, err
		}
	}
	f.appliedIndex.Store(entries[count-1].Index)

	term := f.latestTerm.Load()
	for _, entry := range entries[:count] {
		var reply any
		if len(batch) > 0 && batch[0].Index == entry.Index {
			reply, batch, replies = replies[0], batch[1:], replies[1:]
		}
		if term != nil && entry.Term == term.Number && entry.Type == raft.LogCommand {
			term.deliverReply(reply)
		}
	}
	return count, nil
}

// callApply converts a panic with an error in StateMachine.Apply to err. Any other panic is a bug, and
// keeps its stack trace.
func (f *fsm) callApply(batch []Entry) (replies []any, err error) {
	defer func() {
		value := recover()
		err, _ = value.(error)
		if _, isBug := value.(runtime.Error); isBug || value != nil && err == nil {
			panic(value)
		}
	}()
	return f.machine.Apply(batch), nil
}

// Snapshot blocks ApplyBatch, so it defers all work to Persist.
func (f *fsm) Snapshot() (raft.FSMSnapshot, error) {
	if f.storage.log.ctx.Err() != nil {
		return nil, ErrClosed // Raft would count the entries that ApplyBatch skipped as applied
	}
	return f, nil
}

func (f *fsm) Persist(sink raft.SnapshotSink) error {
	return f.storage.snapshots.stopOnError(sink.(*snapshotSink).createCheckpoint(f.machine, f.getCurrentTerm))
}

func (f *fsm) Release() {}

func (f *fsm) getCurrentTerm() uint64 {
	term, _ := f.storage.stable.GetUint64([]byte(currentTermKey)) // an error has stopped the node
	return term
}

// Restore installs a snapshot from the leader, which was verified on receipt.
func (f *fsm) Restore(source io.ReadCloser) error {
	snapshot := source.(raft.ReadCloserWrapper).WrappedReadCloser().(*snapshotSource).snapshot
	err := f.machine.Restore(snapshot.getCheckpoint().dir)
	if err == nil {
		err = f.storage.log.alignWithSnapshot(snapshot.Meta.Index, snapshot.Meta.Term)
	}
	if err != nil {
		if !errors.Is(err, ErrClosed) {
			f.storage.log.stopNode(fmt.Errorf("install the leader's snapshot: %w", err))
		}
		return err
	}
	f.installCount.Add(1) // before appliedIndex, so that Stats never reports the snapshot's index without the install
	f.appliedIndex.Store(snapshot.Meta.Index)
	return nil
}
