package cli

import (
	"errors"
	"os"
	"os/signal"
	"runtime"
	"syscall"
)

// exitBrokenPipe is the exit status of a process that SIGPIPE terminated.
const exitBrokenPipe = 128 + int(syscall.SIGPIPE)

// catchSIGPIPE makes a write to a closed stdout return an error instead of terminating the process.
// Unlike signal.Ignore, it leaves the signal's default action to child processes.
func catchSIGPIPE() (stop func()) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGPIPE)
	return func() { signal.Stop(signals) }
}

// isBrokenPipe reports whether err comes from writing to a pipe that has no reader.
func isBrokenPipe(err error) bool {
	const errWindowsNoData = syscall.Errno(232)      // ERROR_NO_DATA
	fileErr, ok := errors.AsType[*os.PathError](err) // excludes socket errors
	return ok && (errors.Is(fileErr, syscall.EPIPE) || runtime.GOOS == "windows" && errors.Is(fileErr, errWindowsNoData))
}
