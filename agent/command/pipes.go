package command

import (
	"context"
	"io"
	"os"
	"sync"
	"time"
)

// lingerTimeout is how long the children of an exited command may keep its pipes open after its result is complete.
const lingerTimeout = time.Second

var copyBuffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// A pipeSet holds the standard streams of one process. Its first error is sticky, and makes later calls no-ops.
type pipeSet struct {
	childEnds      []*os.File
	parentEnds     []*os.File
	copyGoroutines sync.WaitGroup
	copiesDone     []<-chan struct{}
	err            error
}

func (p *pipeSet) openPipe() (r, w *os.File) {
	if p.err == nil {
		r, w, p.err = os.Pipe()
	}
	return r, w
}

// openNull returns the null device.
func (p *pipeSet) openNull() (file *os.File) {
	if p.err == nil {
		file, p.err = os.OpenFile(os.DevNull, os.O_RDWR, 0)
		p.childEnds = append(p.childEnds, file)
	}
	return file
}

// openInput returns a pipe from which the process can read data. It need not read to EOF.
func (p *pipeSet) openInput(data []byte) *os.File {
	r, w := p.openPipe()
	if p.err != nil {
		return nil
	}
	p.childEnds, p.parentEnds = append(p.childEnds, r), append(p.parentEnds, w)
	write := func() {
		_, _ = w.Write(data)
		_ = w.Close()
	}
	if len(data) <= minPipeCapacityBytes {
		write()
	} else {
		go write() // returns at the latest when parentEnds are closed
	}
	return r
}

// minPipeCapacityBytes can be written to an empty pipe without blocking, on every platform.
const minPipeCapacityBytes = 4096

// openOutput returns a pipe whose content is copied to sink, until sink returns an error.
func (p *pipeSet) openOutput(sink io.Writer) *os.File {
	file, _ := p.startCopy(sink)
	return file
}

// startCopy is openOutput, and also returns a channel that is closed when the copy has finished.
func (p *pipeSet) startCopy(sink io.Writer) (*os.File, <-chan struct{}) {
	r, w := p.openPipe()
	if p.err != nil {
		return nil, nil
	}
	p.childEnds, p.parentEnds = append(p.childEnds, w), append(p.parentEnds, r)
	copyDone := make(chan struct{})
	p.copiesDone = append(p.copiesDone, copyDone)
	p.copyGoroutines.Go(func() {
		defer close(copyDone)
		buffer := copyBuffers.Get().(*[32 << 10]byte)
		defer copyBuffers.Put(buffer)
		_, _ = io.CopyBuffer(sink, struct{ io.Reader }{r}, buffer[:]) // hides WriteTo, which has its own buffer
	})
	return w, copyDone
}

// startProcess starts a process with files as its standard streams, and closes the agent's copies of childEnds.
func (p *pipeSet) startProcess(h *Handler, args, env []string, files [3]*os.File) (child *process, err error) {
	if err = p.err; err == nil {
		child, err = h.launcher.startProcess(h.programPath, args, env, files)
	}
	closeFiles(p.childEnds...)
	if err != nil {
		closeFiles(p.parentEnds...)
		p.copyGoroutines.Wait()
	}
	return child, err
}

// failureOutputTimeout bounds the wait for a failed command's output, which is only diagnostic.
const failureOutputTimeout = 5 * time.Second

// waitForEOF blocks until every output pipe reaches EOF, for at most failureOutputTimeout.
// It returns well before the deadline of ctx, so that a failure does not become a timeout.
func (p *pipeSet) waitForEOF(ctx context.Context) {
	timeout := failureOutputTimeout
	if deadline, ok := ctx.Deadline(); ok {
		timeout = min(timeout, time.Until(deadline)/2)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for _, done := range p.copiesDone {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}

// drainOutput reads the remaining output of an exited process. After lingerTimeout it kills the children that
// keep the pipes open, and reports whether it did. If a child has left the group, the pipes are closed instead.
func (p *pipeSet) drainOutput(child *process) (hasKilled bool) {
	drained, killDone := make(chan struct{}), make(chan struct{})
	timer := time.AfterFunc(lingerTimeout, func() {
		defer close(killDone)
		child.kill()
		select {
		case <-drained:
		case <-time.After(lingerTimeout):
			closeFiles(p.parentEnds...)
		}
	})
	p.copyGoroutines.Wait()
	close(drained)
	if hasKilled = !timer.Stop(); hasKilled {
		<-killDone
	}
	closeFiles(p.parentEnds...)
	return hasKilled
}

func closeFiles(files ...*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
