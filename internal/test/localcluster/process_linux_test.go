package localcluster

import (
	"bufio"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestPeakMemoryTracksAllocation(t *testing.T) {
	const blockBytes = 32 << 20
	// dd allocates and fills one block, then blocks on the pipe.
	cmd := exec.Command("dd", "if=/dev/zero", fmt.Sprint("bs=", blockBytes), "count=1")
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	p, err := Spawn(cmd, filepath.Join(t.TempDir(), "dd.log"))
	if err != nil {
		t.Fatal(err)
	}
	defer p.Kill()
	if _, err := bufio.NewReader(stdout).ReadByte(); err != nil {
		t.Fatal(err)
	}
	if actualBytes := readAnonymousMemoryBytes(cmd.Process.Pid); actualBytes < blockBytes || actualBytes > blockBytes+blockBytes/4 {
		t.Fatalf("expected RssAnon near %d bytes, got %d", blockBytes, actualBytes)
	}
	err = p.WaitUntil(t.Context(), func() error {
		if p.PeakMemory() < blockBytes {
			return errors.New("not sampled yet")
		}
		return nil
	})
	if p.Kill(); err != nil || p.PeakMemory() < blockBytes {
		t.Errorf("PeakMemory after exit = %d, expected at least %d (error: %v)", p.PeakMemory(), blockBytes, err)
	}
}

func TestWaitUntilReportsLogOfExitedProcess(t *testing.T) {
	p, err := Spawn(exec.Command("sh", "-c", "echo no such flag >&2; exit 2"), filepath.Join(t.TempDir(), "sh.log"))
	if err != nil {
		t.Fatal(err)
	}
	err = p.WaitUntil(t.Context(), func() error { return errors.New("not listening") })
	for _, expected := range []string{"exit status 2", "not listening", "no such flag"} {
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("expected %q in the error: %v", expected, err)
		}
	}
}
