package client_test

import (
	"context"
	"io"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/coordinator"
	"github.com/sluice/sluice/internal/pki"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

type item struct {
	N       int    `json:"n"`
	Padding string `json:"pad,omitempty"`
}

func makeItems(count int, padding string) []item {
	items := make([]item, count)
	for i := range items {
		items[i] = item{i + 1, padding}
	}
	return items
}

// must panics on err, so that it can wrap a call expression.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readRows(t *testing.T, job *client.Job, opts ...client.ResultsOption) (rows []*pb.Record) {
	t.Helper()
	for record, err := range job.Results(t.Context(), append(opts, client.Partial())...) {
		requireNoError(t, err)
		rows = append(rows, record)
	}
	return rows
}

// assertItems fails unless job contains items 1 to count, in order.
func assertItems(t *testing.T, job *client.Job, count int) {
	t.Helper()
	rows := readRows(t, job)
	if len(rows) != count {
		t.Fatalf("the job has %d rows, expected %d", len(rows), count)
	}
	for i, row := range rows {
		var actual item
		requireNoError(t, client.DecodeJSON([]byte(row.Record), &actual))
		if actual.N != i+1 || row.Row != int64(i+1) {
			t.Fatalf("result %d is row %d with n = %d", i+1, row.Row, actual.N)
		}
	}
}

func startNode(t *testing.T, cfg coordinator.Config) *coordinator.Coordinator {
	cfg.Dir, cfg.Logger = t.TempDir(), slog.New(slog.DiscardHandler)
	node := must(coordinator.Start(cfg))
	t.Cleanup(func() { node.Close() })
	return node
}

func startListeningNode(t *testing.T) pki.URL {
	return must(pki.ParseURL(startNode(t, coordinator.Config{Listen: "127.0.0.1:0"}).URL()))
}

func connectClient(t *testing.T, url pki.URL) *client.Client {
	c := must(client.Connect(url.String()))
	t.Cleanup(func() { c.Close() })
	return c
}

var errResponseDropped = status.Error(codes.Unavailable, "injected fault: response dropped")

// A faultInjector intercepts the calls from a client to a real coordinator.
type faultInjector struct {
	// interceptUnary replaces a unary call, which it can make with invoke.
	interceptUnary func(ctx context.Context, method string, invoke func(context.Context) error) error
	// onReceive is called with each stream message before the client receives it. An error fails the stream.
	onReceive func(message any) error
}

func (f faultInjector) connectClient(t *testing.T) *client.Client {
	url := startListeningNode(t)
	authorize := func(ctx context.Context) context.Context {
		return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+url.Token)
	}
	conn := must(grpc.NewClient(url.Addresses[0],
		grpc.WithTransportCredentials(credentials.NewTLS(url.NewTLSConfig())),
		grpc.WithUnaryInterceptor(func(ctx context.Context, method string, request, response any, cc *grpc.ClientConn, next grpc.UnaryInvoker, opts ...grpc.CallOption) error {
			invoke := func(ctx context.Context) error { return next(authorize(ctx), method, request, response, cc, opts...) }
			if f.interceptUnary == nil {
				return invoke(ctx)
			}
			return f.interceptUnary(ctx, method, invoke)
		}),
		grpc.WithStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, next grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
			stream, err := next(authorize(ctx), desc, cc, method, opts...)
			return faultyStream{stream, f.onReceive}, err
		})))
	c := client.New(conn)
	t.Cleanup(func() { c.Close(); conn.Close() })
	return c
}

type faultyStream struct {
	grpc.ClientStream
	onReceive func(any) error
}

func (s faultyStream) RecvMsg(m any) error {
	if err := s.ClientStream.RecvMsg(m); err != nil || s.onReceive == nil {
		return err
	}
	return s.onReceive(m)
}

// newAlternatingFault returns a function that fails on its first call and on every second call after that.
func newAlternatingFault() func(any) error {
	var count atomic.Int64
	return func(any) error {
		if count.Add(1)%2 == 1 {
			return errResponseDropped
		}
		return nil
	}
}

// A proxy forwards TCP connections. stallConnections makes it discard the traffic of existing connections only.
type proxy struct {
	address    string
	generation atomic.Int64
}

func newProxy(t *testing.T, target string) *proxy {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	p := &proxy{address: listener.Addr().String()}
	var tasks sync.WaitGroup
	t.Cleanup(func() { listener.Close(); tasks.Wait() })
	tasks.Go(func() {
		for {
			clientConn, err := listener.Accept()
			if err != nil {
				return
			}
			serverConn, err := net.Dial("tcp", target)
			if err != nil {
				clientConn.Close()
				continue
			}
			generation := p.generation.Load()
			for destination, source := range map[net.Conn]net.Conn{clientConn: serverConn, serverConn: clientConn} {
				tasks.Go(func() {
					defer destination.Close()
					_, _ = io.Copy(stallingWriter{destination, p, generation}, source)
				})
			}
		}
	})
	return p
}

func (p *proxy) stallConnections() { p.generation.Add(1) }

type stallingWriter struct {
	destination io.Writer
	proxy       *proxy
	generation  int64
}

func (w stallingWriter) Write(data []byte) (int, error) {
	if w.proxy.generation.Load() != w.generation {
		return len(data), nil
	}
	return w.destination.Write(data)
}
