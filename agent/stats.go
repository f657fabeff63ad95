package agent

import (
	"context"
	"time"

	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// Stats is a snapshot of an agent's state. Its totals count the outcomes committed since Run started.
type Stats struct {
	Connected bool
	Slots     int
	Busy      int // slots that are running a handler
	Queued    int // records that are leased but not started

	Done       int64 // including deleted records
	Failed     int64 // failed attempts, including those that will be retried
	Released   int64
	HandedBack int64
}

func (s *Stats) addOutcomes(action pb.Action, count int64) {
	switch action {
	case pb.Action_ACTION_DONE, pb.Action_ACTION_DELETE:
		s.Done += count
	case pb.Action_ACTION_RETRY, pb.Action_ACTION_FAIL:
		s.Failed += count
	case pb.Action_ACTION_HAND_BACK:
		s.HandedBack += count
	default:
		s.Released += count
	}
}

// publishStats calls Observe periodically, and once more when ctx is done.
func (a *agent) publishStats(ctx context.Context) {
	ticker := time.NewTicker(idleTickInterval)
	defer ticker.Stop()
	for isLast := false; !isLast; {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			isLast = true
		}
		a.Observe(a.getStats())
	}
}

func (a *agent) getStats() Stats {
	a.mu.Lock()
	defer a.mu.Unlock()
	stats := a.totals
	stats.Connected, stats.Slots = a.stream.hasResponse, a.Slots
	stats.Busy, stats.Queued = a.busySlotCount, a.backlog.recordCount
	return stats
}
