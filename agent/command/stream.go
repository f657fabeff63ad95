package command

import (
	"context"
	"errors"
	"fmt"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/internal/protocol/backoff"
)

// maxPipelinedRequests bounds the requests sent to a worker ahead of their replies. A sent request
// cannot be reclaimed, even if it is queued behind a slow record or a hold begins.
const maxPipelinedRequests = 128

// runOnWorker sends records to the slot's worker and reports its replies.
//
// A worker may read ahead and buffer its output, so after a failure the first record without a reply is
// not necessarily the cause. The remaining records are then sent to a new worker one at a time,
// and only a record that fails a worker in isolation uses an attempt.
func (h *Handler) runOnWorker(ctx context.Context, slot int, records []*agent.Record, report func(int, agent.Outcome)) {
	w := h.takeWorker(slot)
	defer func() { h.putWorker(slot, w) }()
	for nextIndex, isIsolating := 0, false; nextIndex < len(records) && ctx.Err() == nil; {
		if w == nil {
			var err error
			if w, err = h.startWorker(); err != nil {
				if outcome, ok := h.classifyStartError(ctx, err); ok {
					report(nextIndex, outcome)
				}
				return
			}
		}
		batch := records[nextIndex:min(nextIndex+maxPipelinedRequests, len(records))]
		if isIsolating {
			batch = batch[:1]
		}
		if batch = startRecords(ctx, batch); len(batch) == 0 {
			return
		}
		h.hints.recordRequest()
		failure := w.runBatch(ctx, batch, func(outcome agent.Outcome) {
			h.hints.recordReply()
			report(nextIndex, outcome)
			nextIndex++
		})
		if failure == nil {
			continue
		}
		w, isIsolating = nil, true
		if failure.exit.isHandlerClosed || ctx.Err() != nil || failure.protocolErr == nil && failure.exit.isExternalTermination(ctx) {
			return
		}
		h.hints.recordWorkerFailure()
		outcome := failure.newOutcome()
		switch {
		case failure.isNewWorker && !failure.hasReadInput && failure.protocolErr == nil: // the worker fails regardless of the record
			if !h.hints.hasReply.Load() {
				cause := fmt.Sprintf("the worker exited before it read a request (%v)", failure.exit)
				report(nextIndex, agent.Outcome{Err: agent.Fatal(errors.New(appendTail(cause, failure.stderr)))})
				return
			}
			h.hints.warnOnce("new workers exit before they read a request, so records are handed back", "cause", outcome.Err)
			backoff.Sleep(ctx, startRetryDelay)
			return
		case len(batch) == 1 && (failure.isNewWorker || failure.hasReadInput && failure.protocolErr == nil):
			// An invalid line from a reused worker may have been caused by the previous record.
			report(nextIndex, outcome)
			nextIndex, isIsolating = nextIndex+1, false
		case failure.protocolErr != nil:
			h.hints.warnOnce("a worker wrote a line that is not the next reply, and was replaced", "cause", outcome.Err)
		}
	}
}

// startRecords marks records as started, and returns those that the agent has not reclaimed.
func startRecords(ctx context.Context, records []*agent.Record) []*agent.Record {
	startedCount := 0
	for range agent.InTurn(ctx, records) {
		startedCount++
	}
	return records[:startedCount]
}

// newOutcome returns the outcome of the record that caused the failure.
func (failure *workerFailure) newOutcome() agent.Outcome {
	if failure.protocolErr != nil {
		return agent.Outcome{Err: failure.protocolErr, Permanent: errors.Is(failure.protocolErr, errReplyTooLarge)}
	}
	return failure.exit.newFailure(errors.New(appendTail(fmt.Sprintf("the worker exited without replying (%v)", failure.exit), failure.stderr)))
}

// takeWorker removes and returns the slot's idle worker, or nil.
func (h *Handler) takeWorker(slot int) *worker {
	h.mu.Lock()
	defer h.mu.Unlock()
	w := h.idleWorkers[slot]
	delete(h.idleWorkers, slot)
	return w
}

func (h *Handler) putWorker(slot int, w *worker) {
	if w == nil {
		return
	}
	h.mu.Lock()
	isStored := h.idleWorkers != nil && h.idleWorkers[slot] == nil
	if isStored {
		h.idleWorkers[slot] = w
	}
	h.mu.Unlock()
	if !isStored {
		w.shutDown()
	}
}
