package raftnode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/sluice/sluice/internal/pki"
)

const membershipChangeTimeout = 5 * time.Second

var (
	// ErrNoSuchMember means that the address or id does not match exactly one member.
	ErrNoSuchMember = errors.New("no such coordinator")
	// ErrQuorumAtRisk means that removing the member would leave the cluster without a quorum.
	ErrQuorumAtRisk = errors.New("the cluster needs this coordinator for a quorum")
)

// server is a member of the Raft configuration.
type server struct {
	ID      string `json:"id"`
	Address string `json:"address"`
	IsVoter bool   `json:"voter,omitempty"`
}

// getRaftAddress returns ID@HOST:PORT. Raft pools connections and records its vote by address, so the
// address must include the id.
func (s server) getRaftAddress() raft.ServerAddress {
	return raft.ServerAddress(s.ID + "@" + s.Address)
}

func splitRaftAddress(raftAddress raft.ServerAddress) (id, address string) {
	id, address, _ = strings.Cut(string(raftAddress), "@")
	return id, address
}

func newVoterConfiguration(members ...server) (configuration raft.Configuration) {
	for _, s := range members {
		configuration.Servers = append(configuration.Servers, raft.Server{Suffrage: raft.Voter, ID: raft.ServerID(s.ID), Address: s.getRaftAddress()})
	}
	return configuration
}

func countVoters(members []server) (count int) {
	for _, s := range members {
		if s.IsVoter {
			count++
		}
	}
	return count
}

func (n *Node) getLocalServer() server { return server{ID: n.ID(), Address: n.config.Advertise} }

// listServers returns the members of the latest configuration, committed or not.
func (n *Node) listServers() (members []server) {
	for _, s := range n.raft.GetConfiguration().Configuration().Servers {
		id, address := splitRaftAddress(s.Address)
		members = append(members, server{ID: id, Address: address, IsVoter: s.Suffrage == raft.Voter})
	}
	return members
}

// IsVoter reports whether this node is a voter according to its local log.
func (n *Node) IsVoter() bool {
	return slices.ContainsFunc(n.listServers(), func(s server) bool { return s.ID == n.ID() && s.IsVoter })
}

// Member is the status of one coordinator. AppliedIndex and the fields after it are zero if it did not
// respond.
type Member struct {
	ID, Address   string
	Voter, Leader bool
	// Healthy means that the member responded, has a leader and has caught up since it started. Otherwise
	// Problem gives the reason.
	Healthy bool
	Problem string

	AppliedIndex                  uint64
	Lag                           uint64 // the difference from the highest AppliedIndex
	Version                       string
	CommandVersion                uint32
	DiskFreeBytes, DiskTotalBytes uint64
}

// ListMembers requests every member's status, and returns the results sorted by address. It works on any
// node, with or without a leader, and blocks for at most a second.
func (n *Node) ListMembers(ctx context.Context) ([]Member, error) {
	if n.ctx.Err() != nil {
		return nil, ErrClosed
	}
	requestCtx, cancel := context.WithTimeout(ctx, handshakeRequestTimeout/2)
	defer cancel()
	_, leaderID := n.raft.LeaderWithID()
	servers := n.listServers()
	members := make([]Member, len(servers))
	var requests sync.WaitGroup
	for i, s := range servers {
		requests.Go(func() {
			members[i] = n.getMemberStatus(requestCtx, s)
			members[i].Leader = s.ID == string(leaderID)
		})
	}
	requests.Wait()
	var maxAppliedIndex uint64
	for _, m := range members {
		maxAppliedIndex = max(maxAppliedIndex, m.AppliedIndex)
	}
	for i, m := range members {
		if m.Healthy || m.AppliedIndex > 0 {
			members[i].Lag = maxAppliedIndex - m.AppliedIndex
		}
	}
	slices.SortFunc(members, func(response, b Member) int { return cmp.Compare(response.Address, b.Address) })
	return members, ctx.Err()
}

func (n *Node) getMemberStatus(ctx context.Context, s server) Member {
	var response handshakeResponse
	var err error
	if s.ID == n.ID() {
		response = n.getStatus()
	} else if response, err = closeAfterHandshake(n.peerClient.connectToMember(ctx, s, purposeStatus)); err != nil {
		return Member{ID: s.ID, Address: s.Address, Voter: s.IsVoter, Problem: err.Error()}
	}
	m := Member{
		ID: s.ID, Address: response.Sender.Address, Voter: s.IsVoter, Healthy: response.LeaderAddress != "" && !response.IsCatchingUp, AppliedIndex: response.AppliedIndex,
		Version: response.Version, CommandVersion: response.CommandVersion, DiskFreeBytes: response.DiskFreeBytes, DiskTotalBytes: response.DiskTotalBytes,
	}
	if response.LeaderAddress == "" {
		m.Problem = "no known leader"
	} else if response.IsCatchingUp {
		m.Problem = "catching up"
	}
	return m
}

// RemoveMember permanently removes a member, which can rejoin only with an empty data directory. Only the
// leader can remove a member, and it may remove itself.
func (n *Node) RemoveMember(ctx context.Context, addressOrID string) error {
	n.membershipMu.Lock()
	defer n.membershipMu.Unlock()
	if n.leadership.getCurrentTerm() == nil {
		return ErrNotLeader
	}
	members, err := n.ListMembers(ctx)
	if err != nil {
		return err
	}
	address, _ := pki.ParseAddress(addressOrID)
	var matches []Member
	var descriptions []string
	var remainingVoterCount, healthyVoterCount int
	for _, m := range members {
		descriptions = append(descriptions, fmt.Sprintf("%s (id %s)", m.Address, m.ID))
		if m.ID == addressOrID || m.Address == address {
			matches = append(matches, m)
		} else if m.Voter {
			remainingVoterCount++
			if m.Healthy {
				healthyVoterCount++
			}
		}
	}
	if len(matches) != 1 {
		return fmt.Errorf("%w: %.140q must match exactly one of %s", ErrNoSuchMember, pki.RedactTokens(addressOrID), strings.Join(descriptions, ", "))
	}
	if healthyVoterCount <= remainingVoterCount/2 {
		return fmt.Errorf("%w: without %s, %d of %d voters would be healthy, which is no majority", ErrQuorumAtRisk, matches[0].Address, healthyVoterCount, remainingVoterCount)
	}
	return n.removeServer(ctx, server{ID: matches[0].ID, Address: matches[0].Address})
}

func (n *Node) removeServer(ctx context.Context, s server) error {
	return n.commitMembershipChange(ctx, "removed a coordinator", s, func() raft.Future {
		return n.raft.RemoveServer(raft.ServerID(s.ID), 0, membershipChangeTimeout)
	})
}

// commitMembershipChange commits the change that start submits, and then logs logMessage.
func (n *Node) commitMembershipChange(ctx context.Context, description string, s server, start func() raft.Future) error {
	ctx, cancel := context.WithTimeout(ctx, membershipChangeTimeout)
	defer cancel()
	defer context.AfterFunc(n.ctx, cancel)()
	switch err := waitForFuture(ctx, start); {
	case errors.Is(err, raft.ErrNotLeader), errors.Is(err, raft.ErrLeadershipTransferInProgress):
		return ErrNotLeader
	case err != nil:
		return fmt.Errorf("%w: %w", ErrOutcomeUnknown, err)
	}
	n.logger.Info(description, "address", s.Address, "id", s.ID)
	return nil
}
