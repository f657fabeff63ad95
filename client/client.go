// Package client is Sluice's Go SDK. It submits jobs, adds and leases records, and reads results.
// It discovers the leader, and retries calls idempotently across failovers.
package client

import (
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"

	"github.com/sluice/sluice/internal/pki"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// maxMessageBytes bounds a request, with 64 KiB of headroom under gRPC's limit of 4 MiB.
const maxMessageBytes = 4<<20 - 64<<10

// A Client is a connection to a cluster. It is safe for concurrent use; share one.
type Client struct {
	conn       *retryingConn
	addBatcher addBatcher
	workMux    workMultiplexer
}

// Connect returns a client for a cluster URL, such as the content of a coordinator's admin.url. It dials on
// the first call. A call is retried during an election, and fails with ErrUnreachable after about 30 s
// without a leader, or after 3 s if no coordinator has ever responded.
func Connect(url string) (*Client, error) {
	clusterURL, err := pki.ParseURL(url)
	if err != nil {
		return nil, err
	}
	tasks := newTaskGroup()
	return newClient(tasks, newLeaderRouter(tasks, clusterURL)), nil
}

// New returns a client that uses conn. The caller remains responsible for closing conn.
func New(conn grpc.ClientConnInterface) *Client {
	return newClient(newTaskGroup(), staticRouter{&node{conn: conn}})
}

func newClient(tasks *taskGroup, router router) *Client {
	conn := &retryingConn{tasks: tasks, router: router, sessions: sessionManager{openLock: semaphore.NewWeighted(1)}}
	return &Client{
		conn:       conn,
		addBatcher: addBatcher{conn: conn, pendingBatches: map[batchKey][]*addBatch{}},
		workMux:    workMultiplexer{conn: conn, openLock: semaphore.NewWeighted(1)},
	}
}

// Close closes the client's connections. Later calls fail with ErrClosed.
func (c *Client) Close() error {
	c.conn.tasks.close()
	return nil
}

// Conn returns the connection that the generated stubs use. Unary calls are retried idempotently.
// Streams are routed to the leader, and fail with codes.Unavailable when the leader changes.
func (c *Client) Conn() grpc.ClientConnInterface { return c.conn }

// Jobs returns the job service's stub, which uses [Client.Conn].
func (c *Client) Jobs() pb.JobServiceClient { return pb.NewJobServiceClient(c.conn) }

// Queues returns the queue service's stub, which uses [Client.Conn].
func (c *Client) Queues() pb.QueueServiceClient {
	return queueClient{pb.NewQueueServiceClient(c.conn), c.Cluster()}
}

// Records returns the record service's stub, which uses [Client.Conn].
func (c *Client) Records() pb.RecordServiceClient { return pb.NewRecordServiceClient(c.conn) }

// Leases returns the lease service's stub, which uses [Client.Conn].
func (c *Client) Leases() pb.LeaseServiceClient { return pb.NewLeaseServiceClient(c.conn) }

// Cluster returns the cluster service's stub, which uses [Client.Conn].
func (c *Client) Cluster() pb.ClusterServiceClient { return pb.NewClusterServiceClient(c.conn) }

// Flows returns the flow service's stub, which uses [Client.Conn].
func (c *Client) Flows() pb.FlowServiceClient { return pb.NewFlowServiceClient(c.conn) }

// Tokens returns the token service's stub, which uses [Client.Conn].
func (c *Client) Tokens() pb.TokenServiceClient { return pb.NewTokenServiceClient(c.conn) }
