package raftnode

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"time"

	"github.com/sluice/sluice/internal/pki"
)

// Config configures one node.
type Config struct {
	Dir     string
	Machine StateMachine
	Logger  *slog.Logger // nil disables logging

	// Listener is shared by Raft and clients. The node owns it once Open succeeds. If it is nil, the node
	// is a standalone single-node cluster and opens no port.
	Listener net.Listener
	// Advertise is the address at which other nodes reach Listener. The default is the listener's address.
	Advertise string
	// Peers are the seed addresses of the cluster, and may include this node's. The first peer bootstraps a
	// cluster when all peers respond and none belongs to one.
	Peers []string
	// New allows a node with no other peers to bootstrap a cluster. It is explicit so that a wiped first
	// node cannot create a second cluster by accident.
	New bool

	Key      pki.Key
	Insecure bool // no TLS; loopback only
	// Hosts are additional host names for the node's certificate, such as a load balancer's.
	Hosts []string
	// CertFile and KeyFile are the paths of an optional operator-supplied certificate for client
	// connections.
	CertFile, KeyFile string

	// Version and CommandVersion are reported to the other members.
	Version        string
	CommandVersion uint32

	// SnapshotBytes is the size of the log written between snapshots; 64 MiB if zero. Half that size is
	// retained before a snapshot, and up to 32 times that size while a follower catches up.
	SnapshotBytes int64

	// ReserveDisk enables the reserve file (reserve.go).
	ReserveDisk bool

	// OnFatalError is called once, on a separate goroutine, when the node has stopped itself because its
	// disk is corrupt, full or stalled. The caller must still call Close.
	OnFatalError func(error)

	logStallTimeout, stateStallTimeout time.Duration // set by tests
}

// normalize sets the defaults and validates the addresses.
func (c *Config) normalize() error {
	if c.Logger == nil {
		c.Logger = slog.New(slog.DiscardHandler)
	}
	if c.SnapshotBytes <= 0 {
		c.SnapshotBytes = 64 << 20
	}
	c.logStallTimeout = cmp.Or(c.logStallTimeout, defaultLogStallTimeout)
	c.stateStallTimeout = cmp.Or(c.stateStallTimeout, defaultStateStallTimeout)
	if c.Listener == nil {
		c.Advertise, c.Peers, c.New = "local", nil, true
		return nil
	}
	if !c.Insecure && c.Key == (pki.Key{}) {
		return errors.New("a coordinator that listens requires a cluster key")
	}
	if c.Advertise == "" {
		c.Advertise = c.Listener.Addr().String()
	}
	addresses := append([]string{c.Advertise}, c.Peers...)
	for i, text := range addresses {
		address, err := pki.ParseAddress(text)
		if err != nil {
			return fmt.Errorf("invalid coordinator address %q: %w", text, err)
		}
		addresses[i] = address
	}
	c.Advertise, c.Peers = addresses[0], addresses[1:]
	if host, _, _ := net.SplitHostPort(c.Advertise); net.ParseIP(host).IsUnspecified() && c.hasOtherPeers() {
		return fmt.Errorf("the other coordinators cannot reach this one at %s: set its host name or IP address with --advertise", c.Advertise)
	}
	for _, address := range append(addresses, c.Listener.Addr().String()) {
		if c.Insecure && !pki.IsLoopback(address) {
			return fmt.Errorf("--insecure allows only loopback addresses, and %s is not one", address)
		}
	}
	return nil
}

func (c *Config) hasOtherPeers() bool {
	for _, peer := range c.Peers {
		if peer != c.Advertise {
			return true
		}
	}
	return false
}
