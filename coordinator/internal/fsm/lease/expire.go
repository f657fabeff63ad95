package lease

import (
	"github.com/sluice/sluice/coordinator/internal/fsm/cause"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// actionSuspect is the internal outcome of a record that was lost with an agent which held other records too.
const actionSuspect pb.Action = -1

// expireLeases ends the leases whose deadlines have passed. A lease may have been
// renewed or released since the leader proposed the command, so each is checked again.
func (m *Machine) expireLeases(fences []uint64) {
	for _, fence := range fences {
		l := m.leases[fence]
		if l == nil || m.now.Clock < l.Deadline {
			continue
		}
		outcome := &leasepb.Outcome{Action: pb.Action_ACTION_RETRY, Delay: new(int64)}
		switch {
		case l.Agent == "":
			outcome.Error = m.encodeError(cause.New(cause.LeaseExpired))
		case l.Isolated:
			outcome.Error = m.encodeError(cause.New(cause.AgentLost))
		default:
			outcome.Action = actionSuspect
		}
		outcome.Cause = outcome.Error
		m.applyRelease(l, &leasepb.Release{Outcomes: []*leasepb.Outcome{outcome}})
		m.events.EndedLeases = append(m.events.EndedLeases, EndedLease{Agent: l.Agent, Fence: fence})
	}
}

// reclaimLeases ends leases and requeues their records without using an attempt.
func (m *Machine) reclaimLeases(fences []uint64) {
	for _, fence := range fences {
		if l := m.leases[fence]; l != nil {
			m.applyRelease(l, &leasepb.Release{Outcomes: []*leasepb.Outcome{{Action: pb.Action_ACTION_HAND_BACK}}})
		}
	}
}
