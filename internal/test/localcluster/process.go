package localcluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"
)

const (
	pollInterval = 20 * time.Millisecond
	logTailBytes = 4 << 10
)

// A Process is a running program that can be killed and started again.
// Restart must not be called concurrently with its other methods.
type Process struct {
	cmd             *exec.Cmd
	logPath         string
	exited          chan struct{}
	err             error // set before exited is closed
	peakMemoryBytes atomic.Int64
}

// Spawn starts cmd. Its stdout and stderr, unless they are set, are appended to logPath. On Linux it is killed when
// this process exits.
func Spawn(cmd *exec.Cmd, logPath string) (*Process, error) {
	p := &Process{logPath: logPath}
	if err := p.start(cmd); err != nil {
		return nil, err
	}
	return p, nil
}

func (p *Process) start(cmd *exec.Cmd) error {
	logFile, err := os.OpenFile(p.logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer logFile.Close()
	if cmd.Stderr == nil {
		cmd.Stderr = logFile
	}
	if cmd.Stdout == nil {
		cmd.Stdout = logFile
	}
	setParentDeathSignal(cmd)
	if err := cmd.Start(); err != nil {
		return err
	}
	p.cmd, p.exited = cmd, make(chan struct{})
	go p.monitorUntilExit()
	return nil
}

// monitorUntilExit samples the process's memory, because the kernel keeps no high-water mark for anonymous memory
// alone.
func (p *Process) monitorUntilExit() {
	waitResult := make(chan error)
	go func() { waitResult <- p.cmd.Wait() }()
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for {
		p.peakMemoryBytes.Store(max(p.peakMemoryBytes.Load(), readAnonymousMemoryBytes(p.cmd.Process.Pid)))
		select {
		case <-ticker.C:
		case p.err = <-waitResult:
			close(p.exited)
			return
		}
	}
}

// Wait returns once the process has exited. For a non-zero status, the error wraps an *exec.ExitError and includes the
// log's tail.
func (p *Process) Wait(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return p.wrapErrorWithLog(context.Cause(ctx))
	case <-p.exited:
		if p.err != nil {
			return p.wrapErrorWithLog(p.err)
		}
		return nil
	}
}

// WaitUntil polls checkReady until it returns nil. If the process exits or ctx is done first, it returns the last error
// and the log's tail.
func (p *Process) WaitUntil(ctx context.Context, checkReady func() error) error {
	for {
		err := checkReady()
		if err == nil {
			return nil
		}
		select {
		case <-time.After(pollInterval):
		case <-p.exited:
			return p.wrapErrorWithLog(fmt.Errorf("%s before it was ready: %w", p.cmd.ProcessState, err))
		case <-ctx.Done():
			return p.wrapErrorWithLog(errors.Join(context.Cause(ctx), err))
		}
	}
}

func (p *Process) wrapErrorWithLog(err error) error {
	return fmt.Errorf("%s: %w\n%s", p, err, p.LogTail())
}

// Kill sends SIGKILL, unless the process has exited, and waits for it to exit.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // fails only if it has exited
	<-p.exited
}

// Pid returns the process's id, which a restart changes.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Signal sends the process a signal.
func (p *Process) Signal(s os.Signal) error { return p.cmd.Process.Signal(s) }

// Restart kills the process and starts the same command again, with its output
// in the log.
func (p *Process) Restart() error { return p.RestartWith(p.cmd.Path) }

// RestartWith is Restart with the executable at another path, as in an upgrade.
func (p *Process) RestartWith(executable string) error {
	p.Kill()
	previous := p.cmd
	return p.start(&exec.Cmd{Path: executable, Args: previous.Args, Env: previous.Env, Dir: previous.Dir, SysProcAttr: previous.SysProcAttr})
}

// PeakMemory returns the largest sampled RssAnon, in bytes, over all restarts. RssAnon excludes mapped files, which the
// kernel can reclaim. It is 0 on systems other than Linux.
func (p *Process) PeakMemory() int64 { return p.peakMemoryBytes.Load() }

// LogTail returns the last logTailBytes of the log.
func (p *Process) LogTail() string {
	text, err := os.ReadFile(p.logPath)
	if err != nil {
		return err.Error()
	}
	return string(text[max(0, len(text)-logTailBytes):])
}

// String returns the base name of the process's log.
func (p *Process) String() string { return strings.TrimSuffix(filepath.Base(p.logPath), ".log") }

// FreeAddresses returns count distinct loopback addresses with no listener. On Linux each has a random IP address, so
// that the kernel does not assign the same address and port to another socket while the server is not running.
func FreeAddresses(count int) ([]string, error) {
	addresses := make([]string, count)
	for i := range addresses {
		listener, err := net.Listen("tcp", chooseLoopbackHost()+":0")
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		addresses[i] = listener.Addr().String()
	}
	return addresses, nil
}
