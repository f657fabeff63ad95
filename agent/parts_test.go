package agent_test

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/client"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func TestSharedLeaseKeepsJobsSeparate(t *testing.T) {
	r := newFixture(t)
	jobs := []*client.Job{r.submitItems(2, client.Arg("a", "0")), r.submitItems(2, client.Arg("a", "1"), client.Timeout(time.Hour)), r.submitItems(2, client.Arg("a", "2"))}
	var fences, uids sync.Map
	r.runUntilIdle(6, agent.Each(func(ctx context.Context, record *agent.Record) agent.Outcome {
		if _, hasDeadline := ctx.Deadline(); hasDeadline != (record.JobID() == jobs[1].ID) {
			t.Errorf("%s: hasDeadline is %v", record.ID(), hasDeadline)
		}
		if _, isDuplicate := uids.LoadOrStore(record.UID(), true); isDuplicate {
			t.Errorf("%s: duplicate uid %s", record.ID(), record.UID())
		}
		if first, _ := fences.LoadOrStore("first", record.Fence()); first != record.Fence() {
			t.Errorf("%s: expected the same lease as the other records", record.ID())
		}
		return agent.Outcome{Result: []byte(record.Args()["a"])}
	}))
	for i, job := range jobs {
		r.assertDoneOnFirstAttempt(job)
		for _, row := range r.readRows(job) {
			if row.Result != strconv.Itoa(i) {
				t.Errorf("job %s has %v", job.ID, row)
			}
		}
	}
}

func TestCancelStopsOnlyItsPartOfLease(t *testing.T) {
	for name, dropNotice := range map[string]bool{"notice received": false, "notice resent after reconnect": true} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t)
			cancelledJob, otherJob, b := r.submitItems(1), r.submitItems(1), newRowBlocker(1)
			var isNoticeDropped atomic.Bool
			r.withInterceptors(nil, func(_ context.Context, response *pb.WorkResponse) error {
				if grant := response.GetGrant(); grant != nil && len(grant.Parts) != 2 {
					t.Errorf("the grant is %v", grant)
				}
				if dropNotice && len(response.GetNotice().GetCancelledParts()) > 0 && !isNoticeDropped.Swap(true) {
					return errors.New("injected fault")
				}
				return nil
			}).startAgent(agent.Config{Slots: 2}, b.newHandler())
			<-b.entered
			<-b.entered
			must(r.client.Jobs().CancelJob(t.Context(), &pb.CancelJobRequest{Id: cancelledJob.ID}))
			if err := <-b.cancelCauses; !errors.Is(err, client.ErrLeaseEnded) {
				t.Errorf("the handler was cancelled by %v", err)
			}
			close(b.unblock)
			must(otherJob.Wait(t.Context()))
			r.assertDoneOnFirstAttempt(otherJob)
			if len(b.cancelCauses) > 0 {
				t.Errorf("the other job's handler was cancelled: %v", <-b.cancelCauses)
			}
		})
	}
}

func TestCancelledBlockStopsHandlerWhenPartEnds(t *testing.T) {
	r := newFixture(t)
	cancelledJob, otherJob := r.submitItems(2, client.BlockSize(1)), r.submitItems(1)
	firstRows, secondRow := newRowBlocker(1), newRowBlocker(2)
	var shouldDisconnect, isDisconnected atomic.Bool
	reconnected := make(chan struct{})
	r.withInterceptors(nil, func(_ context.Context, response *pb.WorkResponse) error {
		switch grant := response.GetGrant(); {
		case grant != nil && len(grant.Parts) != 2:
			t.Errorf("the grant is %v", grant)
		case response.GetReceipt() == nil:
		case shouldDisconnect.Swap(false):
			isDisconnected.Store(true)
			return errors.New("injected fault")
		case isDisconnected.Swap(false):
			close(reconnected)
		}
		return nil
	}).startAgent(agent.Config{Slots: 8}, agent.Each(func(ctx context.Context, record *agent.Record) (outcome agent.Outcome) {
		for _, b := range []rowBlocker{firstRows, secondRow} {
			b.newHandler().Handle(ctx, 0, []*agent.Record{record}, func(_ int, o agent.Outcome) { outcome = o })
		}
		return outcome
	}))
	<-firstRows.entered
	<-firstRows.entered
	<-secondRow.entered
	must(r.client.Jobs().CancelJob(t.Context(), &pb.CancelJobRequest{Id: cancelledJob.ID, Blocks: &pb.BlockRange{First: 1}}))
	shouldDisconnect.Store(true)
	<-reconnected // the new stream must not cancel the remaining row
	close(secondRow.unblock)
	r.waitUntil(cancelledJob, func(c *pb.Counts) bool { return c.Done == 1 })
	if err := <-firstRows.cancelCauses; !errors.Is(err, client.ErrLeaseEnded) {
		t.Errorf("the handler was cancelled by %v", err)
	}
	close(firstRows.unblock)
	must(otherJob.Wait(t.Context()))
	r.assertDoneOnFirstAttempt(otherJob)
}
