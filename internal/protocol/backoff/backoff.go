// Package backoff provides the delays of retry and polling loops.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

// Sleep blocks until delay has elapsed or ctx is done, and reports whether ctx is still active.
func Sleep(ctx context.Context, delay time.Duration) bool {
	select {
	case <-time.After(delay):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Exponential is an exponential backoff with jitter. The upper bound of its delay starts at
// Initial and doubles with each retry, up to Max. It is not safe for concurrent use.
type Exponential struct {
	Initial, Max time.Duration

	upperBound time.Duration
	retryCount int
}

// NextDelay counts a retry and returns its delay: a random duration from half
// the upper bound to the upper bound, so that clients do not retry simultaneously.
func (b *Exponential) NextDelay() time.Duration {
	b.retryCount++
	b.upperBound = min(max(2*b.upperBound, b.Initial), b.Max)
	return b.upperBound - rand.N(b.upperBound/2+1)
}

// RetryCount returns the number of calls to NextDelay since the last Reset.
func (b *Exponential) RetryCount() int { return b.retryCount }

// Reset restarts the backoff at Initial.
func (b *Exponential) Reset() { b.upperBound, b.retryCount = 0, 0 }
