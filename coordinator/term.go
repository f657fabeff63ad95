package coordinator

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sluice/sluice/coordinator/internal/api"
	"github.com/sluice/sluice/coordinator/internal/authz"
	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/fsmpb"
	"github.com/sluice/sluice/coordinator/internal/leader"
	"github.com/sluice/sluice/coordinator/internal/raftnode"
	"github.com/sluice/sluice/coordinator/internal/validation"
	"github.com/sluice/sluice/internal/protocol/backoff"
)

// A term holds the components that exist only while this node is leader.
type term struct {
	leader *leader.Leader
	api    *api.API
	disk   *diskMonitor
}

// termHolder publishes the node's current term.
type termHolder struct {
	mu      sync.Mutex
	term    *term
	changed chan struct{}
}

// get returns the current term or nil, and a channel that is closed when that changes.
func (h *termHolder) get() (*term, <-chan struct{}) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.changed == nil {
		h.changed = make(chan struct{})
	}
	return h.term, h.changed
}

func (h *termHolder) set(t *term) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.changed != nil {
		close(h.changed)
	}
	h.term, h.changed = t, nil
}

// runTerms serves each term that this node wins, until it stops.
func (c *Coordinator) runTerms() {
	for {
		raftTerm, err := c.node.WaitForLeadership(c.ctx)
		if err != nil {
			return
		}
		c.runTerm(raftTerm)
		// A commit can fail just before Raft reports the end of its term.
		select {
		case <-raftTerm.Done():
		case <-c.ctx.Done():
			return
		}
	}
}

func (c *Coordinator) runTerm(raftTerm *raftnode.Term) {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	tasks.Go(func() {
		select {
		case <-raftTerm.Done():
			cancel()
		case <-ctx.Done():
		}
	})
	clusterID, validators, disk := c.node.ClusterID(), validation.NewCache(c.state.Read), newDiskMonitor(c.config, c.node, c.logger)
	l, err := leader.New(ctx, leader.Config{
		Term: raftTerm.Number, ClusterID: clusterID, Clock: systemClock{time.Now()}, State: c.state.Read, Validators: validators,
		Proposer: raftProposer{raftTerm, func(entries [][]byte, duration time.Duration) {
			disk.recordWrite(entries)
			c.metrics.commitDurations.Observe(duration.Seconds())
		}},
		RunInBackground: newBackgroundRunner(ctx, &tasks),
		ReclaimLeases:   c.config.Listen == "", // every holder ran in the previous process that used the directory
	})
	if err != nil {
		return
	}
	keyring := authz.NewKeyring(c.getAuthenticator(), l)
	disk.start(ctx, &tasks, l.SetDiskFull)
	tasks.Go(func() { c.raiseCommandVersion(ctx, l) })
	tasks.Go(func() {
		for backoff.Sleep(ctx, time.Second) {
			keyring.DeleteExpiredTokens(ctx)
		}
	})
	c.currentTerm.set(&term{leader: l, disk: disk, api: api.New(api.Config{
		ClusterID: clusterID, State: c.state.Read, Leader: l, Validators: validators, Keyring: keyring, Cluster: c.node, Disk: disk, Logger: c.logger,
		Go: c.workers.Go, DeriveToken: c.key.DeriveToken, CreateSignInLink: c.createSignInLink, OnCallEnded: c.metrics.countCall,
	})})
	defer c.currentTerm.set(nil)
	l.Run()
}

func (c *Coordinator) getAuthenticator() authz.Authenticator {
	return authz.Authenticator{State: c.state.Read, AdminToken: c.key.AdminToken(), Insecure: c.config.Insecure}
}

// newBackgroundRunner runs tasks on at most half of the cores, which leaves the rest to commits.
func newBackgroundRunner(ctx context.Context, tasks *sync.WaitGroup) func(task func()) {
	cores := semaphore.NewWeighted(int64(max(1, runtime.GOMAXPROCS(0)/2)))
	return func(task func()) {
		tasks.Go(func() {
			if cores.Acquire(ctx, 1) == nil {
				defer cores.Release(1)
				task()
			}
		})
	}
}

// raiseCommandVersion moves the cluster to this binary's command version once every member supports it.
func (c *Coordinator) raiseCommandVersion(ctx context.Context, l *leader.Leader) {
	isOutdated := func(member raftnode.Member) bool { return member.CommandVersion < fsm.CommandVersion }
	for delay := time.Duration(0); c.state.GetCommandVersion() < fsm.CommandVersion && backoff.Sleep(ctx, delay); delay = time.Second {
		if members, err := c.node.ListMembers(ctx); err == nil && !slices.ContainsFunc(members, isOutdated) {
			// An error ends the term, and the next leader retries.
			_, _ = l.Commit(ctx, &fsmpb.Command{Command: &fsmpb.Command_RaiseVersion{RaiseVersion: fsm.CommandVersion}})
		}
	}
}

type systemClock struct{ startTime time.Time }

func (systemClock) Wall() int64                            { return time.Now().UnixNano() }
func (c systemClock) Monotonic() time.Duration             { return time.Since(c.startTime) }
func (systemClock) After(d time.Duration) <-chan time.Time { return time.After(d) }

// raftProposer implements leader.Proposer.
type raftProposer struct {
	term     *raftnode.Term
	onCommit func(entries [][]byte, duration time.Duration)
}

func (p raftProposer) Propose(ctx context.Context, entries [][]byte) (result fsm.ApplyResult, err error) {
	startTime := time.Now()
	replies, err := p.term.Propose(entries...).Wait(ctx)
	if errors.Is(err, raftnode.ErrNotLeader) {
		return result, leader.ErrNoLeader
	} else if err != nil {
		return result, leader.ErrOutcomeUnknown
	}
	p.onCommit(entries, time.Since(startTime))
	for _, reply := range replies {
		result.Append(reply.(*fsm.ApplyResult))
	}
	return result, nil
}

func (p raftProposer) WaitForReadBarrier(ctx context.Context) error {
	err := p.term.Barrier(ctx)
	if errors.Is(err, raftnode.ErrNotLeader) {
		return leader.ErrNoLeader
	}
	return err
}
