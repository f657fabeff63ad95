//go:build !linux

package localcluster

import (
	"errors"
	"os/exec"
)

// Suspend needs Linux.
func (p *Process) Suspend() error { return errors.ErrUnsupported }

// Resume needs Linux.
func (p *Process) Resume() error { return errors.ErrUnsupported }

func setParentDeathSignal(*exec.Cmd) {}

func setProcessUser(*exec.Cmd, int) {}

func chooseLoopbackHost() string { return "127.0.0.1" }

func readAnonymousMemoryBytes(int) int64 { return 0 }
