//go:build unix

package command

import (
	"fmt"
	"os"
	"runtime"
	"syscall"
)

const errArgumentsTooLong = syscall.E2BIG

// A processGroup is identified by the pid of its leader.
type processGroup struct {
	pid       int
	watchdog  *watchdog
	lineIndex int // the group's line in the watchdog's file
}

func startGroup(w *watchdog, program string, args, env []string, files [3]*os.File) (processGroup, error) {
	pid, err := syscall.ForkExec(program, args, &syscall.ProcAttr{
		Env: env, Files: []uintptr{files[0].Fd(), files[1].Fd(), files[2].Fd()}, Sys: newGroupAttributes(),
	})
	runtime.KeepAlive(files)
	if err != nil {
		return processGroup{}, err
	}
	return processGroup{pid: pid, watchdog: w, lineIndex: w.addGroup(pid)}, nil
}

func (g processGroup) terminate() { _ = syscall.Kill(-g.pid, syscall.SIGTERM) }

func (g processGroup) kill() { _ = syscall.Kill(-g.pid, syscall.SIGKILL) }

func (g processGroup) release() { g.watchdog.removeGroup(g.lineIndex) }

// waitForLeader blocks until the group leader exits.
func (g processGroup) waitForLeader() exitState {
	cause := ""
	for {
		var status syscall.WaitStatus
		switch _, err := syscall.Wait4(g.pid, &status, syscall.WUNTRACED, nil); {
		case err == syscall.EINTR:
		case err != nil:
			return exitState{status: 255, cause: "cannot read the exit status: " + err.Error()}
		case status.Exited():
			return exitState{status: status.ExitStatus()}
		case status.Signaled():
			if cause == "" {
				cause = fmt.Sprintf("terminated by signal %d (%v)", status.Signal(), status.Signal())
			}
			return exitState{status: 128 + int(status.Signal()), cause: cause}
		case status.StopSignal() == syscall.SIGTTIN || status.StopSignal() == syscall.SIGTTOU:
			// A background process group would remain stopped indefinitely.
			cause = "stopped for using the terminal, as a password prompt does; run it without prompts"
			g.kill()
		}
	}
}
