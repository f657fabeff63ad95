package scheduler

import (
	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// A Wait describes what blocks a job's next record. Only the fields that its Reason needs are set.
type Wait struct {
	Reason pb.WaitReason
	// Until is the wall time at which a window opens, or a hold or a block interval ends.
	Until int64
	// Scope is that of the cap or rate that is reached.
	Scope LimitScope
	// Slots is the cap that is reached, or the queue's slot count if other jobs hold the slots.
	Slots int64
	// Disk is the description given to SetDiskFull.
	Disk string
	// Agent refused the job, or has a filter that matches none of its ready records.
	Agent *Agent
	// FilterError is set if that filter failed on a record.
	FilterError *FilterError
	// Key is an example of the partition keys that cannot start a record.
	Key KeyWait
	// AwaitsReconnect is true if the job has leases and its queue has no agent, as after an election.
	AwaitsReconnect bool
}

// A LimitScope is the set of jobs that a cap or rate applies to.
type LimitScope int

// The scopes of a limit.
const (
	JobScope LimitScope = iota
	QueueScope
	SharedPercentScope
)

// GetWaitReason returns what blocks a job's next record, or the zero Wait.
func (s *Scheduler) GetWaitReason(state *lease.State, jobState *lease.Job, wall int64) Wait {
	j := s.jobs[jobState.Id]
	switch {
	case jobState.State == lease.Uploading:
		return Wait{Reason: pb.WaitReason_WAIT_REASON_PREPARING}
	case j == nil || !jobState.IsOpen():
		return Wait{}
	case jobState.State == lease.Paused:
		return Wait{Reason: jobState.PauseReason}
	case lease.CountUnfinished(jobState.Counts) == jobState.Counts.Leased:
		return Wait{}
	case s.fullDisk != "":
		return Wait{Reason: pb.WaitReason_WAIT_REASON_DISK, Disk: s.fullDisk}
	}
	limitWait := j.getLimitWait(jobState, wall)
	isCapOrRate := limitWait.Reason == pb.WaitReason_WAIT_REASON_CAP || limitWait.Reason == pb.WaitReason_WAIT_REASON_RATE
	if limitWait.Reason != 0 && !isCapOrRate {
		return limitWait
	}
	keyWait := j.getKeyWait(state, jobState, wall)
	if keyWait.Reason == pb.WaitReason_WAIT_REASON_KEY_BLOCKED {
		return keyWait
	}
	if jobState.Counts.Ready > 0 {
		switch agentWait := j.getAgentWait(jobState); {
		case agentWait.Reason != 0 && !state.IsLeasedByCaller(jobState):
			return agentWait
		case limitWait.Reason != 0:
			return limitWait
		case keyWait.Reason != 0:
			return keyWait
		case jobState.Counts.Leased == 0 && jobState.Queue.Counts.Leased > 0:
			return Wait{Reason: pb.WaitReason_WAIT_REASON_BEHIND, Slots: int64(j.queue.slotCount)}
		}
	}
	return j.getAdmissionWait(state, jobState, wall)
}

// getLimitWait returns the first limit of the job or its queue that allows no grant.
func (j *job) getLimitWait(jobState *lease.Job, wall int64) Wait {
	slotCount := j.queue.slotCount
	if quota := j.getQuota(jobState, wall); quota.Count == 0 {
		return Wait{Reason: quota.Reason, Until: quota.Until, Scope: JobScope, Slots: lease.ResolveCap(j.settings.MaxActive, slotCount)}
	}
	if quota := jobState.Queue.GetQuota(wall, slotCount); quota.Count == 0 {
		return Wait{Reason: quota.Reason, Scope: QueueScope, Slots: lease.ResolveCap(jobState.Queue.Settings.MaxActive, slotCount)}
	}
	if limit, leasedCount := jobState.Queue.GetSharedCap(slotCount); j.hasPercentCap() && leasedCount >= limit {
		return Wait{Reason: pb.WaitReason_WAIT_REASON_CAP, Scope: SharedPercentScope, Slots: limit}
	}
	return Wait{}
}

// getAgentWait returns why no agent accepts the job's ready records, or the zero Wait if one may.
func (j *job) getAgentWait(jobState *lease.Job) Wait {
	wait := Wait{Reason: pb.WaitReason_WAIT_REASON_NO_AGENTS, AwaitsReconnect: len(j.queue.agents) == 0 && jobState.Counts.Leased > 0}
	for _, a := range j.queue.agents {
		switch hasRefused := a.hasRefusedJob(j.id); {
		case hasRefused && wait.Reason == pb.WaitReason_WAIT_REASON_NO_AGENTS:
			wait.Agent = a
		case hasRefused || a.Draining || a.Filter != nil && jobState.IsPartitioned:
		case a.Filter == nil || !j.queue.cursors.getCursor(a.Filter, j.id).isExhausted:
			return Wait{}
		case wait.FilterError == nil:
			wait = Wait{Reason: pb.WaitReason_WAIT_REASON_NO_MATCH, Agent: a, FilterError: j.queue.cursors.getCursor(a.Filter, j.id).firstError}
		}
	}
	return wait
}

// getAdmissionWait returns why no more of the job's records are admitted.
func (j *job) getAdmissionWait(state *lease.State, jobState *lease.Job, wall int64) Wait {
	switch counts := jobState.Counts; {
	case jobState.Canary != nil:
		return Wait{Reason: pb.WaitReason_WAIT_REASON_CANARY}
	case counts.Waiting > 0 && jobState.IsAtWatermark():
		return Wait{Reason: pb.WaitReason_WAIT_REASON_WATERMARK, Agent: j.findIdleFilteredAgent(state, jobState)}
	case counts.Waiting > 0 && jobState.GetNextBlockTime() > wall:
		return Wait{Reason: pb.WaitReason_WAIT_REASON_INTERVAL, Until: jobState.GetNextBlockTime()}
	case counts.Ready == 0 && counts.Delayed > 0:
		return Wait{Reason: pb.WaitReason_WAIT_REASON_DELAYED}
	}
	return Wait{}
}

// findIdleFilteredAgent returns an idle agent whose filter matches none of the job's ready records, or nil.
func (j *job) findIdleFilteredAgent(state *lease.State, jobState *lease.Job) *Agent {
	for _, a := range j.queue.agents {
		isIdle := a.isAcceptingRecords() && state.GetAgentLeases(a.Id).CountRecords() == 0
		if isIdle && a.Filter != nil && (jobState.Counts.Ready == 0 || j.queue.cursors.getCursor(a.Filter, j.id).isExhausted) {
			return a
		}
	}
	return nil
}
