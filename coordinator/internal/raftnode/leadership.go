package raftnode

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/sluice/sluice/internal/protocol/backoff"
)

const (
	// leaderTimeout is the heartbeat, election and leader lease timeout. Heartbeats queue behind a
	// follower's fsync (see transport.go), so it must exceed a slow fsync.
	leaderTimeout = 750 * time.Millisecond
	// leaderCheckInterval is the maximum delay before a follower detects that leaderTimeout has expired.
	leaderCheckInterval       = 150 * time.Millisecond
	leadershipTransferTimeout = 2 * time.Second
)

// leadership is this node's view of the current leader and of its own term.
type leadership struct {
	termStarted chan struct{} // signalled when a term starts

	mu               sync.Mutex
	leaderAddress    string
	leaderChanged    chan struct{} // closed and replaced when leaderAddress changes
	currentTerm      *Term         // nil unless Raft is in the leader state
	readyTerm        *Term         // the latest term whose first barrier was applied
	readyTermChanged chan struct{} // closed and replaced when readyTerm changes
	hasResigned      bool          // no further term may start
}

func (l *leadership) init() {
	l.termStarted, l.leaderChanged, l.readyTermChanged = make(chan struct{}, 1), make(chan struct{}), make(chan struct{})
}

func (l *leadership) getCurrentTerm() *Term {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.currentTerm
}

func (l *leadership) setLeader(address string) bool {
	if address == l.leaderAddress {
		return false
	}
	close(l.leaderChanged)
	l.leaderAddress, l.leaderChanged = address, make(chan struct{})
	return true
}

func (l *leadership) endTerm() {
	if l.currentTerm != nil {
		l.currentTerm.end()
		l.currentTerm = nil
	}
}

// resign ends the current term and prevents further terms.
func (l *leadership) resign() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.hasResigned = true
	l.endTerm()
	l.setLeader("")
}

// Leader returns the leader's address, or "" if none is known.
func (n *Node) Leader() string {
	n.leadership.mu.Lock()
	defer n.leadership.mu.Unlock()
	return n.leadership.leaderAddress
}

// LeaderChanged returns a channel that is closed when Leader next changes. Call it before Leader to avoid
// missing a change.
func (n *Node) LeaderChanged() <-chan struct{} {
	n.leadership.mu.Lock()
	defer n.leadership.mu.Unlock()
	return n.leadership.leaderChanged
}

// WaitForLeadership blocks until this node is the leader and has applied every committed entry. It returns
// the same Term until that term ends, and ErrClosed once the node has stopped.
func (n *Node) WaitForLeadership(ctx context.Context) (*Term, error) {
	l := &n.leadership
	for n.ctx.Err() == nil {
		l.mu.Lock()
		term, readyTermChanged := l.readyTerm, l.readyTermChanged
		l.mu.Unlock()
		if term != nil && term.ctx.Err() == nil {
			return term, nil
		}
		select {
		case <-readyTermChanged:
		case <-n.ctx.Done():
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return nil, ErrClosed
}

// observeRaft tracks Raft's state changes in an observer's filter. The filter runs on Raft's main
// goroutine, so no change is missed or delayed, as it can be on LeaderCh, and each term ends before the
// next starts.
func (n *Node) observeRaft() {
	n.raft.RegisterObserver(raft.NewObserver(nil, false, func(observation *raft.Observation) bool {
		switch observation.Data.(type) {
		case raft.RaftState, raft.LeaderObservation:
			n.updateLeadership()
		}
		return false
	}))
	n.updateLeadership()
}

func (n *Node) updateLeadership() {
	l := &n.leadership
	l.mu.Lock()
	defer l.mu.Unlock()
	if n.raft.State() != raft.Leader {
		l.endTerm()
	} else if l.currentTerm == nil && !l.hasResigned {
		l.currentTerm = newTerm(n.raft, n.raft.CurrentTerm())
		n.fsm.latestTerm.Store(l.currentTerm)
		notify(l.termStarted)
	}
	raftAddress, _ := n.raft.LeaderWithID()
	_, address := splitRaftAddress(raftAddress)
	if n.ctx.Err() == nil && l.setLeader(address) && address != "" && n.config.Listener != nil {
		n.logger.Info("new leader", "address", address, "term", n.raft.CurrentTerm())
	}
}

// publishTerms publishes each term to WaitForLeadership once its first barrier has been applied.
func (n *Node) publishTerms() {
	l := &n.leadership
	for {
		select {
		case <-l.termStarted:
		case <-n.ctx.Done():
			return
		}
		// ClusterID blocks while bootstrapCluster saves the id.
		if term := l.getCurrentTerm(); term != nil && n.ClusterID() != "" && term.Barrier(n.ctx) == nil {
			l.mu.Lock()
			close(l.readyTermChanged)
			l.readyTerm, l.readyTermChanged = term, make(chan struct{})
			l.mu.Unlock()
		}
	}
}

// monitorLeader makes a follower start an election as soon as leaderTimeout expires. Raft checks only every
// one to two timeouts, so detection can take three, and the same failover time would require half the
// timeout. The random interval prevents two followers from becoming candidates simultaneously.
func (n *Node) monitorLeader() {
	for backoff.Sleep(n.ctx, leaderCheckInterval/3+rand.N(leaderCheckInterval*2/3)) {
		if n.raft.State() == raft.Follower && n.Leader() != "" && time.Since(n.raft.LastContact()) > leaderTimeout {
			n.triggerLeaderCheck()
		}
	}
}

// triggerLeaderCheck makes a follower without recent leader contact start an election. Raft runs that check
// immediately whenever its heartbeat timeout is lowered.
func (n *Node) triggerLeaderCheck() {
	raftConfig := n.raft.ReloadableConfig()
	for _, timeout := range []time.Duration{leaderTimeout + 1, leaderTimeout} {
		raftConfig.HeartbeatTimeout, raftConfig.ElectionTimeout = timeout, timeout
		_ = n.raft.ReloadConfig(raftConfig) // both values are valid
	}
}

// transferLeadership avoids an election timeout in the cluster. Call it only during shutdown: after an
// interrupted transfer, Raft may reject every write when the node becomes leader again
// (hashicorp/raft#696).
func (n *Node) transferLeadership() {
	ctx, cancel := context.WithTimeout(n.ctx, leadershipTransferTimeout)
	defer cancel()
	term := n.leadership.getCurrentTerm()
	if term != nil {
		term.drain(ctx)
	}
	n.leadership.resign()
	transferTarget, ok := n.transport.followers.selectTransferTarget(n.listServers())
	if term == nil || !ok || ctx.Err() != nil {
		return
	}
	err := waitForFuture(ctx, func() raft.Future {
		return n.raft.LeadershipTransferToServer(raft.ServerID(transferTarget.ID), transferTarget.getRaftAddress())
	})
	if err != nil {
		n.logger.Warn("leadership transfer failed; the other coordinators will elect a leader", "to", transferTarget.Address, "error", err)
		return
	}
	// The transfer target may need this node's vote, so wait for the election.
	ctx, cancel = context.WithTimeout(ctx, leaderTimeout/2)
	defer cancel()
	for leaderChanged := n.LeaderChanged(); n.Leader() == "" && ctx.Err() == nil; leaderChanged = n.LeaderChanged() {
		select {
		case <-leaderChanged:
		case <-ctx.Done():
		}
	}
}
