package scheduler

import (
	"slices"

	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
)

// QueueLoad is the utilization and throughput of a queue's agents.
type QueueLoad struct {
	Agents, Slots, BusySlots int32
	RecordsPerSecond         float64
}

// GetQueueLoad returns the load of a queue, which is zero if it has no agents or active jobs.
func (s *Scheduler) GetQueueLoad(state *lease.State, queueName string, wall int64) (load QueueLoad) {
	if q := s.queues[queueName]; q != nil {
		load = QueueLoad{Agents: int32(len(q.agents)), Slots: int32(q.slotCount), RecordsPerSecond: q.throughput.getRecordsPerSecond(wall)}
		for _, a := range q.agents {
			load.BusySlots += min(a.Slots, int32(state.GetAgentLeases(a.Id).CountRecords()))
		}
	}
	return load
}

// ListSlowedAgents returns the sorted names of a queue's slowed agents.
func (s *Scheduler) ListSlowedAgents(queueName string) (names []string) {
	if q := s.queues[queueName]; q != nil {
		for _, a := range q.agents {
			if a.IsSlowed() {
				names = append(names, a.Name)
			}
		}
	}
	slices.Sort(names)
	return names
}
