package command

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"strconv"
	"time"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/internal/data/table/cell"
)

// workerExitTimeout is how long a worker has to exit after its stdin is closed.
const workerExitTimeout = 5 * time.Second

// A worker is a long-lived process that replies to requests in order.
type worker struct {
	stdin       *os.File
	stdinReader *os.File // the read end of stdin, retained to measure how much the worker did not read
	stdout      *os.File
	replies     *bufio.Scanner
	hasReplied  bool

	requestBuffer []byte
	requestIDs    []string

	cancel context.CancelFunc
	exited chan struct{} // closed once exit and stderr are final
	exit   exitState
	stderr tailBuffer
}

// A workerFailure describes a worker that was terminated, or exited, before it replied to every request.
type workerFailure struct {
	protocolErr  error // why its last line was invalid; nil if its stdout reached EOF
	exit         exitState
	stderr       []byte
	isNewWorker  bool // it had never replied
	hasReadInput bool // it read part of the requests from its stdin
}

func (h *Handler) startWorker() (*worker, error) {
	args, err := h.Expand(nil, nil)
	if err != nil {
		return nil, err
	}
	w := &worker{exited: make(chan struct{}), stderr: tailBuffer{forwardTo: h.stderr}}
	var pipes pipeSet
	var childStdout *os.File
	w.stdinReader, w.stdin = pipes.openPipe()
	w.stdout, childStdout = pipes.openPipe()
	pipes.childEnds = append(pipes.childEnds, childStdout)
	child, err := pipes.startProcess(h, args, h.env, [3]*os.File{w.stdinReader, childStdout, pipes.openOutput(&w.stderr)})
	if err != nil {
		w.closePipes()
		return nil, err
	}
	w.replies = bufio.NewScanner(w.stdout)
	w.replies.Buffer(make([]byte, 32<<10), maxReplyBytes)

	var workerCtx context.Context
	workerCtx, w.cancel = context.WithCancel(context.Background())
	go func() {
		defer close(w.exited)
		w.exit = child.wait(workerCtx, func(exitState) {
			child.kill()
			pipes.drainOutput(child)
			w.stderr.flush()
			// A child that left the group could keep stdout open indefinitely.
			_ = w.stdout.SetReadDeadline(time.Now().Add(lingerTimeout))
		})
	}()
	return w, nil
}

// runBatch sends records and calls onReply for each in order, until the worker fails.
// It terminates the worker when ctx is done.
func (w *worker) runBatch(ctx context.Context, records []*agent.Record, onReply func(agent.Outcome)) *workerFailure {
	stopCancellation := context.AfterFunc(ctx, w.cancel)
	w.encodeRequests(records)
	bytesWritten := make(chan int, 1)
	go func() { // concurrently, because the worker may block until its replies are read
		n, _ := w.stdin.Write(w.requestBuffer)
		bytesWritten <- n
	}()
	for _, id := range w.requestIDs {
		if !w.replies.Scan() {
			stopCancellation()
			if errors.Is(w.replies.Err(), bufio.ErrTooLong) {
				return w.collectFailure(bytesWritten, errReplyTooLarge)
			}
			return w.collectFailure(bytesWritten, nil)
		}
		outcome, matchesRequest := parseReply(w.replies.Bytes(), id, true)
		if !matchesRequest {
			stopCancellation()
			return w.collectFailure(bytesWritten, outcome.Err)
		}
		w.hasReplied = true
		onReply(outcome)
	}
	select {
	case <-bytesWritten:
	case <-w.exited: // it replied to a request that it had not fully read
		_ = w.stdin.Close()
		<-bytesWritten
	}
	if !stopCancellation() {
		return w.collectFailure(nil, nil)
	}
	return nil
}

// encodeRequests encodes one request per line. records belong to one job, so they share its arguments.
func (w *worker) encodeRequests(records []*agent.Record) {
	args := []byte("{}")
	if len(records[0].Args()) > 0 {
		args, _ = json.Marshal(records[0].Args())
	}
	b := w.requestBuffer[:0]
	w.requestIDs = w.requestIDs[:0]
	for _, r := range records {
		id := r.ID()
		w.requestIDs = append(w.requestIDs, id)
		b = cell.AppendString(append(b, `{"id":`...), []byte(id))
		b = cell.AppendString(append(b, `,"uid":`...), []byte(r.UID()))
		b = strconv.AppendInt(append(b, `,"attempt":`...), int64(r.Attempt()), 10)
		b = strconv.AppendUint(append(b, `,"fence":`...), r.Fence(), 10)
		b = append(append(b, `,"args":`...), args...)
		b = append(append(b, `,"record":`...), r.JSON()...)
		b = append(b, "}\n"...)
	}
	w.requestBuffer = b
}

// collectFailure terminates a failed worker. bytesWritten is nil unless a write to its stdin is in progress.
func (w *worker) collectFailure(bytesWritten <-chan int, protocolErr error) *workerFailure {
	if protocolErr == nil { // stdout is at EOF, so wait for the worker's own exit status
		w.waitForExit(lingerTimeout)
	}
	w.cancel()
	<-w.exited
	_ = w.stdin.Close()
	b := &workerFailure{protocolErr: protocolErr, exit: w.exit, stderr: w.stderr.data, isNewWorker: !w.hasReplied}
	if bytesWritten != nil {
		writtenBytes := <-bytesWritten
		unreadBytes, _ := io.Copy(io.Discard, w.stdinReader)
		b.hasReadInput = unreadBytes < int64(writtenBytes)
	}
	w.closePipes()
	return b
}

// shutDown closes an idle worker's stdin, and terminates the worker if it does not exit within workerExitTimeout.
func (w *worker) shutDown() {
	_ = w.stdin.Close()
	w.waitForExit(workerExitTimeout)
	w.cancel()
	<-w.exited
	w.closePipes()
}

func (w *worker) waitForExit(timeout time.Duration) {
	select {
	case <-w.exited:
	case <-time.After(timeout):
	}
}

func (w *worker) closePipes() { closeFiles(w.stdin, w.stdinReader, w.stdout) }
