package agent

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"time"

	"github.com/sluice/sluice/client"
)

// Run serves cfg.Queue with h until ctx is done, the agent is drained or, with UntilIdle, the queue is idle.
// It then hands back unstarted records, waits up to Grace for running handlers, cancels them and
// returns nil. A shutdown uses none of a record's attempts.
//
// Run returns an error if it never reaches a coordinator, the cluster rejects it, a handler reports a [Fatal]
// error, or it must exit before its outcomes are committed. Once a coordinator has responded,
// it waits for a leader indefinitely.
func Run(ctx context.Context, c *client.Client, cfg Config, h Handler) error {
	cfg, err := cfg.applyDefaults()
	if err != nil {
		return err
	}
	a := newAgent(ctx, c, cfg, h)
	defer a.cancelHandlers(ErrShutdown)
	for slotIndex := range cfg.Slots {
		a.startSlot(slotIndex)
	}
	backgroundCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var tasks sync.WaitGroup
	tasks.Go(func() { a.maintainStream(backgroundCtx) })
	if cfg.UntilIdle {
		tasks.Go(func() { a.exitWhenOnlyRefusedJobsRemain(backgroundCtx) })
		tasks.Go(func() { a.exitWhenOnlyBlockedRecordsRemain(backgroundCtx) })
	}
	if cfg.Observe != nil {
		tasks.Go(func() { a.publishStats(backgroundCtx) })
	}
	a.runSupervisor(ctx)
	cancel()
	tasks.Wait()
	a.slotGoroutines.Wait()
	return a.getExitError()
}

// An agent is the state of one call of Run. Grants become leases, whose records wait in the backlog. Slots
// pass them to the handler in invocations. Outcomes accumulate in the outbox, and are reported on the
// Work stream. A supervisor goroutine handles all timers. One mutex guards the state, and is acquired
// once per invocation, not once per record.
type agent struct {
	Config
	id          string
	client      *client.Client
	handler     Handler
	batchPolicy batchPolicy
	fieldChecks *fieldCheckCache

	runCtx           context.Context // the ctx argument of Run
	handlerCtx       context.Context // the parent of every handler's context
	cancelHandlers   context.CancelCauseFunc
	slotGoroutines   sync.WaitGroup
	supervisorWakeup wakeupChannel
	senderWakeup     wakeupChannel

	mu                 sync.Mutex
	workAvailable      sync.Cond // idle slots wait on this
	leases             map[string]*lease
	backlog            backlog
	invocations        []*invocation // by slot index; nil for an idle slot
	busySlotCount      int
	estimator          prefetchEstimator
	outbox             outbox
	stream             streamState
	unackedHolds       map[string]int   // by job ID: the number of holds that the cluster has not acknowledged
	refusedJobs        map[string]error // by job ID: the cause of the refusal
	lastSucceededJobID string
	totals             Stats

	wasAccepted      bool // the cluster has accepted one of the agent's streams
	isDraining       bool
	shutdownDeadline time.Time // when running handlers are cancelled; zero for never
	exitErr          error
}

func newAgent(ctx context.Context, c *client.Client, cfg Config, h Handler) *agent {
	a := &agent{
		Config:           cfg,
		id:               rand.Text(),
		client:           c,
		handler:          h,
		batchPolicy:      getBatchPolicy(h),
		fieldChecks:      newFieldCheckCache(),
		runCtx:           ctx,
		supervisorWakeup: make(wakeupChannel, 1),
		senderWakeup:     make(wakeupChannel, 1),
		leases:           map[string]*lease{},
		invocations:      make([]*invocation, cfg.Slots),
		unackedHolds:     map[string]int{},
		refusedJobs:      map[string]error{},
	}
	a.estimator = newPrefetchEstimator(cfg.Slots, a.batchPolicy)
	a.workAvailable.L = &a.mu
	a.handlerCtx, a.cancelHandlers = context.WithCancelCause(context.WithoutCancel(ctx))
	return a
}

// A wakeupChannel wakes one goroutine without blocking the sender.
type wakeupChannel chan struct{}

func (w wakeupChannel) notify() {
	select {
	case w <- struct{}{}:
	default:
	}
}

func (a *agent) getExitError() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if unackedCount := a.outbox.unackedCount; a.exitErr == nil && unackedCount > 0 {
		return fmt.Errorf("%w: the outcomes of %d records are unacknowledged, so they may run again", client.ErrUnreachable, unackedCount)
	}
	return a.exitErr
}
