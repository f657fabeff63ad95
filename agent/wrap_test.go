package agent_test

import (
	"context"
	"slices"
	"testing"

	"github.com/sluice/sluice/agent"
)

type spanKey struct{}

// addTracing derives a context, as tracing middleware does, and appends the size of each call to batchSizes.
func addTracing(next agent.Handler, batchSizes *[]int) agent.Handler {
	return agent.Wrap(next, func(ctx context.Context, slot int, records []*agent.Record, report func(int, agent.Outcome)) {
		*batchSizes = append(*batchSizes, len(records))
		next.Handle(context.WithValue(ctx, spanKey{}, true), slot, records, report)
	})
}

func TestWrapPreservesBatching(t *testing.T) {
	r := newFixture(t)
	job := r.submitItems(3000)
	var batchSizes []int
	r.runUntilIdle(1, addTracing(noopHandler, &batchSizes))
	r.assertDoneOnFirstAttempt(job)
	if slices.Max(batchSizes) == 1 {
		t.Error("the middleware received one record per call")
	}
}

// A Batch handler receives full batches from its first call on, before its latency is known.
func TestNestedWrapPreservesFullBatches(t *testing.T) {
	r := newFixture(t)
	job := r.submitItems(50)
	insert := agent.Batch(50, func(ctx context.Context, _ []*agent.Record, _ []item) ([]struct{}, error) {
		if ctx.Value(spanKey{}) == nil {
			t.Error("the handler did not receive the middleware's context")
		}
		return nil, nil
	})
	var innerSizes, outerSizes []int
	r.runUntilIdle(1, addTracing(addTracing(insert, &innerSizes), &outerSizes))
	r.assertDoneOnFirstAttempt(job)
	if expected := []int{50}; !slices.Equal(innerSizes, expected) || !slices.Equal(outerSizes, expected) {
		t.Errorf("the batch sizes are %v and %v, expected %v", innerSizes, outerSizes, expected)
	}
}
