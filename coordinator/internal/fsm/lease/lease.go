package lease

import (
	"iter"
	"maps"
	"slices"

	"github.com/sluice/sluice/coordinator/internal/fsm/cause"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// AgentLeases aggregates the live leases of one agent. Its counts are of records.
type AgentLeases struct {
	ByPriority    [pb.Priority_PRIORITY_HIGH + 1]int64
	SuspectCount  int64
	IsolatedCount int64
	fences        map[uint64]struct{}
}

// CountRecords returns the number of records that the agent holds.
func (a AgentLeases) CountRecords() (total int64) {
	for _, count := range a.ByPriority {
		total += count
	}
	return total
}

// ListFences returns the fences of the agent's leases in ascending order.
func (a AgentLeases) ListFences() []uint64 { return slices.Sorted(maps.Keys(a.fences)) }

// GetAgentLeases returns the aggregate for agentID, which is zero if the agent holds nothing.
func (s *State) GetAgentLeases(agentID string) AgentLeases {
	if leases := s.leasesByAgent[agentID]; leases != nil {
		return *leases
	}
	return AgentLeases{}
}

// GetLease returns the lease with a fence, or nil if a command has ended it. Its deadline may have passed.
func (s *State) GetLease(fence uint64) *leasepb.Lease { return s.leases[fence] }

// ListLeases yields the leases that no command has ended, in unspecified order.
func (s *State) ListLeases() iter.Seq[*leasepb.Lease] { return maps.Values(s.leases) }

// IsLeasedByCaller reports whether a caller of Lease, as opposed to an agent, holds any record of j.
func (s *State) IsLeasedByCaller(j *Job) bool {
	for fence := range j.partsByFence {
		if s.leases[fence].Agent == "" {
			return true
		}
	}
	return false
}

// CountRecords returns the number of records that l holds.
func CountRecords(l *leasepb.Lease) int64 { return countRows(l.GetParts()...) }

// ListCancelledParts yields the jobs of which l has lost records to a cancellation and holds no others.
func ListCancelledParts(l *leasepb.Lease) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		for _, jobID := range l.CancelledJobs {
			hasPart := slices.ContainsFunc(l.Parts, func(part *leasepb.Part) bool { return part.Job == jobID })
			if !hasPart && !yield(jobID) {
				return
			}
		}
	}
}

// NewLeaseEndedError returns the error for a request that names a lease which has ended.
func NewLeaseEndedError(fence uint64) error {
	return cause.New(cause.LeaseEnded, fence)
}

// getLiveLease returns an error if the lease's deadline has passed, even before its Expire command is applied.
func (m *Machine) getLiveLease(fence uint64) (*leasepb.Lease, error) {
	if l := m.leases[fence]; l != nil && m.now.Clock < l.Deadline {
		return l, nil
	}
	return nil, NewLeaseEndedError(fence)
}

// registerLease adds l to the in-memory indexes by fence, by job and by agent.
func (m *Machine) registerLease(l *leasepb.Lease) {
	m.leases[l.Fence] = l
	for _, part := range l.Parts {
		j := m.jobs[part.Job]
		if j.partsByFence == nil {
			j.partsByFence = map[uint64]*leasepb.Part{}
		}
		j.partsByFence[l.Fence] = part
	}
	if l.Agent == "" {
		return
	}
	if m.leasesByAgent[l.Agent] == nil {
		m.leasesByAgent[l.Agent] = &AgentLeases{fences: map[uint64]struct{}{}}
	}
	m.leasesByAgent[l.Agent].fences[l.Fence] = struct{}{}
	m.addAgentCounts(l, 1)
}

// unregisterLease removes a lease that has no parts.
func (m *Machine) unregisterLease(l *leasepb.Lease) {
	delete(m.leases, l.Fence)
	if l.Fence > m.flushedFence {
		delete(m.dirtyLeases, l.Fence) // it has no key to delete
	}
	if leases := m.leasesByAgent[l.Agent]; leases != nil {
		delete(leases.fences, l.Fence)
		if len(leases.fences) == 0 {
			delete(m.leasesByAgent, l.Agent)
		}
	}
}

// addAgentCounts adds the records of l to its agent's counts if sign is 1, and subtracts them if sign is -1.
func (m *Machine) addAgentCounts(l *leasepb.Lease, sign int64) {
	leases := m.leasesByAgent[l.Agent]
	if leases == nil {
		return
	}
	recordCount := CountRecords(l)
	leases.ByPriority[l.Priority] += sign * recordCount
	leases.SuspectCount += sign * min(recordCount, int64(l.SuspectCount))
	if l.Isolated {
		leases.IsolatedCount += sign * recordCount
	}
}

// shrinkLease calls removeRows, which removes rows from the parts of l, and ends l if it is then empty.
// Otherwise it emits an event for each part that has become empty and had lost rows to a cancellation.
func (m *Machine) shrinkLease(l *leasepb.Lease, removeRows func()) (hasEnded bool) {
	m.addAgentCounts(l, -1)
	removeRows()
	m.addAgentCounts(l, 1)
	m.dirtyLeases[l.Fence] = struct{}{}
	var cancelledParts []EndedLease
	l.Parts = slices.DeleteFunc(l.Parts, func(part *leasepb.Part) bool {
		isEmpty := countRows(part) == 0
		if isEmpty {
			delete(m.jobs[part.Job].partsByFence, l.Fence)
			if slices.Contains(l.CancelledJobs, part.Job) {
				cancelledParts = append(cancelledParts, EndedLease{l.Agent, l.Fence, part.Job})
			}
		}
		return isEmpty
	})
	if len(l.Parts) > 0 {
		m.events.EndedLeases = append(m.events.EndedLeases, cancelledParts...)
		return false
	}
	m.unregisterLease(l)
	return true
}

// revokeRows removes the rows of j in [firstRow, endRow) from their leases, and returns
// the untracked ones. The caller must give all of them a new status.
func (m *Machine) revokeRows(j *Job, firstRow, endRow int64) (untracked RowSet) {
	for _, fence := range slices.Sorted(maps.Keys(j.partsByFence)) {
		l, part := m.leases[fence], j.partsByFence[fence]
		revoked := intersectPart(part, firstRow, endRow)
		untracked = untracked.withSet(revoked.Untracked)
		if countRows(revoked) > 0 && !slices.Contains(l.CancelledJobs, j.Id) {
			l.CancelledJobs = append(l.CancelledJobs, j.Id)
		}
		if m.shrinkLease(l, func() { removeFromPart(part, firstRow, endRow) }) {
			m.events.EndedLeases = append(m.events.EndedLeases, EndedLease{Agent: l.Agent, Fence: fence})
		}
	}
	return untracked
}
