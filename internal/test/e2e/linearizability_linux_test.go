package e2e

import (
	"math"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
)

// An eventKind is an operation on one counter record.
type eventKind int

const (
	eventLease     eventKind = iota // the lease was granted, and returned value
	eventRenew                      // value was saved with a renewal
	eventRelease                    // value was saved, and the lease released
	eventComplete                   // value was saved, and the record completed
	eventExpire                     // the lease may expire at any later time
	eventFinalRead                  // value was read after the workload stopped
)

type callStatus int

const (
	callAccepted      callStatus = iota
	callRejected                 // the lease had ended
	callIndeterminate            // no response was received
)

type event struct {
	recordID string
	kind     eventKind
	fence    uint64
	value    int
	status   callStatus
}

// counterState is the sequential specification of one record.
type counterState struct {
	activeFence, lastFence uint64
	value                  int
	isDone                 bool
}

func (c counterState) applyEvent(e event) (isValid bool, next counterState) {
	isActiveLease := c.activeFence == e.fence
	switch {
	case e.kind == eventLease:
		return c.activeFence == 0 && !c.isDone && e.fence > c.lastFence && e.value == c.value, counterState{e.fence, e.fence, c.value, false}
	case e.kind == eventFinalRead:
		return c.isDone && e.value == c.value, c
	case e.status == callRejected:
		return !isActiveLease, c
	case !isActiveLease:
		return e.status == callIndeterminate, c
	case e.kind != eventExpire:
		c.value, c.isDone = e.value, e.kind == eventComplete
	}
	if e.kind != eventRenew {
		c.activeFence = 0
	}
	return true, c
}

// A history holds the operations of Lease callers, with their call and return times.
type history struct {
	startTime          time.Time
	mu                 sync.Mutex
	operationsByRecord map[string][]porcupine.Operation
}

func newHistory() *history {
	return &history{startTime: time.Now(), operationsByRecord: map[string][]porcupine.Operation{}}
}

// addEvent records an event that took effect between callTime and now. An indeterminate event may take effect at any
// later time, or never.
func (h *history) addEvent(callTime time.Time, e event) {
	operation := porcupine.Operation{Input: e, Call: int64(callTime.Sub(h.startTime)), Return: int64(time.Since(h.startTime))}
	if e.status == callIndeterminate {
		operation.Return = math.MaxInt64
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.operationsByRecord[e.recordID] = append(h.operationsByRecord[e.recordID], operation)
}

// findNonLinearizableOperations returns the operations of a record whose history is not linearizable, or nil.
func (h *history) findNonLinearizableOperations() []porcupine.Operation {
	model := porcupine.Model{
		Init: func() any { return counterState{} },
		Step: func(state, input, _ any) (bool, any) { return state.(counterState).applyEvent(input.(event)) },
	}
	for _, operations := range h.operationsByRecord {
		if !porcupine.CheckOperations(model, operations) {
			return slices.Clone(operations)
		}
	}
	return nil
}

func TestLinearizabilityCheckDetectsViolations(t *testing.T) {
	first, second := event{kind: eventLease, fence: 1}, event{kind: eventLease, fence: 2}
	expiry := event{kind: eventExpire, fence: 1, status: callIndeterminate}
	for name, c := range map[string]struct {
		isLinearizable bool
		events         []event
	}{
		"a lease after an expiry":  {true, []event{first, expiry, second, {kind: eventComplete, fence: 1, status: callRejected}}},
		"two holders":              {false, []event{first, second, expiry}},
		"a stale outcome":          {false, []event{first, expiry, second, {kind: eventComplete, fence: 1}}},
		"a lost save":              {false, []event{first, {kind: eventRelease, fence: 1, value: 1}, second}},
		"a lease of a done record": {false, []event{first, {kind: eventComplete, fence: 1}, second}},
		"a decreasing fence":       {false, []event{second, {kind: eventRelease, fence: 2}, first}},
		"a rejected live lease":    {false, []event{first, {kind: eventRenew, fence: 1, status: callRejected}, expiry}},
	} {
		h := newHistory()
		for i, e := range c.events {
			operation := porcupine.Operation{Input: e, Call: int64(2 * i), Return: int64(2*i + 1)}
			if e.status == callIndeterminate {
				operation.Return = math.MaxInt64
			}
			h.operationsByRecord[""] = append(h.operationsByRecord[""], operation)
		}
		if isLinearizable := h.findNonLinearizableOperations() == nil; isLinearizable != c.isLinearizable {
			t.Errorf("%s: linearizable = %t, expected %t", name, isLinearizable, c.isLinearizable)
		}
	}
}
