package backoff

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestSleepEndsAtDelayOrCancellation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		for _, test := range []struct {
			delay, expectedElapsed time.Duration
			expectedActive         bool
		}{
			{time.Second, time.Second, true},
			{time.Hour, 2 * time.Second, false},
			{0, 0, false},
		} {
			start := time.Now()
			isActive := Sleep(ctx, test.delay)
			if elapsed := time.Since(start); isActive != test.expectedActive || elapsed != test.expectedElapsed {
				t.Errorf("Sleep(%v) returned %v after %v, expected %v after %v", test.delay, isActive, elapsed, test.expectedActive, test.expectedElapsed)
			}
		}
	})
}

func TestExponentialDoublesUpToMaxWithJitter(t *testing.T) {
	backoff := Exponential{Initial: time.Second, Max: 5 * time.Second}
	distinctDelays := map[time.Duration]bool{}
	const roundCount = 100
	for range roundCount {
		for i, upperBoundSeconds := range []time.Duration{1, 2, 4, 5, 5} {
			delay, upperBound := backoff.NextDelay(), upperBoundSeconds*time.Second
			if delay < upperBound/2 || delay > upperBound || backoff.RetryCount() != i+1 {
				t.Fatalf("retry %d has delay %v, expected retry %d with %v to %v", backoff.RetryCount(), delay, i+1, upperBound/2, upperBound)
			}
			distinctDelays[delay] = true
		}
		backoff.Reset()
	}
	if len(distinctDelays) < roundCount {
		t.Errorf("got %d distinct delays, expected jitter", len(distinctDelays))
	}
}
