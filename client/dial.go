package client

import (
	"context"
	"net/url"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice/internal/pki"
	"github.com/sluice/sluice/internal/protocol/rpc"
)

const (
	// healthCheckInterval is how often a node with in-flight calls is sent GetLeader. gRPC's
	// keepalive interval is at least 10 s, which is as long as a default lease.
	healthCheckInterval = time.Second
	// healthCheckTimeout applies unless another node claims leadership sooner.
	healthCheckTimeout = 4 * time.Second

	streamWindowBytes = 16 << 20
	connWindowBytes   = 32 << 20
	bufferBytes       = 256 << 10
)

// getNode returns the connection to address, and creates it on first use.
func (c *leaderRouter) getNode(address string) (*node, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n := c.nodes[address]; n != nil && !n.isClosed.Load() {
		return n, nil
	}
	conn, err := dialAddress(c.url, address)
	if err != nil {
		return nil, err
	}
	n := &node{address: address, conn: conn}
	isMonitored := c.tasks.startTask(func() {
		c.monitorNode(n)
		n.isClosed.Store(true)
		c.recordFailure(n)
		conn.Close()
	})
	if !isMonitored {
		conn.Close()
		return nil, ErrClosed
	}
	c.nodes[address] = n
	return n, nil
}

// monitorNode returns when the client is closed or n is unresponsive, as a suspended process or a
// stalled proxy is. Closing the connection then unblocks its in-flight calls.
func (c *leaderRouter) monitorNode(n *node) {
	ticker := time.NewTicker(healthCheckInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			if n.inflightCount.Load() > 0 && c.isUnresponsive(n) {
				return
			}
		case <-c.tasks.ctx.Done():
			return
		}
	}
}

func (c *leaderRouter) isUnresponsive(n *node) bool {
	ctx, cancel := context.WithTimeout(c.tasks.ctx, healthCheckTimeout)
	defer cancel()
	probeErr := make(chan error, 1)
	c.tasks.startTask(func() {
		_, err := fetchLeader(ctx, n)
		probeErr <- err
	})
	ticker := time.NewTicker(healthCheckInterval / 2)
	defer ticker.Stop()
	for {
		select {
		case err := <-probeErr:
			return status.Code(err) == codes.DeadlineExceeded
		case <-ticker.C:
			if r := c.route.Load(); r != nil && r.isDirect && r.node != n {
				return true
			}
			c.startDiscovery()
		case <-ctx.Done():
			return true
		}
	}
}

func dialAddress(clusterURL pki.URL, address string) (*grpc.ClientConn, error) {
	transportCredentials := insecure.NewCredentials()
	if config := clusterURL.NewTLSConfig(); config != nil {
		config.DynamicRecordSizingDisabled = true
		transportCredentials = credentials.NewTLS(config)
	}
	options := []grpc.DialOption{
		grpc.WithTransportCredentials(transportCredentials),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 5 * time.Second}),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
			MinConnectTimeout: 5 * time.Second,
		}),
		grpc.WithStaticStreamWindowSize(streamWindowBytes),
		grpc.WithStaticConnWindowSize(connWindowBytes),
		grpc.WithReadBufferSize(bufferBytes),
		grpc.WithWriteBufferSize(bufferBytes),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(streamWindowBytes), grpc.ForceCodecV2(rpc.Codec{})),
	}
	if clusterURL.Token != "" {
		options = append(options, grpc.WithPerRPCCredentials(bearerToken{rpc.AuthorizationHeader: "Bearer " + clusterURL.Token}))
	}
	// passthrough resolves the name on every dial, whereas gRPC's DNS resolver caches a result for 30 s.
	target := url.URL{Scheme: "passthrough", Path: "/" + address}
	return grpc.NewClient(target.String(), options...)
}

// bearerToken is the metadata that authenticates every call.
type bearerToken map[string]string

func (b bearerToken) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return b, nil
}

// RequireTransportSecurity is false because a URL without TLS can contain only loopback addresses.
func (bearerToken) RequireTransportSecurity() bool { return false }
