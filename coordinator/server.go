package coordinator

import (
	"context"
	"net"
	"runtime"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection"

	"github.com/sluice/sluice/coordinator/internal/api"
	"github.com/sluice/sluice/internal/protocol/rpc"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// streamWindowBytes is HTTP/2's flow-control window for each stream.
const streamWindowBytes = 1 << 20

func (c *Coordinator) serveGRPC() {
	c.server = grpc.NewServer(
		grpc.ForceServerCodecV2(rpc.Codec{}),
		grpc.StaticStreamWindowSize(streamWindowBytes),
		grpc.StaticConnWindowSize(16*streamWindowBytes),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 30 * time.Second, Timeout: 20 * time.Second}),
		grpc.NumStreamWorkers(uint32(4*runtime.GOMAXPROCS(0))),
		grpc.WaitForHandlers(true),
	)
	for _, service := range api.Services {
		c.server.RegisterService(c.newRoutedService(service), nil)
	}
	reflection.Register(c.server)
	c.health = health.NewServer()
	c.health.SetServingStatus("", grpc_health_v1.HealthCheckResponse_NOT_SERVING)
	grpc_health_v1.RegisterHealthServer(c.server, c.health)

	// Serve fails only when its listener closes, which is how the node stops.
	c.workers.Go(func() { _ = c.server.Serve(c.inProcessListener) })
	if c.config.Listen != "" {
		c.workers.Go(func() { _ = c.server.Serve(c.node.GetClientListener()) })
		c.workers.Go(c.reportHealth)
	}
}

// newRoutedService returns a service whose handlers run the current term's implementation, or forward to the leader.
func (c *Coordinator) newRoutedService(service *grpc.ServiceDesc) *grpc.ServiceDesc {
	routed := *service
	routed.Methods, routed.Streams = slices.Clone(service.Methods), slices.Clone(service.Streams)
	for i, method := range service.Methods {
		fullName := "/" + service.ServiceName + "/" + method.MethodName
		routed.Methods[i].Handler = func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
			if fullName == pb.ClusterService_GetLeader_FullMethodName {
				return c.getLeader(), nil
			}
			switch term, remote, err := c.findLeader(ctx); {
			case err != nil:
				return nil, err
			case remote != nil:
				return remote.forwardUnary(ctx, fullName, decode)
			default:
				return method.Handler(term.api.GetImplementation(service), ctx, decode, term.api.InterceptUnary)
			}
		}
	}
	for i, method := range service.Streams {
		fullName := "/" + service.ServiceName + "/" + method.StreamName
		routed.Streams[i].Handler = func(_ any, stream grpc.ServerStream) error {
			switch term, remote, err := c.findLeader(stream.Context()); {
			case err != nil:
				return err
			case remote != nil:
				return remote.forwardStream(stream, fullName)
			default:
				return term.api.InterceptStream(term.api.GetImplementation(service), stream, fullName, method.Handler)
			}
		}
	}
	return &routed
}

// getLeader needs neither a leader nor a token.
func (c *Coordinator) getLeader() *pb.GetLeaderResponse {
	address := c.node.Leader()
	return &pb.GetLeaderResponse{Leader: address, Self: address != "" && (address == c.config.Advertise || c.config.Listen == "")}
}

// reportHealth keeps the health service at SERVING while the node knows a leader.
func (c *Coordinator) reportHealth() {
	for {
		changed, status := c.node.LeaderChanged(), grpc_health_v1.HealthCheckResponse_NOT_SERVING
		if c.node.Leader() != "" {
			status = grpc_health_v1.HealthCheckResponse_SERVING
		}
		c.health.SetServingStatus("", status)
		select {
		case <-changed:
		case <-c.ctx.Done():
			return
		}
	}
}

// dialInProcess returns the in-process connection to this node's server that is pooled under name.
func (c *Coordinator) dialInProcess(name string) (*grpc.ClientConn, error) {
	return c.connections.connect("passthrough:///"+name,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return c.inProcessListener.DialContext(ctx) }))
}

// bearerConn adds a token, unless it is empty, to the calls of an in-process connection.
type bearerConn struct {
	conn  *grpc.ClientConn
	token string
}

func (b bearerConn) addToken(ctx context.Context) context.Context {
	if b.token == "" {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, rpc.AuthorizationHeader, "Bearer "+b.token)
}

func (b bearerConn) Invoke(ctx context.Context, method string, request, response any, options ...grpc.CallOption) error {
	return b.conn.Invoke(b.addToken(ctx), method, request, response, options...)
}

func (b bearerConn) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	return b.conn.NewStream(b.addToken(ctx), desc, method, options...)
}
