package scheduler

import (
	"time"

	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// maxQuota replaces an unlimited quota, so that adding a pendingDelta cannot overflow.
const maxQuota = 1 << 40

// getQuota returns the job's quota from the state machine, restricted by its windows.
func (j *job) getQuota(jobState *lease.Job, wall int64) lease.Quota {
	quota := jobState.GetQuota(wall, j.queue.slotCount)
	if len(j.windows) == 0 || jobState.State != lease.Running {
		return quota
	}
	if wall >= j.windowEnd || wall < j.windowStart {
		start, end := j.windows.FindOpenInterval(time.Unix(0, wall))
		j.windowStart, j.windowEnd = start.UnixNano(), end.UnixNano()
	}
	if wall < j.windowStart {
		return lease.Quota{Reason: pb.WaitReason_WAIT_REASON_WINDOW, Until: j.windowStart}
	}
	return quota
}

// getRemainingQuota returns what remains of quota after the releases and grants in delta.
func getRemainingQuota(quota lease.Quota, delta pendingDelta) int64 {
	if quota.Count == 0 && quota.Reason != pb.WaitReason_WAIT_REASON_CAP {
		return 0
	}
	return min(quota.Count, maxQuota) - delta.getLeasedChange()
}

// getRemainingQueueQuota returns how many more records the limits of q allow in this plan.
// If a rate limit allows none, it schedules a plan for when that ends.
func (p *planner) getRemainingQueueQuota(q *queue) int64 {
	queueState, err := p.state.GetQueue(q.name)
	if err != nil || p.fullDisk != "" {
		return 0
	}
	quota := queueState.GetQuota(p.wall, q.slotCount)
	if quota.Count == 0 {
		q.schedulePlan(quota.Until)
	}
	return getRemainingQuota(quota, q.pendingDelta)
}

// getRemainingSharedCap returns how many more records the jobs of q with a percentage cap may lease in this plan.
func (p *planner) getRemainingSharedCap(q *queue) int64 {
	queueState, err := p.state.GetQueue(q.name)
	if err != nil {
		return 0
	}
	limit, leasedCount := queueState.GetSharedCap(q.slotCount)
	return min(limit, maxQuota) - leasedCount - q.sharedCapDelta.getLeasedChange()
}

// countGrantableRecords returns how many more records of j this plan may lease.
// It removes j from its run queue if its own records or limits allow none.
func (p *planner) countGrantableRecords(j *job, jobState *lease.Job) int64 {
	delta := j.pendingDelta
	readyCount := jobState.Counts.Ready + delta.addedCount - delta.grantedCount
	if delta.releasedCount > 0 && jobState.CountInFlight()-delta.releasedCount < int64(j.settings.GetWatermark()) {
		// The pending releases will admit the next block.
		readyCount += min(jobState.Counts.Waiting, int64(j.settings.GetBlockSize()))
	}
	grantableCount := min(readyCount, getRemainingQuota(j.getQuota(jobState, p.wall), delta))
	if grantableCount <= 0 {
		p.markJobChanged(j)
		j.removeFromRunQueue()
	}
	if j.hasPercentCap() {
		return min(grantableCount, p.getRemainingSharedCap(j.queue))
	}
	return grantableCount
}
