package agent

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/protocol/apierror"
	"github.com/sluice/sluice/internal/protocol/backoff"
	"github.com/sluice/sluice/internal/protocol/chunk"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	initialReconnectDelay = 10 * time.Millisecond
	maxReconnectDelay     = 500 * time.Millisecond
	// reconnectWarningRetryCount is the retry at which a failure to connect is logged, after about 0.25 s.
	reconnectWarningRetryCount = 5
)

// maintainStream keeps a Work stream open, reconnecting with backoff, until ctx is done or the cluster rejects the agent.
func (a *agent) maintainStream(ctx context.Context) {
	hasConnected, delays := false, backoff.Exponential{Initial: initialReconnectDelay, Max: maxReconnectDelay}
	for {
		hasResponse, err := a.runStream(ctx, hasConnected)
		if ctx.Err() != nil {
			return
		}
		// If no coordinator has ever responded, the address is probably wrong. A loss of quorum is retried indefinitely.
		isAddressSuspect := !hasConnected && errors.Is(err, client.ErrUnreachable) && !errors.Is(err, client.ErrNoLeader)
		if isTerminalError(err) || isAddressSuspect {
			a.mu.Lock()
			a.stream.isClosed = true
			a.mu.Unlock()
			a.shutDown(0, err)
			return
		}
		if hasResponse {
			hasConnected = true
			delays.Reset()
			a.Logger.Warn("disconnected from the coordinator; reconnecting", "cause", status.Convert(err).Message())
		} else if errors.Is(err, client.ErrUnreachable) || delays.RetryCount() == reconnectWarningRetryCount {
			a.Logger.Warn("still waiting for the cluster", "cause", status.Convert(err).Message())
		}
		if !backoff.Sleep(ctx, delays.NextDelay()) {
			return
		}
	}
}

// isTerminalError reports whether a new stream would fail with the same error.
func isTerminalError(err error) bool {
	switch status.Code(err) {
	case codes.InvalidArgument, codes.Unauthenticated, codes.PermissionDenied, codes.Unimplemented:
		return true
	default:
		return errors.Is(err, client.ErrClosed)
	}
}

// runStream runs one Work stream until it fails, and reports whether it received any response.
func (a *agent) runStream(ctx context.Context, isReconnect bool) (hasResponse bool, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stream, err := a.client.Leases().Work(ctx)
	if err != nil {
		return false, err
	}
	a.mu.Lock()
	a.stream.cancel = cancel
	a.mu.Unlock()

	var sender sync.WaitGroup
	sender.Go(func() { a.sendReports(ctx, stream) })
	cancel(a.receiveResponses(stream, isReconnect))
	sender.Wait()

	a.mu.Lock()
	defer a.mu.Unlock()
	hasResponse = a.stream.hasResponse
	a.resetStream()
	return hasResponse, context.Cause(ctx)
}

func (a *agent) sendReports(ctx context.Context, stream pb.LeaseService_WorkClient) {
	ticker := time.NewTicker(a.getRenewInterval() / 2)
	defer ticker.Stop()
	var results chunk.Builder
	for {
		if request, outcomes := a.buildReport(); request != nil {
			request.GetReport().Releases = encodeReleases(outcomes, &results)
			if stream.Send(request) != nil {
				return // the stream has failed, and Recv returns its status
			}
			continue
		}
		select {
		case <-a.senderWakeup:
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

func (a *agent) receiveResponses(stream pb.LeaseService_WorkClient, isReconnect bool) error {
	var decoder grantDecoder
	for {
		response, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return errors.New("the coordinator closed the stream")
		} else if err != nil {
			return err
		}
		if err := apierror.FromProto(response.GetError()); err != nil {
			return err
		}
		if isReconnect {
			isReconnect = false
			a.Logger.Info("reconnected")
		}
		if err := a.handleResponse(response, &decoder); err != nil {
			return err
		}
	}
}

func (a *agent) handleResponse(response *pb.WorkResponse, decoder *grantDecoder) (err error) {
	arrivedAt := time.Now()
	var parts []*leasePart
	var totalBytes int
	if grant := response.GetGrant(); grant != nil {
		if parts, totalBytes, err = decoder.decodeGrant(grant, a.client.Leased(grant.Lease)); err != nil {
			return err
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.stream.lastResponseAt, a.stream.hasResponse, a.wasAccepted = arrivedAt, true, true
	switch r := response.Response.(type) {
	case *pb.WorkResponse_Grant:
		a.handleGrant(r.Grant, response.Id, parts, totalBytes, arrivedAt)
	case *pb.WorkResponse_Notice:
		a.handleNotice(r.Notice)
	case *pb.WorkResponse_Receipt:
		if len(a.stream.inflightReports) == 0 {
			return errors.New("the coordinator sent a receipt, but no report is in flight")
		}
		a.handleReceipt(r.Receipt)
	}
	return nil
}
