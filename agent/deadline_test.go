package agent_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/client"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// An agent that measured the lease duration from the grant's arrival would fail this test.
func TestDelayedGrantStopsBeforeNextLease(t *testing.T) {
	const leaseDuration = 3 * time.Second
	r := newFixture(t)
	r.submitItems(1)
	var isPartitioned, hasNextHolder atomic.Bool
	var handlerCtx atomic.Pointer[context.Context]
	granted, partitionHealed := make(chan struct{}), make(chan struct{})
	r.withInterceptors(func(context.Context, *pb.Report) error {
		if isPartitioned.Load() {
			<-partitionHealed
		}
		return nil
	}, func(_ context.Context, response *pb.WorkResponse) error {
		if isPartitioned.Load() {
			<-partitionHealed
		} else if response.GetGrant() != nil {
			isPartitioned.Store(true)
			close(granted)
			<-time.After(leaseDuration / 2)
		}
		return nil
	}).startAgent(agent.Config{Slots: 1, LeaseDuration: leaseDuration}, agent.Each(func(ctx context.Context, _ *agent.Record) agent.Outcome {
		if handlerCtx.Store(&ctx); hasNextHolder.Load() {
			t.Error("the handler started after the next holder")
		}
		<-ctx.Done()
		return agent.Outcome{Err: ctx.Err()}
	}))
	defer close(partitionHealed)

	<-granted
	nextLease := must(r.client.Lease(t.Context(), "q", client.For(time.Hour), client.Wait(time.Minute)))
	hasNextHolder.Store(true)
	if nextLease == nil {
		t.Fatal("the lease did not expire")
	}
	if ctx := handlerCtx.Load(); ctx != nil && (*ctx).Err() == nil {
		t.Error("the handler is still running after the record was leased again")
	}
}

// TestLateGrantDoesNotStart verifies that the agent enforces the deadline.
func TestGrantUnderRateOrWindowHasStartDeadline(t *testing.T) {
	formatTimeOfDay := func(offset time.Duration) string { return time.Now().Add(offset).UTC().Format("15:04") }
	for name, testCase := range map[string]struct {
		limit                    client.SubmitOption
		minExpected, maxExpected time.Duration
	}{
		"a rate":   {client.Rate(1, time.Second), 1, 250 * time.Millisecond},
		"a window": {client.Window(formatTimeOfDay(-time.Hour) + "-" + formatTimeOfDay(2*time.Hour) + " UTC"), time.Hour, 2 * time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t)
			job := r.submitItems(1, testCase.limit)
			r.withInterceptors(nil, func(_ context.Context, response *pb.WorkResponse) error {
				if grant := response.GetGrant(); grant != nil {
					if startWithin := grant.StartWithin.AsDuration(); startWithin < testCase.minExpected || startWithin > testCase.maxExpected {
						t.Errorf("start_within is %v, expected %v to %v", startWithin, testCase.minExpected, testCase.maxExpected)
					}
				}
				return nil
			}).runUntilIdle(1, noopHandler)
			r.assertDoneOnFirstAttempt(job)
		})
	}
}
