package raftnode

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

// readDurableContent returns the content of the file at path if the kernel has no dirty page for it, so
// that it would survive a power loss. Otherwise it returns nil.
func readDurableContent(path string) ([]byte, error) {
	data, file := must(os.ReadFile(path)), must(os.Open(path))
	defer file.Close()
	var pages unix.Cachestat_t
	err := unix.Cachestat(uint(file.Fd()), new(unix.CachestatRange), &pages, 0)
	if pages.Dirty+pages.Writeback > 0 || !bytes.Equal(data, must(os.ReadFile(path))) {
		return nil, err
	}
	return data, err
}

func TestAcknowledgedEntrySurvivesClusterPowerLoss(t *testing.T) {
	probePath := filepath.Join(t.TempDir(), "unsynced")
	requireNoError(t, os.WriteFile(probePath, []byte("x"), 0o600))
	if data, err := readDurableContent(probePath); err != nil || data != nil {
		t.Skipf("this kernel or file system does not report dirty pages (%v)", err)
	}
	c := startCluster(t, 3, Config{})
	getLogPath := func(h *testHost) string { return filepath.Join(h.dir, "raft", "log.db") }
	for round := range 3 {
		name, durableLogs := fmt.Sprint("acknowledged", round), map[*testHost][]byte{}
		for _, h := range c.hosts {
			waitUntil(t, "a fully synced log", func() bool { durableLogs[h] = must(readDurableContent(getLogPath(h))); return durableLogs[h] != nil })
		}
		c.commitEntry(name)
		for _, h := range c.hosts {
			if data := must(readDurableContent(getLogPath(h))); data != nil {
				durableLogs[h] = data
			}
		}
		for _, h := range c.hosts {
			h.kill()
			requireNoError(t, os.WriteFile(getLogPath(h), durableLogs[h], 0o600))
			file := must(os.OpenFile(getLogPath(h), os.O_WRONLY, 0))
			requireNoError(t, file.Sync())
			requireNoError(t, file.Close())
		}
		for _, h := range c.hosts {
			h.start()
		}
		c.commitEntry("restarted")
		c.waitForConvergence(name)
	}
}
