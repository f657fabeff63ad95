package raftnode

import (
	"log/slog"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
)

// logRetentionTimeout is how long the log is retained for a follower that does not respond.
const logRetentionTimeout = 10 * time.Second

// followerTracker records each follower's replication progress as the transport observes it. Raft has the
// same state, but does not expose it.
type followerTracker struct {
	logger *slog.Logger

	mu   sync.Mutex
	byID map[raft.ServerID]*followerProgress
}

// followerProgress is the state of one follower in one term.
type followerProgress struct {
	term                uint64
	matchIndex          atomic.Uint64 // the last replicated index, or that of the snapshot being installed
	isInstalling        atomic.Bool
	installedIndex      atomic.Uint64 // the index of the last snapshot that it installed
	lastContact         atomic.Pointer[time.Time]
	hasFailedHeartbeat  atomic.Bool
	isLoggedUnreachable atomic.Bool
}

func newFollowerTracker(logger *slog.Logger) *followerTracker {
	return &followerTracker{logger: logger, byID: map[raft.ServerID]*followerProgress{}}
}

func (tracker *followerTracker) getProgress(id raft.ServerID, term uint64) *followerProgress {
	tracker.mu.Lock()
	defer tracker.mu.Unlock()
	f := tracker.byID[id]
	if f != nil && f.term == term {
		return f
	}
	created := &followerProgress{term: term}
	created.recordContact()
	if f == nil || f.term < term {
		tracker.byID[id] = created
	}
	return created
}

func (f *followerProgress) recordContact()            { f.lastContact.Store(new(time.Now())) }
func (f *followerProgress) getLastContact() time.Time { return *f.lastContact.Load() }

// recordHeartbeat records a heartbeat's result. It logs once when a follower becomes unreachable, and once
// when it recovers.
func (tracker *followerTracker) recordHeartbeat(f *followerProgress, raftAddress raft.ServerAddress, err error) {
	f.hasFailedHeartbeat.Store(err != nil)
	_, address := splitRaftAddress(raftAddress)
	if err == nil {
		f.recordContact()
		if f.isLoggedUnreachable.Swap(false) {
			tracker.logger.Info("a coordinator is reachable again", "address", address)
		}
	} else if time.Since(f.getLastContact()) > leaderTimeout && !f.isInstalling.Load() && !f.isLoggedUnreachable.Swap(true) {
		tracker.logger.Warn("a coordinator is unreachable", "address", address, "error", err)
	}
}

// getMinMatchIndex returns the lowest match index of the responsive followers, whose next append refers to
// it.
func (tracker *followerTracker) getMinMatchIndex() uint64 {
	tracker.mu.Lock()
	defer tracker.mu.Unlock()
	minIndex := uint64(math.MaxUint64)
	for _, f := range tracker.byID {
		if f.isInstalling.Load() || time.Since(f.getLastContact()) < logRetentionTimeout {
			minIndex = min(minIndex, f.matchIndex.Load())
		}
	}
	return minIndex
}

// isAnyBehind reports whether a member that responded within eraseGracePeriod lacks the entry at index.
func (tracker *followerTracker) isAnyBehind(index, term uint64, members []server) bool {
	tracker.mu.Lock()
	defer tracker.mu.Unlock()
	return slices.ContainsFunc(members, func(s server) bool {
		f := tracker.byID[raft.ServerID(s.ID)]
		return f != nil && f.term == term && f.matchIndex.Load() < index && (f.isInstalling.Load() || time.Since(f.getLastContact()) < eraseGracePeriod)
	})
}

// selectTransferTarget returns the responsive voter with the longest log. Raft's own choice can be a node
// that is down.
func (tracker *followerTracker) selectTransferTarget(members []server) (target server, ok bool) {
	tracker.mu.Lock()
	defer tracker.mu.Unlock()
	var maxMatchIndex uint64
	for _, s := range members {
		f := tracker.byID[raft.ServerID(s.ID)]
		isResponsive := f != nil && !f.isInstalling.Load() && time.Since(f.getLastContact()) < leaderTimeout && !f.hasFailedHeartbeat.Load()
		if s.IsVoter && isResponsive && f.matchIndex.Load() >= maxMatchIndex {
			target, maxMatchIndex, ok = s, f.matchIndex.Load(), true
		}
	}
	return target, ok
}
