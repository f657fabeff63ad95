package client

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// workMultiplexer multiplexes a client's lease calls on one Work stream, which has much less overhead
// on both sides than unary calls.
type workMultiplexer struct {
	conn     *retryingConn
	current  atomic.Pointer[workStream]
	openLock *semaphore.Weighted // a mutex whose acquisition can be cancelled
}

type workStream struct {
	stream    pb.LeaseService_WorkClient
	cancel    context.CancelFunc
	hasFailed atomic.Bool
	sendMu    sync.Mutex // also ensures that request IDs are sent in increasing order

	mu               sync.Mutex
	lastID           uint64
	pendingResponses map[uint64]chan *pb.WorkResponse // by request ID; each is closed if the stream fails
	err              error
}

// invoke sends one Lease, Renew or Release request, with retries.
func (w *workMultiplexer) invoke(ctx context.Context, request *pb.WorkRequest) (response *pb.WorkResponse, err error) {
	if size := proto.Size(request); size > maxMessageBytes {
		return nil, apierror.InvalidRequest.Errorf("the request is %d bytes, over the limit of 4 MiB; send fewer records per call", size)
	}
	err = w.conn.retryMutation(ctx, func(call *pb.Call) error {
		s, err := w.getStream(ctx)
		if err != nil {
			return err
		}
		request.Call = call
		if response, err = s.roundTrip(ctx, request); err != nil {
			return err
		}
		return apierror.FromProto(response.GetError())
	})
	return response, err
}

func (w *workMultiplexer) getStream(ctx context.Context) (*workStream, error) {
	if s := w.current.Load(); s != nil && !s.hasFailed.Load() {
		return s, ctx.Err()
	}
	if err := w.openLock.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer w.openLock.Release(1)
	if s := w.current.Load(); s != nil && !s.hasFailed.Load() {
		return s, nil
	}
	streamCtx, cancel := context.WithCancel(w.conn.tasks.ctx)
	stopCancellation := context.AfterFunc(ctx, cancel)
	stream, err := pb.NewLeaseServiceClient(singleAttemptConn{w.conn}).Work(streamCtx)
	if !stopCancellation() {
		err = ctx.Err()
	}
	s := &workStream{stream: stream, cancel: cancel, pendingResponses: map[uint64]chan *pb.WorkResponse{}}
	if w.conn.tasks.isClosed() || err == nil && !w.conn.tasks.startTask(func() { w.receiveResponses(s) }) {
		err = ErrClosed
	}
	if err != nil {
		cancel()
		return nil, err
	}
	w.current.Store(s)
	return s, nil
}

func (w *workMultiplexer) receiveResponses(s *workStream) {
	defer s.cancel()
	for {
		response, err := s.stream.Recv()
		switch {
		case w.conn.tasks.isClosed():
			err = ErrClosed
		case errors.Is(err, io.EOF):
			err = errStreamClosed
		}
		if err != nil {
			s.failPendingRequests(err)
			return
		}
		if responseChan := s.takePendingResponse(response.Id); responseChan != nil {
			responseChan <- response
		} else if id := response.GetLease().GetLease(); id != "" {
			w.conn.tasks.startTask(func() { w.handBackLease(id) })
		}
	}
}

// handBackLease releases a lease whose caller stopped waiting. If it expired instead, each of its records
// would use an attempt.
func (w *workMultiplexer) handBackLease(leaseID string) {
	release := &pb.ReleaseRequest{Lease: leaseID, Outcomes: []*pb.Outcome{{Action: HandBack}}}
	_, _ = w.invoke(w.conn.tasks.ctx, &pb.WorkRequest{Request: &pb.WorkRequest_Release{Release: release}})
}

func (s *workStream) roundTrip(ctx context.Context, request *pb.WorkRequest) (*pb.WorkResponse, error) {
	responseChan := make(chan *pb.WorkResponse, 1)
	s.sendRequest(request, responseChan)
	var response *pb.WorkResponse
	select {
	case response = <-responseChan:
	case <-ctx.Done():
		if s.takePendingResponse(request.Id) != nil {
			return nil, ctx.Err()
		}
		response = <-responseChan
	}
	if response == nil {
		return nil, s.err
	}
	return response, nil
}

func (s *workStream) sendRequest(request *pb.WorkRequest, responseChan chan *pb.WorkResponse) {
	s.sendMu.Lock()
	defer s.sendMu.Unlock()
	s.mu.Lock()
	s.lastID++
	request.Id = s.lastID
	if s.err != nil {
		close(responseChan)
	} else {
		s.pendingResponses[request.Id] = responseChan
	}
	s.mu.Unlock()
	_ = s.stream.Send(request) // a failure terminates the stream, and Recv returns its status
}

// takePendingResponse removes and returns the response channel of request id, or nil if there is none.
func (s *workStream) takePendingResponse(id uint64) chan *pb.WorkResponse {
	s.mu.Lock()
	defer s.mu.Unlock()
	responseChan := s.pendingResponses[id]
	delete(s.pendingResponses, id)
	return responseChan
}

func (s *workStream) failPendingRequests(err error) {
	if isRetryable(err) { // any in-flight call may have been committed
		err = apierror.OutcomeUnknown.Errorf("%v", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.err = err
	s.hasFailed.Store(true)
	for _, responseChan := range s.pendingResponses {
		close(responseChan)
	}
	clear(s.pendingResponses)
}
