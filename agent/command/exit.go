package command

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"time"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/internal/protocol/backoff"
)

const (
	// statusBadRecord is EX_DATAERR, with which a command fails its record permanently.
	statusBadRecord = 65
	// shutdownSkew is how much earlier than the agent a command may handle a signal that was
	// sent to both, as systemd does.
	shutdownSkew = 250 * time.Millisecond
	// startRetryDelay prevents a busy loop on a host that cannot start processes.
	startRetryDelay = time.Second
)

// An exitState describes how a process terminated.
type exitState struct {
	status          int    // the exit status, or 128 plus the signal number
	cause           string // empty if the process exited normally
	isHandlerClosed bool   // the Handler was closed while the process ran
}

func (e exitState) String() string {
	if e.cause != "" {
		return e.cause
	}
	return fmt.Sprintf("exit status %d", e.status)
}

// newFailure returns the outcome of an attempt that failed with err and this exit state.
func (e exitState) newFailure(err error) agent.Outcome {
	return agent.Outcome{Err: err, Permanent: e.status == statusBadRecord, ExitStatus: &e.status}
}

// isExternalTermination reports whether the process was terminated for a reason unrelated to its record.
// After a shutdown signal, it first waits shutdownSkew for the agent to receive the same signal.
func (e exitState) isExternalTermination(ctx context.Context) bool {
	if signal := syscall.Signal(e.status - 128); signal == syscall.SIGINT || signal == syscall.SIGTERM || signal == syscall.SIGHUP {
		backoff.Sleep(ctx, shutdownSkew)
	}
	return e.isHandlerClosed || ctx.Err() != nil
}

// classifyStartError returns the outcome of a record whose process failed to start. ok is false if the host
// is temporarily out of a resource, in which case the record is handed back.
func (h *Handler) classifyStartError(ctx context.Context, err error) (_ agent.Outcome, ok bool) {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	advice := ""
	switch errno, _ := errors.AsType[syscall.Errno](err); {
	case errors.Is(err, errArgumentsTooLong) && !h.config.Stream:
		return agent.Outcome{Err: errors.New("the command's arguments are too long for this system; read the record from stdin instead"), Permanent: true}, true
	case errno.Temporary(), errno == syscall.ENOMEM, errno == syscall.ETXTBSY:
		h.hints.warnOnce("this host temporarily cannot start a command, so records are handed back; if this persists, lower --slots", "cause", err)
		backoff.Sleep(ctx, startRetryDelay)
		return agent.Outcome{}, false
	case errno == syscall.ENOEXEC:
		advice = "; a script needs a first line such as #!/bin/sh"
	case errno == syscall.ENOENT:
		advice = "; if it is a script, check the program in its #! line, and that its lines do not end in CRLF"
	}
	return agent.Outcome{Err: agent.Fatal(fmt.Errorf("cannot run %q: %w%s", h.config.Args[0], err, advice))}, true
}
