package command

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/internal/data/table/cell"
	"github.com/sluice/sluice/internal/protocol/chunk"
)

var errOutputTooLarge = errors.New("the command's output is over the limit of 1 MiB for a result; write it to a file and print the file's name")

// runProcess runs one process for record. ok is false if the record must be handed back.
func (h *Handler) runProcess(ctx context.Context, record *agent.Record) (_ agent.Outcome, ok bool) {
	args, err := h.Expand(record.JSON(), record.Args())
	if err != nil {
		return agent.Outcome{Err: err, Permanent: true}, true
	}
	processCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	output, stderr := &captureBuffer{maxBytes: chunk.MaxItemBytes, cancel: cancel}, &tailBuffer{forwardTo: h.stderr}
	if h.config.Reply {
		output.maxBytes = maxReplyBytes
	}
	var pipes pipeSet
	child, err := pipes.startProcess(h, args, h.buildRecordEnv(record), h.openStdio(&pipes, record, output, stderr))
	if err != nil {
		return h.classifyStartError(ctx, err)
	}
	exit := child.wait(processCtx, func(exit exitState) {
		if exit.status == 0 {
			h.waitForResult(processCtx, output, record)
		} else {
			pipes.waitForEOF(processCtx)
			child.kill() // no process of a failed attempt may overlap the next attempt
		}
		if pipes.drainOutput(child) {
			h.hints.warnOnce("a command exited but its children kept its output open, so they were killed; wait for them, or redirect their output", "record", record.ID())
		}
	})
	stderr.flush()

	stdoutData, stderrData := output.data, stderr.data
	if h.config.Capture != CaptureStdout {
		stdoutData, stderrData = nil, output.data
	}
	switch {
	case output.hasOverflowed && h.config.Reply:
		return agent.Outcome{Err: errReplyTooLarge, Permanent: true}, true
	case output.hasOverflowed:
		return agent.Outcome{Err: errOutputTooLarge, Permanent: true}, true
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return agent.Outcome{Err: newTimeoutError(context.Cause(ctx), stdoutData, stderrData)}, true
	case exit.status == 0 && (ctx.Err() != nil || exit.isHandlerClosed), exit.status != 0 && exit.isExternalTermination(ctx):
		return agent.Outcome{}, false // even with status 0, the output may be truncated
	case exit.status != 0:
		return exit.newFailure(newExitError(exit, stdoutData, stderrData)), true
	case h.config.Reply:
		outcome, _ := parseReply(output.data, record.ID(), false)
		return outcome, true
	}
	h.hints.recordResult(output.data, stderr.data)
	return encodeResult(output.data), true
}

// waitForResult blocks until the result pipe of a command that has succeeded reaches EOF, ctx is done
// or the handler is closed. It has no timeout of its own: a child that pauses while it forwards
// the output is indistinguishable from one that only inherited the pipe.
func (h *Handler) waitForResult(ctx context.Context, output *captureBuffer, record *agent.Record) {
	ticker := time.NewTicker(lingerTimeout)
	defer ticker.Stop()
	for !h.launcher.hasClosed() {
		select {
		case <-output.eof:
			return
		case <-ctx.Done():
			return
		case <-ticker.C:
			h.hints.warnOnce("a command has exited, and the agent is waiting for its children to close its output pipe, or for --timeout; redirect the output of a child that should keep running, as in: helper > /dev/null 2>&1 &", "record", record.ID())
		}
	}
}

func (h *Handler) buildRecordEnv(record *agent.Record) []string {
	return append(h.env, // clipped, so this copies
		"SLUICE_RECORD_ID="+record.ID(),
		"SLUICE_RECORD_UID="+record.UID(),
		"SLUICE_ATTEMPT="+strconv.Itoa(record.Attempt()),
		"SLUICE_FENCE="+strconv.FormatUint(record.Fence(), 10),
	)
}

// openStdio returns a command's stdin, stdout and stderr.
func (h *Handler) openStdio(pipes *pipeSet, record *agent.Record, output *captureBuffer, stderr *tailBuffer) [3]*os.File {
	var stdin *os.File
	if h.config.Stdin {
		stdin = pipes.openInput(append(slices.Clip(record.JSON()), '\n'))
	} else {
		stdin = pipes.openNull()
	}
	var captured *os.File
	captured, output.eof = pipes.startCopy(output)
	switch h.config.Capture {
	case CaptureStderr:
		return [3]*os.File{stdin, pipes.openNull(), captured}
	case CaptureBoth:
		return [3]*os.File{stdin, captured, captured}
	default:
		return [3]*os.File{stdin, captured, pipes.openOutput(stderr)}
	}
}

// encodeResult encodes output, without its trailing newline, as a JSON string.
func encodeResult(output []byte) agent.Outcome {
	output, hadNewline := bytes.CutSuffix(output, []byte("\n"))
	if hadNewline && runtime.GOOS == "windows" {
		output = bytes.TrimSuffix(output, []byte("\r"))
	}
	if !utf8.Valid(output) {
		index := findInvalidUTF8(output)
		return agent.Outcome{Permanent: true, Err: fmt.Errorf(
			"the command's output is not valid UTF-8 (byte %d is %#02x); convert it with iconv or base64, or write it to a file", index+1, output[index])}
	}
	result := cell.AppendString(make([]byte, 0, len(output)+2), output)
	if len(result) > chunk.MaxItemBytes {
		return agent.Outcome{Err: errOutputTooLarge, Permanent: true}
	}
	return agent.Outcome{Result: result}
}

// findInvalidUTF8 returns the offset of the first invalid byte in text, which must contain one.
func findInvalidUTF8(text []byte) (index int) {
	for {
		r, size := utf8.DecodeRune(text[index:])
		if r == utf8.RuneError && size <= 1 {
			return index
		}
		index += size
	}
}
