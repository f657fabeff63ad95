package command

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// newGroupAttributes makes the kernel kill the group leader if the agent dies before it registers the group with the watchdog.
func newGroupAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// createAnonymousFile uses a memfd, so it needs no writable directory.
func createAnonymousFile() (*os.File, error) {
	fd, err := unix.MemfdCreate("sluice-groups", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "groups"), nil
}
