package coordinator

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/sluice/sluice/coordinator/internal/leader"
	"github.com/sluice/sluice/internal/protocol/apierror"
	"github.com/sluice/sluice/internal/protocol/rpc"
)

// leaderWaitTimeout is how long a call waits for a leader.
const leaderWaitTimeout = 3 * time.Second

// findLeader returns this node's term, or else a connection to the leader.
func (c *Coordinator) findLeader(ctx context.Context) (*term, *remoteLeader, error) {
	if current, _ := c.currentTerm.get(); current != nil {
		return current, nil, nil
	}
	canForward := len(metadata.ValueFromIncomingContext(ctx, rpc.ForwardedHeader)) == 0
	timeout := time.NewTimer(leaderWaitTimeout)
	defer timeout.Stop()
	for {
		leaderChanged := c.node.LeaderChanged()
		current, termChanged := c.currentTerm.get()
		if current != nil {
			return current, nil, nil
		}
		var redial <-chan time.Time
		if address := c.node.Leader(); address != "" && address != c.config.Advertise && c.config.Listen != "" {
			if !canForward {
				return nil, nil, leader.ErrNoLeader
			}
			// Wait for a ready connection: only a call that was never sent is known to have had no effect.
			if conn := c.getReadyConn(address); conn != nil {
				return nil, &remoteLeader{conn, leaderChanged, &c.workers}, nil
			}
			redial = time.After(5 * time.Millisecond)
		}
		select {
		case <-leaderChanged:
		case <-termChanged:
		case <-redial:
		case <-timeout.C:
			return nil, nil, leader.ErrNoLeader
		case <-ctx.Done():
			return nil, nil, leader.ErrNoLeader
		}
	}
}

// getReadyConn returns a connection to another node if it is ready, and otherwise starts connecting.
func (c *Coordinator) getReadyConn(address string) *grpc.ClientConn {
	transportCredentials := insecure.NewCredentials()
	if !c.config.Insecure {
		transportCredentials = credentials.NewTLS(c.url.NewTLSConfig())
	}
	conn, err := c.connections.connect("passthrough:///"+address, grpc.WithTransportCredentials(transportCredentials))
	if err != nil {
		return nil
	}
	if conn.Connect(); conn.GetState() != connectivity.Ready {
		return nil
	}
	return conn
}

// connectionPool keeps one connection for each target.
type connectionPool struct {
	mu       sync.Mutex
	conns    map[string]*grpc.ClientConn
	isClosed bool
}

func (p *connectionPool) connect(target string, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.isClosed {
		return nil, errClosed
	}
	if conn := p.conns[target]; conn != nil {
		return conn, nil
	}
	conn, err := grpc.NewClient(target, append(options,
		grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(rpc.Codec{})),
		grpc.WithStaticStreamWindowSize(streamWindowBytes),
		grpc.WithStaticConnWindowSize(16*streamWindowBytes),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 2, Jitter: 0.2, MaxDelay: time.Second},
			MinConnectTimeout: leaderWaitTimeout,
		}))...)
	if err != nil {
		return nil, err
	}
	if p.conns == nil {
		p.conns = map[string]*grpc.ClientConn{}
	}
	p.conns[target] = conn
	return conn, nil
}

func (p *connectionPool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.isClosed = true
	for _, conn := range p.conns {
		conn.Close()
	}
}

// A remoteLeader is a follower's proxy for the leader. A call is forwarded once, with the caller's token,
// and never retried. Its messages are not parsed: an Empty retains all of their fields as unknown fields.
type remoteLeader struct {
	conn          *grpc.ClientConn
	leaderChanged <-chan struct{}
	workers       *sync.WaitGroup
}

// newForwardContext returns the context for a forwarded call. It is cancelled when the leader changes.
func (r *remoteLeader) newForwardContext(ctx context.Context) (context.Context, context.CancelFunc) {
	headers := metadata.Pairs(rpc.ForwardedHeader, "1")
	_ = grpc.SetHeader(ctx, headers.Copy()) // fails only once the call has ended
	for _, name := range []string{rpc.AuthorizationHeader, rpc.CallHeader} {
		headers.Append(name, metadata.ValueFromIncomingContext(ctx, name)...)
	}
	ctx, cancel := context.WithCancel(metadata.NewOutgoingContext(ctx, headers))
	r.workers.Go(func() {
		select {
		case <-r.leaderChanged:
			cancel()
		case <-ctx.Done():
		}
	})
	return ctx, cancel
}

func (r *remoteLeader) forwardUnary(ctx context.Context, method string, decode func(any) error) (any, error) {
	request, response := new(emptypb.Empty), new(emptypb.Empty)
	if err := decode(request); err != nil {
		return nil, err
	}
	ctx, cancel := r.newForwardContext(ctx)
	defer cancel()
	return response, convertForwardError(r.conn.Invoke(ctx, method, request, response))
}

func (r *remoteLeader) forwardStream(downstream grpc.ServerStream, method string) error {
	ctx, cancel := r.newForwardContext(downstream.Context())
	defer cancel()
	upstream, err := r.conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	if err != nil {
		return convertForwardError(err)
	}
	r.workers.Go(func() {
		// Half-close only after the caller's EOF, or a partial submission would commit.
		if receiveErr := copyMessages(downstream, upstream); errors.Is(receiveErr, io.EOF) {
			_ = upstream.CloseSend()
		} else if receiveErr != nil {
			cancel()
		}
	})
	if err := copyMessages(upstream, downstream); !errors.Is(err, io.EOF) {
		return convertForwardError(err)
	}
	return nil
}

type messageStream interface {
	SendMsg(any) error
	RecvMsg(any) error
}

// copyMessages copies messages from source to destination, and returns the first receive error. It returns
// nil after a send error, because the opposite direction then receives the cause.
func copyMessages(source, destination messageStream) error {
	for isSent := true; isSent; {
		message := new(emptypb.Empty)
		if err := source.RecvMsg(message); err != nil {
			return err
		}
		isSent = destination.SendMsg(message) == nil
	}
	return nil
}

// convertForwardError returns the leader's errors unchanged, and converts a lost connection to
// ErrOutcomeUnknown.
func convertForwardError(err error) error {
	var reason apierror.Reason
	if code := status.Code(err); !errors.As(apierror.FromStatus(err), &reason) && (code == codes.Unavailable || code == codes.Canceled) {
		return leader.ErrOutcomeUnknown
	}
	return err
}
