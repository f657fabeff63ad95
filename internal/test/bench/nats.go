package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/test/localcluster"
)

const (
	natsSubject = "work" // also names the stream and its consumer
	natsTimeout = 30 * time.Second
)

// A natsCluster is three nats-server processes with a stream on disk on all
// three. Unlike Sluice, it runs without TLS or tokens.
type natsCluster struct {
	dir       string
	addresses []string // of the servers n0, n1 and n2
	servers   []*localcluster.Process
	conns     []*nats.Conn

	js     jetstream.JetStream // connected directly to the stream's leader
	stream jetstream.Stream
}

func formatNATSName(syncAlways bool) string {
	if syncAlways {
		return "NATS JetStream, 3 replicas, sync always"
	}
	return "NATS JetStream, 3 replicas, default sync"
}

func (b *bench) startNATS(ctx context.Context, syncAlways bool) (*natsCluster, error) {
	dir, err := os.MkdirTemp(b.runDirectory, "nats")
	if err != nil {
		return nil, err
	}
	c := &natsCluster{dir: dir}
	if err := c.start(ctx, syncAlways); err != nil {
		c.close()
		return nil, fmt.Errorf("starting NATS: %w", err)
	}
	return c, nil
}

func (c *natsCluster) start(ctx context.Context, syncAlways bool) error {
	addresses, err := localcluster.FreeAddresses(6)
	if err != nil {
		return err
	}
	c.addresses = addresses[:3]
	routes := addresses[3:]
	syncSetting := ""
	if syncAlways {
		syncSetting = "sync_interval: always"
	}
	for i, address := range c.addresses {
		path := filepath.Join(c.dir, fmt.Sprint("nats", i+1))
		config := fmt.Sprintf(`
			server_name: "n%d"
			listen: %q
			jetstream { store_dir: %q, %s }
			cluster { name: bench, listen: %q, routes: ["nats://%s"] }`,
			i, address, path, syncSetting, routes[i], strings.Join(routes, `", "nats://`))
		if err := os.WriteFile(path+".conf", []byte(config), 0o600); err != nil {
			return err
		}
		server, err := localcluster.Spawn(exec.Command("nats-server", "-c", path+".conf"), path+".log")
		if err != nil {
			return err
		}
		c.servers = append(c.servers, server)
	}
	ctx, cancel := context.WithTimeout(ctx, natsTimeout)
	defer cancel()
	if err := c.servers[0].WaitUntil(ctx, func() (err error) { c.js, err = c.connect("n0"); return err }); err != nil {
		return err
	}
	if err := c.servers[0].WaitUntil(ctx, func() error { return c.createStream(ctx) }); err != nil {
		return err
	}
	c.js, err = c.connect(c.stream.CachedInfo().Cluster.Leader)
	return err
}

// createStream uses the default retention policy. Work-queue retention deletes each message on acknowledgement, which
// is slower.
func (c *natsCluster) createStream(ctx context.Context) (err error) {
	// A request sent before the servers have a leader never gets a response.
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	c.stream, err = c.js.CreateStream(ctx, jetstream.StreamConfig{
		Name: natsSubject, Storage: jetstream.FileStorage, Replicas: 3,
		AllowAtomicPublish: true, AllowBatchPublish: true,
	})
	if err == nil && c.stream.CachedInfo().Cluster.Leader == "" {
		return errors.New("the stream has no leader")
	}
	return err
}

func (c *natsCluster) connect(server string) (jetstream.JetStream, error) {
	var i int
	if _, err := fmt.Sscanf(server, "n%d", &i); err != nil {
		return nil, fmt.Errorf("invalid NATS server name %q: %w", server, err)
	}
	conn, err := nats.Connect(c.addresses[i], nats.NoReconnect())
	if err != nil {
		return nil, err
	}
	c.conns = append(c.conns, conn)
	return jetstream.New(conn, jetstream.WithDefaultTimeout(natsTimeout), jetstream.WithPublishAsyncMaxPending(1<<20))
}

// createConsumer creates a replicated consumer with explicit acknowledgements, and connects directly to its leader.
func (c *natsCluster) createConsumer(ctx context.Context) (jetstream.Consumer, error) {
	consumer, err := c.js.CreateConsumer(ctx, natsSubject, jetstream.ConsumerConfig{
		Durable: natsSubject, AckPolicy: jetstream.AckExplicitPolicy, MaxAckPending: -1, AckWait: runTimeout,
	})
	if err != nil {
		return nil, err
	}
	js, err := c.connect(consumer.CachedInfo().Cluster.Leader)
	if err != nil {
		return nil, err
	}
	return js.Consumer(ctx, natsSubject, natsSubject)
}

func (c *natsCluster) checkMessageCount(ctx context.Context, recordCount int) error {
	info, err := c.stream.Info(ctx)
	if err != nil {
		return err
	}
	return checkCount("messages in NATS", info.State.Msgs, recordCount)
}

func (c *natsCluster) close() {
	for _, conn := range c.conns {
		conn.Close()
	}
	for _, server := range c.servers {
		server.Kill()
	}
	_ = os.RemoveAll(c.dir) // retried when runDirectory is removed
}
