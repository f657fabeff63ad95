package raftnode

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"
)

var (
	// ErrNotLeader means that the node is not the leader, and that the call had no effect.
	ErrNotLeader = errors.New("this coordinator is not the leader")
	// ErrOutcomeUnknown means that a change was submitted to Raft and may still commit.
	ErrOutcomeUnknown = errors.New("the outcome is unknown")
	// ErrClosed means that the node was closed or has stopped itself.
	ErrClosed = errors.New("this coordinator has stopped")
	// ErrCorrupt means that stored or streamed data differs from what was written.
	ErrCorrupt = errors.New("corrupt data")
)

// Node is one member of a cluster. Its methods are safe for concurrent use.
type Node struct {
	config     Config
	logger     *slog.Logger
	storage    *storage
	fsm        *fsm
	portMux    *portMux
	peerClient *peerClient
	transport  *transport
	raft       *raft.Raft

	// ctx is cancelled when the node stops, with ErrClosed or the failure as its cause. After that, the
	// node sends and appends nothing.
	ctx       context.Context
	stop      context.CancelCauseFunc
	workers   sync.WaitGroup
	closeOnce func() error

	leadership   leadership
	membershipMu sync.Mutex   // serializes membership changes
	stallCount   atomic.Int32 // the number of watchdogs that currently detect a stall
	isCaughtUp   atomic.Bool
}

// Open starts a node without blocking. Bootstrapping or joining a cluster continues in the background, and
// logs the reason for any delay.
func Open(config Config) (*Node, error) {
	if err := config.normalize(); err != nil {
		return nil, err
	}
	n := &Node{config: config, logger: config.Logger}
	n.ctx, n.stop = context.WithCancelCause(context.Background())
	n.closeOnce = sync.OnceValue(n.shutDown)
	n.leadership.init()
	var err error
	if n.portMux, err = newPortMux(n.ctx, &n.config); err == nil {
		n.storage, err = openStorage(n.ctx, config.Dir, config.Machine, n.stop)
	}
	if err != nil {
		n.stop(err)
		return nil, err
	}
	if err := n.startRaft(); err != nil {
		n.stop(err)
		return nil, errors.Join(err, n.storage.close())
	}
	n.workers.Go(n.runCompaction)
	n.workers.Go(n.publishTerms)
	n.workers.Go(n.waitUntilCaughtUp)
	if config.ReserveDisk {
		n.workers.Go(n.maintainReserve)
	}
	if config.Listener != nil {
		n.workers.Go(func() { n.portMux.serve(n.handlePeerConn) })
		n.workers.Go(n.maintainMembership)
		n.workers.Go(n.monitorLeader)
		n.workers.Go(func() {
			n.runWatchdog(&n.storage.file.writeMonitor, "a write to "+n.storage.file.path, n.config.logStallTimeout)
		})
		n.workers.Go(func() {
			n.runWatchdog(n.config.Machine.GetStallMonitor(), "an operation on the state in "+n.config.Dir, n.config.stateStallTimeout)
		})
	}
	context.AfterFunc(n.ctx, n.handleStop)
	return n, nil
}

func (n *Node) startRaft() (err error) {
	if n.ClusterID() == "" && !n.config.hasOtherPeers() && !n.config.New {
		return fmt.Errorf("%s contains no cluster data: add --peers to join a cluster, or --new to create a single-node cluster", n.config.Dir)
	}
	n.fsm = &fsm{machine: n.config.Machine, storage: n.storage}
	n.fsm.appliedIndex.Store(max(n.config.Machine.GetAppliedIndex(), n.storage.snapshots.getLatestIndex()))
	n.peerClient = &peerClient{portMux: n.portMux, storage: n.storage, localAddress: n.config.Advertise}
	n.transport = newTransport(n)

	raftConfig := raft.DefaultConfig()
	raftConfig.LocalID = raft.ServerID(n.storage.nodeID)
	raftConfig.Logger = newRaftLogger(n.logger)
	raftConfig.HeartbeatTimeout, raftConfig.ElectionTimeout, raftConfig.LeaderLeaseTimeout = leaderTimeout, leaderTimeout, leaderTimeout
	raftConfig.MaxAppendEntries, raftConfig.BatchApplyCh = maxAppendEntries, true
	raftConfig.SnapshotThreshold, raftConfig.TrailingLogs = math.MaxUint64, math.MaxUint64 // see compact.go
	raftConfig.NoSnapshotRestoreOnStart = true                                             // see recoverStateMachine
	raftConfig.ShutdownOnRemove = false
	raftConfig.NoLegacyTelemetry = true
	if n.raft, err = raft.NewRaft(raftConfig, n.fsm, n.storage.log, n.storage.stable, n.storage.snapshots, n.transport); err != nil {
		return errors.Join(err, n.transport.Close())
	}
	n.observeRaft()

	if n.ClusterID() == "" && !n.config.hasOtherPeers() {
		err = n.bootstrapCluster([]server{n.getLocalServer()})
	} else if members := n.listServers(); len(members) > 1 && n.config.Listener == nil {
		err = fmt.Errorf("%s belongs to a cluster of %d coordinators, and cannot run standalone: open it with `sluice coordinator`", n.config.Dir, len(members))
	} else if countVoters(members) == 1 {
		n.triggerLeaderCheck()
	}
	if cause := context.Cause(n.ctx); cause != nil {
		err = cause
	}
	if err != nil {
		n.stop(err)
		_ = n.raft.Shutdown().Error() // always nil
	}
	return err
}

// handleStop runs once when ctx is cancelled, by Close or by a failure.
func (n *Node) handleStop() {
	n.leadership.resign()
	cause := context.Cause(n.ctx)
	if errors.Is(cause, ErrClosed) {
		return
	}
	n.logger.Error("stopping", "error", cause)
	if n.config.OnFatalError != nil {
		n.config.OnFatalError(cause)
	}
}

// Fail stops the node as a disk failure does, and calls Config.OnFatalError with cause.
func (n *Node) Fail(cause error) { n.stop(cause) }

// GetClientListener returns the listener for non-Raft connections. Each is a *tls.Conn that has completed
// its handshake, or plaintext if Config.Insecure is set. Closing the listener does not stop Raft.
func (n *Node) GetClientListener() net.Listener { return n.portMux.clientConns }

// ClusterID returns the cluster's random id, or "" if the node has not joined a cluster.
func (n *Node) ClusterID() string { return n.storage.getClusterID() }

// ID returns the node's random id, which is stored in its data directory.
func (n *Node) ID() string { return n.storage.nodeID }

// Stats holds a node's local statistics, which require no network call.
type Stats struct {
	Term, LastIndex, AppliedIndex, SnapshotIndex uint64
	LogBytes                                     int64
	SnapshotsInstalled                           uint64 // received from a leader since Open
	DiskFreeBytes, DiskTotalBytes                uint64 // free excludes the reserve; both are zero if unavailable
}

// Stats returns the node's current statistics.
func (n *Node) Stats() Stats {
	freeBytes, totalBytes := n.getUsableSpace()
	return Stats{
		Term: n.raft.CurrentTerm(), LastIndex: n.raft.LastIndex(), AppliedIndex: n.fsm.appliedIndex.Load(),
		SnapshotIndex: n.storage.snapshots.getLatestIndex(), LogBytes: n.storage.log.countBytesAfter(0),
		SnapshotsInstalled: n.fsm.installCount.Load(), DiskFreeBytes: freeBytes, DiskTotalBytes: totalBytes,
	}
}

// Close stops the node. A leader first drains its in-flight proposals and transfers leadership. After Close
// returns nil, Config.Machine is no longer in use.
func (n *Node) Close() error { return n.closeOnce() }

func (n *Node) shutDown() error {
	n.transferLeadership()
	n.stop(ErrClosed)
	if cause := context.Cause(n.ctx); errors.Is(cause, errStalled) {
		go n.releaseResources() //nolint:errcheck // it returns only if the disk recovers
		return cause
	}
	return n.releaseResources()
}

func (n *Node) releaseResources() error {
	_ = n.raft.Shutdown().Error() // always nil; it also closes the transport
	n.workers.Wait()
	return n.storage.close()
}

// waitForFuture calls start and waits for its future, which has no deadline, until ctx is done.
func waitForFuture(ctx context.Context, start func() raft.Future) error {
	result := make(chan error, 1)
	go func() { result <- start().Error() }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
