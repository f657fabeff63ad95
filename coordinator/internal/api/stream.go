package api

import (
	"context"
	"errors"
	"io"
	"sync"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"

	"github.com/sluice/sluice/coordinator/internal/leader"
)

// maxPendingRequests is how many of a stream's requests may lack a response before it is no longer read.
const maxPendingRequests = 4096

// A responseQueue is the only sender of a stream. Adding to it never blocks, so a
// client that does not read delays no other; its requests stop being read instead.
type responseQueue[Response any] struct {
	cancel          context.CancelCauseFunc
	pendingRequests *semaphore.Weighted
	ready           chan struct{}

	mu      sync.Mutex
	pending []pendingResponse[Response]
}

type pendingResponse[Response any] struct {
	// build returns the message, or nil to skip it.
	build            func() *Response
	completesRequest bool
}

// Respond sends the one response that each request must get.
func (q *responseQueue[Response]) Respond(response *Response) {
	q.enqueue(pendingResponse[Response]{func() *Response { return response }, true})
}

// respondLazily is Respond for a message that may be large. If others are already
// waiting, as for a client that does not read, it is built only when it can be sent.
func (q *responseQueue[Response]) respondLazily(build func() *Response) {
	const maxBuiltResponses = 16
	q.mu.Lock()
	pendingCount := len(q.pending)
	q.mu.Unlock()
	if pendingCount < maxBuiltResponses {
		q.Respond(build())
	} else {
		q.enqueue(pendingResponse[Response]{build, true})
	}
}

// Push sends an unrequested message, which is built only when it can be sent.
func (q *responseQueue[Response]) Push(build func() *Response) {
	q.enqueue(pendingResponse[Response]{build: build})
}

// Close ends the stream with an error, or cleanly with io.EOF.
func (q *responseQueue[Response]) Close(err error) { q.cancel(err) }

func (q *responseQueue[Response]) enqueue(response pendingResponse[Response]) {
	q.mu.Lock()
	q.pending = append(q.pending, response)
	q.mu.Unlock()
	select {
	case q.ready <- struct{}{}:
	default:
	}
}

func (q *responseQueue[Response]) runSendLoop(ctx context.Context, send func(*Response) error) error {
	for {
		select {
		case <-q.ready:
		case <-ctx.Done():
			return nil
		}
		q.mu.Lock()
		batch := q.pending
		q.pending = nil
		q.mu.Unlock()
		for _, pending := range batch {
			if response := pending.build(); response != nil {
				if err := send(response); err != nil {
					return err
				}
			}
			if pending.completesRequest {
				q.pendingRequests.Release(1)
			}
		}
	}
}

// serveStream passes a stream's requests to handle, in order, until it fails, the
// term ends, or the client has closed its side and received every response.
func serveStream[Request, Response any](term context.Context, startGoroutine func(func()), stream grpc.BidiStreamingServer[Request, Response],
	handle func(context.Context, *Request, *responseQueue[Response]) error,
) error {
	ctx, cancel := context.WithCancelCause(stream.Context())
	defer cancel(nil)
	defer context.AfterFunc(term, func() { cancel(leader.ErrOutcomeUnknown) })()
	responses := &responseQueue[Response]{cancel: cancel, pendingRequests: semaphore.NewWeighted(maxPendingRequests), ready: make(chan struct{}, 1)}
	// Send and Recv return only once this handler has, so the node waits for these goroutines instead.
	startGoroutine(func() { cancel(responses.runSendLoop(ctx, stream.Send)) })
	startGoroutine(func() {
		for {
			request, err := stream.Recv()
			if errors.Is(err, io.EOF) {
				_ = responses.pendingRequests.Acquire(ctx, maxPendingRequests) // fails only if the stream has ended
			}
			if err == nil {
				err = responses.pendingRequests.Acquire(ctx, 1)
			}
			if err == nil {
				err = handle(ctx, request, responses)
			}
			if err != nil {
				cancel(err)
				return
			}
		}
	})
	<-ctx.Done()
	if err := context.Cause(ctx); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}
