package leader

import (
	"context"
	"time"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/cause"
	"github.com/sluice/sluice/coordinator/internal/fsm/fsmpb"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/coordinator/internal/scheduler"
	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// A PendingLease is a call of Lease that waits for the scheduler.
type PendingLease struct {
	leader  *Leader
	request *scheduler.LeaseRequest
	call    *pb.Call
	result  chan LeaseResult
}

// A LeaseResult is a committed grant, an error, or neither if there is nothing to lease.
type LeaseResult struct {
	Grant *leasepb.Reply
	Err   error
}

func getPendingLease(request *scheduler.LeaseRequest) *PendingLease {
	return request.Caller.(*PendingLease)
}

// RequestLease passes a request to the scheduler, unless call is a retry that already has a reply.
func (l *Leader) RequestLease(ctx context.Context, call *pb.Call, request *scheduler.LeaseRequest) (*PendingLease, error) {
	pending := &PendingLease{l, request, call, make(chan LeaseResult, 1)}
	request.Caller = pending
	// The queue orders this after the commit of any grant for an earlier attempt.
	return pending, l.commands.enqueue(ctx, &proposal{beforePlan: func(v fsm.View) {
		if reply := v.GetStoredReply(call); reply != nil {
			pending.complete(reply)
		} else {
			l.scheduler.AddRequest(request, l.config.Clock.Wall())
		}
	}})
}

func (p *PendingLease) complete(reply *fsmpb.Reply) {
	if reply.Error != nil || reply.Lease.GetFence() == 0 {
		p.result <- LeaseResult{Err: cause.FromProto(reply.Error)}
	} else {
		p.result <- LeaseResult{Grant: reply.Lease}
	}
}

func (p *PendingLease) completeUnmatched() {
	if p.request.Err != nil {
		p.result <- LeaseResult{Err: apierror.InvalidFormula.Errorf("%v", p.request.Err)}
	} else {
		p.result <- LeaseResult{}
	}
}

// Result returns a channel that receives one result, unless the request is cancelled or the term ends first.
func (p *PendingLease) Result() <-chan LeaseResult { return p.result }

// StopWaiting makes the request accept the next result, even an empty one.
func (p *PendingLease) StopWaiting() {
	p.leader.updateSchedule(func(wall int64) { p.leader.scheduler.StopWaiting(p.request, wall) })
}

// Cancel withdraws the request.
func (p *PendingLease) Cancel() {
	p.leader.updateSchedule(func(wall int64) { p.leader.scheduler.CancelRequest(p.request, wall) })
}

// Lease returns a committed grant, or nil if there is nothing to lease within waitTimeout.
func (l *Leader) Lease(ctx context.Context, call *pb.Call, request *scheduler.LeaseRequest, waitTimeout time.Duration) (*leasepb.Reply, error) {
	var timeout <-chan time.Time
	if request.Waits = waitTimeout > 0; request.Waits {
		timeout = l.config.Clock.After(waitTimeout)
	}
	pending, err := l.RequestLease(ctx, call, request)
	if err != nil {
		return nil, err
	}
	for {
		select {
		case result := <-pending.result:
			if result.Grant == nil && result.Err == nil {
				// An empty result involved no commit, so a stale leader could have given it.
				return nil, l.WaitForReadBarrier(ctx)
			}
			return result.Grant, result.Err
		case <-timeout:
			pending.StopWaiting()
		case <-ctx.Done():
			pending.Cancel()
			return nil, context.Cause(ctx)
		case <-l.ctx.Done():
			return nil, ErrOutcomeUnknown
		}
	}
}
