//go:build unix

package command

import (
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"sync"
	"syscall"
)

// watchdogScript blocks until its stdin is closed, then kills the groups listed on file descriptor 3.
const watchdogScript = `trap '' HUP INT QUIT TERM; read -r line; while read -r group; do [ -n "$group" ] && kill -s KILL -- "-$group"; done <&3`

// A watchdog is a shell that kills the agent's process groups if the agent dies for any reason, which it
// detects as EOF on a pipe. The groups are listed in a file of fixed-width lines, so each record
// costs two small writes and never wakes the shell.
type watchdog struct {
	shell     *exec.Cmd // owns the pipe; nil if it failed to start
	groupFile *os.File

	mu        sync.Mutex
	lineCount int
	freeLines []int
}

func startWatchdog(logger *slog.Logger) *watchdog {
	w := new(watchdog)
	if err := w.start(); err != nil {
		logger.Warn("cannot start the watchdog, so commands may outlive this agent if it is killed", "cause", err)
	}
	return w
}

func (w *watchdog) start() (err error) {
	if w.groupFile, err = createAnonymousFile(); err != nil {
		return err
	}
	shell := exec.Command("/bin/sh", "-c", watchdogScript, "sluice-watchdog")
	shell.Env, shell.Dir, shell.ExtraFiles = []string{}, "/", []*os.File{w.groupFile}
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if _, err = shell.StdinPipe(); err == nil {
		err = shell.Start()
	}
	if err == nil {
		w.shell = shell
	}
	return err
}

// addGroup registers the group pid, and returns the index of its line.
func (w *watchdog) addGroup(pid int) (lineIndex int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if last := len(w.freeLines) - 1; last >= 0 {
		lineIndex, w.freeLines = w.freeLines[last], w.freeLines[:last]
	} else {
		lineIndex, w.lineCount = w.lineCount, w.lineCount+1
	}
	w.writeLine(lineIndex, pid)
	return lineIndex
}

func (w *watchdog) removeGroup(lineIndex int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.writeLine(lineIndex, "")
	w.freeLines = append(w.freeLines, lineIndex)
}

func (w *watchdog) writeLine(lineIndex int, group any) {
	const lineBytes = 16 // divides the page size, so that no write is torn
	_, _ = w.groupFile.WriteAt(fmt.Appendf(nil, "%*v\n", lineBytes-1, group), int64(lineIndex)*lineBytes)
}

// close kills the shell. All groups must have been removed.
func (w *watchdog) close() {
	if w.shell != nil {
		_ = w.shell.Process.Kill()
		_ = w.shell.Wait()
	}
	_ = w.groupFile.Close()
}
