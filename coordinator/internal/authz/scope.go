package authz

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/scheduler"
	"github.com/sluice/sluice/internal/flow/remote"
	"github.com/sluice/sluice/internal/protocol/ids"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// A ScopeChecker finds the queues that a request refers to, and rejects those outside a token's scope.
type ScopeChecker struct {
	State        fsm.Reader
	ClusterID    string
	ReadSchedule func(func(fsm.View, *scheduler.Scheduler) error) error
}

// AuthorizeMessage checks a method's request, or one message of its stream.
func (s ScopeChecker) AuthorizeMessage(caller *Caller, method string, message any) error {
	if !caller.IsScoped() {
		return nil
	}
	return Permissions[method].checkScope(s, caller, message)
}

// A scopeFunc is the check of one method. It is called only for scoped tokens.
type scopeFunc func(s ScopeChecker, caller *Caller, message any) error

// allowAnyScope is for a method that refers to no queue, or whose handler checks the caller itself.
func allowAnyScope(ScopeChecker, *Caller, any) error { return nil }

func requireUnscoped(_ ScopeChecker, caller *Caller, _ any) error {
	return caller.newScopeError("cluster-wide operations")
}

// checkFlowsQueue treats definitions and file history as part of the queue that maps files.
func checkFlowsQueue(_ ScopeChecker, caller *Caller, _ any) error {
	return caller.AuthorizeQueue(remote.Queue)
}

func checkNameField(_ ScopeChecker, caller *Caller, message any) error {
	return caller.AuthorizeQueue(message.(interface{ GetName() string }).GetName())
}

// checkQueueField allows a request without a queue: its handler rejects it, or lists only the caller's queues.
func checkQueueField(_ ScopeChecker, caller *Caller, message any) error {
	if queue := message.(interface{ GetQueue() string }).GetQueue(); queue != "" {
		return caller.AuthorizeQueue(queue)
	}
	return nil
}

func checkJobID(s ScopeChecker, caller *Caller, message any) error {
	return s.AuthorizeJob(caller, message.(interface{ GetId() string }).GetId())
}

func checkUploadID(s ScopeChecker, caller *Caller, message any) error {
	return s.AuthorizeJob(caller, message.(interface{ GetJobId() string }).GetJobId())
}

func checkRecordID(s ScopeChecker, caller *Caller, message any) error {
	jobID, _, err := ids.ParseRecord(message.(interface{ GetId() string }).GetId())
	if err != nil {
		return err
	}
	return s.AuthorizeJob(caller, ids.FormatJob(jobID))
}

func checkQueueOrJob(s ScopeChecker, caller *Caller, message any) error {
	if jobID := message.(*pb.ListRecordsRequest).JobId; jobID != "" {
		return s.AuthorizeJob(caller, jobID)
	}
	return checkQueueField(s, caller, message)
}

func checkReport(s ScopeChecker, caller *Caller, message any) error {
	report := message.(*pb.WorkRequest).GetReport()
	if report == nil {
		return nil
	}
	if agent := report.Agent; agent != nil {
		if err := cmp.Or(caller.AuthorizeQueue(agent.Queue), s.authorizeAgentID(caller, agent.Id)); err != nil {
			return err
		}
	}
	leaseIDs := slices.Clip(report.Renew)
	for _, release := range report.Releases {
		leaseIDs = append(leaseIDs, release.Lease)
	}
	return s.AuthorizeLeases(caller, leaseIDs...)
}

// authorizeAgentID rejects the id of another queue's agent, since a new stream takes over its leases.
func (s ScopeChecker) authorizeAgentID(caller *Caller, id string) error {
	return s.ReadSchedule(func(v fsm.View, schedule *scheduler.Scheduler) error {
		agent := schedule.GetAgent(id)
		isOutOfScope := func(fence uint64) bool { return !caller.CanAccessQueue(v.GetLease(fence).GetQueue()) }
		if agent != nil && !caller.CanAccessQueue(agent.Queue) || slices.ContainsFunc(v.GetAgentLeases(id).ListFences(), isOutOfScope) {
			return caller.newScopeError("the agent with that id")
		}
		return nil
	})
}

// AuthorizeJob allows a deleted job, so that a retried call gets its stored reply. It rejects an id that is
// not yet assigned, which could belong to another queue when the call commits.
func (s ScopeChecker) AuthorizeJob(caller *Caller, id string) error {
	jobID, err := ids.ParseJob(id)
	if err != nil {
		return err
	}
	return s.State.TryRead(func(v fsm.View) error {
		job, err := v.GetJob(jobID)
		switch lastJobID, _ := v.GetLastIDs(); {
		case jobID > lastJobID:
			return err
		case err == nil && !caller.CanAccessQueue(job.QueueName):
			return caller.newScopeError("job " + id)
		}
		return nil
	})
}

// AuthorizeLeases is AuthorizeJob for leases. It leaves malformed ids to the handler.
func (s ScopeChecker) AuthorizeLeases(caller *Caller, leaseIDs ...string) error {
	if !caller.IsScoped() {
		return nil
	}
	return s.State.TryRead(func(v fsm.View) error {
		_, lastFence := v.GetLastIDs()
		for _, id := range leaseIDs {
			fence, _ := ids.ParseLease(s.ClusterID, id)
			if fence > lastFence {
				return lease.NewLeaseEndedError(fence)
			}
			if activeLease := v.GetLease(fence); activeLease != nil && !caller.CanAccessQueue(activeLease.Queue) {
				return caller.newScopeError("lease " + id)
			}
		}
		return nil
	})
}
