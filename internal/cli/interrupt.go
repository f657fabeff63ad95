package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice/internal/cli/terminal"
)

// forcedExitTimeout limits a command's cleanup after a second signal.
const forcedExitTimeout = 2 * time.Second

// A signalError is the cancellation cause of a context that a signal cancelled.
type signalError syscall.Signal

func (e signalError) Error() string { return "interrupted" }

func (e signalError) getExitStatus() int { return 128 + int(e) }

// applySignalStatus gives err the exit status of the signal that cancelled ctx, if any.
// It replaces a context cancellation error with "interrupted".
func applySignalStatus(ctx context.Context, err error) error {
	cause, ok := errors.AsType[signalError](context.Cause(ctx))
	if !ok || err == nil {
		return err
	}
	if errors.Is(err, context.Canceled) || status.Code(err) == codes.Canceled {
		err = cause
	}
	return withExitStatus(cause.getExitStatus(), err)
}

type forceContextKey struct{}

// withInterrupt returns a context that the first SIGINT or SIGTERM cancels. A second signal
// cancels getForceContext(ctx), and exits the process after forcedExitTimeout.
func withInterrupt(parent context.Context, stderr io.Writer) (context.Context, func()) {
	forceCtx, cancelForce := context.WithCancel(parent)
	ctx, cancel := context.WithCancelCause(context.WithValue(forceCtx, forceContextKey{}, forceCtx))
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	receiveSignal := func() (os.Signal, bool) {
		received, ok := <-signals
		if received == os.Interrupt && terminal.IsTerminal(stderr) {
			// The terminal has echoed ^C. A bar drawn from that column would wrap, and never be erased.
			fmt.Fprint(stderr, "\r")
		}
		return received, ok
	}
	go func() {
		firstSignal, ok := receiveSignal()
		if !ok {
			return
		}
		cause := signalError(firstSignal.(syscall.Signal))
		cancel(cause)
		if _, ok := receiveSignal(); ok {
			cancelForce()
			time.AfterFunc(forcedExitTimeout, func() { os.Exit(cause.getExitStatus()) })
		}
	}()
	return ctx, func() {
		signal.Stop(signals)
		close(signals)
		cancelForce()
	}
}

// getForceContext returns a context that only the second signal cancels.
func getForceContext(ctx context.Context) context.Context {
	if forceCtx, ok := ctx.Value(forceContextKey{}).(context.Context); ok {
		return forceCtx
	}
	return context.WithoutCancel(ctx)
}
