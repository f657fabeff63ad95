package e2e

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
)

// rateBurst is the unused time that a rate limit may accumulate.
const rateBurst = 20 * time.Millisecond

// A fenceClock gives a lower bound on the leader's time at any grant, from the Lease calls on another queue. Fences
// increase across all queues. An execution's start time is no such bound, because a fault can delay its grant.
type fenceClock struct {
	mu             sync.Mutex
	latestSendTime time.Time            // of the calls that have returned a lease
	lowerBounds    map[uint64]time.Time // by fence
}

// beginSample precedes a Lease call, and finishSample follows it if it returned a lease. The leader may read its clock
// just before the call arrives, but not before it has committed the calls that have already returned.
func (c *fenceClock) beginSample() (finishSample func(fence uint64)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	lowerBound, sendTime := c.latestSendTime, time.Now()
	return func(fence uint64) {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.lowerBounds[fence] = lowerBound; sendTime.After(c.latestSendTime) {
			c.latestSendTime = sendTime
		}
	}
}

// getEarliestGrantTime returns the zero time if no lower fence was sampled.
func (c *fenceClock) getEarliestGrantTime(fence uint64) (earliest time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for sampledFence, lowerBound := range c.lowerBounds {
		if sampledFence < fence && lowerBound.After(earliest) {
			earliest = lowerBound
		}
	}
	return earliest
}

// selectAcceptedExecutions returns the last execution of each attempt, by start time. The cluster accepted its outcome,
// so it ran within its lease, and the checks on it need no tolerance.
func selectAcceptedExecutions(executions []keyExecution) []keyExecution {
	type attemptID struct{ sequence, attempt int }
	lastExecutions := map[attemptID]keyExecution{}
	for _, e := range executions {
		if id := (attemptID{e.Record.Sequence, e.Attempt}); e.Fence > lastExecutions[id].Fence {
			lastExecutions[id] = e
		}
	}
	return slices.SortedFunc(maps.Values(lastExecutions), func(a, b keyExecution) int { return a.StartTime.Compare(b.StartTime) })
}

// checkKeyConcurrency requires executions to be sorted by start time.
func checkKeyConcurrency(executions []keyExecution, maxActive int) error {
	var active []keyExecution
	for _, e := range executions {
		active = append(slices.DeleteFunc(active, func(other keyExecution) bool { return !other.EndTime.After(e.StartTime) }), e)
		if len(active) > maxActive {
			return fmt.Errorf("%d executions overlapped, expected at most %d: %+v", len(active), maxActive, active)
		}
	}
	return nil
}

// checkKeyOrder requires executions to be sorted by start time.
func checkKeyOrder(executions []keyExecution) error {
	for i := 1; i < len(executions); i++ {
		if previous, e := executions[i-1], executions[i]; e.Record.Sequence < previous.Record.Sequence {
			return fmt.Errorf("record %d ran after record %d, which was submitted later: %+v, %+v", e.Record.Sequence, previous.Record.Sequence, previous, e)
		}
	}
	return nil
}

// checkKeyRate checks every range of consecutive grants against the longest interval that they can have spanned.
func checkKeyRate(executions []keyExecution, startInterval time.Duration, clock *fenceClock) error {
	if startInterval == 0 {
		return nil
	}
	executions = slices.SortedFunc(slices.Values(executions), func(a, b keyExecution) int { return cmp.Compare(a.Fence, b.Fence) })
	for i, first := range executions {
		earliestGrantTime := clock.getEarliestGrantTime(first.Fence)
		for gapCount, last := range executions[i:] {
			if span := last.StartTime.Sub(earliestGrantTime); span < time.Duration(gapCount)*startInterval-rateBurst {
				return fmt.Errorf("%d records were leased within %v, expected one in %v: from %+v to %+v", gapCount+1, span, startInterval, first, last)
			}
		}
	}
	return nil
}
