package agent

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/protocol/chunk"
)

// abandonTimeout is how long a handler may ignore the cancellation of its context before its goroutine
// is abandoned and its slot is restarted.
const abandonTimeout = 3 * time.Second

// A slot holds the buffers that one handler goroutine reuses across invocations.
type slot struct {
	index        int
	records      []*Record
	outcomes     []reportedOutcome
	isResolved   []bool
	resultBuffer []byte
}

// copyResult returns a newline-terminated copy of result, which is valid until the invocation ends.
func (s *slot) copyResult(result []byte) []byte {
	start := len(s.resultBuffer)
	s.resultBuffer = append(append(s.resultBuffer, result...), '\n')
	return s.resultBuffer[start:]
}

func (s *slot) resetBuffers(recordCount int) {
	s.outcomes = slices.Grow(s.outcomes[:0], recordCount)[:recordCount]
	s.isResolved = slices.Grow(s.isResolved[:0], recordCount)[:recordCount]
	clear(s.isResolved)
	s.resultBuffer = s.resultBuffer[:0]
	if cap(s.resultBuffer) > chunk.TargetBytes {
		s.resultBuffer = nil
	}
}

func (a *agent) startSlot(index int) {
	a.slotGoroutines.Add(1)
	go a.runSlot(&slot{index: index})
}

func (a *agent) runSlot(s *slot) {
	var call *invocation
	defer func() {
		if call != nil { // the handler panicked or called runtime.Goexit
			a.handleCrash(call, recover())
		}
	}()
	for call = a.waitForInvocation(s, nil); call != nil; call = a.waitForInvocation(s, call) {
		s.records = s.records[:0]
		for i := range call.records {
			s.records = append(s.records, &call.records[i])
		}
		a.handler.Handle(call, s.index, s.records, call.reportOutcome)
		clear(s.records)
	}
}

// waitForInvocation finishes previous, if any, and blocks until slot s has records to run.
// It returns nil if the goroutine must exit.
func (a *agent) waitForInvocation(s *slot, previous *invocation) *invocation {
	a.mu.Lock()
	defer a.mu.Unlock()
	if previous != nil && previous.isFinished {
		return nil // this goroutine was abandoned, and another one runs the slot
	}
	now := time.Now()
	if previous != nil {
		a.finishInvocation(previous, now, nil)
	}
	for !a.isDraining {
		switch {
		case a.backlog.recordCount == 0 || a.outbox.isFull():
			a.workAvailable.Wait()
			now = time.Now()
		case !a.backlog.ranges[0].part.canStart(now):
			a.enforceDeadlines(now)
		default:
			return a.startInvocation(s, now)
		}
	}
	a.slotGoroutines.Done()
	return nil
}

func (a *agent) startInvocation(s *slot, now time.Time) *invocation {
	p, batchSize := a.backlog.ranges[0].part, a.estimator.computeBatchSize(a.backlog.recordCount)
	// Deadlines are checked only on supervisor ticks, so a batch must not start close to one.
	if p.timeout > 0 || p.isIsolated || !a.batchPolicy.isBulk && !p.canStart(now.Add(2*activeTickInterval)) {
		batchSize = 1
	}
	batch := a.backlog.popFront(batchSize)
	if a.backlog.recordCount > 0 {
		a.workAvailable.Signal()
	}
	s.resetBuffers(batch.len())
	call := &invocation{
		Context: p.ctx, agent: a, slot: s, part: p, firstIndex: batch.start, records: batch.buildRecords(),
		outcomes: s.outcomes, isResolved: s.isResolved, measuredAt: now,
	}
	if p.timeout > 0 {
		call.Context, call.cancel = context.WithDeadlineCause(p.ctx, now.Add(p.timeout), &TimeoutError{Timeout: p.timeout})
	}
	a.invocations[s.index] = call
	a.busySlotCount++
	return call
}

// finishInvocation frees the slot of call, and fails, requeues or hands back each record that has no outcome.
// crashErr is set if the handler panicked or exited its goroutine.
func (a *agent) finishInvocation(call *invocation, now time.Time, crashErr error) {
	a.collectOutcomes(call, now)
	a.recordHandlerTime(call, 0, now)
	if crashErr != nil {
		a.reclaimUnstarted(call)
	}
	call.isFinished = true
	a.invocations[call.slot.index] = nil
	a.busySlotCount--

	unresolved := call.listUnresolved(0)
	failure := crashErr
	if call.Err() != nil {
		failure = call.getTimeoutError()
	}
	for _, s := range unresolved {
		switch {
		case failure == nil:
			a.handBackRecords(s)
		case len(unresolved) == 1 && s.len() == 1:
			action, detail := (&Outcome{Err: failure}).convertToProto()
			a.enqueueOutcome(outcomeRange{part: s.part, firstRow: call.records[s.start-call.firstIndex].Row(), rowCount: 1, action: action, detail: detail})
		default:
			s.part.isIsolated = true
			a.enqueueRecords(s)
		}
	}
	if call.cancel != nil {
		call.cancel()
	}
	if a.isDraining {
		a.supervisorWakeup.notify()
	}
}

func (a *agent) handleCrash(call *invocation, panicValue any) {
	err := errors.New("the handler called runtime.Goexit")
	if panicValue != nil {
		err = fmt.Errorf("panic: %v", panicValue)
	}
	a.Logger.Error("a handler crashed", "job", call.part.jobID, "error", err, "stack", string(debug.Stack()))
	a.mu.Lock()
	defer a.mu.Unlock()
	if !call.isFinished {
		a.restartSlot(call, time.Now(), err)
	}
}

// restartSlot finishes an invocation whose goroutine crashed or is abandoned, and starts a new goroutine for its slot.
func (a *agent) restartSlot(call *invocation, now time.Time, crashErr error) {
	a.finishInvocation(call, now, crashErr)
	a.startSlot(call.slot.index)
	a.slotGoroutines.Done()
}

// checkSlowInvocations reclaims the unstarted records of slow invocations, collects their outcomes so far,
// and abandons those that ignore cancellation.
func (a *agent) checkSlowInvocations(now time.Time) {
	a.estimator.stalledSlotCount = 0
	for _, call := range a.invocations {
		if call == nil || now.Sub(call.measuredAt) < 2*targetInvocationDuration {
			continue
		}
		if call.startedCount.Load() > 0 {
			a.reclaimUnstarted(call)
		}
		a.collectOutcomes(call, now)
		if now.Sub(call.measuredAt) > 2*prefetchHorizon {
			a.estimator.stalledSlotCount++
		}
		switch {
		case call.Err() == nil:
		case call.cancelledAt.IsZero():
			call.cancelledAt = now
		case now.Sub(call.cancelledAt) > abandonTimeout:
			a.Logger.Warn("a handler ignored the cancellation of its context; abandoning its goroutine and restarting its slot",
				"record", call.records[0].ID(), "cause", context.Cause(call))
			a.restartSlot(call, now, nil)
		}
	}
}
