package agent

import (
	"context"
	"time"
)

const (
	// activeTickInterval bounds how long a slow record delays the other records of its batch, and their outcomes.
	activeTickInterval = 20 * time.Millisecond
	// idleTickInterval applies while the agent has no lease. It is also the interval between calls of Observe.
	idleTickInterval = 250 * time.Millisecond
	// flushTimeout is how long a draining agent waits for its last receipts.
	flushTimeout       = 5 * time.Second
	forcedFlushTimeout = time.Second
)

// runSupervisor enforces every deadline and timeout of the agent. It returns when the agent has drained.
func (a *agent) runSupervisor(ctx context.Context) {
	timer := time.NewTimer(idleTickInterval)
	defer timer.Stop()
	shutdownRequested, shutdownForced, timeout := ctx.Done(), a.Force, flushTimeout
	var flushStartedAt time.Time
	for {
		select {
		case <-timer.C:
		case <-a.supervisorWakeup:
		case <-shutdownRequested:
			shutdownRequested = nil
			a.shutDown(a.Grace, nil)
		case <-shutdownForced:
			shutdownForced, timeout = nil, forcedFlushTimeout
			a.shutDown(0, nil)
		}
		now := time.Now()
		a.mu.Lock()
		a.runPeriodicChecks(now)
		isIdle, isFlushing, isFlushed := len(a.leases) == 0, a.isDraining && a.busySlotCount == 0, a.isFlushed()
		a.mu.Unlock()

		if isFlushing && flushStartedAt.IsZero() {
			flushStartedAt = now
		}
		if isFlushing && (isFlushed || now.Sub(flushStartedAt) > timeout) {
			return
		}
		if isIdle {
			timer.Reset(idleTickInterval)
		} else {
			timer.Reset(activeTickInterval)
		}
	}
}

func (a *agent) runPeriodicChecks(now time.Time) {
	a.enforceDeadlines(now)
	a.checkSlowInvocations(now)
	a.shedBacklog()
	if !a.Embedded {
		a.stream.enforceAckTimeout(now)
	}
	if a.computeDemand() != a.stream.sentDemand {
		a.senderWakeup.notify()
	}
}

// isFlushed reports whether nothing remains to be reported, and no grant can be in transit.
func (a *agent) isFlushed() bool {
	return a.stream.isClosed || len(a.leases) == 0 && len(a.stream.inflightReports) == 0 && a.stream.sentDemand == 0
}

// startDraining prevents further records from starting. Running handlers continue.
func (a *agent) startDraining() {
	a.isDraining = true
	a.revokeParts(func(*leasePart) bool { return true })
	a.workAvailable.Broadcast()
	a.senderWakeup.notify()
	a.supervisorWakeup.notify()
}

// shutDown starts draining, and cancels the handlers after grace. Run returns the first non-nil err.
func (a *agent) shutDown(grace time.Duration, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.exitErr == nil {
		a.exitErr = err
	}
	if deadline := time.Now().Add(grace); a.shutdownDeadline.IsZero() || deadline.Before(a.shutdownDeadline) {
		a.shutdownDeadline = deadline
	}
	a.startDraining()
}
