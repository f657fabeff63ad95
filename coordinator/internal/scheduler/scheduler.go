// Package scheduler is the allocation policy: priorities, fair shares, windows,
// filters and the throttling of failing agents. It runs on the leader, and its
// state is rebuilt from the replicated state after an election.
//
// It only proposes commands. Package lease enforces every invariant again when one
// is applied, so a wrong prediction here costs only an empty grant, and the policy
// can change without affecting how an old log replays.
//
// The leader calls Plan, commits the result together with its callers' commands, and
// calls ObserveCommit before it plans again. No commit is in flight during Plan, so each
// plan sees exactly the state that it will be applied to, except for those commands.
// Like lease, the package reads no clock and starts no goroutine.
package scheduler

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
)

// A Scheduler is not safe for concurrent use.
type Scheduler struct {
	jobs   map[uint64]*job
	queues map[string]*queue
	agents map[string]*Agent
	// timers holds the jobs that wait for a wall time, earliest first.
	timers jobHeap

	// lastPlanTime is the wall time of the last plan. Work that is due immediately is scheduled
	// for this time, because a caller's clock reading may be later than that of the next plan.
	lastPlanTime int64
	// nextLeaseDeadline is a lower bound on all lease deadlines, on the cluster clock.
	nextLeaseDeadline int64
	// nextPartitionExpiry is when to propose ExpirePartitions, or lease.Never.
	nextPartitionExpiry int64
	// quantumSequence increases whenever a job uses up its round-robin quantum.
	quantumSequence uint64
	// planner belongs to the current or last call of Plan.
	planner *planner
	// fullDisk, if not empty, describes the disk that is too full for any grant.
	fullDisk string
}

// New returns a scheduler for the current state.
func New(state *lease.State, wall int64) *Scheduler {
	s := &Scheduler{
		jobs: map[uint64]*job{}, queues: map[string]*queue{}, agents: map[string]*Agent{},
		timers: jobHeap{order: byDueTime}, planner: new(planner), lastPlanTime: wall,
	}
	for _, j := range slices.SortedFunc(state.ListActiveJobs(), func(a, b *lease.Job) int { return cmp.Compare(a.Id, b.Id) }) {
		s.refreshJob(state, j.Id, wall)
	}
	s.updatePartitionExpiry(state)
	return s
}

// ObserveCommit updates the scheduler with the grant replies of the last plan, and with the events of its commit.
func (s *Scheduler) ObserveCommit(state *lease.State, wall int64, events lease.Events) {
	for _, g := range s.planner.plan.Grants {
		s.handleGrantResult(g, wall)
	}
	for _, a := range s.planner.changedAgents {
		a.pendingDelta, a.isChanged, a.lastGrant = agentLoad{}, false, nil
	}
	changedJobIDs := events.ChangedJobs
	for _, j := range s.planner.changedJobs {
		j.removeFromRunQueue() // before its load changes, because the heap is ordered by load
		j.pendingDelta, j.isChanged = pendingDelta{}, false
		j.queue.clearPendingChanges()
		changedJobIDs = append(changedJobIDs, j.id)
	}
	slices.Sort(changedJobIDs)
	for _, id := range slices.Compact(changedJobIDs) {
		s.refreshJob(state, id, wall)
	}
	s.observePartitions(state, wall, events.ChangedPartitions)
	s.updatePartitionExpiry(state)
}

// GetSleepDuration returns the time until the next plan is needed, if no event occurs first.
func (s *Scheduler) GetSleepDuration(now lease.Time) time.Duration {
	nextPlanTime := min(s.getNextTimerTime(), s.nextPartitionExpiry)
	for _, q := range s.queues {
		nextPlanTime = min(nextPlanTime, q.nextPlanTime)
	}
	return time.Duration(max(0, min(nextPlanTime-now.Wall, s.nextLeaseDeadline-now.Clock)))
}

func (s *Scheduler) getNextTimerTime() int64 {
	if s.timers.Len() == 0 {
		return lease.Never
	}
	return s.timers.jobs[0].getDueTime()
}

// SetDiskFull stops all grants, or resumes them if description is empty. GetWaitReason returns description.
// Outcomes use disk space, and a full disk cannot commit the delete that would free it.
func (s *Scheduler) SetDiskFull(description string, wall int64) {
	if s.fullDisk != "" && description == "" {
		for _, q := range s.queues {
			s.markQueueDirty(q, wall)
		}
	}
	s.fullDisk = description
}

// HasLeases reports whether a lease may exist, in which case the cluster clock must keep advancing.
func (s *Scheduler) HasLeases() bool { return s.nextLeaseDeadline != lease.Never }
