//go:build unix && !linux

package command

import (
	"os"
	"syscall"
)

func newGroupAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

func createAnonymousFile() (*os.File, error) {
	file, err := os.CreateTemp("", "sluice-groups")
	if err != nil {
		return nil, err
	}
	return file, os.Remove(file.Name())
}
