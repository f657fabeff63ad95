package client

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	uploadWindowBytes = 16 << 20
	// minRequestBytes bounds the number of in-flight requests when their chunks are highly compressible.
	minRequestBytes = 64 << 10
)

var errStreamClosed = status.Error(codes.Unavailable, "the coordinator closed the stream")

// An uploadWindow pipelines an upload's requests, and retains each until it is acknowledged so that it can
// be resent after a failover. It needs no goroutine: acks are small enough to stay in the stream's
// receive buffer until the window is full.
type uploadWindow struct {
	conn            *retryingConn
	stream          pb.JobService_UploadClient
	cancel          context.CancelFunc
	unackedRequests []*pb.UploadRequest
	sentCount       int // the number of unackedRequests that were sent on the current stream
	unackedBytes    int
}

// sendRequest sends request, and blocks until the window has capacity for another.
func (w *uploadWindow) sendRequest(ctx context.Context, request *pb.UploadRequest) error {
	w.unackedRequests = append(w.unackedRequests, request)
	w.unackedBytes += getWindowBytes(request)
	return w.waitForAcks(ctx, uploadWindowBytes)
}

// flush blocks until every request is acknowledged.
func (w *uploadWindow) flush(ctx context.Context) error { return w.waitForAcks(ctx, 0) }

func getWindowBytes(request *pb.UploadRequest) int { return max(proto.Size(request), minRequestBytes) }

func (w *uploadWindow) waitForAcks(ctx context.Context, maxUnackedBytes int) error {
	if len(w.unackedRequests) == 0 {
		return nil
	}
	return w.conn.retryResumable(ctx, func() (bool, error) {
		initialBytes := w.unackedBytes
		err := w.sendAndReceive(ctx, maxUnackedBytes)
		if err != nil {
			w.closeStream()
		}
		if ctx.Err() != nil {
			err = ctx.Err()
		} else if w.conn.tasks.isClosed() {
			err = ErrClosed
		}
		return w.unackedBytes < initialBytes, err
	})
}

func (w *uploadWindow) sendAndReceive(ctx context.Context, maxUnackedBytes int) (err error) {
	// The stream outlives this call, so ctx can cancel it only until the call returns.
	streamCtx := w.conn.tasks.ctx
	if w.stream == nil {
		streamCtx, w.cancel = context.WithCancel(streamCtx)
	}
	defer context.AfterFunc(ctx, w.cancel)()
	if w.stream == nil {
		if w.stream, err = pb.NewJobServiceClient(singleAttemptConn{w.conn}).Upload(streamCtx); err != nil {
			return err
		}
	}
	for ; w.sentCount < len(w.unackedRequests); w.sentCount++ {
		if err := w.stream.Send(w.unackedRequests[w.sentCount]); errors.Is(err, io.EOF) {
			maxUnackedBytes = 0 // Recv returns the stream's status after the remaining acks
			break
		} else if err != nil {
			return err
		}
	}
	for w.unackedBytes > maxUnackedBytes {
		if _, err := w.stream.Recv(); errors.Is(err, io.EOF) {
			return errStreamClosed
		} else if err != nil {
			return err
		}
		w.unackedBytes -= getWindowBytes(w.unackedRequests[0])
		w.unackedRequests[0] = nil
		w.unackedRequests = w.unackedRequests[1:]
		w.sentCount--
	}
	return nil
}

func (w *uploadWindow) closeStream() {
	if w.cancel != nil {
		w.cancel()
	}
	w.stream, w.sentCount = nil, 0
}
