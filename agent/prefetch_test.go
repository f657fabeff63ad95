package agent

import (
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/protocol/limits"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// simulateWork records totalDuration of work on every slot, at recordLatency per record.
func simulateWork(estimator *prefetchEstimator, totalDuration, recordLatency time.Duration) {
	batchSize := max(1, int(targetInvocationDuration/recordLatency))
	for elapsed := time.Duration(0); elapsed < totalDuration*time.Duration(estimator.slotCount); elapsed += recordLatency * time.Duration(batchSize) {
		estimator.recordThroughput(batchSize, recordLatency*time.Duration(batchSize))
	}
}

func TestDemandTracksHandlerLatency(t *testing.T) {
	estimator := newPrefetchEstimator(10, batchPolicy{maxBatchSize: maxInvocationRecords})
	if estimator.computeDemand() != 10 || estimator.computeBatchSize(10) != 1 {
		t.Fatalf("initial demand is %d, batch size %d", estimator.computeDemand(), estimator.computeBatchSize(10))
	}
	for _, step := range []struct {
		recordLatency                           time.Duration
		minDemand, maxDemand, expectedBatchSize int
	}{
		{100 * time.Nanosecond, limits.MaxAgentRecords, limits.MaxAgentRecords, maxInvocationRecords},
		{20 * time.Millisecond, 55, 60, 1},
		{2 * time.Second, 10, 10, 1},
		{900 * time.Microsecond, 1000, 1200, 2},
	} {
		simulateWork(&estimator, 3*prefetchHorizon, step.recordLatency)
		if demand, batchSize := estimator.computeDemand(), estimator.computeBatchSize(limits.MaxAgentRecords); demand < step.minDemand || demand > step.maxDemand || batchSize != step.expectedBatchSize {
			t.Errorf("at %v per record, demand is %d, batch size %d", step.recordLatency, demand, batchSize)
		}
	}
}

func TestDemandGrowsQuicklyAndIsBounded(t *testing.T) {
	estimator := newPrefetchEstimator(2, batchPolicy{maxBatchSize: 1})
	for range 6 {
		estimator.recordThroughput(estimator.computeDemand(), time.Duration(estimator.computeDemand())*100*time.Nanosecond)
	}
	if estimator.computeDemand() != limits.MaxAgentRecords {
		t.Errorf("demand after six round trips is %d", estimator.computeDemand())
	}
	if estimator.recordGrantSize(1, 1<<20); estimator.computeDemand() > 2+16 {
		t.Errorf("demand for 1 MiB records is %d", estimator.computeDemand())
	}
	if estimator.stalledSlotCount = 2; estimator.computeDemand() != 2 || estimator.computeExcess(7, 0) != 7 {
		t.Errorf("with every slot stalled, demand is %d and the excess is %d of 7", estimator.computeDemand(), estimator.computeExcess(7, 0))
	}
}

func TestBacklogStartsHigherPriorityFirst(t *testing.T) {
	low, high := &leasePart{lease: &lease{fence: 1, priority: pb.Priority_PRIORITY_LOW}}, &lease{fence: 2, priority: pb.Priority_PRIORITY_HIGH}
	older, newer := &leasePart{lease: high}, &leasePart{lease: high, index: 1}
	var b backlog
	for _, s := range []recordRange{{low, 0, 9}, {newer, 0, 2}, {older, 5, 6}, {older, 1, 4}} {
		b.insertRange(s)
	}
	actual := []recordRange{b.popBack(4)}
	for b.recordCount > 0 {
		actual = append(actual, b.popFront(5))
	}
	if expected := []recordRange{{low, 5, 9}, {older, 1, 4}, {older, 5, 6}, {newer, 0, 2}, {low, 0, 5}}; !slices.Equal(actual, expected) {
		t.Errorf("got %v, expected %v", actual, expected)
	}
}
