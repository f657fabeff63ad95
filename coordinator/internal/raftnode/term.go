package raftnode

// Proposals do not use Raft's futures, which cannot be cancelled and may never resolve
// (hashicorp/raft#498). Every command of a term is proposed through its Term and applied in order, so
// replies are matched by position. Proposals that are pending when the term ends have an unknown outcome.

import (
	"context"
	"fmt"
	"sync"

	"github.com/hashicorp/raft"
	"golang.org/x/sync/semaphore"
)

const (
	// maxInFlightBytes bounds the entries that are proposed but not yet applied. It therefore also bounds
	// one append to the leader's log, and a deposed leader's uncommitted suffix.
	maxInFlightBytes = 8 << 20
	// maxAppendEntries is Raft's limit on an append, and the size of its queue.
	maxAppendEntries = 512
)

// Term is one term of this node's leadership. An entry proposed through it is never applied under another
// term number.
type Term struct {
	Number uint64

	raft          *raft.Raft
	tag           []byte
	ctx           context.Context
	cancel        context.CancelFunc
	inFlightBytes *semaphore.Weighted

	enqueueMu     sync.Mutex // keeps pending in the order of Raft's queue
	latestBarrier *Proposal  // guarded by enqueueMu

	mu       sync.Mutex
	pending  []*Proposal
	isClosed bool // rejects new proposals
}

// Proposal is the future of one call to Propose.
type Proposal struct {
	done          chan struct{}
	reservedBytes int64
	replies       []any // its capacity is the number of entries
	err           error
}

func newTerm(r *raft.Raft, number uint64) *Term {
	t := &Term{Number: number, raft: r, tag: encodeTermTag(number), inFlightBytes: semaphore.NewWeighted(maxInFlightBytes)}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	return t
}

// Done returns a channel that is closed when the term ends.
func (t *Term) Done() <-chan struct{} { return t.ctx.Done() }

// Propose enqueues entries contiguously, so that they share an append. It blocks only while
// maxInFlightBytes is reached, and is safe for concurrent use. The caller must not modify entries
// afterwards. An empty entry gets a nil reply and is not passed to the state machine.
//
// If leadership is lost, a prefix of all proposed entries commits.
func (t *Term) Propose(entries ...[]byte) *Proposal {
	var reservedBytes int64
	for _, entry := range entries {
		reservedBytes += max(int64(len(entry)), maxInFlightBytes/maxAppendEntries) // the minimum keeps Raft's queue from filling
	}
	reservedBytes = min(reservedBytes, maxInFlightBytes)
	if t.inFlightBytes.Acquire(t.ctx, reservedBytes) != nil {
		return (&Proposal{done: make(chan struct{})}).resolve(ErrNotLeader)
	}
	t.enqueueMu.Lock()
	defer t.enqueueMu.Unlock()
	return t.enqueue(entries, reservedBytes)
}

func (t *Term) enqueue(entries [][]byte, reservedBytes int64) *Proposal {
	p := &Proposal{done: make(chan struct{}), reservedBytes: reservedBytes, replies: make([]any, 0, len(entries))}
	if len(entries) == 0 {
		return p.resolve(nil)
	}
	t.mu.Lock()
	if t.isClosed {
		t.mu.Unlock()
		t.inFlightBytes.Release(reservedBytes)
		return p.resolve(ErrNotLeader)
	}
	t.pending = append(t.pending, p)
	t.mu.Unlock()
	for _, entry := range entries {
		t.raft.ApplyLog(raft.Log{Data: entry, Extensions: t.tag}, 0)
	}
	return p
}

// deliverReply records the reply to the oldest in-flight entry.
func (t *Term) deliverReply(reply any) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.pending) == 0 {
		return // the term has ended
	}
	p := t.pending[0]
	p.replies = append(p.replies, reply)
	if len(p.replies) == cap(p.replies) {
		t.pending[0], t.pending = nil, t.pending[1:]
		t.inFlightBytes.Release(p.reservedBytes)
		p.resolve(nil)
	}
}

// drain rejects new proposals and waits for the pending ones.
func (t *Term) drain(ctx context.Context) {
	t.mu.Lock()
	t.isClosed = true
	var last *Proposal
	if len(t.pending) > 0 {
		last = t.pending[len(t.pending)-1]
	}
	t.mu.Unlock()
	if last != nil {
		_, _ = last.Wait(ctx)
	}
}

func (t *Term) end() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.cancel()
	for _, p := range t.pending {
		p.resolve(fmt.Errorf("%w: the leader changed", ErrOutcomeUnknown))
	}
	t.pending, t.isClosed = nil, true
}

// Barrier returns nil once the state machine has applied every entry committed before the call, and a
// majority has confirmed this node's leadership since the call. Otherwise it returns ErrNotLeader or ctx's
// error.
//
// It appends to the log, because Raft's VerifyLeader counts non-voters and responses to earlier heartbeats.
// Calls that arrive during one barrier share the next.
func (t *Term) Barrier(ctx context.Context) error {
	t.enqueueMu.Lock()
	previousBarrier := t.latestBarrier
	t.enqueueMu.Unlock()
	if previousBarrier != nil {
		if _, _ = previousBarrier.Wait(ctx); ctx.Err() != nil {
			return ctx.Err()
		}
	}
	t.enqueueMu.Lock()
	if t.latestBarrier == previousBarrier {
		t.latestBarrier = t.enqueue([][]byte{nil}, 0)
	}
	barrier := t.latestBarrier
	t.enqueueMu.Unlock()
	if _, err := barrier.Wait(ctx); err == nil {
		return nil
	} else if ctx.Err() != nil {
		return ctx.Err()
	}
	return ErrNotLeader
}

func (p *Proposal) resolve(err error) *Proposal {
	if p.err = err; err != nil {
		p.replies = nil
	}
	close(p.done)
	return p
}

// Wait returns the state machine's reply to each entry, once all are synced on a majority and applied
// locally. After ErrNotLeader, none will ever be applied. After ErrOutcomeUnknown, which also wraps ctx's
// error if ctx is done, they may be.
func (p *Proposal) Wait(ctx context.Context) ([]any, error) {
	select {
	case <-p.done:
		return p.replies, p.err
	case <-ctx.Done():
		return nil, fmt.Errorf("%w: %w", ErrOutcomeUnknown, ctx.Err())
	}
}
