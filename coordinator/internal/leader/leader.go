// Package leader runs one term of leadership. It groups callers' commands into
// commits, adds the scheduler's grants, and delivers the results to agents and callers.
//
// Everything that it holds is rebuilt from the replicated state by the next leader,
// or reported again by agents. Time and Raft are behind Clock and Proposer, so the
// simulation drives this same code one Step at a time.
package leader

import (
	"context"
	"sync"
	"time"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/fsmpb"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/coordinator/internal/scheduler"
	"github.com/sluice/sluice/coordinator/internal/validation"
	"github.com/sluice/sluice/internal/protocol/apierror"
)

var (
	// ErrNoLeader means that a call changed nothing, because no leader accepted it.
	ErrNoLeader = apierror.NoLeader.Errorf("the cluster has no leader; try again, and check that a majority of coordinators is up")
	// ErrOutcomeUnknown means that the term ended while a call's command may have been committed.
	ErrOutcomeUnknown = apierror.OutcomeUnknown.Errorf("the leader changed during the call, so it may or may not have taken effect")
)

// A Clock is the leader's only source of time.
type Clock interface {
	// Wall returns Unix time in nanoseconds. It may jump in either direction.
	Wall() int64
	// Monotonic returns the time since a fixed moment.
	Monotonic() time.Duration
	After(time.Duration) <-chan time.Time
}

// A Proposer is the replicated log during one term.
type Proposer interface {
	// Propose returns once entries are synced on a majority and applied locally.
	// It fails only as the term ends, with ErrNoLeader or ErrOutcomeUnknown.
	Propose(ctx context.Context, entries [][]byte) (fsm.ApplyResult, error)
	// WaitForReadBarrier returns once the local state has everything that any leader committed before the call.
	WaitForReadBarrier(ctx context.Context) error
}

// Config holds a leader's dependencies.
type Config struct {
	Term       uint64
	ClusterID  string
	Clock      Clock
	Proposer   Proposer
	State      fsm.Reader
	Validators *validation.Cache
	// RunInBackground schedules CPU-bound work outside the commit loop. It must not block.
	RunInBackground func(task func())
	// ReclaimLeases takes back every lease at the start, for a node whose holders all ended with its previous process.
	ReclaimLeases bool
}

// A Leader is safe for concurrent use, except that only one goroutine may call Run or Step.
type Leader struct {
	config Config
	ctx    context.Context // ends with the term
	resign context.CancelFunc

	// Chunks of uploads affect no plan, so they commit in parallel with other commands.
	commands, chunks *proposalQueue
	// clockAdvancedAt is the monotonic time at which the cluster clock last advanced.
	clockAdvancedAt time.Duration

	mu          sync.Mutex // locked before the state is read
	scheduler   *scheduler.Scheduler
	sessions    map[string]*AgentSession // by agent id
	jobWatchers map[uint64]chan struct{} // closed at the job's next change
}

// New takes over the replicated state. The leader lasts until ctx ends or a commit fails.
func New(ctx context.Context, config Config) (*Leader, error) {
	l := &Leader{
		config: config, commands: newProposalQueue(), chunks: newProposalQueue(),
		sessions: map[string]*AgentSession{}, jobWatchers: map[uint64]chan struct{}{},
	}
	l.ctx, l.resign = context.WithCancel(ctx)
	if commands := l.getTakeoverCommands(); len(commands) > 0 {
		if _, err := l.commit(commands, config.Clock.Wall(), 0); err != nil {
			return nil, err
		}
	}
	config.State.Read(func(v fsm.View) { l.scheduler = scheduler.New(v.State, config.Clock.Wall()) })
	l.clockAdvancedAt = config.Clock.Monotonic()
	return l, nil
}

func (l *Leader) getTakeoverCommands() (commands []*fsmpb.Command) {
	l.config.State.Read(func(v fsm.View) {
		if v.GetClusterID() != l.config.ClusterID {
			commands = append(commands, fsm.NewLeaseCommand(&leasepb.SetClusterId{Cluster: l.config.ClusterID}))
		}
		if l.config.ReclaimLeases {
			for activeLease := range v.ListLeases() {
				commands = append(commands, newReclaimCommand(activeLease.Fence))
			}
		}
	})
	return commands
}

func newReclaimCommand(fence uint64) *fsmpb.Command {
	return fsm.NewLeaseCommand(&leasepb.Reclaim{Fences: []uint64{fence}})
}

// Context returns a context that ends with the leader.
func (l *Leader) Context() context.Context { return l.ctx }

// WaitForReadBarrier makes later reads linearizable. Every call that only reads starts with it.
func (l *Leader) WaitForReadBarrier(ctx context.Context) error {
	return l.config.Proposer.WaitForReadBarrier(ctx)
}

// ReadSchedule reads the state together with the scheduler. The contract of fsm.Reader applies.
func (l *Leader) ReadSchedule(read func(fsm.View, *scheduler.Scheduler) error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.config.State.TryRead(func(v fsm.View) error { return read(v, l.scheduler) })
}

// updateSchedule changes the scheduler's inputs, and triggers a new plan.
func (l *Leader) updateSchedule(update func(wall int64)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	update(l.config.Clock.Wall())
	l.commands.notify()
}

// SetDiskFull stops all grants, with a description for `job show`, or with "" resumes them.
func (l *Leader) SetDiskFull(description string) {
	l.updateSchedule(func(wall int64) { l.scheduler.SetDiskFull(description, wall) })
}

// WaitForJob returns once a job meets a condition, which it evaluates after each change to the job.
func (l *Leader) WaitForJob(ctx context.Context, jobID uint64, condition func(*lease.Job) bool) error {
	for {
		changed, err := l.watchJobUnless(jobID, condition)
		if changed == nil {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		case <-l.ctx.Done():
			return ErrOutcomeUnknown
		}
	}
}

// watchJobUnless returns a channel that closes at a job's next change, or nil if the job meets the condition.
func (l *Leader) watchJobUnless(jobID uint64, condition func(*lease.Job) bool) (changed chan struct{}, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	err = l.config.State.ReadJob(jobID, func(_ fsm.View, job *lease.Job) error {
		if !condition(job) {
			if l.jobWatchers[jobID] == nil {
				l.jobWatchers[jobID] = make(chan struct{})
			}
			changed = l.jobWatchers[jobID]
		}
		return nil
	})
	return changed, err
}
