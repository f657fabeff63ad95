package scheduler

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// After slowFailureThreshold consecutive failures an agent is slowed, if another one is
	// healthy. A host with a missing mount fails fastest, and would otherwise take every record.
	slowFailureThreshold = 5
	// A slowed agent gets one record at a time, with exponential backoff.
	minAgentBackoffNanos = int64(100 * time.Millisecond)
	maxAgentBackoffNanos = int64(5 * time.Second)
)

// An Agent is a connected worker. The caller sets its exported fields.
type Agent struct {
	*pb.Agent
	Filter *Filter // nil for none
	// RefusedJobs maps each job that the agent cannot run to the reason.
	RefusedJobs map[uint64]string
	Draining    bool
	// ConnectedAt is the wall time at which its stream opened.
	ConnectedAt int64

	queue *queue
	// demand is the total number of records that it asks to hold.
	demand              int64
	consecutiveFailures int64
	backoffUntil        int64

	pendingDelta agentLoad
	lastGrant    *Grant // in the current plan
	isChanged    bool   // it is in planner.changedAgents
}

// An agentLoad counts the records that an agent holds, or a change to them.
type agentLoad struct {
	countByPriority             [pb.Priority_PRIORITY_HIGH + 1]int64
	suspectCount, isolatedCount int64
}

func (l agentLoad) countAtOrAbove(priority pb.Priority) (total int64) {
	for _, recordCount := range l.countByPriority[priority:] {
		total += recordCount
	}
	return max(total, 0)
}

func (l agentLoad) countRecords() int64 { return l.countAtOrAbove(0) }

// AddAgent adds a, and replaces any agent with the same id. It gets no records before its first HandleReport.
func (s *Scheduler) AddAgent(state *lease.State, wall int64, a *Agent) {
	if previous := s.agents[a.Id]; previous != nil {
		a.consecutiveFailures, a.Draining = previous.consecutiveFailures, previous.Draining
		s.RemoveAgent(state, wall, previous)
	}
	s.agents[a.Id] = a
	a.queue = s.getOrCreateQueue(a.Queue)
	a.queue.agents = append(a.queue.agents, a)
	s.addSlots(state, wall, a.queue, int(a.Slots))
}

// RemoveAgent removes a. Its leases remain live, because it may still be running their records.
func (s *Scheduler) RemoveAgent(state *lease.State, wall int64, a *Agent) {
	if s.agents[a.Id] == a {
		delete(s.agents, a.Id)
		a.queue.agents = slices.DeleteFunc(a.queue.agents, func(other *Agent) bool { return other == a })
		s.addSlots(state, wall, a.queue, -int(a.Slots))
	}
}

// GetAgent returns the connected agent with an id, or nil.
func (s *Scheduler) GetAgent(id string) *Agent { return s.agents[id] }

// ListAgents returns the connected agents, sorted by id.
func (s *Scheduler) ListAgents() []*Agent {
	return slices.SortedFunc(maps.Values(s.agents), func(a, b *Agent) int { return cmp.Compare(a.Id, b.Id) })
}

func (s *Scheduler) addSlots(state *lease.State, wall int64, q *queue, slotDelta int) {
	q.slotCount += slotDelta
	s.markQueueDirty(q, wall)
	for id, j := range q.jobs {
		if j.hasPercentCap() {
			s.refreshJob(state, id, wall)
		}
	}
}

// HandleReport records demand, the number of records that a asks to hold, and the failures
// in releases, which are about to be proposed. It sets their FromSlowedAgent if a is slowed.
func (s *Scheduler) HandleReport(a *Agent, wall, demand int64, releases []*leasepb.Release) {
	a.demand = demand
	s.markQueueDirty(a.queue, wall)
	failureCount, hasSuccess := int64(0), false
	for _, release := range releases {
		for _, o := range release.Outcomes {
			if o.Error != "" {
				failureCount += o.Count
			} else if o.Action != pb.Action_ACTION_HAND_BACK {
				hasSuccess = true
			}
		}
	}
	a.consecutiveFailures += failureCount
	if hasSuccess {
		a.consecutiveFailures, a.backoffUntil = 0, 0
	}
	if failureCount > 0 && a.IsSlowed() {
		exponent := min(a.consecutiveFailures-slowFailureThreshold, 10)
		a.backoffUntil = wall + min(maxAgentBackoffNanos, minAgentBackoffNanos<<exponent)
		for _, release := range releases {
			release.FromSlowedAgent = true
		}
	}
}

// IsSlowed reports whether the agent's records fail repeatedly while those of another agent with the same filter do not.
func (a *Agent) IsSlowed() bool {
	return a.consecutiveFailures >= slowFailureThreshold && slices.ContainsFunc(a.queue.agents, func(other *Agent) bool {
		return other.consecutiveFailures < slowFailureThreshold && other.Where == a.Where && other.isAcceptingRecords()
	})
}

func (a *Agent) isAcceptingRecords() bool { return a.demand > 0 && !a.Draining }

func (a *Agent) hasRefusedJob(jobID uint64) bool {
	_, hasRefused := a.RefusedJobs[jobID]
	return hasRefused
}

// hasPeer reports whether an agent with another name would accept any record of a job that a accepts.
func (a *Agent) hasPeer(jobID uint64) bool {
	return slices.ContainsFunc(a.queue.agents, func(other *Agent) bool {
		acceptsSameRecords := other.Filter == nil || other.Where == a.Where
		return other.Name != a.Name && acceptsSameRecords && other.isAcceptingRecords() && !other.hasRefusedJob(jobID)
	})
}

// getSuspectLimit returns how many suspect records the agent may hold. Each crash then
// narrows the search for a poison record, while the loss of a host costs little throughput.
func (a *Agent) getSuspectLimit() int64 {
	return max(1, min(a.demand/2, max(256, int64(a.Slots)/2)))
}

// getFreeCapacity returns how many more records of a priority the agent can accept at load. An agent that
// prefetches has fast handlers, so records of a lower priority do not count against its demand.
func (a *Agent) getFreeCapacity(load agentLoad, priority pb.Priority) int64 {
	switch {
	case a.IsSlowed():
		return min(1, a.demand) - load.countRecords()
	case a.demand > int64(a.Slots):
		return a.demand - load.countAtOrAbove(priority)
	}
	return a.demand - load.countRecords()
}
