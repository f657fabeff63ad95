package command

import (
	"log/slog"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

const errArgumentsTooLong = windows.ERROR_FILENAME_EXCED_RANGE

// A watchdog is a no-op on Windows, which terminates a job object when its last handle is closed.
type watchdog struct{}

func startWatchdog(*slog.Logger) *watchdog { return new(watchdog) }

func (*watchdog) close() {}

// A processGroup is a job object that contains a process and its descendants.
type processGroup struct {
	leader *os.Process
	job    windows.Handle
}

func startGroup(_ *watchdog, program string, args, env []string, files [3]*os.File) (g processGroup, err error) {
	if g.job, err = windows.CreateJobObject(nil, nil); err != nil {
		return g, err
	}
	g.setLimitFlags(windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE)
	g.leader, err = os.StartProcess(program, args, &os.ProcAttr{
		Env: env, Files: files[:], Sys: &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP},
	})
	if err != nil {
		g.release()
		return g, err
	}
	// This fails for a process that has already exited.
	_ = g.leader.WithHandle(func(handle uintptr) { _ = windows.AssignProcessToJobObject(g.job, windows.Handle(handle)) })
	return g, nil
}

func (g processGroup) setLimitFlags(flags uint32) {
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = flags
	_, _ = windows.SetInformationJobObject(g.job, windows.JobObjectExtendedLimitInformation, uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
}

func (g processGroup) terminate() {
	_ = windows.GenerateConsoleCtrlEvent(windows.CTRL_BREAK_EVENT, uint32(g.leader.Pid))
}

func (g processGroup) kill() {
	_ = windows.TerminateJobObject(g.job, 1)
	_ = g.leader.Kill()
}

func (g processGroup) release() {
	g.setLimitFlags(0)
	_ = windows.CloseHandle(g.job)
}

// waitForLeader blocks until the first process exits.
func (g processGroup) waitForLeader() exitState {
	state, err := g.leader.Wait()
	if err != nil {
		return exitState{status: 255, cause: "cannot read the exit status: " + err.Error()}
	}
	return exitState{status: state.ExitCode()}
}
