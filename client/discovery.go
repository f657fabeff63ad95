package client

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/status"

	"github.com/sluice/sluice/internal/pki"
	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// discoveryTimeout bounds one round of GetLeader calls to all nodes.
	discoveryTimeout = time.Second
	// staleLeaderWindow is how long followers may still report a leader that has failed.
	staleLeaderWindow = 2 * time.Second
	// directRouteRetryInterval is how often a client that is routed through a follower retries the leader's address.
	directRouteRetryInterval = 10 * time.Second
)

// leaderRouter routes calls to the leader or, if the leader's address is unreachable from this host,
// to a follower that forwards them.
type leaderRouter struct {
	tasks       *taskGroup
	url         pki.URL
	route       atomic.Pointer[route]
	hasResponse atomic.Bool

	mu             sync.Mutex
	nodes          map[string]*node
	addresses      []string   // from the URL, plus every leader discovered since
	discovery      *discovery // nil unless one is in progress
	failedLeader   string     // the address of the last leader that failed
	leaderFailedAt time.Time
}

type route struct {
	node         *node
	isDirect     bool
	discoveredAt time.Time
}

// A discovery is one round of leader discovery, shared by all the calls that wait for it.
type discovery struct {
	done  chan struct{}
	route *route
	err   error
}

func newLeaderRouter(tasks *taskGroup, url pki.URL) *leaderRouter {
	return &leaderRouter{tasks: tasks, url: url, nodes: map[string]*node{}, addresses: slices.Clone(url.Addresses)}
}

func (c *leaderRouter) hasEverConnected() bool { return c.hasResponse.Load() }

func (c *leaderRouter) selectNode(ctx context.Context) (*node, error) {
	if r := c.route.Load(); r != nil && !r.node.isClosed.Load() {
		return r.node, nil
	}
	round := c.startDiscovery()
	select {
	case <-round.done:
		if round.err != nil {
			return nil, round.err
		}
		return round.route.node, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-c.tasks.ctx.Done():
		return nil, ErrClosed
	}
}

func (c *leaderRouter) recordFailure(n *node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if r := c.route.Load(); r != nil && r.node == n {
		c.route.Store(nil)
		if r.isDirect {
			c.failedLeader, c.leaderFailedAt = n.address, time.Now()
		}
	}
}

func (c *leaderRouter) recordForwarding(n *node) {
	if r := c.route.Load(); r != nil && r.node == n && (r.isDirect || time.Since(r.discoveredAt) > directRouteRetryInterval) {
		c.startDiscovery()
	}
}

func (c *leaderRouter) startDiscovery() *discovery {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.discovery != nil {
		return c.discovery
	}
	round := &discovery{done: make(chan struct{})}
	c.discovery = round
	addresses := slices.Clone(c.addresses)
	c.tasks.startTask(func() {
		round.route, round.err = c.discoverLeader(addresses)
		c.mu.Lock()
		defer c.mu.Unlock()
		if round.err == nil {
			c.route.Store(round.route)
			if !slices.Contains(c.addresses, round.route.node.address) {
				c.addresses = append(c.addresses, round.route.node.address)
			}
		}
		c.discovery = nil
		close(round.done)
	})
	return round
}

// A probeResult is one node's response to GetLeader.
type probeResult struct {
	address  string
	node     *node
	response *pb.GetLeaderResponse
	err      error
}

// discoverLeader probes addresses concurrently, and then any leader that they report.
// It fails with NoLeader, because the caller's request has not been sent.
func (c *leaderRouter) discoverLeader(addresses []string) (*route, error) {
	ctx, cancel := context.WithTimeout(c.tasks.ctx, discoveryTimeout)
	defer cancel()
	results := make(chan probeResult)
	for _, address := range addresses {
		c.tasks.startTask(func() { c.probeAddress(ctx, address, results) })
	}
	var forwarder *node
	var failures []string
	for pendingCount := len(addresses); pendingCount > 0; pendingCount-- {
		var result probeResult
		select {
		case result = <-results:
		case <-ctx.Done():
			return newForwardedRoute(forwarder, append(failures, "no response from "+strings.Join(addresses, ", ")))
		}
		leader := result.response.GetLeader()
		switch {
		case result.response.GetSelf():
			return &route{node: result.node, isDirect: true}, nil
		case errors.Is(result.err, apierror.BadToken), errors.Is(result.err, apierror.NotPermitted):
			forwarder = result.node // the caller's request will fail with the same error
		case result.err != nil:
			failures = append(failures, result.address+": "+status.Convert(result.err).Message())
		case leader == "" || c.hasRecentlyFailed(leader):
			failures = append(failures, result.address+" reports no leader; an election requires a majority of the coordinators")
		default:
			forwarder = result.node
		}
		// Without TLS, only loopback addresses may be dialed.
		if leader != "" && !slices.Contains(addresses, leader) && (!c.url.Insecure || pki.IsLoopback(leader)) {
			addresses = append(addresses, leader)
			c.tasks.startTask(func() { c.probeAddress(ctx, leader, results) })
			pendingCount++
		}
	}
	return newForwardedRoute(forwarder, failures)
}

func newForwardedRoute(forwarder *node, failures []string) (*route, error) {
	if forwarder == nil {
		return nil, apierror.NoLeader.Errorf("%s", strings.Join(failures, "; "))
	}
	return &route{node: forwarder, discoveredAt: time.Now()}, nil
}

// hasRecentlyFailed prevents a long-lived stream from being routed through a follower during an election.
func (c *leaderRouter) hasRecentlyFailed(leader string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return leader == c.failedLeader && time.Since(c.leaderFailedAt) < staleLeaderWindow
}

func (c *leaderRouter) probeAddress(ctx context.Context, address string, results chan<- probeResult) {
	result := probeResult{address: address}
	if result.node, result.err = c.getNode(address); result.err == nil {
		result.response, result.err = fetchLeader(ctx, result.node)
	}
	if result.err == nil {
		c.hasResponse.Store(true)
	}
	select {
	case results <- result:
	case <-ctx.Done():
	}
}

func fetchLeader(ctx context.Context, n *node) (*pb.GetLeaderResponse, error) {
	response, err := pb.NewClusterServiceClient(n.conn).GetLeader(ctx, &pb.GetLeaderRequest{})
	return response, apierror.FromStatus(err)
}
