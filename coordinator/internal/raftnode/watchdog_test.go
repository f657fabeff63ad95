package raftnode

import (
	"net"
	"path/filepath"
	"testing"
	"time"
)

// slowMachine takes applyDuration in each call to Apply, outside any monitored operation.
type slowMachine struct {
	*listMachine
	applyDuration time.Duration
}

func (m slowMachine) Apply(entries []Entry) []any {
	time.Sleep(m.applyDuration)
	return m.listMachine.Apply(entries)
}

func TestSlowApplyDoesNotStopNode(t *testing.T) {
	t.Parallel()
	const stallTimeout = 200 * time.Millisecond
	dir := t.TempDir()
	node := must(Open(Config{
		Dir: dir, Machine: slowMachine{openListMachine(filepath.Join(dir, "state")), 5 * stallTimeout},
		Listener: must(net.Listen("tcp", "127.0.0.1:0")), Insecure: true, New: true, stateStallTimeout: stallTimeout,
	}))
	defer node.Close()
	proposeAndWait(t, must(node.WaitForLeadership(t.Context())), []byte("slow"))
}

func TestStalledApplyStopsLeaderAndOthersContinue(t *testing.T) {
	c := startCluster(t, 3, Config{stateStallTimeout: 9 * time.Second})
	leader, term := c.waitForLeader()
	leader.machine.applyMu.Lock()
	defer leader.machine.applyMu.Unlock()
	term.Propose([]byte("stalled"))
	requireError(t, leader.waitForFatalError(), errStalled, "an operation on the state")
	c.commitEntry("after")
	c.waitForConvergence("stalled", "after")
}

func TestStalledLogWriteStopsNode(t *testing.T) {
	c := newCluster(t, 1, Config{logStallTimeout: 2 * time.Second})
	h := c.hosts[0]
	h.start()
	h.node.storage.file.writeMonitor.Begin()
	defer h.node.storage.file.writeMonitor.End()
	requireError(t, h.waitForFatalError(), errStalled, "log.db")
	requireError(t, h.node.Close(), errStalled, "")
}
