package raftnode

import (
	"errors"
	"time"

	"github.com/hashicorp/raft"

	"github.com/sluice/sluice/internal/protocol/backoff"
)

// catchUpRetentionFactor times Config.SnapshotBytes is the maximum size of the log retained for a follower.
// Without retention, the log is trimmed past a snapshot while a follower installs it under load, and the
// follower installs snapshots repeatedly.
const catchUpRetentionFactor = 32

// TakeSnapshot takes a snapshot, and returns once it has replaced the previous one. A checkpoint pins the
// files that it links, so a delete frees no disk space until then.
func (n *Node) TakeSnapshot() error {
	err := waitForFuture(n.ctx, func() raft.Future { return n.raft.Snapshot() })
	if !errors.Is(err, raft.ErrNothingNewToSnapshot) {
		return err
	}
	// Raft has applied nothing since Open, but the state machine's files may have changed.
	previous := n.storage.snapshots.acquireLatest()
	defer n.storage.snapshots.release(previous)
	if previous == nil {
		return nil
	}
	sink, err := n.storage.snapshots.createSink()
	if err != nil {
		return err
	}
	sink.snapshot.Meta = previous.Meta
	if err := n.fsm.Persist(sink); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	return sink.Close()
}

// runCompaction takes snapshots and trims the log, both by size, until the node stops.
func (n *Node) runCompaction() {
	retryTicker := time.NewTicker(time.Second)
	defer retryTicker.Stop()
	for {
		select {
		case <-n.storage.log.appended:
		case <-retryTicker.C:
		case <-n.ctx.Done():
			return
		}
		// Count only applied entries: a snapshot cannot cover the others.
		log := n.storage.log
		if log.countBytesAfter(n.storage.snapshots.getLatestIndex())-log.countBytesAfter(n.fsm.appliedIndex.Load()) >= n.config.SnapshotBytes {
			// A disk failure has stopped the node. Other errors are transient, such as a membership change
			// that is not yet applied.
			if err := n.raft.Snapshot().Error(); err != nil && !errors.Is(err, raft.ErrNothingNewToSnapshot) {
				backoff.Sleep(n.ctx, 50*time.Millisecond)
				continue
			}
		}
		retainedIndex := n.getFirstRetainedIndex()
		trimmableBytes := log.countBytesAfter(0) - log.countBytesAfter(retainedIndex)
		if retainedIndex > 0 && trimmableBytes >= min(trimStepBytes, n.config.SnapshotBytes/4) {
			_ = log.trimBefore(retainedIndex) // an error has stopped the node
		}
	}
}

// getFirstRetainedIndex returns the index of the oldest entry to retain.
func (n *Node) getFirstRetainedIndex() uint64 {
	log := n.storage.log
	// A snapshot that is being installed is ahead of entries still queued to be applied.
	coveredIndex := min(n.storage.snapshots.getLatestIndex(), n.fsm.appliedIndex.Load())
	// Retain some entries before the snapshot, for a follower that restarts or lags behind a new leader.
	retainedIndex := min(coveredIndex, log.findSuffixStart(log.countBytesAfter(coveredIndex)+n.config.SnapshotBytes/2))
	firstIndex, _ := log.getIndexRange()
	minMatchIndex := n.transport.followers.getMinMatchIndex()
	if minMatchIndex >= retainedIndex || retainedIndex <= firstIndex {
		return retainedIndex
	}
	maxRetainedBytes := catchUpRetentionFactor * n.config.SnapshotBytes
	if freeBytes, totalBytes := n.getUsableSpace(); totalBytes > 0 {
		maxRetainedBytes = min(maxRetainedBytes, (log.countBytesAfter(0)+int64(freeBytes))/4)
	}
	return min(retainedIndex, max(minMatchIndex, log.findSuffixStart(maxRetainedBytes)))
}
