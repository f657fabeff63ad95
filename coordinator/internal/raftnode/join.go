package raftnode

// How a node becomes a voter:
//
//   - The first listed peer bootstraps a cluster of all the listed peers, but only if every one responds
//     and none belongs to a cluster. A wiped first peer therefore finds the existing cluster, or waits.
//   - Any other node sends a join request to the leader, which removes the previous id at that address and
//     adds the node as a non-voter. The node sends another request when it has caught up.
//   - A member with a new address sends the same request, and only its address changes.
//   - A node that has a log but is not a member was removed, and is rejected.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/sluice/sluice/internal/protocol/backoff"
)

const (
	minJoinInterval = 20 * time.Millisecond
	maxJoinInterval = 500 * time.Millisecond
	// A wait is logged after waitLogDelay, then when its reason changes and every logRepeatInterval.
	waitLogDelay      = 2 * time.Second
	logRepeatInterval = time.Minute
)

// maintainMembership runs the join protocol whenever this node has no known leader or is not a voter at its
// current address.
func (n *Node) maintainMembership() {
	j := joiner{node: n}
	var loggedReason string
	var lastLogTime, lastForeignCheckTime time.Time
	lastHealthyTime := time.Now()
	for interval := time.Duration(0); backoff.Sleep(n.ctx, interval); {
		localServer := n.getLocalServer()
		localServer.IsVoter = true
		if n.Leader() != "" && slices.Contains(n.listServers(), localServer) {
			interval, lastHealthyTime, loggedReason = maxJoinInterval, time.Now(), ""
			if time.Since(lastForeignCheckTime) > logRepeatInterval {
				lastForeignCheckTime = time.Now()
				n.logForeignPeers()
			}
			continue
		}
		interval = min(max(interval*3/2, minJoinInterval), maxJoinInterval)
		err := j.attemptJoin()
		if err == nil || n.ctx.Err() != nil || time.Since(lastHealthyTime) <= waitLogDelay {
			continue
		}
		if err.Error() != loggedReason || time.Since(lastLogTime) > logRepeatInterval {
			loggedReason, lastLogTime = err.Error(), time.Now()
			n.logger.Warn("waiting for the cluster", "reason", loggedReason)
		}
	}
}

// logForeignPeers logs each listed peer that belongs to another cluster, as after a restore on two hosts.
// Both clusters function, so there is no other symptom.
func (n *Node) logForeignPeers() {
	members := n.listServers()
	isNonMember := func(peer string) bool {
		return !slices.ContainsFunc(members, func(s server) bool { return s.Address == peer })
	}
	if !slices.ContainsFunc(n.config.Peers, isNonMember) {
		return
	}
	for _, p := range n.probePeers() {
		if p.ClusterID != "" && p.ClusterID != n.ClusterID() {
			n.logger.Error("a listed peer is in another cluster, and clients may reach either; empty the data directories of one cluster, or correct --peers",
				"peer", p.address, "its_cluster", p.ClusterID, "this_cluster", n.ClusterID())
		}
	}
}

type joiner struct {
	node *Node
	// targetIndex is the leader's last index in its previous response. The node has caught up if it reaches
	// that index by the next attempt.
	targetIndex uint64
}

// probeResult is the result of a status request to one address.
type probeResult struct {
	address string
	handshakeResponse
	err error
}

// attemptJoin runs one step of the join protocol. Its error describes what the node is waiting for.
func (j *joiner) attemptJoin() error {
	n := j.node
	request := handshakeRequest{Purpose: purposeJoin, Sender: n.getLocalServer(), HasLog: n.raft.LastIndex() > 0}
	if n.leadership.getCurrentTerm() != nil {
		return n.handleJoin(request) // its own address has changed
	}
	probes := n.probePeers()
	leader, err := findLeader(probes)
	if err != nil {
		return err
	}
	if leader == "" {
		return n.bootstrapIfFirstPeer(probes)
	}
	ctx, cancel := context.WithTimeout(n.ctx, 2*membershipChangeTimeout)
	defer cancel()
	request.IsCaughtUp = j.targetIndex > 0 && n.raft.LastIndex() >= j.targetIndex
	response, err := closeAfterHandshake(n.peerClient.connect(ctx, leader, request))
	if err != nil {
		return fmt.Errorf("join request to the leader %s: %w", leader, err)
	}
	j.targetIndex = response.LastIndex
	if request.IsCaughtUp {
		return nil
	}
	return fmt.Errorf("catching up with the leader %s", leader)
}

// probePeers requests the status of the listed peers and then of the other known members, and returns the
// results in that order.
func (n *Node) probePeers() []probeResult {
	addresses := slices.Clone(n.config.Peers)
	for _, s := range n.listServers() {
		if address := n.peerClient.resolveAddress(s); s.ID != n.ID() && !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
	}
	ctx, cancel := context.WithTimeout(n.ctx, handshakeRequestTimeout)
	defer cancel()
	probes := make([]probeResult, len(addresses))
	var requests sync.WaitGroup
	for i, address := range addresses {
		probes[i].address = address
		if address == n.config.Advertise {
			probes[i].handshakeResponse = n.getStatus()
			continue
		}
		requests.Go(func() {
			probes[i].handshakeResponse, probes[i].err = closeAfterHandshake(n.peerClient.connect(ctx, address, handshakeRequest{Purpose: purposeStatus}))
		})
	}
	requests.Wait()
	return probes
}

func findLeader(probes []probeResult) (address string, err error) {
	var leaderProbe probeResult
	for _, p := range probes {
		if p.err != nil || p.LeaderAddress == "" {
			continue
		}
		if leaderProbe.LeaderAddress != "" && leaderProbe.ClusterID != p.ClusterID {
			return "", fmt.Errorf("%s and %s are in different clusters: list the peers of only one", leaderProbe.address, p.address)
		}
		leaderProbe = p
	}
	return leaderProbe.LeaderAddress, nil
}

func (n *Node) bootstrapIfFirstPeer(probes []probeResult) error {
	var members []server
	for _, p := range probes {
		if p.err != nil {
			return fmt.Errorf("there is no leader, and %s cannot be reached: %w", p.address, p.err)
		}
		if !slices.Contains(members, p.Sender) {
			members = append(members, p.Sender)
		}
	}
	switch {
	case n.ClusterID() != "" || slices.ContainsFunc(probes, func(p probeResult) bool { return p.ClusterID != "" }):
		return errors.New("there is no leader; if most coordinators have permanently lost their data, run `sluice cluster force-new` on one that has it")
	case members[0].ID != n.ID():
		return fmt.Errorf("the first listed peer, %s, has not created a cluster with this coordinator among its --peers", probes[0].address)
	case len(members) == 1 && !n.config.New:
		return errors.New("every listed peer is this coordinator: add --new to create a single-node cluster")
	}
	for i, s := range members {
		if slices.ContainsFunc(members[:i], func(other server) bool { return other.Address == s.Address }) {
			return fmt.Errorf("two coordinators advertise the address %s: set a distinct --advertise on each", s.Address)
		}
	}
	return n.bootstrapCluster(members)
}

// bootstrapCluster creates a cluster. The other members learn of it from the first vote request.
func (n *Node) bootstrapCluster(members []server) error {
	err := n.storage.joinCluster(generateID(), func() error {
		return waitForFuture(n.ctx, func() raft.Future { return n.raft.BootstrapCluster(newVoterConfiguration(members...)) })
	})
	if err != nil {
		return fmt.Errorf("bootstrap a cluster: %w", err)
	}
	if n.config.Listener != nil {
		n.logger.Info("created a cluster", "cluster", n.ClusterID(), "coordinators", len(members))
	}
	n.triggerLeaderCheck()
	return nil
}

// handleJoin is the leader's side of the join protocol.
func (n *Node) handleJoin(request handshakeRequest) error {
	n.membershipMu.Lock()
	defer n.membershipMu.Unlock()
	term := n.leadership.getCurrentTerm()
	if term == nil {
		return ErrNotLeader
	}
	s, members := server{ID: request.Sender.ID, Address: request.Sender.Address}, n.listServers()
	i := slices.IndexFunc(members, func(m server) bool { return m.ID == s.ID })
	if i < 0 && request.HasLog {
		return errors.New("this coordinator was removed from the cluster: stop it, or empty its data directory to add it again")
	}
	shouldPromote := i >= 0 && !members[i].IsVoter && request.IsCaughtUp
	if i >= 0 && members[i].Address == s.Address && !shouldPromote {
		return nil
	}
	// Connecting to the address proves that it now belongs to this node id and not to a previous one.
	if s.ID != n.ID() {
		ctx, cancel := context.WithTimeout(term.ctx, handshakeRequestTimeout)
		defer cancel()
		if _, err := closeAfterHandshake(n.peerClient.connect(ctx, s.Address, handshakeRequest{Purpose: purposeStatus, ExpectedNodeID: s.ID})); err != nil {
			return fmt.Errorf("the leader cannot reach this coordinator at %s, so check --advertise: %w", s.Address, err)
		}
	}
	addServer, description := n.raft.AddNonvoter, "a coordinator has a new address" // a voter keeps its vote
	switch {
	case shouldPromote:
		addServer, description = n.raft.AddVoter, "promoted a coordinator to voter"
	case i >= 0 && members[i].Address == "": // see saveSingleNodeSnapshot
		description = "recorded the address of the cluster's first coordinator"
	case i < 0:
		description = "added a coordinator as a non-voter until it catches up"
		for _, member := range members {
			if member.ID != n.ID() && n.peerClient.resolveAddress(member) == s.Address {
				if err := n.removeServer(term.ctx, member); err != nil {
					return err
				}
			}
		}
	}
	return n.commitMembershipChange(term.ctx, description, s, func() raft.Future {
		return addServer(raft.ServerID(s.ID), s.getRaftAddress(), 0, membershipChangeTimeout)
	})
}
