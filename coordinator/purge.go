package coordinator

import (
	"time"

	"github.com/sluice/sluice/coordinator/internal/raftnode"
	"github.com/sluice/sluice/internal/protocol/backoff"
)

const (
	// defaultPurgeInterval is the time between two rounds, so the log is retained that long for a
	// restarting follower.
	defaultPurgeInterval = 30 * time.Second
	// purgePollInterval is also the interval while the disk is low.
	purgePollInterval = time.Second
	// The pause after a compaction is this many times its duration, which bounds its share of the disk's time.
	compactionPauseFactor = 9
)

// A purger removes deleted data from this node's files, which frees its space. One round compacts the store
// and replaces the snapshot, which hard-links the old files. The next round erases the log up to that
// snapshot.
type purger struct {
	*Coordinator
	needsCompaction    bool
	nextCompactionTime time.Time
	snapshotsInstalled uint64
	// eraseIndex is the last log entry that may hold deleted data, or 0.
	eraseIndex uint64
}

// purgeDeletedData runs until the node stops. hasOldData means that an earlier process may have left deleted data.
func (c *Coordinator) purgeDeletedData(hasOldData bool) {
	p := purger{Coordinator: c, needsCompaction: hasOldData}
	var roundTime time.Time
	if hasOldData {
		roundTime = time.Now() // so that the node catches up first
	}
	for backoff.Sleep(c.ctx, min(purgePollInterval, c.config.purgeInterval)) {
		stats := c.node.Stats()
		// An installed snapshot may hold, or replace, data that the leader has deleted.
		if c.state.TakeFreedBytes() > 0 || stats.SnapshotsInstalled != p.snapshotsInstalled {
			p.needsCompaction, p.snapshotsInstalled = true, stats.SnapshotsInstalled
		}
		isDiskLow := stats.DiskFreeBytes < c.config.getDiskReserve(stats.DiskTotalBytes)
		shouldCompact := p.needsCompaction && (isDiskLow || time.Now().After(p.nextCompactionTime))
		if (shouldCompact || p.eraseIndex > 0) && (isDiskLow || time.Since(roundTime) >= c.config.purgeInterval) {
			p.runRound(shouldCompact)
			roundTime = time.Now()
		}
	}
}

func (p *purger) runRound(shouldCompact bool) {
	if p.eraseIndex > 0 && p.node.EraseLog(p.eraseIndex) {
		if p.eraseIndex = 0; !shouldCompact {
			return
		}
	}
	appliedIndex, err := p.state.Commit()
	if err != nil {
		return
	}
	// After a postponed erase too, since the entries after the old index may be too large to copy.
	p.eraseIndex = appliedIndex
	// An error from TakeSnapshot has stopped the node, or is transient, as during a membership change.
	if shouldCompact {
		isCompacted := p.compactStore()
		p.needsCompaction = p.node.TakeSnapshot() != nil || !isCompacted
	} else if appliedIndex > p.node.Stats().SnapshotIndex {
		_ = p.node.TakeSnapshot()
	}
}

func (p *purger) compactStore() (isCompacted bool) {
	startTime := time.Now()
	err := raftnode.ReleaseReserve(p.config.Dir)
	if err == nil {
		err = p.state.store.Compact(p.ctx)
	}
	p.nextCompactionTime = time.Now().Add(compactionPauseFactor * time.Since(startTime))
	if err != nil && p.ctx.Err() == nil {
		p.logger.Warn("cannot remove deleted records from the state's files; will retry", "error", err)
	}
	return err == nil
}
