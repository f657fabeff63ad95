// Package coordinator runs one node of a Sluice cluster, and can be embedded in
// another program. It opens the listeners and connects Raft to the replicated state.
// While the node is leader it runs packages leader and api; otherwise it forwards calls.
package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/test/bufconn"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/raftnode"
	"github.com/sluice/sluice/internal/atomicfile"
	"github.com/sluice/sluice/internal/pki"
)

// Config configures a node. Only Dir is required.
type Config struct {
	// Dir is the node's data directory, and is created if necessary.
	Dir string
	// Listen is the address for clients and other nodes. If it is empty, the node opens no port and serves
	// only Connect.
	Listen string
	// Advertise is the address that clients and other nodes dial; by default, the listen address.
	Advertise string
	// Peers are the addresses of the cluster's nodes. Use the same list on each node.
	Peers []string
	// KeyFile is the path of the cluster key. By default the node generates a key in Dir.
	KeyFile string
	// New allows a node with a KeyFile and no other peers to bootstrap a cluster.
	New bool
	// Insecure disables TLS and authentication. It is allowed only on loopback.
	Insecure bool
	// CertFile and CertKeyFile are the paths of a custom PEM certificate and its key, served to clients.
	CertFile, CertKeyFile string
	// HTTP is the listen address of the dashboard and the monitoring endpoints; empty disables both. A
	// non-loopback address serves only TLS.
	HTTP string
	// Dashboard enables the web pages on HTTP: set it to dashboard.New(), from package coordinator/dashboard. If it is
	// nil, HTTP serves only monitoring.
	Dashboard Dashboard
	// Hosts are additional host names for the generated certificate, such as a load balancer's.
	Hosts []string
	// MinFreeBytes is the free disk space below which the cluster rejects new records: by default 1 GiB
	// (128 MiB without Listen), or a tenth of a smaller disk. The leader's value applies to all nodes.
	MinFreeBytes uint64
	// Logger receives the node's log; nil discards it.
	Logger *slog.Logger
	// Version is shown in the cluster's status.
	Version string

	purgeInterval time.Duration // for tests
}

// A Coordinator is a running node.
type Coordinator struct {
	config            Config
	logger            *slog.Logger
	key               pki.Key
	url               pki.URL
	state             *guardedState
	node              *raftnode.Node
	server            *grpc.Server
	health            *health.Server
	inProcessListener *bufconn.Listener
	connections       connectionPool
	currentTerm       termHolder
	metrics           eventMetrics
	httpEndpoint      httpEndpoint

	ctx       context.Context // cancelled with the cause when the node stops
	stop      context.CancelCauseFunc
	workers   sync.WaitGroup
	closeOnce func() error
}

var errClosed = errors.New("the coordinator was closed")

// Start starts a node without waiting for an election; RPCs wait until there is a leader.
func Start(config Config) (*Coordinator, error) {
	c := &Coordinator{config: config, logger: config.Logger, inProcessListener: bufconn.Listen(1 << 20), metrics: newEventMetrics()}
	if c.logger == nil {
		c.logger = slog.New(slog.DiscardHandler)
	}
	c.ctx, c.stop = context.WithCancelCause(context.Background())
	c.closeOnce = sync.OnceValue(c.shutDownWithTimeout)
	c.config.purgeInterval = cmp.Or(config.purgeInterval, defaultPurgeInterval)
	_, err := os.Stat(filepath.Join(config.Dir, raftDir))
	hasOldData := err == nil
	for _, step := range []func() error{c.listenHTTP, c.openNode, c.configureHTTPEndpoint} {
		if err := step(); err != nil {
			return nil, errors.Join(err, c.closeOnce())
		}
	}
	c.serveGRPC()
	c.workers.Go(c.runTerms)
	c.workers.Go(func() { c.purgeDeletedData(hasOldData) })
	if err := c.serveHTTP(); err != nil {
		return nil, errors.Join(err, c.closeOnce())
	}
	return c, nil
}

func (c *Coordinator) openNode() (err error) {
	config := c.config
	if config.Dir == "" {
		return errors.New("coordinator.Config.Dir is empty; set it to a data directory")
	}
	if config.Insecure && config.Listen != "" && !pki.IsLoopback(config.Listen) {
		return fmt.Errorf("--insecure disables TLS and tokens, so it listens only on loopback, not on %s", config.Listen)
	}
	if c.state, err = openState(config.Dir, c.logger); err != nil {
		return err
	}
	if c.key, err = c.loadKey(); err != nil {
		return err
	}
	var listener net.Listener
	if config.Listen != "" {
		if listener, err = c.listen(); err != nil {
			return err
		}
	}
	c.node, err = raftnode.Open(raftnode.Config{
		Dir: config.Dir, Machine: c.state, Logger: c.logger, OnFatalError: c.stop,
		Listener: listener, Advertise: c.config.Advertise, Peers: config.Peers, New: config.New || config.KeyFile == "",
		Key: c.key, Hosts: config.Hosts, Insecure: config.Insecure, CertFile: config.CertFile, KeyFile: config.CertKeyFile,
		Version: config.Version, CommandVersion: fsm.CommandVersion, ReserveDisk: listener != nil,
	})
	if err != nil && listener != nil {
		listener.Close()
	}
	if err != nil {
		return err
	}
	context.AfterFunc(c.state.store.Context(), func() { c.node.Fail(context.Cause(c.state.store.Context())) })
	if listener == nil {
		return nil
	}
	return c.writeAdminFiles()
}

func (c *Coordinator) loadKey() (pki.Key, error) {
	path := filepath.Join(c.config.Dir, "cluster.key")
	_, err := os.Stat(path)
	isMissing, hasPeers := errors.Is(err, fs.ErrNotExist), len(c.config.Peers) > 1 && !c.config.Insecure
	switch {
	case c.config.KeyFile != "":
		return pki.ReadKey(c.config.KeyFile)
	case c.config.Listen == "":
		return pki.NewKey(), nil
	case hasPeers && isMissing:
		return pki.Key{}, errors.New("the nodes of a cluster share one key: create it with `sluice cluster keygen` and pass --cluster-key")
	case hasPeers:
		return pki.Key{}, fmt.Errorf("the nodes of a cluster share one key: copy this node's %s to the others, and pass --cluster-key to each", path)
	case isMissing:
		key := pki.NewKey()
		return key, key.WriteFile(path)
	}
	return pki.ReadKey(path)
}

// listen opens the port, and determines the address to advertise.
func (c *Coordinator) listen() (net.Listener, error) {
	listener, err := net.Listen("tcp", c.config.Listen)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with --listen", err)
	}
	if c.config.Advertise == "" {
		host, _, _ := net.SplitHostPort(c.config.Listen)
		_, port, _ := net.SplitHostPort(listener.Addr().String())
		if ip := net.ParseIP(host); host == "" || ip.IsUnspecified() {
			host, err = os.Hostname()
		}
		c.config.Advertise = net.JoinHostPort(host, port)
	}
	if err != nil {
		listener.Close()
	}
	return listener, err
}

// writeAdminFiles writes admin.url and ca.pem to the data directory.
func (c *Coordinator) writeAdminFiles() error {
	c.url = pki.URL{Addresses: c.config.Peers, Insecure: c.config.Insecure}
	if len(c.url.Addresses) == 0 {
		c.url.Addresses = []string{c.config.Advertise}
	}
	if !c.config.Insecure {
		c.url.Token, c.url.Fingerprint = c.key.AdminToken(), c.key.Fingerprint()
		if err := atomicfile.WriteFile(filepath.Join(c.config.Dir, "ca.pem"), c.key.CAPEM(), 0o644); err != nil {
			return err
		}
	}
	return atomicfile.WriteFile(filepath.Join(c.config.Dir, "admin.url"), []byte(c.URL()+"\n"), 0o600)
}

// URL returns the cluster's URL with the admin token, as in DIR/admin.url. It is empty for a node that
// opens no port.
func (c *Coordinator) URL() string {
	if len(c.url.Addresses) == 0 {
		return ""
	}
	return c.url.String()
}

// Connect returns an in-process client of the node, authenticated as admin.
func (c *Coordinator) Connect() (*client.Client, error) { return c.ConnectAs(c.key.AdminToken()) }

// ConnectAs is Connect with a token. If token is empty, each call must set the "authorization" header.
func (c *Coordinator) ConnectAs(token string) (*client.Client, error) {
	conn, err := c.dialInProcess("local")
	if err != nil {
		return nil, err
	}
	return client.New(bearerConn{conn, token}), nil
}

// Done is closed when the node is closed, or has stopped itself.
func (c *Coordinator) Done() <-chan struct{} { return c.ctx.Done() }

// Err returns the fatal error that stopped the node, such as a disk failure, or nil.
func (c *Coordinator) Err() error {
	if err := context.Cause(c.ctx); !errors.Is(err, errClosed) {
		return err
	}
	return nil
}

// Close stops the node. A leader transfers leadership first. If the disk has failed or stalled, Close
// returns an error, and may leak goroutines and open files.
func (c *Coordinator) Close() error { return c.closeOnce() }

func (c *Coordinator) shutDown() (err error) {
	if c.health != nil {
		c.health.Shutdown()
	}
	if c.node != nil {
		err = c.node.Close()
	}
	c.stop(errClosed)
	if c.server != nil {
		c.server.Stop()
	}
	c.httpEndpoint.close()
	c.connections.close()
	c.workers.Wait()
	if c.state == nil || err != nil {
		return err // Raft may still be using the state
	}
	return c.state.Close()
}
