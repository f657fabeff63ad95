package raftnode

import (
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/coordinator/internal/stall"
	"github.com/sluice/sluice/internal/protocol/backoff"
)

// A leader with a hung disk would continue to send heartbeats and lead forever (hashicorp/raft#503).
// So a stalled node first stops sending, which lets the others elect a leader, and then stops itself.
const (
	defaultLogStallTimeout = 20 * time.Second
	// The state machine's timeout is longer, because it also waits for readers and compactions.
	defaultStateStallTimeout = 60 * time.Second

	stallChecksPerTimeout     = 40
	stallChecksBeforeStepDown = 6
)

var errStalled = errors.New("storage has stalled")

// runWatchdog stops the node if monitor has an operation in progress and none finishes within
// timeout. It counts checks rather than time, so that a suspended process does not report a stall.
func (n *Node) runWatchdog(monitor *stall.Monitor, operation string, timeout time.Duration) {
	isStalled := monitor.NewDetector()
	for stalledCheckCount := 0; backoff.Sleep(n.ctx, timeout/stallChecksPerTimeout); {
		if !isStalled() {
			if stalledCheckCount >= stallChecksBeforeStepDown {
				n.stallCount.Add(-1)
			}
			stalledCheckCount = 0
			continue
		}
		stalledCheckCount++
		switch stalledCheckCount {
		case stallChecksBeforeStepDown:
			n.stallCount.Add(1)
			n.logger.Warn("storage is slow: this coordinator cannot lead until the operation finishes", "operation", operation)
		case stallChecksPerTimeout:
			n.stop(fmt.Errorf("%w: %s has not finished in %v; check the disk, then restart the coordinator", errStalled, operation, timeout))
		}
	}
}
