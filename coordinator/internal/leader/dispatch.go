package leader

import (
	"sync"
	"time"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/fsmpb"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/coordinator/internal/scheduler"
)

const (
	// While leases exist the cluster clock advances at least this often, well within fsm.MaxClockAdvance.
	clockTickInterval = 400 * time.Millisecond
	// maxSleep bounds the time until the loop notices that the wall clock was set.
	maxSleep = 10 * time.Second
	// minIdleSleep follows a step that commits nothing, as in a long search. Without it the loop would never
	// block, Go would poll the network only every 10 ms, and every other call would wait for that several times.
	minIdleSleep = 200 * time.Microsecond
)

// Run calls Step whenever there is work, until the term ends. It then closes the leader.
func (l *Leader) Run() {
	var chunkLoop sync.WaitGroup
	defer chunkLoop.Wait()
	defer l.Close()
	chunkLoop.Go(l.runChunkLoop)
	for {
		result, err := l.Step()
		if err != nil {
			return
		}
		sleep := min(result.Sleep, maxSleep)
		if !result.HadCommands {
			sleep = max(sleep, minIdleSleep)
		}
		select {
		case <-l.commands.ready:
		case <-l.config.Clock.After(sleep):
		case <-l.ctx.Done():
			return
		}
	}
}

// Close ends the leader, and rejects its pending proposals.
func (l *Leader) Close() {
	l.resign()
	l.commands.close()
	l.chunks.close()
}

// A StepResult tells the caller of Step when to call it again.
type StepResult struct {
	// Sleep is the time until the next step is due, unless HasWork becomes true first.
	Sleep       time.Duration
	HadCommands bool
}

// HasWork reports whether a proposal or an event has arrived since the last Step began.
func (l *Leader) HasWork() bool { return len(l.commands.ready) > 0 }

// Step is one iteration of the commit loop. It takes the pending proposals, adds
// the scheduler's maintenance commands and grants, commits them all, and dispatches the results.
// Only one commit is in flight, so each plan sees the state that it will be applied to.
func (l *Leader) Step() (StepResult, error) {
	select {
	case <-l.commands.ready:
	default:
	}
	batch, wall, startedAt := l.commands.takeBatch(), l.config.Clock.Wall(), l.config.Clock.Monotonic()
	clockAdvance := min(startedAt-l.clockAdvancedAt, fsm.MaxClockAdvance)
	plan, commands, hasLeases := l.planCommit(batch, wall, clockAdvance)
	for _, evaluation := range plan.Evaluations {
		l.config.RunInBackground(func() {
			evaluation.Run()
			l.updateSchedule(func(wall int64) { l.scheduler.FinishEvaluation(evaluation, wall) })
		})
	}
	var result fsm.ApplyResult
	if len(commands) > 0 || hasLeases && clockAdvance >= clockTickInterval {
		var err error
		if result, err = l.commit(commands, wall, clockAdvance); err != nil {
			l.commands.completeBatch(batch, nil, err)
			return StepResult{}, err
		}
		l.clockAdvancedAt = startedAt
	}
	planReplies := l.commands.completeBatch(batch, result.Replies, nil)
	return StepResult{l.dispatchResults(plan, planReplies[len(plan.Maintenance):], result.Events), len(commands) > 0}, nil
}

// planCommit returns the commands of the next commit: the callers', then maintenance, then grants.
func (l *Leader) planCommit(batch []*proposal, wall int64, clockAdvance time.Duration) (plan *scheduler.Plan, commands []*fsmpb.Command, hasLeases bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.config.State.Read(func(v fsm.View) {
		for _, p := range batch {
			if p.beforePlan != nil {
				p.beforePlan(v)
			}
		}
		commands = listCommands(batch)
		pending := make([]*leasepb.Command, len(commands))
		for i, command := range commands {
			pending[i] = command.GetLease()
		}
		plan = l.scheduler.Plan(v.State, lease.Time{Clock: v.Clock + int64(clockAdvance), Wall: wall}, pending)
	})
	commands = append(commands, fsm.NewLeaseCommands(plan.Maintenance)...)
	for _, grant := range plan.Grants {
		command := fsm.NewLeaseCommand(grant.Command)
		if grant.Request != nil {
			command.Call = getPendingLease(grant.Request).call
		}
		commands = append(commands, command)
	}
	return plan, commands, l.scheduler.HasLeases()
}

// dispatchResults delivers the events and grants of a commit, and returns how long the loop may sleep.
func (l *Leader) dispatchResults(plan *scheduler.Plan, grantReplies []*fsmpb.Reply, events lease.Events) (sleep time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, jobID := range events.ChangedJobs {
		if changed := l.jobWatchers[jobID]; changed != nil {
			close(changed)
			delete(l.jobWatchers, jobID)
		}
	}
	l.config.State.Read(func(v fsm.View) {
		l.sendNotices(v, events)
		for i, grant := range plan.Grants {
			l.dispatchGrant(grant, grantReplies[i])
		}
		l.scheduler.ObserveCommit(v.State, l.config.Clock.Wall(), events)
		elapsed := l.config.Clock.Monotonic() - l.clockAdvancedAt
		sleep = l.scheduler.GetSleepDuration(lease.Time{Clock: v.Clock + int64(min(elapsed, fsm.MaxClockAdvance)), Wall: l.config.Clock.Wall()})
		if l.scheduler.HasLeases() {
			sleep = min(sleep, clockTickInterval-elapsed)
		}
	})
	for _, request := range plan.Unmatched {
		getPendingLease(request).completeUnmatched()
	}
	return sleep
}

// dispatchGrant passes a committed grant to its holder. The scheduler plans an empty one again.
func (l *Leader) dispatchGrant(grant *scheduler.Grant, reply *fsmpb.Reply) {
	if reply.Error == nil {
		if grant.Reply = reply.Lease; reply.Lease.Fence == 0 {
			return
		}
	}
	if grant.Request != nil {
		getPendingLease(grant.Request).complete(reply)
		return
	}
	// If the session has ended, the agent's next one reclaims the lease, or it expires.
	if session := l.sessions[grant.Agent.Id]; session != nil && session.agent == grant.Agent {
		session.sendGrant(grant)
	}
}
