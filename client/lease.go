package client

import (
	"context"
	"encoding/json"
	"time"

	"github.com/sluice/sluice/internal/protocol/rpc"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// leasePollTimeout bounds one long poll, because a session must cache every response that is newer
// than its oldest in-flight call.
const leasePollTimeout = 2 * time.Second

// A Lease is an exclusive claim on records. If it expires before they are released, each record uses
// an attempt. After it has ended, its methods return ErrLeaseEnded.
type Lease struct {
	ID string
	// Fence is the fencing token, which increases with every lease. Pass it downstream to reject a stale holder.
	Fence   uint64
	Records []LeasedRecord

	workMux *workMultiplexer
}

// A LeasedRecord is one record of a [Lease].
type LeasedRecord struct {
	ID      string // JOB/ROW
	UID     string // unique across clusters, and the same on every attempt
	Attempt int    // 1-based
	JSON    json.RawMessage
	Args    map[string]string // the job's arguments
}

// Decode decodes the record into v with [DecodeJSON].
func (r LeasedRecord) Decode(v any) error { return DecodeJSON(r.JSON, v) }

// A LeaseOption configures [Client.Lease].
type LeaseOption func(*pb.LeaseRequest)

// Where leases only records that match formula, such as city == "Oslo" && age > 30.
func Where(formula string) LeaseOption {
	return func(r *pb.LeaseRequest) { r.Where = rpc.ToValidUTF8(formula) }
}

// Count leases up to n records: 1 by default, at most 8,192.
func Count(n int32) LeaseOption { return func(r *pb.LeaseRequest) { r.Count = n } }

// For sets the lease's duration: 10s by default.
func For(d time.Duration) LeaseOption {
	return func(r *pb.LeaseRequest) { r.Duration = rpc.NewOptionalDuration(d) }
}

// Wait blocks for up to d until a record is available. By default Lease returns immediately.
func Wait(d time.Duration) LeaseOption {
	return func(r *pb.LeaseRequest) { r.Wait = rpc.NewOptionalDuration(d) }
}

// Holder identifies the caller in the attempt history.
func Holder(name string) LeaseOption {
	return func(r *pb.LeaseRequest) { r.Holder = rpc.ToValidUTF8(name) }
}

// Lease claims the queue's next records. If there are none it returns nil, nil.
func (c *Client) Lease(ctx context.Context, queue string, opts ...LeaseOption) (*Lease, error) {
	request := &pb.LeaseRequest{Queue: rpc.ToValidUTF8(queue)}
	for _, applyOption := range opts {
		applyOption(request)
	}
	wait := request.Wait.AsDuration()
	for deadline := time.Now().Add(wait); ; {
		request.Wait = rpc.NewOptionalDuration(min(wait, leasePollTimeout))
		response, err := c.workMux.invoke(ctx, &pb.WorkRequest{Request: &pb.WorkRequest_Lease{Lease: request}})
		if err != nil {
			return nil, err
		}
		if leaseResponse := response.GetLease(); leaseResponse.GetLease() != "" {
			return c.newLease(leaseResponse), nil
		}
		if wait = time.Until(deadline); wait <= 0 {
			return nil, nil
		}
	}
}

func (c *Client) newLease(leaseResponse *pb.LeaseResponse) *Lease {
	lease := c.Leased(leaseResponse.Lease)
	lease.Fence = leaseResponse.Fence
	lease.Records = make([]LeasedRecord, len(leaseResponse.Records))
	for i, r := range leaseResponse.Records {
		lease.Records[i] = LeasedRecord{ID: r.Id, UID: r.Uid, Attempt: int(r.Attempt), JSON: json.RawMessage(r.Record), Args: r.Args}
	}
	return lease
}

// Leased returns a handle to a lease that was acquired elsewhere. Its Fence and Records are unset.
func (c *Client) Leased(id string) *Lease {
	return &Lease{ID: rpc.ToValidUTF8(id), workMux: &c.workMux}
}

// Renew extends the lease until d from now. A d of 0 reuses the previous duration. Fence is unchanged.
func (l *Lease) Renew(ctx context.Context, d time.Duration) error {
	return l.sendRenewal(ctx, &pb.RenewRequest{Lease: l.ID, Duration: rpc.NewOptionalDuration(d)})
}

// Save renews the lease and merges fields, which must encode as a JSON object, into the record recordID
// or, if recordID is empty, into all of the lease's records. The fields persist even if the lease expires.
func (l *Lease) Save(ctx context.Context, recordID string, fields any) error {
	text, err := encodeSave(fields)
	if err != nil {
		return err
	}
	return l.sendRenewal(ctx, &pb.RenewRequest{Lease: l.ID, Saves: []*pb.Save{{RecordId: rpc.ToValidUTF8(recordID), Fields: text}}})
}

func (l *Lease) sendRenewal(ctx context.Context, request *pb.RenewRequest) error {
	_, err := l.workMux.invoke(ctx, &pb.WorkRequest{Request: &pb.WorkRequest_Renew{Renew: request}})
	return err
}

// Release commits outcomes atomically. With no outcomes, it releases every record unchanged.
// The lease ends when its last record is released.
func (l *Lease) Release(ctx context.Context, outcomes ...Outcome) error {
	request := &pb.ReleaseRequest{Lease: l.ID}
	for _, outcome := range outcomes {
		encoded, err := outcome.convertToProto()
		if err != nil {
			return err
		}
		request.Outcomes = append(request.Outcomes, encoded)
	}
	_, err := l.workMux.invoke(ctx, &pb.WorkRequest{Request: &pb.WorkRequest_Release{Release: request}})
	return err
}
