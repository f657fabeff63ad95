package simulation

import (
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/coordinator/internal/leader"
	"github.com/sluice/sluice/coordinator/internal/scheduler"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const leaseDuration = 3 * time.Second

// A condition is a formula, and the same predicate in Go for the model. The zero value is no filter.
type condition struct {
	text    string
	matches func(fields) bool
}

var noFilter condition

func matchCategory(category int) condition {
	return condition{fmt.Sprint("c == ", category), func(f fields) bool { return f.C == category }}
}

func (w *world) compileFilter(queue string, filter condition) *scheduler.Filter {
	validator, err := w.validators.Get(queue)
	w.requireNoError(err)
	compiled, err := validator.CompileFilter(filter.text)
	w.requireNoError(err)
	return compiled
}

// A claim is a record that a holder believes it has.
type claim struct {
	fence, job uint64
	row        int64
}

// A leaseCall is a call of Lease.
type leaseCall struct {
	request  *scheduler.LeaseRequest
	id       *pb.Call // nil without a session
	filter   condition
	onResult func([]claim)

	pending     *leader.PendingLease
	requestedAt int64
	// committedFence is set in a retry whose first attempt was granted.
	committedFence uint64
	// leasableBefore holds the records that the call could have leased before the current step.
	leasableBefore []*record
}

func newLeaseCall(queue string, count int, filter condition, onResult func([]claim)) *leaseCall {
	return &leaseCall{filter: filter, onResult: onResult, request: &scheduler.LeaseRequest{Queue: queue, Count: int64(count)}}
}

// sendLeaseCall sends a new call, or retries one of an earlier term.
func (w *world) sendLeaseCall(call *leaseCall) {
	call.requestedAt, call.request = w.wall, &scheduler.LeaseRequest{
		Queue: call.request.Queue, Count: call.request.Count, Waits: call.request.Waits,
		Holder: "caller", Duration: int64(leaseDuration), Filter: w.compileFilter(call.request.Queue, call.filter),
	}
	call.committedFence = w.getStoredFence(call)
	var err error
	call.pending, err = w.leader.RequestLease(w.t.Context(), call.id, call.request)
	w.requireNoError(err)
	w.leaseCalls = append(w.leaseCalls, call)
}

// getStoredFence returns the fence that a retry of a call must get, or 0.
func (w *world) getStoredFence(call *leaseCall) uint64 {
	return w.getView().GetStoredReply(call.id).GetLease().GetFence()
}

func (w *world) completeLeaseCall(call *leaseCall, claims []claim) {
	w.leaseCalls = slices.DeleteFunc(w.leaseCalls, func(other *leaseCall) bool { return other == call })
	call.onResult(claims)
}

func (w *world) receiveLeaseResult(call *leaseCall) {
	var result leader.LeaseResult
	select {
	case result = <-call.pending.Result():
	default:
		w.assertEqual("the fence of a retried call that still waits", call.committedFence, 0)
		return
	}
	claims := listClaims(result.Grant)
	switch {
	case result.Err != nil:
	case call.committedFence != 0:
		w.assertEqual("the fence of a retried call", result.Grant.GetFence(), call.committedFence)
	case result.Grant != nil:
		w.assertEqual("the session stores the grant", call.id == nil || w.getStoredFence(call) == result.Grant.Fence, true)
		response, err := w.leader.BuildLeaseResponse(w.t.Context(), result.Grant)
		w.requireNoError(err)
		for i, c := range claims {
			w.checkGrantedRecord(c, response.Records[i].Record, call.filter)
		}
	default:
		for _, r := range w.listLeasable(call.request.Queue, call.filter, call.requestedAt) {
			if slices.Contains(call.leasableBefore, r) {
				w.t.Fatalf("a caller was told that nothing matches %q, but %v does", call.filter.text, r)
			}
		}
	}
	w.completeLeaseCall(call, claims)
}

func listClaims(grant *leasepb.Reply) (claims []claim) {
	for _, run := range grant.GetRuns() {
		for i := range run.Count {
			claims = append(claims, claim{grant.Fence, run.Job, run.FirstRow + i})
		}
	}
	return claims
}
