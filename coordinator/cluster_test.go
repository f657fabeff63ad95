package coordinator_test

import (
	"context"
	"path/filepath"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/coordinator"
	"github.com/sluice/sluice/internal/pki"
	"github.com/sluice/sluice/internal/test/localcluster"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// A testCluster is three coordinators in this process, with real Raft and TLS on loopback.
type testCluster struct {
	t       testing.TB
	configs []coordinator.Config
	nodes   []*coordinator.Coordinator
	client  *client.Client
}

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// must returns a function that returns value, or fails the test if err is not nil.
func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		requireNoError(t, err)
		return value
	}
}

func startCluster(t testing.TB) *testCluster {
	t.Helper()
	keyFile := filepath.Join(t.TempDir(), "cluster.key")
	requireNoError(t, pki.NewKey().WriteFile(keyFile))
	peers := must(localcluster.FreeAddresses(3))(t)
	c := &testCluster{t: t, nodes: make([]*coordinator.Coordinator, 3)}
	for i, address := range peers {
		c.configs = append(c.configs, coordinator.Config{Dir: t.TempDir(), Listen: address, Peers: peers, KeyFile: keyFile})
		c.startNode(i)
	}
	c.client = must(client.Connect(c.nodes[0].URL()))(t)
	t.Cleanup(func() { c.client.Close() })
	return c
}

func (c *testCluster) startNode(i int) {
	node := must(coordinator.Start(c.configs[i]))(c.t)
	c.nodes[i] = node
	c.t.Cleanup(func() { node.Close() })
}

// waitForLeader waits until all three nodes are voters, and returns the leader's index.
func (c *testCluster) waitForLeader() int {
	for ctx := c.t.Context(); ; time.Sleep(10 * time.Millisecond) {
		cluster := must(c.client.Cluster().GetCluster(ctx, &pb.GetClusterRequest{}))(c.t)
		for i, config := range c.configs {
			if config.Listen == cluster.Leader && cluster.FailuresTolerated == 1 {
				return i
			}
		}
	}
}

// dialNode connects to node i as a generated client would: without the SDK, a session or retries. The
// context carries the admin token.
func (c *testCluster) dialNode(i int) (context.Context, *grpc.ClientConn) {
	url := must(pki.ParseURL(c.nodes[i].URL()))(c.t)
	conn := must(grpc.NewClient(c.configs[i].Listen, grpc.WithTransportCredentials(credentials.NewTLS(url.NewTLSConfig()))))(c.t)
	c.t.Cleanup(func() { conn.Close() })
	return metadata.AppendToOutgoingContext(c.t.Context(), "authorization", "Bearer "+url.Token), conn
}

// callWithRetry retries call while it returns Unavailable, as it does during an election.
func callWithRetry[Request, Response any](ctx context.Context, call func(context.Context, Request, ...grpc.CallOption) (Response, error), request Request) (Response, error) {
	for {
		if response, err := call(ctx, request); status.Code(err) != codes.Unavailable {
			return response, err
		}
	}
}
