package localcluster

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Suspend stops the process with SIGSTOP. Its connections stay open.
func (p *Process) Suspend() error { return p.Signal(syscall.SIGSTOP) }

// Resume continues a suspended process with SIGCONT.
func (p *Process) Resume() error { return p.Signal(syscall.SIGCONT) }

// FillDisk simulates a full disk: the process's writes beyond offset in any file fail, and a write that crosses offset
// is partial.
func (p *Process) FillDisk(offset uint64) error {
	return unix.Prlimit(p.Pid(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: offset, Max: offset}, nil)
}

func ensureSysProcAttr(cmd *exec.Cmd) *syscall.SysProcAttr {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	return cmd.SysProcAttr
}

func setParentDeathSignal(cmd *exec.Cmd) { ensureSysProcAttr(cmd).Pdeathsig = syscall.SIGKILL }

func setProcessUser(cmd *exec.Cmd, uid int) {
	ensureSysProcAttr(cmd).Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(uid)}
}

// chooseLoopbackHost returns a random address in 127.0.0.0/8, all of which is loopback on Linux.
func chooseLoopbackHost() string {
	return fmt.Sprintf("127.%d.%d.%d", 1+rand.N(254), rand.N(256), 1+rand.N(254))
}

// readAnonymousMemoryBytes returns RssAnon in bytes, or 0 for a process that has exited.
func readAnonymousMemoryBytes(pid int) int64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "RssAnon:")
	var kibibytes int64
	_, _ = fmt.Sscan(rest, &kibibytes)
	return kibibytes << 10
}
