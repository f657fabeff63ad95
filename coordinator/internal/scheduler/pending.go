package scheduler

import "github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"

// A pendingDelta is the predicted effect of the next commit on a job or a queue, in records.
type pendingDelta struct {
	addedCount, releasedCount, grantedCount int64
}

// getLeasedChange returns the predicted change in the number of leased records.
func (d pendingDelta) getLeasedChange() int64 { return d.grantedCount - d.releasedCount }

// markJobChanged must accompany any change to j.pendingDelta. ObserveCommit then clears it and refreshes j.
func (p *planner) markJobChanged(j *job) {
	if !j.isChanged {
		j.isChanged = true
		p.changedJobs = append(p.changedJobs, j)
	}
}

// markAgentChanged must accompany any change to a.pendingDelta or a.lastGrant. ObserveCommit then clears them.
func (p *planner) markAgentChanged(a *Agent) {
	if !a.isChanged {
		a.isChanged = true
		p.changedAgents = append(p.changedAgents, a)
	}
}

func (q *queue) clearPendingChanges() {
	q.pendingDelta, q.sharedCapDelta, q.hasPendingStep = pendingDelta{}, pendingDelta{}, false
}

// predictPendingCommands estimates the records that commands will release and add. A release can then
// share a commit with the grant that refills its slots, and a new record with its lease.
// It skips partitioned queues, where the refill would go to another key before the released key could compete.
func (p *planner) predictPendingCommands(commands []*leasepb.Command) {
	for _, command := range commands {
		if add := command.GetAdd(); add != nil && add.Delay == 0 {
			p.predictAdd(add.Queue, len(add.Records))
		}
		if renew := command.GetRenew(); renew.GetDuration() > 0 {
			p.nextLeaseDeadline = 0 // the new duration may be shorter
		}
		release := command.GetRelease()
		l := p.state.GetLease(release.GetFence())
		if l == nil {
			continue
		}
		for _, o := range release.Outcomes {
			if j := p.jobs[o.Job]; j != nil && j.queue.partitions == nil {
				p.predictRelease(j, l, o.Count)
			}
			for _, emit := range o.Emit {
				p.predictAdd(emit.Queue, 1)
			}
		}
	}
}

func (p *planner) predictAdd(queueName string, recordCount int) {
	queueState, err := p.state.GetQueue(queueName)
	if err != nil || queueState.IsPartitioned() {
		return
	}
	if j := p.jobs[queueState.StandingJob]; j != nil {
		p.markJobChanged(j)
		j.pendingDelta.addedCount += int64(recordCount)
		j.addToRunQueue()
		j.queue.schedulePlan(p.wall)
	}
}

func (p *planner) predictRelease(j *job, l *leasepb.Lease, recordCount int64) {
	p.markJobChanged(j)
	j.pendingDelta.releasedCount += recordCount
	j.queue.pendingDelta.releasedCount += recordCount
	if j.hasPercentCap() {
		j.queue.sharedCapDelta.releasedCount += recordCount
	}
	j.addToRunQueue()
	j.queue.schedulePlan(p.wall)
	if a := p.agents[l.Agent]; a != nil {
		p.markAgentChanged(a)
		a.pendingDelta.countByPriority[l.Priority] -= recordCount
		a.pendingDelta.suspectCount -= min(recordCount, int64(l.SuspectCount))
		if l.Isolated {
			a.pendingDelta.isolatedCount -= recordCount
		}
	}
}

// predictAgentLoad returns the records that a will hold after the commands planned so far.
func (p *planner) predictAgentLoad(a *Agent) agentLoad {
	leases, load := p.state.GetAgentLeases(a.Id), a.pendingDelta
	for priority, recordCount := range leases.ByPriority {
		load.countByPriority[priority] += recordCount
	}
	load.suspectCount = max(0, load.suspectCount+leases.SuspectCount)
	load.isolatedCount += leases.IsolatedCount
	return load
}
