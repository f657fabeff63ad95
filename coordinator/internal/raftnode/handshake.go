package raftnode

// Every connection between nodes starts with a handshake request and response, each one JSON object. The
// request names the expected cluster and node. Raft checks neither, and would count a wiped node's vote as
// the previous member's.

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"
)

const (
	maxHandshakeBytes = 64 << 10
	// handshakeRequestTimeout bounds a request that the peer serves from memory.
	handshakeRequestTimeout = 2 * time.Second
	// peerIdleTimeout bounds the wait for the next bytes of a message or its response.
	peerIdleTimeout = 5 * time.Second
	// installIdleTimeout is the leader's idle timeout while a follower syncs and restores a snapshot.
	installIdleTimeout = 2 * time.Minute
)

type connPurpose string

const (
	purposeStatus   connPurpose = "status"
	purposeJoin     connPurpose = "join"
	purposeRaft     connPurpose = "raft"     // Raft's messages follow
	purposeSnapshot connPurpose = "snapshot" // Raft's messages for one snapshot install follow
)

func (p connPurpose) isForRaft() bool { return p == purposeRaft || p == purposeSnapshot }

type handshakeRequest struct {
	Purpose        connPurpose `json:"purpose"`
	ClusterID      string      `json:"cluster,omitempty"` // the sender's cluster id
	Sender         server      `json:"from"`
	ExpectedNodeID string      `json:"to,omitempty"` // the expected node id, if any
	// Only for purposeJoin:
	HasLog     bool `json:"has_log,omitempty"`
	IsCaughtUp bool `json:"caught_up,omitempty"`
}

type handshakeResponse struct {
	RejectionReason string `json:"refusal,omitempty"`
	ClusterID       string `json:"cluster,omitempty"`
	Sender          server `json:"from"`
	LeaderAddress   string `json:"leader,omitempty"`
	LastIndex       uint64 `json:"last_index"`
	AppliedIndex    uint64 `json:"applied"`
	IsCatchingUp    bool   `json:"catching_up,omitempty"`
	Version         string `json:"version"`
	CommandVersion  uint32 `json:"command_version"`
	DiskFreeBytes   uint64 `json:"disk_free_bytes"`
	DiskTotalBytes  uint64 `json:"disk_total_bytes"`
}

// peerClient is the client side of the handshake.
type peerClient struct {
	portMux      *portMux
	storage      *storage
	localAddress string // this node's advertised address
	// advertisedAddresses maps a node id to the address in its latest handshake. It takes precedence over
	// the Raft configuration, which cannot change while a majority has new addresses.
	advertisedAddresses sync.Map
}

func (p *peerClient) recordAddress(clusterID string, sender server) {
	if clusterID != "" && clusterID == p.storage.getClusterID() {
		p.advertisedAddresses.Store(sender.ID, sender.Address)
	}
}

func (p *peerClient) resolveAddress(s server) string {
	if address, ok := p.advertisedAddresses.Load(s.ID); ok {
		return address.(string)
	}
	return s.Address
}

// connectToMember connects to s at its last known address.
func (p *peerClient) connectToMember(ctx context.Context, s server, purpose connPurpose) (*peerConn, handshakeResponse, error) {
	address := p.resolveAddress(s)
	conn, response, err := p.connect(ctx, address, handshakeRequest{Purpose: purpose, ExpectedNodeID: s.ID})
	if err != nil {
		p.advertisedAddresses.CompareAndDelete(s.ID, address)
	}
	return conn, response, err
}

func (p *peerClient) connect(ctx context.Context, address string, request handshakeRequest) (*peerConn, handshakeResponse, error) {
	request.ClusterID, request.Sender = p.storage.getClusterID(), server{ID: p.storage.nodeID, Address: p.localAddress}
	var response handshakeResponse
	conn, err := p.portMux.dial(ctx, address)
	if err != nil {
		return nil, response, err
	}
	stopAutoClose := context.AfterFunc(ctx, func() { conn.Close() })
	if err = writeMessage(conn, request); err == nil {
		err = readMessage(conn, &response)
	}
	if !stopAutoClose() {
		err = fmt.Errorf("no handshake response: %w", ctx.Err())
	} else if err == nil && response.RejectionReason != "" {
		err = errors.New(response.RejectionReason)
	}
	if err != nil {
		conn.Close()
		return nil, response, err
	}
	p.recordAddress(response.ClusterID, response.Sender)
	return conn, response, nil
}

// closeAfterHandshake closes a connection that was opened only for its handshake response.
func closeAfterHandshake(conn *peerConn, response handshakeResponse, err error) (handshakeResponse, error) {
	if err == nil {
		conn.Close()
	}
	return response, err
}

// writeMessage writes no trailing newline, so that readMessage consumes none of the following bytes.
func writeMessage(conn net.Conn, message any) error {
	text, err := json.Marshal(message)
	if err == nil {
		_, err = conn.Write(text)
	}
	return err
}

func readMessage(conn net.Conn, message any) error {
	return json.NewDecoder(io.LimitReader(conn, maxHandshakeBytes)).Decode(message)
}

// handlePeerConn is the server side of the handshake.
func (n *Node) handlePeerConn(conn *peerConn) {
	var request handshakeRequest
	if readMessage(conn, &request) != nil {
		conn.Close()
		return
	}
	rejection := n.processHandshake(request)
	response := n.getStatus()
	if rejection != nil {
		response.RejectionReason = rejection.Error()
	}
	if writeMessage(conn, response) != nil || rejection != nil || !request.Purpose.isForRaft() {
		conn.Close()
		return
	}
	// A Raft connection may be idle in the peer's pool indefinitely, but a stalled install blocks this
	// node's main loop.
	conn.idleTimeout = 0
	if request.Purpose == purposeSnapshot {
		conn.idleTimeout = peerIdleTimeout
	}
	n.transport.incomingConns.enqueue(conn)
}

func (n *Node) processHandshake(request handshakeRequest) error {
	if request.ExpectedNodeID != "" && request.ExpectedNodeID != n.ID() {
		return fmt.Errorf("%s is now node %s, not %s", n.config.Advertise, n.ID(), request.ExpectedNodeID)
	}
	if request.Purpose.isForRaft() {
		if request.ExpectedNodeID == "" || request.ClusterID == "" {
			return errors.New("a Raft connection must name its cluster and node")
		}
		// Raft connects only to members, so a cluster that connects to this node id has added it.
		if err := n.storage.joinCluster(request.ClusterID, func() error {
			n.logger.Info("joining the cluster", "cluster", request.ClusterID, "through", request.Sender.Address)
			return nil
		}); err != nil {
			return err
		}
	}
	if localClusterID := n.ClusterID(); localClusterID != "" && request.ClusterID != "" && request.ClusterID != localClusterID {
		return fmt.Errorf("%s belongs to cluster %s, not %s; to move a coordinator to another cluster, empty its data directory", n.config.Advertise, localClusterID, request.ClusterID)
	}
	n.peerClient.recordAddress(request.ClusterID, request.Sender)
	switch request.Purpose {
	case purposeJoin:
		return n.handleJoin(request)
	case purposeStatus, purposeRaft, purposeSnapshot:
		return nil
	}
	return fmt.Errorf("version %s does not support the connection purpose %q", n.config.Version, request.Purpose)
}

func (n *Node) getStatus() handshakeResponse {
	stats := n.Stats()
	return handshakeResponse{
		ClusterID: n.ClusterID(), Sender: n.getLocalServer(), LeaderAddress: n.Leader(), LastIndex: stats.LastIndex, AppliedIndex: stats.AppliedIndex,
		IsCatchingUp: !n.IsCaughtUp(),
		Version:      n.config.Version, CommandVersion: n.config.CommandVersion,
		DiskFreeBytes: stats.DiskFreeBytes, DiskTotalBytes: stats.DiskTotalBytes,
	}
}
