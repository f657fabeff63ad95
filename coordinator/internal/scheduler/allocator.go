package scheduler

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// maxAgentBytes bounds the records that an agent holds, but it may always hold one for each slot.
	maxAgentBytes = 32 << 20
	// avoidLastHolderNanos is how long a failed record is reserved for agents other than the one on which it failed.
	avoidLastHolderNanos = int64(time.Second)
	// startTimeoutNanos is how long after its grant a rate-limited record may still start.
	startTimeoutNanos = int64(250 * time.Millisecond)
)

// An allocator distributes the records of one queue among its agents, for one plan.
type allocator struct {
	*planner
	queue *queue
	// totalDemand is the sum of the agents' demand, and unmetDemand the part that they do not hold.
	totalDemand, unmetDemand int64
	// isIsolating is true if an agent holds an isolated record, or is being drained to receive one.
	isIsolating bool
}

func (p *planner) planAgentGrants(q *queue) {
	type candidate struct {
		agent       *Agent
		utilization float64
	}
	al := allocator{planner: p, queue: q}
	var candidates []candidate
	for _, a := range q.agents {
		load := p.predictAgentLoad(a)
		al.totalDemand += a.demand
		al.isIsolating = al.isIsolating || load.isolatedCount > 0
		if a.backoffUntil > p.wall {
			q.schedulePlan(a.backoffUntil)
		} else if load.isolatedCount == 0 && !a.Draining && a.getFreeCapacity(load, pb.Priority_PRIORITY_HIGH) > 0 {
			candidates = append(candidates, candidate{a, float64(load.countRecords()) / float64(a.Slots)})
			al.unmetDemand += max(0, a.demand-load.countRecords())
		}
	}
	// The least utilized agent is first, so that a single record starts immediately.
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(a.utilization, b.utilization) })
	for len(candidates) > 0 {
		candidates = slices.DeleteFunc(candidates, func(c candidate) bool { return !al.allocateRecords(c.agent) })
	}
}

// allocateRecords plans to lease records of one job to a, and reports whether a may accept more.
func (al *allocator) allocateRecords(a *Agent) (canAcceptMore bool) {
	if al.queue.partitions != nil {
		return al.allocateByKey(a)
	}
	queueQuota, load := al.getRemainingQueueQuota(al.queue), al.predictAgentLoad(a)
	if queueQuota <= 0 || al.isFull() {
		return false
	}
	searchBudget := al.queue.getSearchBudget()
	for j := range al.scanRunnableJobs(al.queue) {
		freeCapacity := a.getFreeCapacity(load, j.settings.Priority)
		if freeCapacity <= 0 {
			return false
		}
		jobState := al.state.GetActiveJob(j.id)
		grantableCount := min(queueQuota, al.countGrantableRecords(j, jobState))
		if a.hasRefusedJob(j.id) || grantableCount <= 0 {
			continue
		}
		maxRecords := min(
			al.computeFairShare(a, j, grantableCount, freeCapacity),
			j.estimateRecordCapacity(jobState, maxLeaseBytes),
			max(int64(a.Slots), j.estimateRecordCapacity(jobState, maxAgentBytes))-load.countAtOrAbove(j.settings.Priority),
		)
		if maxRecords <= 0 {
			continue
		}
		maxSuspects, isAgentIdle := max(0, a.getSuspectLimit()-load.suspectCount), load.countRecords() == 0
		var selected selection
		var matches []match
		if a.Filter == nil {
			selected = selectNextRecords(j, jobState, maxRecords, maxSuspects, isAgentIdle)
		} else {
			c := al.queue.cursors.getCursor(a.Filter, j.id)
			selected, matches = selectMatches(c, al.findMatches(c, j, jobState, maxRecords, &searchBudget, 0), maxSuspects, isAgentIdle)
		}
		if selected.needsIdleAgent && !al.isIsolating && !a.IsSlowed() {
			// Grant nothing, so that this agent becomes idle.
			al.isIsolating = true
			selected.cursor.restoreMatches(matches...)
			return false
		}
		if selected.recordCount > 0 {
			al.planGrant(a, j, jobState, selected)
			return !selected.isIsolated
		}
	}
	return false
}

// computeFairShare returns how many of the grantableCount records of j go to a, given the other agents and jobs.
func (al *allocator) computeFairShare(a *Agent, j *job, grantableCount, freeCapacity int64) int64 {
	share := al.computeProportionalShare(grantableCount, freeCapacity)
	if otherJobCount := int64(al.queue.levels[j.settings.Priority].countJobs()); otherJobCount > 0 {
		// Half of one slot's prefetch is the minimum, or leases would be too small to be efficient.
		minShare := max(1, a.demand/int64(a.Slots)/2)
		share = min(share, max(minShare, al.totalDemand/(otherJobCount+1)-j.getLoad()))
	}
	return share
}

// computeProportionalShare divides grantableCount among the agents in proportion to their free capacity, rounding up.
func (al *allocator) computeProportionalShare(grantableCount, freeCapacity int64) int64 {
	const maxCount = 1 << 30 // prevents overflow
	totalCapacity := max(al.unmetDemand, freeCapacity)
	return min(freeCapacity, (min(grantableCount, maxCount)*freeCapacity+totalCapacity-1)/totalCapacity)
}

// planGrant plans to lease selected to a. Small jobs share a lease, because
// a lease costs every node about as much as such a job does.
func (al *allocator) planGrant(a *Agent, j *job, jobState *lease.Job, selected selection) {
	// The whole job counts, because even a few records may be sent as their entire chunk.
	estimatedBytes := max(jobState.Bytes, selected.recordCount*j.recordBytesHint) + int64(lease.MeasureArgs(j.settings.Args))
	options := al.getLeaseOptions(a, j, jobState, selected)
	if a.lastGrant == nil || !a.lastGrant.canAddSelection(options, j.id, selected.recordCount, estimatedBytes) {
		a.lastGrant = &Grant{Agent: a, StartBy: options.startBy, options: options, Command: &leasepb.Grant{
			Queue: a.Queue, Agent: a.Id, Holder: a.Name, Duration: int64(a.LeaseDuration.AsDuration()),
			QueueSlots: int32(al.queue.slotCount), MaxSuspects: int32(options.maxSuspects),
			Isolated: options.isIsolated, AvoidLastHolderNanos: options.avoidLastHolderNanos,
		}}
		al.plan.Grants = append(al.plan.Grants, a.lastGrant)
	}
	a.lastGrant.estimatedBytes += estimatedBytes
	al.addSelection(a.lastGrant, j, selected)

	al.markAgentChanged(a)
	a.pendingDelta.countByPriority[j.settings.Priority] += selected.recordCount
	a.pendingDelta.suspectCount += min(selected.recordCount, selected.suspectCount)
	al.unmetDemand -= selected.recordCount
	al.isIsolating = al.isIsolating || selected.isIsolated
}

func (al *allocator) getLeaseOptions(a *Agent, j *job, jobState *lease.Job, selected selection) leaseOptions {
	options := leaseOptions{priority: j.settings.Priority, startBy: lease.Never, maxSuspects: selected.suspectCount, isIsolated: selected.isIsolated}
	if a.hasPeer(j.id) {
		options.avoidLastHolderNanos = avoidLastHolderNanos
		if a.IsSlowed() {
			options.avoidLastHolderNanos = lease.Never
		}
	}
	if len(j.windows) > 0 {
		options.startBy = j.windowEnd
	}
	hasKeyRate := func(key string) bool { return lease.GetStartInterval(jobState.Queue.GetKeyRate(key)) > 0 }
	hasRate := lease.GetStartInterval(j.settings.Rate)+lease.GetStartInterval(jobState.Queue.Settings.Rate) > 0
	if hasRate || slices.ContainsFunc(selected.partitionKeys, hasKeyRate) {
		options.startBy = min(options.startBy, al.wall+startTimeoutNanos)
	}
	return options
}
