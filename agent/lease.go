package agent

import (
	"cmp"
	"context"
	"slices"
	"sort"
	"time"

	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

var (
	errLeaseEnded     = apierror.LeaseEnded.Errorf("the lease has expired or was cancelled")
	errRenewalTimeout = apierror.LeaseEnded.Errorf("the lease could not be renewed in time")
)

var noDeadline = time.Date(9999, time.January, 1, 0, 0, 0, 0, time.UTC)

// A lease is the agent's state for one grant. It is renewed until the cluster has acknowledged an outcome for each of its records.
type lease struct {
	id       string
	fence    uint64
	priority pb.Priority
	parts    []*leasePart

	deadline      time.Time // when its handlers are cancelled, before the lease expires in the cluster
	startDeadline time.Time // the deadline for starting a record; zero if there is none
	unackedCount  int
}

// A leasePart is the records of a lease that belong to one job.
type leasePart struct {
	*lease
	index   int // in lease.parts
	jobID   string
	timeout time.Duration
	runs    []rowRun
	ctx     context.Context
	cancel  context.CancelCauseFunc

	handlerTime time.Duration // handler time that has not been reported yet
	isIsolated  bool          // one record per invocation, to identify the one that panics
	isRevoked   bool          // no further record may start
	isEnded     bool          // the cluster has ended the part, and would ignore its outcomes
}

func compareGrantOrder(x, y *leasePart) int {
	return cmp.Or(cmp.Compare(x.fence, y.fence), x.index-y.index)
}

func (p *leasePart) len() int { return p.runs[len(p.runs)-1].end }

// findRun returns the run that contains the record at index.
func (p *leasePart) findRun(index int) *rowRun {
	return &p.runs[sort.Search(len(p.runs), func(i int) bool { return p.runs[i].end > index })]
}

func (p *leasePart) markEnded() {
	p.isEnded = true
	p.cancel(errLeaseEnded)
}

func (l *lease) markEnded() {
	for _, p := range l.parts {
		p.markEnded()
	}
}

func (l *lease) isLive() bool {
	return slices.ContainsFunc(l.parts, func(p *leasePart) bool { return !p.isEnded })
}

// computeDeadline returns when handlers must be cancelled if a report sent at sentAt acquired or renewed their
// lease. The cluster started its timer after sentAt. The margin gives handlers time to return.
func (a *agent) computeDeadline(sentAt time.Time) time.Time {
	if a.Embedded {
		return noDeadline
	}
	return sentAt.Add(a.LeaseDuration - min(a.LeaseDuration/5, time.Minute))
}

// handleGrant registers a grant that is the response to the report reportID.
func (a *agent) handleGrant(grant *pb.Grant, reportID uint64, parts []*leasePart, totalBytes int, arrivedAt time.Time) {
	if len(parts) == 0 || a.leases[grant.Lease] != nil {
		return
	}
	l := &lease{id: grant.Lease, fence: grant.Fence, priority: grant.Priority, parts: parts, deadline: a.computeDeadline(a.stream.getSendTime(reportID))}
	if grant.StartWithin != nil {
		l.startDeadline = arrivedAt.Add(grant.StartWithin.AsDuration())
	}
	a.leases[l.id] = l
	if len(a.leases) == 1 {
		a.supervisorWakeup.notify()
	}
	for i, p := range parts {
		p.lease, p.index = l, i
		p.isRevoked = a.isDraining || a.unackedHolds[p.jobID] > 0 || a.refusedJobs[p.jobID] != nil
		p.ctx, p.cancel = context.WithCancelCause(a.handlerCtx)
		l.unackedCount += p.len()
		a.enqueueRecords(recordRange{p, 0, p.len()})
	}
	a.estimator.recordGrantSize(l.unackedCount, totalBytes)
	if a.backlog.recordCount*a.estimator.recordBytes > 2*maxPrefetchBytes {
		a.shedBacklog()
	}
}

// enqueueRecords adds records to the backlog, or hands them back if their part is revoked.
func (a *agent) enqueueRecords(records recordRange) {
	switch {
	case records.len() == 0:
	case records.part.isRevoked:
		a.handBackRecords(records)
	default:
		a.backlog.insertRange(records)
		a.workAvailable.Signal()
	}
}

// revokeParts revokes every part that matches, and hands back its unstarted records.
func (a *agent) revokeParts(matches func(*leasePart) bool) {
	hasRevoked := false
	for _, l := range a.leases {
		for _, p := range l.parts {
			if matches(p) && !p.isRevoked {
				p.isRevoked, hasRevoked = true, true
			}
		}
	}
	if !hasRevoked {
		return
	}
	for _, call := range a.invocations {
		if call != nil && call.part.isRevoked {
			a.reclaimUnstarted(call)
		}
	}
	for _, records := range a.backlog.removeRevoked() {
		a.handBackRecords(records)
	}
}

func (a *agent) revokeJob(jobID string) {
	a.revokeParts(func(p *leasePart) bool { return p.jobID == jobID })
}

// shedBacklog hands back the records that the slots cannot start soon at the measured throughput.
func (a *agent) shedBacklog() {
	for excess := a.estimator.computeExcess(a.backlog.recordCount, a.Slots-a.busySlotCount); excess > 0; {
		records := a.backlog.popBack(excess)
		a.handBackRecords(records)
		excess -= records.len()
	}
}

func (l *lease) canStart(now time.Time) bool {
	return now.Before(l.deadline) && (l.startDeadline.IsZero() || now.Before(l.startDeadline))
}

// enforceDeadlines enforces the shutdown deadline, and each lease's expiry and start deadline.
func (a *agent) enforceDeadlines(now time.Time) {
	if !a.shutdownDeadline.IsZero() && !now.Before(a.shutdownDeadline) {
		a.cancelHandlers(ErrShutdown)
	}
	a.revokeParts(func(p *leasePart) bool {
		if !now.Before(p.deadline) {
			p.cancel(errRenewalTimeout)
		}
		return !p.canStart(now)
	})
}

// endLeases cancels the handlers of the leases and parts that the cluster has ended.
func (a *agent) endLeases(leaseIDs []string, parts []*pb.CancelledPart) {
	if len(leaseIDs)+len(parts) == 0 {
		return
	}
	for _, id := range leaseIDs {
		if l := a.leases[id]; l != nil {
			l.markEnded()
		}
	}
	for _, cancelled := range parts {
		if l := a.leases[cancelled.Lease]; l != nil {
			if i := slices.IndexFunc(l.parts, func(p *leasePart) bool { return p.jobID == cancelled.JobId }); i >= 0 {
				l.parts[i].markEnded()
			}
		}
	}
	a.revokeParts(func(p *leasePart) bool { return p.isEnded })
}

func (a *agent) handleNotice(notice *pb.Notice) {
	a.endLeases(notice.Ended, notice.CancelledParts)
	for _, jobID := range notice.HaltedJobs {
		a.revokeJob(jobID)
	}
	if notice.Drain && !a.isDraining {
		a.Logger.Info("drain requested; finishing running records")
	}
	if notice.Drain || notice.Idle && a.UntilIdle {
		a.startDraining()
	}
}
