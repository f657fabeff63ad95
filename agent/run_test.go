package agent_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/client"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// A rowBlocker provides a handler that blocks on one row until it is unblocked or cancelled.
type rowBlocker struct {
	row          int64
	entered      chan struct{}
	unblock      chan struct{}
	cancelCauses chan error
}

func newRowBlocker(row int64) rowBlocker {
	return rowBlocker{row, make(chan struct{}, 100), make(chan struct{}), make(chan error, 100)}
}

func (b rowBlocker) newHandler() agent.Handler {
	return agent.Each(func(ctx context.Context, record *agent.Record) agent.Outcome {
		if record.Row() == b.row {
			b.entered <- struct{}{}
			select {
			case <-b.unblock:
			case <-ctx.Done():
				b.cancelCauses <- context.Cause(ctx)
			}
		}
		return agent.Outcome{Err: ctx.Err()}
	})
}

func TestSlowRecordDoesNotBlockOthers(t *testing.T) {
	r := newFixture(t)
	job, b := r.submitItems(3000), newRowBlocker(1500)
	r.startAgent(agent.Config{Slots: 2}, b.newHandler())
	r.waitUntil(job, func(c *pb.Counts) bool { return c.Done == 2999 })
	close(b.unblock)
	must(job.Wait(t.Context()))
	r.assertDoneOnFirstAttempt(job)
}

func TestStalledAgentHandsBackPrefetchedRecords(t *testing.T) {
	r := newFixture(t)
	job, b := r.submitItems(3000), newRowBlocker(1500)
	r.startAgent(agent.Config{Slots: 1}, b.newHandler())
	<-b.entered
	r.waitUntil(job, func(c *pb.Counts) bool { return c.Leased == 1 })
	r.startAgent(agent.Config{Slots: 1}, noopHandler)
	// If the blocked record's lease were lost, the second agent would complete it, and the count would exceed 2,999.
	r.waitUntil(job, func(c *pb.Counts) bool { return c.Done >= 2999 })
	if len(b.cancelCauses) > 0 {
		t.Fatalf("the blocked handler was cancelled: %v", <-b.cancelCauses)
	}
	close(b.unblock)
	must(job.Wait(t.Context()))
	r.assertDoneOnFirstAttempt(job)
}

func TestEverySlotIsUsed(t *testing.T) {
	r := newFixture(t)
	const slotCount = 50
	job := r.submitItems(slotCount)
	var barrier sync.WaitGroup
	barrier.Add(slotCount)
	r.runUntilIdle(slotCount, agent.Each(func(context.Context, *agent.Record) agent.Outcome {
		barrier.Done()
		barrier.Wait()
		return agent.Outcome{}
	}))
	r.assertDoneOnFirstAttempt(job)
}

func TestShutdownCostsNoAttempt(t *testing.T) {
	r := newFixture(t)
	job := r.submitItems(2000, client.Attempts(1))
	for _, grace := range []time.Duration{-1, time.Millisecond, time.Hour} {
		b, force := newRowBlocker(1000), make(chan struct{})
		a := r.startAgent(agent.Config{Slots: 2, Grace: grace, Force: force}, b.newHandler())
		<-b.entered
		if a.stop(); grace == time.Hour {
			close(force)
		}
		if err := a.wait(); err != nil && grace != time.Hour { // a forced exit may not wait for its receipt
			t.Fatal(err)
		}
		r.waitUntil(job, func(c *pb.Counts) bool { return c.Leased == 0 })
	}
	r.runUntilIdle(2, noopHandler)
	r.assertDoneOnFirstAttempt(job)
}

func TestShutdownLetsRunningHandlersFinish(t *testing.T) {
	r := newFixture(t)
	job, b := r.submitItems(1), newRowBlocker(1)
	a := r.withInterceptors(func(_ context.Context, report *pb.Report) error {
		if report.Want == 0 && len(report.Releases) == 0 {
			select {
			case b.unblock <- struct{}{}:
			default:
			}
		}
		return nil
	}, nil).startAgent(agent.Config{Slots: 1, Grace: time.Hour}, b.newHandler())
	<-b.entered
	a.stop()
	if err := a.wait(); err != nil {
		t.Fatal(err)
	}
	r.assertDoneOnFirstAttempt(job)
}

func TestCancelStopsHandlers(t *testing.T) {
	r := newFixture(t)
	job, b := r.submitItems(1), newRowBlocker(1)
	r.startAgent(agent.Config{Slots: 1}, b.newHandler())
	<-b.entered
	must(r.client.Jobs().CancelJob(t.Context(), &pb.CancelJobRequest{Id: job.ID}))
	if err := <-b.cancelCauses; !errors.Is(err, client.ErrLeaseEnded) {
		t.Errorf("the handler was cancelled by %v", err)
	}
}

func TestHoldPreventsFurtherStarts(t *testing.T) {
	r := newFixture(t)
	job := r.submitItems(3000)
	var isOnHold atomic.Bool
	a := r.startAgent(agent.Config{Slots: 1}, agent.Each(func(_ context.Context, record *agent.Record) agent.Outcome {
		if isOnHold.Load() {
			t.Errorf("row %d started during the hold", record.Row())
		}
		if record.Row() == 1500 {
			isOnHold.Store(true)
			return agent.Outcome{Hold: time.Hour}
		}
		return agent.Outcome{}
	}))
	r.waitUntil(job, func(c *pb.Counts) bool { return isOnHold.Load() && c.Leased == 0 })
	a.stop()
	if err := a.wait(); err != nil {
		t.Fatal(err)
	}
	must(r.client.Jobs().ResumeJob(t.Context(), &pb.ResumeJobRequest{Id: job.ID}))
	r.runUntilIdle(1, noopHandler)
	r.assertDoneOnFirstAttempt(job)
}

func TestReconnectsCauseNoLossOrDuplicates(t *testing.T) {
	r := newFixture(t)
	const recordCount = 3000
	job := r.submitItems(recordCount, client.Attempts(1))
	var reportCount, responseCount, callCount atomic.Int64
	errInjected := errors.New("injected fault")
	r.withInterceptors(func(_ context.Context, report *pb.Report) error {
		if len(report.Releases) > 0 && reportCount.Add(1)%5 == 0 {
			return errInjected
		}
		return nil
	}, func(context.Context, *pb.WorkResponse) error {
		if count := responseCount.Add(1); count%5 == 0 && count < 100 {
			return errInjected
		}
		return nil
	}).runUntilIdle(3, agent.Each(func(context.Context, *agent.Record) agent.Outcome {
		callCount.Add(1)
		return agent.Outcome{Result: []byte("1")}
	}))
	r.assertDoneOnFirstAttempt(job)
	if callCount.Load() != recordCount || responseCount.Load() < 5 {
		t.Errorf("%d calls for %d records, with %d responses", callCount.Load(), recordCount, responseCount.Load())
	}
}

func TestAckTimeoutCancelsHandlersAndReconnects(t *testing.T) {
	r := newFixture(t)
	job, b := r.submitItems(1, client.Attempts(1)), newRowBlocker(1)
	var shouldStall atomic.Bool
	r.withInterceptors(nil, func(ctx context.Context, _ *pb.WorkResponse) error {
		if shouldStall.CompareAndSwap(true, false) {
			<-ctx.Done()
		}
		return ctx.Err()
	}).startAgent(agent.Config{Slots: 1, LeaseDuration: 2 * time.Second}, b.newHandler())
	<-b.entered
	shouldStall.Store(true)
	if err := <-b.cancelCauses; !errors.Is(err, client.ErrLeaseEnded) {
		t.Errorf("the handler was cancelled by %v", err)
	}
	close(b.unblock)
	must(job.Wait(t.Context()))
	r.assertDoneOnFirstAttempt(job)
}

func TestUnresponsiveIdleStreamIsReplaced(t *testing.T) {
	r := newFixture(t)
	var stalledStreamCtx atomic.Value // the context of the stream that drops all further messages
	idle := make(chan struct{})
	blockIfStalled := func(ctx context.Context) error {
		if stalledStreamCtx.Load() == ctx {
			<-ctx.Done()
		}
		return ctx.Err()
	}
	r.withInterceptors(func(ctx context.Context, _ *pb.Report) error { return blockIfStalled(ctx) }, func(ctx context.Context, _ *pb.WorkResponse) error {
		if stalledStreamCtx.CompareAndSwap(nil, ctx) {
			close(idle)
			return nil
		}
		return blockIfStalled(ctx)
	}).startAgent(agent.Config{Slots: 1}, noopHandler)
	<-idle
	job := r.submitItems(1, client.Attempts(1))
	r.waitUntil(job, func(c *pb.Counts) bool { return c.Done == 1 })
	r.assertDoneOnFirstAttempt(job)
}

func TestLateGrantDoesNotStart(t *testing.T) {
	for name, delayResponse := range map[string]func(*pb.WorkResponse){
		"past its start_within":    func(r *pb.WorkResponse) { r.GetGrant().StartWithin = durationpb.New(0) },
		"for an unknown report ID": func(r *pb.WorkResponse) { r.Id -= 1000 },
	} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t)
			job := r.submitItems(1, client.Attempts(1))
			var lateFence atomic.Uint64
			r.withInterceptors(nil, func(_ context.Context, response *pb.WorkResponse) error {
				if grant := response.GetGrant(); grant != nil && lateFence.CompareAndSwap(0, grant.Fence) {
					delayResponse(response)
				}
				return nil
			}).runUntilIdle(1, agent.Each(func(_ context.Context, record *agent.Record) agent.Outcome {
				if record.Fence() == lateFence.Load() {
					t.Error("the late grant started")
				}
				return agent.Outcome{}
			}))
			r.assertDoneOnFirstAttempt(job)
		})
	}
}
