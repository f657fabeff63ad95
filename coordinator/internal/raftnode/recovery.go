package raftnode

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/hashicorp/raft"
)

// Backup writes the current state to w as one checksummed stream, concurrently with Apply. To include every
// acknowledged entry, call it on the leader after Term.Barrier. It must return before the state machine is
// closed.
func (n *Node) Backup(w io.Writer) (err error) {
	if n.ctx.Err() != nil {
		return ErrClosed
	}
	sink, err := n.storage.snapshots.createSink()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sink.Cancel()) }()
	if err := sink.createCheckpoint(n.config.Machine, n.raft.CurrentTerm); err != nil {
		return n.storage.snapshots.stopIfCorrupt(err)
	}
	return n.storage.snapshots.streamCheckpoint(sink.snapshot.getCheckpoint(), w)
}

// VerifyBackup reads a backup to its end and checks every checksum.
func VerifyBackup(r io.Reader) error {
	if _, err := readCheckpoint(r, ""); err != nil {
		return fmt.Errorf("read the backup: %w", err)
	}
	return nil
}

// RestoreBackup initializes the unused data directory dir and the empty machine from backup. A node opened
// there is the only member of a cluster with a new id, which others can join. Indexes and terms continue
// from the backup's.
func RestoreBackup(dir string, machine StateMachine, backup io.Reader) error {
	return runOffline(dir, machine, func(s *storage) error {
		if s.getClusterID() != "" {
			return fmt.Errorf("%s already contains cluster data: restore into a new directory", dir)
		}
		sink, err := s.snapshots.createSink()
		if err != nil {
			return err
		}
		if _, err := sink.ReadFrom(backup); err != nil {
			return errors.Join(fmt.Errorf("read the backup: %w", err), sink.Cancel())
		}
		if err := machine.Restore(sink.snapshot.getCheckpoint().dir); err != nil {
			return errors.Join(fmt.Errorf("restore the backup: %w", err), sink.Cancel())
		}
		return s.joinCluster(generateID(), func() error { return s.saveSingleNodeSnapshot(sink) })
	})
}

// ForceNew makes the stopped node in dir the only member of a cluster with a new id, to recover from the
// permanent loss of a majority. Its whole log is applied, committed or not. Entries that only the other
// nodes stored are lost, and those nodes must be wiped to join. After an interruption, run it again.
func ForceNew(dir string, machine StateMachine) error {
	return runOffline(dir, machine, func(s *storage) error {
		firstIndex, lastIndex := s.log.getIndexRange()
		if lastIndex == 0 {
			return fmt.Errorf("%s contains no cluster data", dir)
		}
		f := &fsm{machine: machine, storage: s}
		// A trial checkpoint finds a corrupt state or a full disk while the node can still rejoin its cluster.
		trialSink, err := s.snapshots.createSink()
		if err != nil {
			return err
		}
		if err := errors.Join(trialSink.createCheckpoint(machine, f.getCurrentTerm), trialSink.Cancel()); err != nil {
			return err
		}
		// Change the id before applying, so that a node with uncommitted entries in its state can never
		// rejoin the old cluster.
		if err := s.saveClusterID(generateID()); err != nil {
			return err
		}
		entries := make([]*raft.Log, 0, lastIndex-firstIndex+1)
		for index := max(firstIndex, s.snapshots.getLatestIndex()+1); index <= lastIndex; index++ {
			entries = append(entries, new(raft.Log))
			if err := s.log.GetLog(index, entries[len(entries)-1]); err != nil {
				return err
			}
		}
		f.ApplyBatch(entries)
		if err := context.Cause(s.log.ctx); err != nil {
			return err
		}
		sink, err := s.snapshots.createSink()
		if err != nil {
			return err
		}
		if err := sink.createCheckpoint(machine, f.getCurrentTerm); err != nil {
			return err
		}
		return s.saveSingleNodeSnapshot(sink)
	})
}

func runOffline(dir string, machine StateMachine, operation func(*storage) error) error {
	ctx, stopNode := context.WithCancelCause(context.Background())
	defer stopNode(nil)
	s, err := openStorage(ctx, dir, machine, stopNode)
	if err != nil {
		return err
	}
	return errors.Join(operation(s), s.close())
}

// saveSingleNodeSnapshot saves a snapshot whose index follows the log and the state, and in which this node
// is the only member. The node records its address when it becomes leader.
func (s *storage) saveSingleNodeSnapshot(sink *snapshotSink) error {
	m := sink.snapshot.Manifest
	_, lastIndex := s.log.getIndexRange()
	// The index must exceed 1, or Raft would send a new member that entry instead of the snapshot.
	index, term := max(lastIndex, m.AppliedIndex, 1)+1, m.Term+1
	sink.snapshot.Meta = raft.SnapshotMeta{
		Version: raft.SnapshotVersionMax, Index: index, Term: term,
		Configuration: newVoterConfiguration(server{ID: s.nodeID}), ConfigurationIndex: index,
	}
	if err := errors.Join(s.stable.SetUint64([]byte(currentTermKey), term), context.Cause(s.log.ctx)); err != nil {
		return err
	}
	if err := sink.Close(); err != nil {
		return err
	}
	return s.log.alignWithSnapshot(index, term)
}
