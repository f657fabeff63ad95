package agent

import (
	"time"

	"github.com/sluice/sluice/internal/protocol/limits"
)

const (
	// prefetchHorizon is how much work an agent prefetches: enough to hide the latency of a commit,
	// but too little to starve other agents or delay higher priorities.
	prefetchHorizon  = 100 * time.Millisecond
	maxPrefetchBytes = 16 << 20

	// An invocation is sized to take targetInvocationDuration. Below minInvocationDuration, the overhead
	// of dividing records among slots exceeds the gain.
	targetInvocationDuration = 2 * time.Millisecond
	minInvocationDuration    = 200 * time.Microsecond

	// demandGrowthFactor is the factor by which demand can increase per round trip.
	demandGrowthFactor = 8
)

// batchPolicy describes the batches that a handler accepts.
type batchPolicy struct {
	maxBatchSize int
	isBulk       bool
}

func getBatchPolicy(h Handler) batchPolicy {
	if w, ok := h.(middlewareHandler); ok {
		return w.batchPolicy
	}
	policy := batchPolicy{maxBatchSize: 1}
	if b, ok := h.(interface{ MaxBatch() int }); ok {
		policy.maxBatchSize = max(b.MaxBatch(), 1)
	}
	_, policy.isBulk = h.(bulkHandler)
	return policy
}

// prefetchEstimator computes the prefetch depth and the batch size from measured handler time.
type prefetchEstimator struct {
	batchPolicy
	slotCount        int
	stalledSlotCount int // slots that have completed no record for two prefetch horizons
	recordBytes      int

	// currentSample accumulates up to one prefetchHorizon of every slot's time, and then replaces previousSample
	// at a reduced weight. previousSample starts at that weight with no records (slow start), so that
	// a few fast records do not make the agent request thousands.
	previousSample, currentSample throughputSample
}

type throughputSample struct{ seconds, recordCount float64 }

func newPrefetchEstimator(slotCount int, policy batchPolicy) prefetchEstimator {
	e := prefetchEstimator{batchPolicy: policy, slotCount: slotCount, recordBytes: 1}
	e.previousSample.seconds = e.getWindowSeconds() / demandGrowthFactor
	return e
}

func (e *prefetchEstimator) getWindowSeconds() float64 {
	return prefetchHorizon.Seconds() * float64(e.slotCount)
}

// recordThroughput records that a slot completed recordCount records in elapsed.
func (e *prefetchEstimator) recordThroughput(recordCount int, elapsed time.Duration) {
	e.currentSample.seconds += elapsed.Seconds()
	e.currentSample.recordCount += float64(recordCount)
	if e.currentSample.seconds >= e.getWindowSeconds() {
		weight := e.getWindowSeconds() / demandGrowthFactor / e.currentSample.seconds
		e.previousSample, e.currentSample = throughputSample{e.currentSample.seconds * weight, e.currentSample.recordCount * weight}, throughputSample{}
	}
}

// recordGrantSize updates the estimated record size, which increases immediately and decays slowly.
func (e *prefetchEstimator) recordGrantSize(recordCount, totalBytes int) {
	meanBytes := totalBytes/recordCount + 1
	e.recordBytes = max(meanBytes, (3*e.recordBytes+meanBytes)/4)
}

// estimateRecordsIn returns how many records one slot completes in duration.
func (e *prefetchEstimator) estimateRecordsIn(duration time.Duration) int {
	rate := (e.previousSample.recordCount + e.currentSample.recordCount) / (e.previousSample.seconds + e.currentSample.seconds)
	return int(min(rate*duration.Seconds(), limits.MaxAgentRecords))
}

// getRecordsPerSlot returns the number of records that saturates one slot.
func (e *prefetchEstimator) getRecordsPerSlot() int {
	if e.isBulk {
		return e.maxBatchSize
	}
	return 1
}

// computePrefetchCount returns how many records to hold in addition to those that saturate the slots.
func (e *prefetchEstimator) computePrefetchCount() int {
	return min(e.estimateRecordsIn(prefetchHorizon*time.Duration(e.slotCount-e.stalledSlotCount)), maxPrefetchBytes/e.recordBytes)
}

func (e *prefetchEstimator) computeDemand() int {
	return min(e.slotCount*e.getRecordsPerSlot()+e.computePrefetchCount(), limits.MaxAgentRecords)
}

// computeBatchSize returns how many of queuedCount records a slot should take.
func (e *prefetchEstimator) computeBatchSize(queuedCount int) int {
	if e.isBulk {
		return e.maxBatchSize
	}
	fairShare := max(queuedCount/e.slotCount, e.estimateRecordsIn(minInvocationDuration))
	return max(1, min(e.maxBatchSize, e.estimateRecordsIn(targetInvocationDuration), fairShare))
}

// computeExcess returns how many of queuedCount records to hand back. It returns 0 until they far exceed
// the prefetch count. That hysteresis absorbs noise in the estimate and grants of a higher priority.
func (e *prefetchEstimator) computeExcess(queuedCount, freeSlotCount int) int {
	prefetchCount := e.computePrefetchCount()
	targetCount := freeSlotCount*e.getRecordsPerSlot() + prefetchCount
	threshold := targetCount
	if prefetchCount > 0 || e.getRecordsPerSlot() > 1 {
		threshold += e.computeDemand()
	}
	if queuedCount <= threshold {
		return 0
	}
	return queuedCount - targetCount
}
