package raftnode

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/protocol/backoff"
)

const (
	// A node has caught up once it applies the leader's last index within maxCatchUpLag.
	maxCatchUpLag       = time.Second
	catchUpPollInterval = 5 * time.Millisecond
	catchUpRetryDelay   = 100 * time.Millisecond
)

// IsCaughtUp reports whether the node has caught up with a leader since Open.
func (n *Node) IsCaughtUp() bool { return n.isCaughtUp.Load() }

// waitUntilCaughtUp polls the leader for its last index. Raft's commit index is unsuitable: a follower
// learns only of commits among the entries that it has received.
func (n *Node) waitUntilCaughtUp() {
	for n.ctx.Err() == nil {
		leaderChanged := n.LeaderChanged()
		if leader := n.Leader(); leader != "" && n.waitForLeaderIndex(leader) {
			n.isCaughtUp.Store(true)
			return
		}
		select {
		case <-leaderChanged:
		case <-time.After(catchUpRetryDelay):
		case <-n.ctx.Done():
		}
	}
}

func (n *Node) waitForLeaderIndex(leaderAddress string) (isCaughtUp bool) {
	status := n.getStatus()
	if n.leadership.getCurrentTerm() == nil {
		ctx, cancel := context.WithTimeout(n.ctx, handshakeRequestTimeout)
		defer cancel()
		var err error
		if status, err = closeAfterHandshake(n.peerClient.connect(ctx, leaderAddress, handshakeRequest{Purpose: purposeStatus})); err != nil || status.LeaderAddress == "" {
			return false
		}
	}
	ctx, cancel := context.WithTimeout(n.ctx, maxCatchUpLag)
	defer cancel()
	for n.fsm.appliedIndex.Load() < status.LastIndex {
		if !backoff.Sleep(ctx, catchUpPollInterval) {
			return false
		}
	}
	return true
}
