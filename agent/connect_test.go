package agent_test

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// failingConn rejects every stream with err.
type failingConn struct {
	grpc.ClientConnInterface
	err error
}

func (testCase failingConn) NewStream(context.Context, *grpc.StreamDesc, string, ...grpc.CallOption) (grpc.ClientStream, error) {
	return nil, testCase.err
}

func TestNewAgentWaitsForMajorityButNotForWrongAddress(t *testing.T) {
	for name, testCase := range map[string]struct{ streamErr, expectedErr error }{
		"no majority":   {apierror.NoLeader.Errorf("no leader"), nil},
		"wrong address": {status.Error(codes.Unavailable, "connection refused"), client.ErrUnreachable},
	} {
		synctest.Test(t, func(t *testing.T) {
			sdk := client.New(failingConn{err: testCase.streamErr})
			defer sdk.Close()
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
			defer cancel()
			err := agent.Run(ctx, sdk, agent.Config{Queue: "q", Logger: slog.New(slog.DiscardHandler)}, noopHandler)
			if !errors.Is(err, testCase.expectedErr) {
				t.Errorf("%s: Run returned %v, expected %v", name, err, testCase.expectedErr)
			}
		})
	}
}

func TestAcceptedFilterSurvivesReconnect(t *testing.T) {
	r := newFixture(t)
	connected := make(chan struct{})
	var firstStream atomic.Value // context.Context
	var breakFirstStream atomic.Bool
	var hasSecondStream atomic.Bool
	reconnected := make(chan struct{})
	a := r.withInterceptors(nil, func(ctx context.Context, _ *pb.WorkResponse) error {
		switch {
		case firstStream.CompareAndSwap(nil, ctx):
			close(connected)
		case firstStream.Load() != ctx:
			if !hasSecondStream.Swap(true) {
				close(reconnected)
			}
		case breakFirstStream.Load():
			return errors.New("injected fault")
		}
		return nil
	}).startAgent(agent.Config{Where: "gpu == true"}, noopHandler)
	<-connected
	must(r.client.Add(t.Context(), "q", map[string]bool{"cpu": true}))
	breakFirstStream.Store(true)

	exited := make(chan error, 1)
	go func() { exited <- a.wait() }()
	select {
	case err := <-exited:
		t.Fatalf("the agent exited with %v", err)
	case <-reconnected:
	}
	if err := r.startAgent(agent.Config{Where: "gpu == true"}, noopHandler).wait(); !errors.Is(err, client.ErrInvalidFormula) {
		t.Errorf("a new agent with that filter returned %v, expected ErrInvalidFormula", err)
	}
	job := must(client.SubmitSlice(t.Context(), r.client, "q", []map[string]bool{{"gpu": true}}))
	r.waitUntil(job, func(testCase *pb.Counts) bool { return testCase.Done == 1 })
}
