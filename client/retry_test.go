package client_test

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/coordinator"
	"github.com/sluice/sluice/internal/pki"
	"github.com/sluice/sluice/internal/protocol/rpc"
	"github.com/sluice/sluice/internal/test/localcluster"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func countRecords(t *testing.T, c *client.Client) int64 {
	return must(c.Queues().GetQueue(t.Context(), &pb.GetQueueRequest{Name: "q"})).Queue.Counts.Total
}

func TestRetriesAreIdempotent(t *testing.T) {
	t.Parallel()
	dropUnaryResponse := newAlternatingFault()
	c := faultInjector{
		interceptUnary: func(ctx context.Context, _ string, invoke func(context.Context) error) error {
			if err := invoke(ctx); err != nil {
				return err
			}
			return dropUnaryResponse(nil)
		},
		onReceive: newAlternatingFault(),
	}.connectClient(t)
	for _, record := range makeItems(3, "") {
		must(c.Add(t.Context(), "q", record))
	}
	for expected := 1; expected <= 3; expected++ {
		lease := must(c.Lease(t.Context(), "q", client.For(time.Hour)))
		var actual item
		if requireNoError(t, lease.Records[0].Decode(&actual)); actual.N != expected {
			t.Fatalf("leased item %d, expected %d", actual.N, expected)
		}
		requireNoError(t, lease.Release(t.Context(), client.Outcome{Action: client.Done}))
	}
	if actual := countRecords(t, c); actual != 3 {
		t.Errorf("the queue has %d records, expected 3", actual)
	}
	assertItems(t, must(client.SubmitSlice(t.Context(), c, "q", makeItems(3000, strings.Repeat("x", 1500)))), 3000)
}

func TestExpiredSession(t *testing.T) {
	t.Parallel()
	var pendingFaults []string // the faults to inject into the next attempts
	c := faultInjector{interceptUnary: func(ctx context.Context, method string, invoke func(context.Context) error) error {
		if method != pb.RecordService_AddRecords_FullMethodName || len(pendingFaults) == 0 {
			return invoke(ctx)
		}
		fault := pendingFaults[0]
		pendingFaults = pendingFaults[1:]
		if fault == "drop response" {
			return errors.Join(invoke(ctx), errResponseDropped)
		}
		unknownSessionCall := must(proto.Marshal(&pb.Call{Session: 1 << 60, Number: 1}))
		return invoke(metadata.NewOutgoingContext(ctx, metadata.Pairs(rpc.CallHeader, string(unknownSessionCall))))
	}}.connectClient(t)
	must(c.Add(t.Context(), "q", item{}))

	pendingFaults = []string{"expire session"}
	must(c.Add(t.Context(), "q", item{}))
	pendingFaults = []string{"drop response", "expire session"}
	if _, err := c.Add(t.Context(), "q", item{}); !errors.Is(err, client.ErrOutcomeUnknown) {
		t.Errorf("a retry in an expired session returned %v", err)
	}
	must(c.Add(t.Context(), "q", item{}))
	if actual := countRecords(t, c); actual != 4 {
		t.Errorf("the queue has %d records, expected 4", actual)
	}
}

func TestUploadResumesAfterFailover(t *testing.T) {
	t.Parallel()
	keyFile := filepath.Join(t.TempDir(), "key")
	requireNoError(t, pki.NewKey().WriteFile(keyFile))
	peers := must(localcluster.FreeAddresses(3))
	nodes := make([]*coordinator.Coordinator, len(peers))
	var startups sync.WaitGroup
	for i, address := range peers {
		startups.Go(func() {
			nodes[i] = startNode(t, coordinator.Config{Listen: address, Peers: peers, KeyFile: keyFile})
		})
	}
	startups.Wait()
	url := must(pki.ParseURL(nodes[0].URL()))
	url.Addresses = peers
	c := connectClient(t, url)
	var leader string
	for voterCount := 0; voterCount < 3; {
		cluster := must(c.Cluster().GetCluster(t.Context(), &pb.GetClusterRequest{}))
		leader, voterCount = cluster.Leader, len(slices.DeleteFunc(cluster.Nodes, func(n *pb.Node) bool { return !n.Voter }))
	}

	// This client has the address of only one follower, through which it must discover each leader.
	url.Addresses = slices.DeleteFunc(slices.Clone(peers), func(address string) bool { return address == leader })[:1]
	c = connectClient(t, url)
	job := must(client.Submit(t.Context(), c, "q", func(yield func(item, error) bool) {
		for _, record := range makeItems(40_000, "") {
			if record.N == 20_000 {
				nodes[slices.Index(peers, leader)].Close()
			}
			if !yield(record, nil) {
				return
			}
		}
	}))
	assertItems(t, job, 40_000)
}

func TestUnresponsiveConnectionIsReplaced(t *testing.T) {
	t.Parallel()
	url := startListeningNode(t)
	p := newProxy(t, url.Addresses[0])
	url.Addresses = []string{p.address}
	c := connectClient(t, url)
	must(c.Add(t.Context(), "q", item{}))
	p.stallConnections()
	must(c.Add(t.Context(), "q", item{}))
	if actual := countRecords(t, c); actual != 2 {
		t.Errorf("the queue has %d records, expected 2", actual)
	}
}

func TestConnectionErrorsReportCause(t *testing.T) {
	t.Parallel()
	url := startListeningNode(t)
	wrongToken, wrongCluster := url, url
	wrongToken.Token, wrongCluster.Fingerprint = pki.NewToken(), pki.NewKey().Fingerprint()

	if _, err := connectClient(t, wrongToken).Add(t.Context(), "q", item{}); !errors.Is(err, client.ErrBadToken) {
		t.Errorf("a wrong token returned %v", err)
	}
	_, err := connectClient(t, wrongCluster).Add(t.Context(), "q", item{})
	if !errors.Is(err, client.ErrUnreachable) || errors.Is(err, client.ErrOutcomeUnknown) || !strings.Contains(err.Error(), pki.ErrWrongCluster.Error()) {
		t.Errorf("a wrong fingerprint returned %v", err)
	}
}

func TestCloseCancelsCalls(t *testing.T) {
	t.Parallel()
	var c *client.Client
	var isClosing atomic.Bool
	c = faultInjector{onReceive: func(any) error {
		if isClosing.CompareAndSwap(false, true) {
			go c.Close()
		}
		return nil
	}}.connectClient(t)
	must(c.Add(t.Context(), "q", item{}, client.Delay(time.Hour)))
	if _, err := c.Lease(t.Context(), "q", client.Wait(time.Hour)); !errors.Is(err, client.ErrClosed) {
		t.Errorf("a waiting Lease returned %v", err)
	}
	if _, err := c.Add(t.Context(), "q", item{}); !errors.Is(err, client.ErrClosed) {
		t.Errorf("Add returned %v", err)
	}
}
