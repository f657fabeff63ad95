package leader

import (
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/fsmpb"
	"github.com/sluice/sluice/internal/protocol/apierror"
)

const (
	maxCommitBytes = 4 << 20
	// Callers block once a queue holds this much, which gives streams back-pressure.
	maxQueuedBytes = 3 * maxCommitBytes
	// proposalOverheadBytes also bounds the number of tiny proposals.
	proposalOverheadBytes = 256
)

// A proposal is the commands of one caller, waiting for a commit.
type proposal struct {
	commands []*fsmpb.Command
	// beforePlan, if set, runs under the leader's lock just before the commit is planned.
	beforePlan func(fsm.View)
	// onDone, if set, receives a reply for each command, or an error. It must not block.
	onDone func([]*fsmpb.Reply, error)
	// minBytes is the size at which to count commands that are costly to apply, at most maxCommitBytes.
	minBytes int64

	bytes int64
}

// A proposalQueue implements group commit: proposals that arrive during one commit share the next. It has no timer.
type proposalQueue struct {
	capacity *semaphore.Weighted // in bytes
	ready    chan struct{}

	mu      sync.Mutex
	pending []*proposal
	closed  bool
}

func newProposalQueue() *proposalQueue {
	return &proposalQueue{capacity: semaphore.NewWeighted(maxQueuedBytes), ready: make(chan struct{}, 1)}
}

// notify wakes the queue's consumer.
func (q *proposalQueue) notify() {
	select {
	case q.ready <- struct{}{}:
	default:
	}
}

// enqueue adds a proposal. Unless it returns an error, onDone will be called.
func (q *proposalQueue) enqueue(ctx context.Context, p *proposal) error {
	p.bytes = proposalOverheadBytes
	for _, command := range p.commands {
		p.bytes += int64(proto.Size(command))
	}
	if p.bytes > maxQueuedBytes {
		return apierror.LimitReached.Errorf("the request expands to %d bytes, and the limit is %d; send less at a time", p.bytes, maxQueuedBytes)
	}
	p.bytes = max(p.bytes, p.minBytes)
	if err := q.capacity.Acquire(ctx, p.bytes); err != nil {
		return context.Cause(ctx)
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		q.capacity.Release(p.bytes)
		return ErrNoLeader
	}
	q.pending = append(q.pending, p)
	q.notify()
	return nil
}

// takeBatch removes the proposals for the next commit.
func (q *proposalQueue) takeBatch() []*proposal {
	q.mu.Lock()
	defer q.mu.Unlock()
	var batchBytes int64
	for i, p := range q.pending {
		if batchBytes += p.bytes; batchBytes > maxCommitBytes && i > 0 {
			batch := q.pending[:i:i]
			q.pending = slices.Clone(q.pending[i:])
			q.notify()
			return batch
		}
	}
	batch := q.pending
	q.pending = nil
	return batch
}

// completeBatch passes each proposal its replies or err, and returns the remaining replies.
func (q *proposalQueue) completeBatch(batch []*proposal, replies []*fsmpb.Reply, err error) []*fsmpb.Reply {
	for _, p := range batch {
		q.capacity.Release(p.bytes)
		var proposalReplies []*fsmpb.Reply
		if err == nil {
			proposalReplies, replies = replies[:len(p.commands)], replies[len(p.commands):]
		}
		if p.onDone != nil {
			p.onDone(proposalReplies, err)
		}
	}
	return replies
}

// close rejects pending and future proposals.
func (q *proposalQueue) close() {
	q.mu.Lock()
	rejected := q.pending
	q.pending, q.closed = nil, true
	q.mu.Unlock()
	q.completeBatch(rejected, nil, ErrNoLeader)
}

func listCommands(batch []*proposal) (commands []*fsmpb.Command) {
	for _, p := range batch {
		commands = append(commands, p.commands...)
	}
	return commands
}
