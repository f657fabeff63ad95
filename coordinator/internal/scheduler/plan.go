package scheduler

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
)

// maxPlanSelections bounds the grants of one plan, and so the latency that they add to callers' commands.
const maxPlanSelections = 1024

// A Plan is the scheduler's part of the next commit.
type Plan struct {
	// Maintenance has the commands that expire leases and run background work.
	Maintenance []*leasepb.Command
	Grants      []*Grant
	// Unmatched are the requests that end without a lease.
	Unmatched []*LeaseRequest
	// Evaluations must be run outside the commit loop.
	Evaluations []*Evaluation
}

// A planner is the state of one call of Plan.
type planner struct {
	*Scheduler
	state          *lease.State
	wall           int64
	plan           *Plan
	selectionCount int // in all of the plan's grants
	// ObserveCommit clears the pendingDelta of these.
	changedJobs   []*job
	changedAgents []*Agent
	// selectedSets have partitions in the plan's grants.
	selectedSets []*partitionSet
}

// Plan returns the commands to propose after pendingCommands, in a log entry that is applied at now.
func (s *Scheduler) Plan(state *lease.State, now lease.Time, pendingCommands []*leasepb.Command) *Plan {
	p := &planner{Scheduler: s, state: state, wall: now.Wall, plan: new(Plan)}
	hasClockRegressed := now.Wall < s.lastPlanTime
	s.planner, s.lastPlanTime = p, now.Wall
	if hasClockRegressed {
		p.resetTimers()
	}
	p.planExpiry(now.Clock)
	p.planSteps()
	p.planPartitionExpiry()
	p.predictPendingCommands(pendingCommands)
	for _, q := range p.listDueQueues() {
		p.planQueue(q)
	}
	for _, g := range p.plan.Grants {
		s.nextLeaseDeadline = min(s.nextLeaseDeadline, now.Clock+g.Command.Duration)
	}
	return p.plan
}

func (p *planner) isFull() bool { return p.selectionCount >= maxPlanSelections }

// resetTimers recomputes all wall times after the clock was set back, which made every wait too long.
func (p *planner) resetTimers() {
	for id, j := range p.jobs {
		j.windowEnd, j.throughput = 0, throughputMeter{}
		p.refreshJob(p.state, id, p.wall)
	}
	for _, a := range p.agents {
		a.backoffUntil = 0
	}
	for _, q := range p.queues {
		q.throughput = throughputMeter{}
		p.resetPartitions(q)
		q.schedulePlan(p.wall)
	}
}

// listDueQueues returns the queues that need a plan. The longest overdue is first, so that full plans starve no queue.
func (p *planner) listDueQueues() (dueQueues []*queue) {
	for _, q := range p.queues {
		if q.nextPlanTime <= p.wall {
			dueQueues = append(dueQueues, q)
		}
	}
	slices.SortFunc(dueQueues, func(a, b *queue) int {
		return cmp.Or(cmp.Compare(a.nextPlanTime, b.nextPlanTime), cmp.Compare(a.name, b.name))
	})
	return dueQueues
}

// planQueue plans the grants of q. Lease requests precede agents, because each asks for few records.
func (p *planner) planQueue(q *queue) {
	if p.isFull() {
		return
	}
	q.nextPlanTime = lease.Never
	needsKeys := q.partitions != nil && len(q.agents)+len(q.requests) > 0
	if needsKeys {
		p.findRunnableKeys(q)
	}
	q.requests = slices.DeleteFunc(q.requests, func(request *LeaseRequest) bool { return p.planRequest(q, request) })
	p.planAgentGrants(q)
	if needsKeys {
		q.schedulePlan(p.getNextKeyTime(q))
	}
	if p.isFull() {
		q.schedulePlan(p.wall)
	}
	if len(q.jobs)+len(q.agents)+len(q.requests) == 0 {
		delete(p.queues, q.name)
	}
}
