package cli

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

// runAsInit acts as a minimal init: it runs args in a child process and returns its exit status.
// PID 1, as in a container, inherits orphaned processes and must reap them. Reaping in the
// agent's process would race with its wait calls for commands.
func runAsInit(args []string) (exitStatus int, err error) {
	executable, err := os.Executable()
	if err != nil {
		return 0, err
	}
	child := exec.Command(executable, args...)
	child.Stdin, child.Stdout, child.Stderr = os.Stdin, os.Stdout, os.Stderr
	// In a separate process group, the child receives each signal once: from the terminal or from this process.
	child.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Foreground: isForegroundProcess()}
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM)
	if err := child.Start(); err != nil {
		return 0, fmt.Errorf("start a child of PID 1: %w", err)
	}
	go func() { // ends with the process
		for received := range signals {
			_ = child.Process.Signal(received) // fails only if the child has exited
		}
	}()
	for {
		var status syscall.WaitStatus
		switch pid, err := syscall.Wait4(-1, &status, 0, nil); {
		case err != nil && err != syscall.EINTR:
			return 0, fmt.Errorf("wait for the child of PID 1: %w", err)
		case pid != child.Process.Pid:
		case status.Signaled():
			return 128 + int(status.Signal()), nil
		default:
			return status.ExitStatus(), nil
		}
	}
}

// isForegroundProcess reports whether stdin is the controlling terminal, with this process in its foreground group.
func isForegroundProcess() bool {
	group, err := unix.IoctlGetUint32(syscall.Stdin, unix.TIOCGPGRP)
	return err == nil && int(group) == syscall.Getpgrp()
}
