package agent

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/protocol/chunk"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// sealedFlag, in invocation.startedCount, means that no further record may start.
const sealedFlag = 1 << 30

// An invocation is one call of the handler, and is that call's context.
//
// The handler's side is lock-free: it publishes startedCount and reportedCount atomically. While the call runs,
// the supervisor uses startedCount to reclaim unstarted records, and reportedCount to collect outcomes.
type invocation struct {
	context.Context
	cancel     context.CancelFunc // nil without a timeout
	agent      *agent
	slot       *slot
	part       *leasePart
	firstIndex int // the index of records[0] in part
	records    []Record

	startedCount  atomic.Int32
	reportedCount atomic.Int32
	outcomes      []reportedOutcome

	// The remaining fields are guarded by agent.mu.
	isResolved     []bool // one element per record that has not been reclaimed
	collectedCount int
	measuredAt     time.Time // the time up to which handler time has been accounted
	cancelledAt    time.Time // when the supervisor first observed the cancellation
	isFinished     bool
}

// A reportedOutcome is an outcome that the handler has reported, before it is moved to the outbox.
type reportedOutcome struct {
	index  int32
	action pb.Action
	result []byte      // newline-terminated; set only for a plain success
	detail *pb.Outcome // nil for a plain success, release, delete or hand-back
}

type invocationKey struct{}

func (call *invocation) Value(key any) any {
	if key == (invocationKey{}) {
		return call
	}
	return call.Context.Value(key)
}

// tryStartRecord reports whether r may start, and if so prevents it from being reclaimed.
func (call *invocation) tryStartRecord(r *Record) bool {
	i := int32(r.index - call.firstIndex)
	for {
		switch startedCount := call.startedCount.Load(); {
		case i < startedCount&^sealedFlag:
			return true
		case startedCount&sealedFlag != 0:
			return false
		case call.startedCount.CompareAndSwap(startedCount, i+1):
			return true
		}
	}
}

// reportOutcome is the report argument of Handler.Handle.
func (call *invocation) reportOutcome(i int, o Outcome) {
	count := call.reportedCount.Load()
	if int(count) == len(call.outcomes) {
		return // some record was reported twice
	}
	_ = call.outcomes[i] // an out-of-range index must panic in the handler's goroutine, not in the supervisor
	reported := &call.outcomes[count]
	*reported = reportedOutcome{index: int32(i), action: pb.Action_ACTION_DONE}
	switch {
	case !o.isPlainSuccess():
		call.reportDetailedOutcome(reported, &o)
		return
	case len(o.Result) > 0:
		reported.result = call.slot.copyResult(chunk.RemoveLineBreaks(o.Result))
	}
	call.reportedCount.Store(count + 1)
}

func (call *invocation) reportDetailedOutcome(reported *reportedOutcome, o *Outcome) {
	a := call.agent
	if o.Err != nil {
		*o = call.classifyError(*o)
	}
	reported.action, reported.detail = o.convertToProto()
	call.reportedCount.Add(1)
	if reported.detail.GetHold() != nil { // no further record of the job may start
		a.mu.Lock()
		defer a.mu.Unlock()
		a.collectOutcomes(call, time.Now())
	}
}

// collectOutcomes moves the outcomes that call has reported to the outbox.
func (a *agent) collectOutcomes(call *invocation, now time.Time) {
	reportedCount := int(call.reportedCount.Load())
	if call.isFinished || reportedCount == call.collectedCount {
		return
	}
	outcomes := call.outcomes[call.collectedCount:reportedCount]
	call.collectedCount = reportedCount
	a.recordHandlerTime(call, len(outcomes), now)
	previousHoldCount := a.unackedHolds[call.part.jobID]
	for len(outcomes) > 0 {
		count, resultBytes := call.coalesceOutcomes(outcomes)
		if count == 0 {
			outcomes = outcomes[1:]
			continue
		}
		first := &outcomes[0]
		p := outcomeRange{part: call.part, firstRow: call.records[first.index].Row(), rowCount: count, action: first.action, detail: first.detail}
		if resultBytes > 0 {
			p.results = make([]byte, 0, resultBytes)
			for i := range count {
				p.results = append(p.results, outcomes[i].result...)
			}
		}
		a.enqueueOutcome(p)
		outcomes = outcomes[count:]
	}
	// Grants do not name partition keys, so a hold of one key also hands back the job's other unstarted records.
	if a.unackedHolds[call.part.jobID] > previousHoldCount {
		a.revokeJob(call.part.jobID)
	}
}

// coalesceOutcomes marks as resolved the longest prefix of outcomes that forms one outcomeRange: equal outcomes
// of consecutive rows. The prefix is empty if the first record was reclaimed or already has an outcome.
func (call *invocation) coalesceOutcomes(outcomes []reportedOutcome) (count, resultBytes int) {
	first := &outcomes[0]
	for ; count < len(outcomes) && resultBytes < chunk.TargetBytes; count++ {
		reported, i := &outcomes[count], int(first.index)+count
		if int(reported.index) != i || i >= len(call.isResolved) || call.isResolved[i] {
			break
		}
		if count > 0 && (first.detail != nil || reported.detail != nil || reported.action != first.action ||
			(reported.result == nil) != (first.result == nil) || call.records[i].run != call.records[i-1].run) {
			break
		}
		call.isResolved[i] = true
		resultBytes += len(reported.result)
	}
	return count, resultBytes
}

func (a *agent) recordHandlerTime(call *invocation, recordCount int, now time.Time) {
	elapsed := max(now.Sub(call.measuredAt), 0)
	call.measuredAt = now
	call.part.handlerTime += elapsed
	a.estimator.recordThroughput(recordCount, elapsed)
}

// reclaimUnstarted seals call and requeues its unstarted records. If the handler does not use InTurn,
// it reclaims nothing.
func (a *agent) reclaimUnstarted(call *invocation) {
	startedCount := int(call.startedCount.Or(sealedFlag))
	if startedCount == 0 || startedCount >= len(call.isResolved) {
		return
	}
	for _, s := range call.listUnresolved(startedCount) {
		a.enqueueRecords(s)
	}
	call.isResolved = call.isResolved[:startedCount]
}

// listUnresolved returns the records that have no outcome, starting at index i.
func (call *invocation) listUnresolved(i int) (ranges []recordRange) {
	for ; i < len(call.isResolved); i++ {
		switch last := len(ranges) - 1; {
		case call.isResolved[i]:
		case last >= 0 && ranges[last].end == call.firstIndex+i:
			ranges[last].end++
		default:
			ranges = append(ranges, recordRange{call.part, call.firstIndex + i, call.firstIndex + i + 1})
		}
	}
	return ranges
}
