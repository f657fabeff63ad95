package client_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/coordinator/coordinatortest"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func TestConcurrentAddsReturnCorrectIDs(t *testing.T) {
	t.Parallel()
	c := coordinatortest.Start(t)
	must(c.Queues().CreateQueue(t.Context(), &pb.CreateQueueRequest{Name: "q", Settings: &pb.QueueSettings{
		Schema: new(`{"fields":[{"name":"n","type":"integer","constraints":{"minimum":0}}]}`),
	}}))
	var callers sync.WaitGroup
	for n := range 300 {
		callers.Go(func() {
			if n%3 == 1 {
				if _, err := c.Add(t.Context(), "q", item{N: -n}); !errors.Is(err, client.ErrInvalidRecord) {
					t.Errorf("a record that violates the schema returned %v", err)
				}
				return
			}
			id := must(c.Add(t.Context(), "q", item{N: n}))
			stored := must(c.Records().GetRecord(t.Context(), &pb.GetRecordRequest{Id: id})).Record.Record
			if expected := string(must(client.AppendJSON(nil, item{N: n}))); stored != expected {
				t.Errorf("record %s is %s, expected %s", id, stored, expected)
			}
		})
	}
	callers.Wait()
}

func TestLeaseSaveAndRelease(t *testing.T) {
	t.Parallel()
	c, ctx := coordinatortest.Start(t), t.Context()
	job := must(client.SubmitSlice(ctx, c, "q", makeItems(5, "")))
	lease := must(c.Lease(ctx, "q", client.Where("n > 3"), client.Count(9), client.For(time.Hour)))
	if len(lease.Records) != 2 {
		t.Fatalf("leased %+v", lease.Records)
	}
	if secondLease := must(c.Lease(ctx, "q", client.Where("n > 3"))); secondLease != nil {
		t.Fatalf("leased twice: %+v", secondLease)
	}
	requireNoError(t, lease.Renew(ctx, 0))
	requireNoError(t, c.Leased(lease.ID).Save(ctx, lease.Records[0].ID, map[string]int{"seen": 1}))
	if err := lease.Release(ctx, client.Outcome{Action: client.Done, Result: oversizedText}); !errors.Is(err, client.ErrInvalidRecord) {
		t.Errorf("an oversized result returned %v", err)
	}
	requireNoError(t, lease.Release(ctx,
		client.Outcome{RecordID: lease.Records[0].ID, Delay: time.Hour},
		client.Outcome{RecordID: lease.Records[1].ID, Action: client.Done, Result: "ok", Emit: []client.Emit{{Queue: "next", Record: item{N: 9}}}}))
	if err := lease.Renew(ctx, 0); !errors.Is(err, client.ErrLeaseEnded) {
		t.Errorf("renewing a released lease returned %v", err)
	}
	rows := readRows(t, job)
	if rows[3].Status != pb.RecordStatus_RECORD_STATUS_DELAYED || !strings.Contains(rows[3].Record, `"seen":1`) || rows[4].Result != `"ok"` {
		t.Errorf("the rows are %v", rows[3:])
	}
	var emitted item
	requireNoError(t, must(c.Lease(ctx, "next")).Records[0].Decode(&emitted))
	if emitted.N != 9 {
		t.Errorf("emitted %+v", emitted)
	}
}

func TestAbandonedLeaseIsHandedBack(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	callerReturned := make(chan struct{})
	c := faultInjector{onReceive: func(m any) error {
		if r, ok := m.(*pb.WorkResponse); ok && r.GetLease().GetLease() != "" {
			cancel()
			<-callerReturned
		}
		return nil
	}}.connectClient(t)
	must(c.Add(t.Context(), "q", item{N: 1}))
	if _, err := c.Lease(ctx, "q", client.For(time.Hour)); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	close(callerReturned)
	lease := must(c.Lease(t.Context(), "q", client.Wait(time.Minute)))
	if lease == nil || lease.Records[0].Attempt != 1 {
		t.Errorf("got %+v, expected the record on its first attempt", lease)
	}
}
