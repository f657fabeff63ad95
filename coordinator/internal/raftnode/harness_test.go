package raftnode

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/sluice/sluice/internal/pki"
)

func TestMain(m *testing.M) {
	// The tests mostly wait for elections, so parallelism can exceed the number of cores.
	must(0, flag.Set("test.parallel", "24"))
	goleak.VerifyTestMain(m)
}

// waitTimeout expires only in a test that has already failed.
const waitTimeout = 90 * time.Second

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func requireError(t testing.TB, err, expected error, text string) {
	t.Helper()
	if err == nil || expected != nil && !errors.Is(err, expected) || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, expected %v with %q", err, expected, text)
	}
}

func waitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	ticker := time.NewTicker(5 * time.Millisecond)
	defer ticker.Stop()
	for start := time.Now(); !condition(); <-ticker.C {
		if time.Since(start) > waitTimeout {
			t.Fatalf("timeout after %v waiting for: %s", waitTimeout, description)
		}
	}
}

// testCluster is a set of hosts on loopback.
type testCluster struct {
	t      testing.TB
	config Config // shared by all hosts
	hosts  []*testHost
	// partitionedHost is isolated from the other hosts. Partitioning requires Config.Insecure, because a
	// connection's origin is read from its handshake request.
	partitionedHost atomic.Pointer[testHost]
}

// testHost is a data directory and a port, which persist across node restarts.
type testHost struct {
	cluster     *testCluster
	dir         string
	address     string
	listener    atomic.Pointer[connQueue]
	node        *Node // nil while down
	machine     *listMachine
	fatalErrors chan error
	logOutput   syncBuffer
	// beforeOpen, if set, runs once the machine exists.
	beforeOpen func()
}

type syncBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// newCluster creates hosts that list each other as peers, without starting them.
func newCluster(t testing.TB, size int, config Config) *testCluster {
	if test, ok := t.(*testing.T); ok {
		test.Parallel()
	}
	c := &testCluster{t: t, config: config}
	c.config.Key, c.config.New = pki.NewKey(), size == 1
	for range size {
		c.config.Peers = append(c.config.Peers, c.addHost().address)
	}
	return c
}

func startCluster(t testing.TB, size int, config Config) *testCluster {
	c := newCluster(t, size, config)
	for _, h := range c.hosts {
		h.start()
	}
	c.commitEntry("first")
	c.waitForConvergence()
	return c
}

func (c *testCluster) addHost() *testHost {
	h := &testHost{cluster: c, dir: c.t.TempDir(), fatalErrors: make(chan error, 1)}
	h.listen()
	c.hosts = append(c.hosts, h)
	c.t.Cleanup(func() {
		h.kill()
		if c.t.Failed() {
			c.t.Logf("%s logged:\n%s", h.address, h.logOutput.String())
		}
	})
	return h
}

// listen assigns the host a new address. Connections to the previous address are closed on accept.
func (h *testHost) listen() {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	h.cluster.t.Cleanup(func() { listener.Close() })
	h.address = listener.Addr().String()
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			if q := h.listener.Load(); q == nil || q.addr.String() != listener.Addr().String() {
				conn.Close()
			} else if h.cluster.config.Insecure {
				q.enqueue(&partitionableConn{Conn: conn, host: h})
			} else {
				q.enqueue(conn)
			}
		}
	}()
}

type partitionableConn struct {
	net.Conn
	host           *testHost
	receivedPrefix []byte
}

func (c *partitionableConn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	if len(c.receivedPrefix) < 200 {
		c.receivedPrefix = append(c.receivedPrefix, b[:min(n, 200)]...)
	}
	if partitioned := c.host.cluster.partitionedHost.Load(); partitioned != nil && (partitioned == c.host || bytes.Contains(c.receivedPrefix, []byte(`"address":"`+partitioned.address+`"`))) {
		c.Close()
		return 0, net.ErrClosed
	}
	return n, err
}

func (h *testHost) open() (err error) {
	config := h.cluster.config
	listener := newConnQueue(context.Background(), stringAddr(h.address))
	h.machine = openListMachine(filepath.Join(h.dir, "state"))
	config.Dir, config.Machine, config.Listener = h.dir, h.machine, listener
	config.Logger = slog.New(slog.NewTextHandler(&h.logOutput, nil))
	config.OnFatalError = func(err error) { h.fatalErrors <- err }
	if h.beforeOpen != nil {
		h.beforeOpen()
	}
	h.listener.Store(listener)
	if h.node, err = Open(config); err != nil {
		listener.Close()
	}
	return err
}

func (h *testHost) start() {
	h.cluster.t.Helper()
	requireNoError(h.cluster.t, h.open())
}

// kill stops the node without a leadership transfer, and discards the state machine's unflushed state.
func (h *testHost) kill() {
	if h.node != nil {
		h.node.stop(ErrClosed)
		_ = h.node.Close()
		h.node = nil
	}
}

func (h *testHost) wipe() {
	h.kill()
	requireNoError(h.cluster.t, os.RemoveAll(h.dir))
}

func (h *testHost) waitForLog(text string) {
	h.cluster.t.Helper()
	waitUntil(h.cluster.t, h.address+" logs "+text, func() bool { return strings.Contains(h.logOutput.String(), text) })
}

func (h *testHost) waitForFatalError() error {
	h.cluster.t.Helper()
	waitUntil(h.cluster.t, h.address+" stops itself", func() bool { return len(h.fatalErrors) > 0 })
	return <-h.fatalErrors
}

// takeSnapshot makes the node take a snapshot of every applied entry.
func (h *testHost) takeSnapshot() {
	applied := h.node.Stats().AppliedIndex
	waitUntil(h.cluster.t, "a snapshot", func() bool { return h.node.TakeSnapshot() == nil && h.node.Stats().SnapshotIndex >= applied })
}

// listRunningHosts returns the hosts that are running and not partitioned.
func (c *testCluster) listRunningHosts() (hosts []*testHost) {
	for _, h := range c.hosts {
		if h.node != nil && h.node.ctx.Err() == nil && h != c.partitionedHost.Load() {
			hosts = append(hosts, h)
		}
	}
	return hosts
}

func (c *testCluster) waitForLeader() (leader *testHost, term *Term) {
	c.t.Helper()
	cancelledCtx, cancel := context.WithCancel(context.Background())
	cancel()
	waitUntil(c.t, "a leader", func() bool {
		for _, leader = range c.listRunningHosts() {
			if term, _ = leader.node.WaitForLeadership(cancelledCtx); term != nil {
				return true
			}
		}
		return false
	})
	return leader, term
}

func (c *testCluster) listFollowers() []*testHost {
	leader, _ := c.waitForLeader()
	return slices.DeleteFunc(c.listRunningHosts(), func(h *testHost) bool { return h == leader })
}

// commitEntry retries until entry is acknowledged, so an election can cause a duplicate.
func (c *testCluster) commitEntry(entry string) {
	c.t.Helper()
	waitUntil(c.t, "a commit", func() bool {
		_, term := c.waitForLeader()
		_, err := term.Propose([]byte(entry)).Wait(c.t.Context())
		return err == nil
	})
}

// removeMember retries until h is not a member. A leader rejects the removal while another member is slow
// to respond.
func (c *testCluster) removeMember(h *testHost, addressOrID string) {
	c.t.Helper()
	id := h.node.ID()
	waitUntil(c.t, "a removal", func() bool {
		leader, _ := c.waitForLeader()
		err := leader.node.RemoveMember(c.t.Context(), addressOrID)
		return err == nil || errors.Is(err, ErrNoSuchMember) && !slices.ContainsFunc(leader.node.listServers(), func(s server) bool { return s.ID == id })
	})
}

// commitUntilTrimmed commits entries of 16 KiB until every running node has trimmed its log past index.
func (c *testCluster) commitUntilTrimmed(index uint64) {
	c.t.Helper()
	waitUntil(c.t, "trimming", func() bool {
		c.commitEntry(string(newPaddedEntry("fill", 16<<10)))
		return !slices.ContainsFunc(c.listRunningHosts(), func(h *testHost) bool {
			firstIndex, _ := h.node.storage.log.getIndexRange()
			return firstIndex <= index
		})
	})
}

// waitForConvergence waits until all running nodes are voters with equal state, which must contain names. A
// node's Stats lag behind its state machine, so it also waits for those.
func (c *testCluster) waitForConvergence(names ...string) []string {
	c.t.Helper()
	var state []string
	waitUntil(c.t, "equal state on voters", func() bool {
		leader, _ := c.waitForLeader()
		state = leader.machine.listNames()
		return !slices.ContainsFunc(c.listRunningHosts(), func(h *testHost) bool {
			localServer := server{h.node.ID(), h.address, true}
			return !slices.Equal(h.machine.listNames(), state) || h.node.Stats().AppliedIndex < h.machine.GetAppliedIndex() ||
				!slices.Contains(h.node.listServers(), localServer) || !slices.Contains(leader.node.listServers(), localServer)
		})
	})
	for _, name := range names {
		if !slices.Contains(state, name) {
			c.t.Fatalf("%q was acknowledged and is lost", name)
		}
	}
	return state
}

// flipBit corrupts every occurrence of text in the file at path, in place.
func flipBit(t testing.TB, path, text string) {
	t.Helper()
	data := must(os.ReadFile(path))
	if !bytes.Contains(data, []byte(text)) {
		t.Fatalf("%s does not contain %q", path, text)
	}
	f := must(os.OpenFile(path, os.O_WRONLY, 0))
	defer f.Close()
	for i := bytes.Index(data, []byte(text)); i >= 0; i = bytes.Index(data, []byte(text)) {
		data[i] ^= 1
		must(f.WriteAt(data[i:i+1], int64(i)))
	}
}

// openStandalone opens a node without a listener, as `sluice run` does.
func openStandalone(t testing.TB, dir string, snapshotBytes int64) (*Node, *Term, *listMachine) {
	t.Helper()
	machine := openListMachine(filepath.Join(dir, "state"))
	n, err := Open(Config{Dir: dir, Machine: machine, SnapshotBytes: snapshotBytes})
	requireNoError(t, err)
	t.Cleanup(func() { n.Close() })
	return n, must(n.WaitForLeadership(t.Context())), machine
}

func tryOpenStandalone(dir string) error {
	n, err := Open(Config{Dir: dir, Machine: openListMachine(filepath.Join(dir, "state"))})
	if err == nil {
		n.Close()
	}
	return err
}

func proposeAndWait(t testing.TB, term *Term, entries ...[]byte) {
	t.Helper()
	_, err := term.Propose(entries...).Wait(t.Context())
	requireNoError(t, err)
}
