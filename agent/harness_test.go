package agent_test

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/coordinator/coordinatortest"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	statusDone   = pb.RecordStatus_RECORD_STATUS_DONE
	statusFailed = pb.RecordStatus_RECORD_STATUS_FAILED
)

type item struct {
	N int `json:"n"`
}

// must panics on err, so that it can wrap a call expression.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A fixture is a real coordinator with a queue named q.
type fixture struct {
	*testing.T
	client *client.Client
}

func newFixture(t *testing.T) fixture {
	t.Parallel()
	return fixture{t, coordinatortest.Start(t)}
}

// submitItems submits a job of items 1 to count, with a minimal retry backoff.
func (r fixture) submitItems(count int, opts ...client.SubmitOption) *client.Job {
	items := make([]item, count)
	for i := range items {
		items[i].N = i + 1
	}
	return must(client.SubmitSlice(r.Context(), r.client, "q", items, append(opts, client.Backoff(time.Millisecond))...))
}

// A backgroundAgent is an agent that runs in a goroutine.
type backgroundAgent struct {
	stop context.CancelFunc
	wait func() error
}

func (r fixture) startAgent(cfg agent.Config, h agent.Handler) backgroundAgent {
	cfg.Queue, cfg.Logger = "q", slog.New(slog.DiscardHandler)
	cfg.LeaseDuration = cmp.Or(cfg.LeaseDuration, time.Hour) // so that no lease expires on an overloaded machine
	ctx, stop := context.WithCancel(r.Context())
	result := make(chan error, 1)
	go func() { result <- agent.Run(ctx, r.client, cfg, h) }()
	wait := sync.OnceValue(func() error { return <-result })
	r.Cleanup(func() { _ = wait() })
	return backgroundAgent{stop, wait}
}

// runUntilIdle runs an agent until the queue is idle.
func (r fixture) runUntilIdle(slots int, h agent.Handler) {
	r.Helper()
	if err := r.startAgent(agent.Config{Slots: slots, UntilIdle: true}, h).wait(); err != nil {
		r.Fatal(err)
	}
}

func (r fixture) readRows(job *client.Job) (rows []*pb.Record) {
	for record, err := range job.Results(r.Context(), client.Partial()) {
		rows = append(rows, must(record, err))
	}
	return rows
}

// assertDoneOnFirstAttempt fails unless every row except excludedRows is done after one attempt.
func (r fixture) assertDoneOnFirstAttempt(job *client.Job, excludedRows ...int64) {
	r.Helper()
	for _, row := range r.readRows(job) {
		if !slices.Contains(excludedRows, row.Row) && (row.Status != statusDone || row.Attempts != 1) {
			r.Fatalf("row %d is %v", row.Row, row)
		}
	}
}

// waitUntil blocks until job's counts satisfy condition.
func (r fixture) waitUntil(job *client.Job, condition func(*pb.Counts) bool) {
	r.Helper()
	ticker := time.NewTicker(5 * time.Millisecond)
	defer ticker.Stop()
	for startedAt := time.Now(); ; <-ticker.C {
		status := must(job.Status(r.Context()))
		if condition(status.Counts) {
			return
		} else if time.Since(startedAt) > time.Minute {
			r.Fatalf("timeout: the job's counts are still %v: %s", status.Counts, status.ReasonDetail)
		}
	}
}

var noopHandler = agent.Each(func(context.Context, *agent.Record) agent.Outcome { return agent.Outcome{} })

// withInterceptors returns a fixture whose Work streams call onSend and onReceive, either of which may be nil.
// An error from either fails the stream.
func (r fixture) withInterceptors(onSend func(context.Context, *pb.Report) error, onReceive func(context.Context, *pb.WorkResponse) error) fixture {
	c := client.New(interceptingConn{r.client.Conn(), onSend, onReceive})
	r.Cleanup(func() { c.Close() })
	return fixture{r.T, c}
}

type interceptingConn struct {
	grpc.ClientConnInterface
	onSend    func(context.Context, *pb.Report) error
	onReceive func(context.Context, *pb.WorkResponse) error
}

func (t interceptingConn) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	ctx, cancel := context.WithCancel(ctx)
	stream, err := t.ClientConnInterface.NewStream(ctx, desc, method, opts...)
	return interceptedStream{stream, t, ctx, cancel}, err
}

type interceptedStream struct {
	grpc.ClientStream
	conn   interceptingConn
	ctx    context.Context
	cancel context.CancelFunc
}

func (s interceptedStream) SendMsg(m any) error {
	if request, ok := m.(*pb.WorkRequest); ok && s.conn.onSend != nil {
		if err := s.conn.onSend(s.ctx, request.GetReport()); err != nil {
			s.cancel()
			return err
		}
	}
	return s.ClientStream.SendMsg(m)
}

func (s interceptedStream) RecvMsg(m any) error {
	err := s.ClientStream.RecvMsg(m)
	if response, ok := m.(*pb.WorkResponse); ok && err == nil && s.conn.onReceive != nil {
		return s.conn.onReceive(s.ctx, response)
	}
	return err
}
