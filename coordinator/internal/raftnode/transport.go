package raftnode

import (
	"context"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/raft"

	"github.com/sluice/sluice/internal/protocol/backoff"
)

const (
	// maxPooledConns allows one connection for appends and one for heartbeats.
	maxPooledConns = 2
	// snapshotAddressPrefix marks a Raft address that Dial connects to with purposeSnapshot.
	snapshotAddressPrefix = "snapshot:"
)

// transport is Raft's network transport with workarounds for the library's known bugs. It embeds the
// concrete type, because Raft disables pre-vote for a transport without RequestPreVote.
type transport struct {
	*raft.NetworkTransport
	node          *Node
	incomingConns *connQueue
	followers     *followerTracker
}

func newTransport(n *Node) *transport {
	// Raft closes the queue. If it closed with the node's context, Raft would spin on Accept until its
	// shutdown.
	incomingConns := newConnQueue(context.Background(), stringAddr(n.getLocalServer().getRaftAddress()))
	t := &transport{node: n, incomingConns: incomingConns, followers: newFollowerTracker(n.logger)}
	t.NetworkTransport = raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream:                  streamLayer{incomingConns, n},
		Logger:                  newRaftLogger(n.logger),
		MaxPool:                 maxPooledConns,
		MaxRPCsInFlight:         1, // pipelining can deadlock (hashicorp/raft#612)
		MsgpackUseNewTimeFormat: true,
	})
	return t
}

type streamLayer struct {
	*connQueue
	node *Node
}

func (s streamLayer) Dial(raftAddress raft.ServerAddress, _ time.Duration) (net.Conn, error) {
	purpose, idleTimeout := purposeRaft, peerIdleTimeout
	if unprefixed, ok := strings.CutPrefix(string(raftAddress), snapshotAddressPrefix); ok {
		raftAddress, purpose, idleTimeout = raft.ServerAddress(unprefixed), purposeSnapshot, installIdleTimeout
	}
	ctx, cancel := context.WithTimeout(s.node.ctx, handshakeRequestTimeout)
	defer cancel()
	id, address := splitRaftAddress(raftAddress)
	conn, _, err := s.node.peerClient.connectToMember(ctx, server{ID: id, Address: address}, purpose)
	if err != nil {
		return nil, err
	}
	conn.idleTimeout = idleTimeout
	return conn, nil
}

// SetHeartbeatHandler disables Raft's heartbeat fast path, which changes the term outside the main loop and
// so lets a deposed leader write entries under its successor's term (hashicorp/raft#695).
func (*transport) SetHeartbeatHandler(func(raft.RPC)) {}

func (t *transport) AppendEntries(id raft.ServerID, raftAddress raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	if t.node.stallCount.Load() > 0 {
		return errStalled
	}
	follower := t.followers.getProgress(id, request.Term)
	if request.PrevLogEntry == 0 && len(request.Entries) == 0 { // a heartbeat
		err := t.NetworkTransport.AppendEntries(id, raftAddress, request, response)
		t.followers.recordHeartbeat(follower, raftAddress, err)
		return err
	}

	// Raft reads request.Entries after the call to update the follower's match index.
	defer func() {
		for _, entry := range request.Entries {
			entry.Data = nil
		}
	}()
	for i, batchBytes := 0, 0; i < len(request.Entries); i++ {
		data, err := t.node.storage.log.loadData(request.Entries[i])
		if err != nil {
			return err
		}
		request.Entries[i].Data = data
		if batchBytes += len(data); batchBytes >= maxBatchBytes {
			request.Entries = request.Entries[:i+1]
		}
	}
	wireRequest := *request
	lastIndex := wireRequest.PrevLogEntry + uint64(len(wireRequest.Entries))
	// A follower commits up to the end of its own log, which may be stale after lastIndex.
	wireRequest.LeaderCommitIndex = min(wireRequest.LeaderCommitIndex, lastIndex, t.node.storage.log.getSyncedIndex())
	// A follower whose stale log ends exactly at its newly installed snapshot checks the previous entry
	// against that log, rejects the append, and is sent the snapshot forever (hashicorp/raft#697). The
	// entry is known to match, so skip the check.
	if wireRequest.PrevLogEntry == follower.installedIndex.Load() {
		wireRequest.PrevLogEntry, wireRequest.PrevLogTerm = 0, 0
	}
	if err := t.NetworkTransport.AppendEntries(id, raftAddress, &wireRequest, response); err != nil {
		t.waitForFollower(id, follower)
		return err
	}
	if response.Success {
		follower.matchIndex.Store(lastIndex)
	} else {
		follower.matchIndex.Store(min(response.LastLog, request.PrevLogEntry))
	}
	return nil
}

func (t *transport) InstallSnapshot(id raft.ServerID, raftAddress raft.ServerAddress, request *raft.InstallSnapshotRequest, response *raft.InstallSnapshotResponse, data io.Reader) error {
	follower := t.followers.getProgress(id, request.Term)
	_, address := splitRaftAddress(raftAddress)
	t.node.logger.Info("sending a snapshot", "to", address, "bytes", request.Size)
	follower.matchIndex.Store(request.LastLogIndex)
	follower.isInstalling.Store(true)
	err := t.NetworkTransport.InstallSnapshot(id, snapshotAddressPrefix+raftAddress, request, response, data)
	if err == nil && response.Success {
		follower.installedIndex.Store(request.LastLogIndex)
		follower.recordContact()
	}
	follower.isInstalling.Store(false)
	if err != nil && t.node.ctx.Err() == nil {
		t.node.logger.Warn("cannot send a snapshot", "to", address, "error", err)
		if source, ok := data.(io.Closer); ok {
			source.Close() // otherwise it would pin its files while the follower is unreachable
		}
		t.waitForFollower(id, follower)
	}
	return err
}

// waitForFollower delays reporting a failure until the follower responds to a heartbeat. Raft doubles its
// backoff at each failure, and would send no entries to a recovered follower for up to 10 s.
func (t *transport) waitForFollower(id raft.ServerID, follower *followerProgress) {
	term := t.node.leadership.getCurrentTerm()
	if term == nil || term.Number != follower.term {
		return
	}
	for failureTime := time.Now(); follower.getLastContact().Before(failureTime) && backoff.Sleep(term.ctx, 20*time.Millisecond); {
		if !slices.ContainsFunc(t.node.listServers(), func(s server) bool { return s.ID == string(id) }) {
			return
		}
	}
}

// RequestPreVote retries once after a rejection. A follower rejects pre-votes until its own leaderTimeout
// expires, slightly later, and Raft would wait for another timeout.
func (t *transport) RequestPreVote(id raft.ServerID, raftAddress raft.ServerAddress, request *raft.RequestPreVoteRequest, response *raft.RequestPreVoteResponse) error {
	sendRequest := func() error { return t.NetworkTransport.RequestPreVote(id, raftAddress, request, response) }
	if err := retryOnStaleConns(sendRequest); err != nil || response.Granted || !backoff.Sleep(t.node.ctx, leaderCheckInterval*3/2) {
		return err
	}
	return sendRequest()
}

func (t *transport) RequestVote(id raft.ServerID, raftAddress raft.ServerAddress, request *raft.RequestVoteRequest, response *raft.RequestVoteResponse) error {
	return retryOnStaleConns(func() error { return t.NetworkTransport.RequestVote(id, raftAddress, request, response) })
}

// retryOnStaleConns retries call until it must have used a new connection. Pooled connections are idle
// between elections, and break undetected when the peer restarts.
func retryOnStaleConns(call func() error) (err error) {
	for range maxPooledConns + 1 {
		if err = call(); err == nil {
			break
		}
	}
	return err
}
