package client

import (
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/internal/protocol/backoff"
)

const (
	// retryTimeout is longer than an election or a restart of the whole cluster.
	retryTimeout = 30 * time.Second
	// initialConnectTimeout applies until a coordinator has responded. It is short because the address is probably wrong.
	initialConnectTimeout = 3 * time.Second
	// minHealthyAttemptDuration exceeds the time to detect a failed node, so an attempt that lasted this long was being served.
	minHealthyAttemptDuration = 15 * time.Second

	initialRetryDelay = 10 * time.Millisecond
	maxRetryDelay     = 250 * time.Millisecond
)

// retryCall calls attempt until it succeeds, fails with a non-retryable error, or the retry timeout expires.
func (c *retryingConn) retryCall(ctx context.Context, attempt func() error) error {
	return c.retryResumable(ctx, func() (bool, error) { return false, attempt() })
}

// retryResumable is retryCall for a resumable operation: an attempt that makes progress resets the timeout and the backoff.
func (c *retryingConn) retryResumable(ctx context.Context, attempt func() (madeProgress bool, err error)) error {
	lastProgressAt, delays := time.Now(), backoff.Exponential{Initial: initialRetryDelay, Max: maxRetryDelay}
	for {
		attemptStartedAt := time.Now()
		madeProgress, err := attempt()
		if !isRetryable(err) {
			return err
		}
		if madeProgress || time.Since(attemptStartedAt) > minHealthyAttemptDuration {
			lastProgressAt = time.Now()
			delays.Reset()
		}
		elapsed, hasConnected := time.Since(lastProgressAt), c.router.hasEverConnected()
		if elapsed > retryTimeout || elapsed > initialConnectTimeout && !hasConnected {
			return &UnreachableError{LastErr: err, NoLeader: hasConnected && errors.Is(err, ErrNoLeader)}
		}
		select {
		case <-time.After(delays.NextDelay()):
		case <-ctx.Done():
			return ctx.Err()
		case <-c.tasks.ctx.Done():
			return ErrClosed
		}
	}
}
