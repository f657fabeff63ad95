package lease

import "github.com/cespare/xxhash/v2"

// computeBackoff returns the retry delay in nanoseconds after failureCount consecutive failures.
func (j *Job) computeBackoff(failureCount int32) int64 {
	initialDelay, maxDelay := toNanos(j.Settings.Backoff), toNanos(j.Settings.MaxBackoff)
	delay := initialDelay
	for n := int32(1); n < failureCount && delay > 0 && delay < maxDelay; n++ {
		delay *= 2
	}
	return min(delay, max(maxDelay, initialDelay))
}

// addJitter spreads delay over a range a quarter as long, so that records which failed together are
// not retried together. The range starts at delay, or ends at max_backoff if it would exceed that,
// but never starts below backoff. A hash replaces a random number, because replicas must agree.
func (j *Job) addJitter(delay, row int64, failureCount int32) int64 {
	initialDelay := toNanos(j.Settings.Backoff)
	high := min(delay+delay/4, max(toNanos(j.Settings.MaxBackoff), initialDelay+initialDelay/4))
	low := max(initialDelay, min(delay, high-high/5))
	hash := xxhash.Sum64(key(nil).withID(j.Id).withNumber(row).withNumber(int64(failureCount)))
	return low + int64(hash%uint64(high-low+1))
}

func (j *Job) isAttemptLimitReached(failureCount int32) bool {
	return j.Settings.GetAttempts() > 0 && failureCount >= j.Settings.GetAttempts()
}
