package scheduler

import (
	"container/heap"
	"slices"
	"time"

	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/internal/protocol/limits"
)

// These bound the maintenance in one plan, and so the latency that it adds to callers' commands.
const (
	// stepCost is the number of rows that a Step command may visit. Purging
	// a small job costs as little as minStepCost, so that many share a commit.
	stepCost          = 2048
	minStepCost       = 64
	maxPlanStepCost   = 4 * stepCost
	maxExpiredRecords = limits.MaxLeaseRecords
)

// planExpiry plans to expire the leases whose deadlines are at or before clock, and updates nextLeaseDeadline.
func (p *planner) planExpiry(clock int64) {
	if clock < p.nextLeaseDeadline {
		return
	}
	p.nextLeaseDeadline = lease.Never
	var fences []uint64
	for l := range p.state.ListLeases() {
		p.nextLeaseDeadline = min(p.nextLeaseDeadline, l.Deadline)
		if l.Deadline <= clock {
			fences = append(fences, l.Fence)
		}
	}
	slices.Sort(fences)
	var recordCount int64
	for i, fence := range fences {
		l := p.state.GetLease(fence)
		// Grant nothing until the agent reports again. If it is frozen or
		// partitioned it would lose the records repeatedly, which uses their attempts.
		if a := p.agents[l.Agent]; a != nil {
			a.demand = 0
		}
		if recordCount += lease.CountRecords(l); recordCount >= maxExpiredRecords {
			fences = fences[:i+1]
			break
		}
	}
	if len(fences) > 0 {
		p.addMaintenance(&leasepb.Command{Command: &leasepb.Command_Expire{Expire: &leasepb.Expire{Fences: fences}}})
	}
}

// updatePartitionExpiry adds a delay, so that the partitions which expire in the same second share a command.
func (s *Scheduler) updatePartitionExpiry(state *lease.State) {
	if s.nextPartitionExpiry = state.GetNextPartitionExpiry(); s.nextPartitionExpiry != lease.Never {
		s.nextPartitionExpiry += int64(time.Second)
	}
}

func (p *planner) planPartitionExpiry() {
	if p.nextPartitionExpiry <= p.wall {
		p.addMaintenance(&leasepb.Command{Command: &leasepb.Command_ExpirePartitions{ExpirePartitions: new(leasepb.ExpirePartitions)}})
	}
}

// planSteps handles the due timers. It plans a Step command for a job's background work, and refreshes a job that is no longer blocked.
func (p *planner) planSteps() {
	for cost := int64(0); cost < maxPlanStepCost && p.hasDueTimer(); {
		j := p.timers.jobs[0]
		if j.nextStepTime > p.wall {
			p.refreshJob(p.state, j.id, p.wall)
			continue
		}
		heap.Pop(&p.timers)
		if jobState := p.state.GetActiveJob(j.id); jobState.Deleted {
			cost += min(max(jobState.Counts.Total, minStepCost), stepCost)
		} else {
			cost += stepCost
		}
		p.markJobChanged(j)
		j.queue.hasPendingStep = true
		p.addMaintenance(&leasepb.Command{Command: &leasepb.Command_Step{Step: p.selectJobToStep(j)}})
	}
}

// selectJobToStep returns the id of j or, if j is an upsert, that of its queue's oldest unmerged upsert.
// Upserts are merged in order, or the last rows of a large one would overwrite a later correction.
func (p *planner) selectJobToStep(j *job) (jobID uint64) {
	jobID = j.id
	if p.state.GetActiveJob(j.id).IsMerging() {
		for id := range j.queue.jobs {
			if p.state.GetActiveJob(id).IsMerging() {
				jobID = min(jobID, id)
			}
		}
	}
	return jobID
}

func (p *planner) hasDueTimer() bool { return p.getNextTimerTime() <= p.wall }

func (p *planner) addMaintenance(command *leasepb.Command) {
	p.plan.Maintenance = append(p.plan.Maintenance, command)
}
