package client

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/sluice/sluice/internal/protocol/apierror"
	"github.com/sluice/sluice/internal/protocol/rpc"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// A router selects the node for a call.
type router interface {
	selectNode(ctx context.Context) (*node, error)
	// recordFailure records that n, or the leader that n forwards to, was unavailable.
	recordFailure(n *node)
	// recordForwarding records that n forwarded a call to the leader.
	recordForwarding(n *node)
	// hasEverConnected reports whether any coordinator has ever responded.
	hasEverConnected() bool
}

// A node is a connection to one address.
type node struct {
	address       string
	conn          grpc.ClientConnInterface
	inflightCount atomic.Int64
	isClosed      atomic.Bool // the client closed the connection
}

// staticRouter routes every call to the connection that was passed to New.
type staticRouter struct{ node *node }

func (r staticRouter) selectNode(context.Context) (*node, error) { return r.node, nil }
func (staticRouter) recordFailure(*node)                         {}
func (staticRouter) recordForwarding(*node)                      {}
func (staticRouter) hasEverConnected() bool                      { return true }

// retryingConn is the grpc.ClientConnInterface of the generated stubs. It adds routing and retries.
type retryingConn struct {
	tasks    *taskGroup
	router   router
	sessions sessionManager
}

// Invoke makes a unary call, and retries it until a leader responds.
func (c *retryingConn) Invoke(ctx context.Context, method string, request, response any, opts ...grpc.CallOption) error {
	if isIdempotent(method) {
		return c.retryCall(ctx, func() error { return c.invokeOnce(ctx, method, request, response, opts) })
	}
	return c.retryMutation(ctx, func(call *pb.Call) error {
		header, err := proto.Marshal(call)
		if err != nil {
			return err
		}
		return c.invokeOnce(metadata.AppendToOutgoingContext(ctx, rpc.CallHeader, string(header)), method, request, response, opts)
	})
}

// isIdempotent reports whether a method's idempotency_level allows a retry without a session.
func isIdempotent(method string) bool {
	name := strings.ReplaceAll(strings.TrimPrefix(method, "/"), "/", ".")
	descriptor, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(name))
	if err != nil {
		return false
	}
	options, _ := descriptor.Options().(*descriptorpb.MethodOptions)
	return options.GetIdempotencyLevel() != descriptorpb.MethodOptions_IDEMPOTENCY_UNKNOWN
}

func (c *retryingConn) invokeOnce(ctx context.Context, method string, request, response any, opts []grpc.CallOption) error {
	n, err := c.selectNode(ctx)
	if err != nil {
		return err
	}
	n.inflightCount.Add(1)
	defer n.inflightCount.Add(-1)
	var header metadata.MD
	err = n.conn.Invoke(ctx, method, request, response, append(slices.Clip(opts), grpc.Header(&header))...)
	if len(header[rpc.ForwardedHeader]) > 0 {
		c.router.recordForwarding(n)
	}
	return c.convertError(ctx, n, err)
}

// NewStream opens a stream once there is a leader. If the stream fails, the caller must reopen it and resend.
func (c *retryingConn) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (s grpc.ClientStream, err error) {
	err = c.retryCall(ctx, func() (err error) {
		s, err = singleAttemptConn{c}.NewStream(ctx, desc, method, opts...)
		return err
	})
	return s, err
}

// singleAttemptConn opens streams without retries, for callers that have their own retry loop.
type singleAttemptConn struct{ *retryingConn }

func (c singleAttemptConn) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	n, err := c.selectNode(ctx)
	if err != nil {
		return nil, err
	}
	n.inflightCount.Add(1)
	s, err := n.conn.NewStream(ctx, desc, method, opts...)
	if err != nil {
		n.inflightCount.Add(-1)
		return nil, c.convertError(ctx, n, err)
	}
	context.AfterFunc(s.Context(), func() { n.inflightCount.Add(-1) })
	return &clientStream{ClientStream: s, ctx: ctx, conn: c.retryingConn, node: n}, nil
}

func (c *retryingConn) selectNode(ctx context.Context) (*node, error) {
	if c.tasks.isClosed() {
		return nil, ErrClosed
	}
	return c.router.selectNode(ctx)
}

// convertError converts a gRPC error to the SDK's error types, and reports an unavailable node to the router.
func (c *retryingConn) convertError(ctx context.Context, n *node, err error) error {
	switch {
	case err == nil || errors.Is(err, io.EOF):
		return err
	case ctx.Err() != nil:
		return ctx.Err()
	case c.tasks.isClosed():
		return ErrClosed
	case status.Code(err) == codes.DeadlineExceeded: // the deadline can expire on the server first
		return context.DeadlineExceeded
	case status.Code(err) == codes.Canceled && n.isClosed.Load():
		err = status.Errorf(codes.Unavailable, "%s stopped responding", n.address)
	}
	err = apierror.FromStatus(err)
	if isRetryable(err) {
		c.router.recordFailure(n)
	}
	return err
}

// clientStream converts a stream's errors as invokeOnce converts those of unary calls.
type clientStream struct {
	grpc.ClientStream
	ctx           context.Context
	conn          *retryingConn
	node          *node
	hasReadHeader bool
}

func (s *clientStream) SendMsg(m any) error {
	return s.conn.convertError(s.ctx, s.node, s.ClientStream.SendMsg(m))
}

func (s *clientStream) RecvMsg(m any) error {
	err := s.ClientStream.RecvMsg(m)
	if err == nil && !s.hasReadHeader {
		s.hasReadHeader = true
		if header, _ := s.Header(); len(header[rpc.ForwardedHeader]) > 0 {
			s.conn.router.recordForwarding(s.node)
		}
	}
	return s.conn.convertError(s.ctx, s.node, err)
}
