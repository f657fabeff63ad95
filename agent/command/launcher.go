package command

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"sync"
	"time"
)

// terminationGrace is the delay between SIGTERM and SIGKILL to a process group.
const terminationGrace = 500 * time.Millisecond

var errClosed = errors.New("the command handler is closed")

// A launcher starts each process in its own process group, which does not receive the terminal's Ctrl-C,
// and ensures that no group outlives the agent.
type launcher struct {
	logger *slog.Logger

	mu               sync.Mutex
	watchdog         *watchdog // started with the first process
	processes        map[*process]struct{}
	isClosed         bool
	unreleasedGroups sync.WaitGroup // counts each process from startProcess until wait returns
}

func newLauncher(logger *slog.Logger) *launcher {
	return &launcher{logger: logger, processes: map[*process]struct{}{}}
}

// A process is a command and its descendants.
type process struct {
	processGroup
	launcher *launcher
	exited   chan struct{} // closed by wait
}

// startProcess starts program with files as its stdin, stdout and stderr. The caller must call wait.
func (l *launcher) startProcess(program string, args, env []string, files [3]*os.File) (*process, error) {
	l.mu.Lock()
	if l.isClosed {
		l.mu.Unlock()
		return nil, errClosed
	}
	if l.watchdog == nil {
		l.watchdog = startWatchdog(l.logger)
	}
	l.unreleasedGroups.Add(1)
	l.mu.Unlock()

	g, err := startGroup(l.watchdog, program, args, env, files)
	if err != nil {
		l.unreleasedGroups.Done()
		return nil, err
	}
	p := &process{processGroup: g, launcher: l, exited: make(chan struct{})}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.processes[p] = struct{}{}
	if l.isClosed {
		p.kill()
	}
	return p, nil
}

// wait blocks until the group leader exits, and terminates the group if ctx is done first.
// It calls onExit before it releases the group, so that onExit can handle the remaining processes.
func (p *process) wait(ctx context.Context, onExit func(exitState)) exitState {
	terminated := make(chan struct{})
	stopTermination := context.AfterFunc(ctx, func() {
		defer close(terminated)
		p.terminate()
		select {
		case <-p.exited:
		case <-time.After(terminationGrace):
		}
		p.kill()
	})
	exit := p.waitForLeader()
	close(p.exited)
	onExit(exit)
	if !stopTermination() {
		<-terminated
	}
	l := p.launcher
	l.mu.Lock()
	delete(l.processes, p)
	exit.isHandlerClosed = l.isClosed
	l.mu.Unlock()
	p.release()
	l.unreleasedGroups.Done()
	return exit
}

func (l *launcher) hasClosed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.isClosed
}

// close kills every group and waits until each is released.
func (l *launcher) close() {
	l.mu.Lock()
	l.isClosed = true
	for p := range l.processes {
		p.kill()
	}
	watchdog := l.watchdog
	l.watchdog = nil
	l.mu.Unlock()
	l.unreleasedGroups.Wait()
	if watchdog != nil {
		watchdog.close()
	}
}
