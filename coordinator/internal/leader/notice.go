package leader

import (
	"maps"
	"slices"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/internal/protocol/ids"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// sendNotices notifies each agent of the commit's events that require immediate action.
func (l *Leader) sendNotices(v fsm.View, events lease.Events) {
	notices := map[*AgentSession]*pb.Notice{}
	getNotice := func(session *AgentSession) *pb.Notice {
		if notices[session] == nil {
			notices[session] = new(pb.Notice)
		}
		return notices[session]
	}
	for _, ended := range events.EndedLeases {
		switch session := l.sessions[ended.Agent]; {
		case session == nil:
		case ended.Job != 0:
			notice := getNotice(session)
			notice.CancelledParts = append(notice.CancelledParts, l.newCancelledPart(ended.Fence, ended.Job))
		default:
			notice := getNotice(session)
			notice.Ended = append(notice.Ended, ids.FormatLease(l.config.ClusterID, ended.Fence))
		}
	}
	haltedJobsByQueue := map[string][]string{}
	for _, jobID := range slices.Compact(slices.Sorted(slices.Values(events.HaltedJobs))) {
		if job := v.GetActiveJob(jobID); job != nil {
			haltedJobsByQueue[job.QueueName] = append(haltedJobsByQueue[job.QueueName], ids.FormatJob(jobID))
		}
	}
	for _, session := range l.sessions {
		if haltedJobs := haltedJobsByQueue[session.agent.Queue]; haltedJobs != nil {
			getNotice(session).HaltedJobs = haltedJobs
		}
		wasIdle := session.isQueueIdle
		if session.isQueueIdle = v.IsQueueIdle(session.agent.Queue); session.isQueueIdle && !wasIdle {
			getNotice(session).Idle = true
		}
	}
	for session, notice := range notices {
		session.sendNotice(notice)
	}
}

func (l *Leader) newCancelledPart(fence, jobID uint64) *pb.CancelledPart {
	return &pb.CancelledPart{Lease: ids.FormatLease(l.config.ClusterID, fence), JobId: ids.FormatJob(jobID)}
}

// DrainAgents asks the agents with an id or a name to finish and exit, and returns their ids in order.
func (l *Leader) DrainAgents(idOrName string) (ids []string) {
	l.updateSchedule(func(int64) {
		for _, id := range slices.Sorted(maps.Keys(l.sessions)) {
			if session := l.sessions[id]; id == idOrName || session.agent.Name == idOrName {
				session.agent.Draining, ids = true, append(ids, id)
				session.sendNotice(&pb.Notice{Drain: true})
			}
		}
	})
	return ids
}
