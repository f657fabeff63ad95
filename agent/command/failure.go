package command

import (
	"bytes"
	"cmp"
)

// An ExitError is the Err of an outcome whose command exited with a nonzero status, was killed by
// a signal or timed out. Its text is the tail of stdout, if any, and then the tail of stderr or else
// the exit status. Failures are grouped by the last line, so stdout never splits a group.
type ExitError struct {
	// Stdout is the command's complete stdout. It is nil if that is blank or binary,
	// and unless Config.Capture is CaptureStdout.
	Stdout []byte

	message    string
	timeoutErr error
}

func (exit *ExitError) Error() string { return exit.message }

// Unwrap returns the context's cause if the command timed out, and nil otherwise.
func (exit *ExitError) Unwrap() error { return exit.timeoutErr }

func newExitError(exit exitState, stdout, stderr []byte) *ExitError {
	err, stderr := newOutputError(stdout, stderr, exit.cause == "")
	if exit.cause != "" {
		err.message += appendTail(exit.cause, stderr)
	} else {
		err.message += cmp.Or(formatTail(stderr), exit.String())
	}
	return err
}

// newTimeoutError puts cause on the last line, so that all timeouts form one error group.
func newTimeoutError(cause error, stdout, stderr []byte) *ExitError {
	err, stderr := newOutputError(stdout, stderr, true)
	if text := formatTail(stderr); text != "" {
		err.message += text + "\n"
	}
	err.message, err.timeoutErr = err.message+cause.Error(), cause
	return err
}

// newOutputError starts a message with the tail of stdout, and returns the tail of stderr that fits after it.
// The two share maxTailBytes: each gets half, plus whatever the other does not use.
func newOutputError(stdout, stderr []byte, labelStderr bool) (_ *ExitError, stderrTail []byte) {
	if len(bytes.TrimSpace(stdout)) == 0 || bytes.IndexByte(stdout, 0) >= 0 {
		return new(ExitError), stderr
	}
	stderr = takeLastBytes(stderr, max(maxTailBytes/2, maxTailBytes-len(stdout)))
	message := "stdout:\n" + formatTail(takeLastBytes(stdout, maxTailBytes-len(stderr))) + "\n"
	if labelStderr && formatTail(stderr) != "" {
		message += "stderr:\n"
	}
	return &ExitError{Stdout: stdout, message: message}, stderr
}

func takeLastBytes(data []byte, count int) []byte { return data[max(0, len(data)-count):] }
