package scheduler

import (
	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
)

// A selection is the records of one job for one grant.
type selection struct {
	recordCount, suspectCount int64
	// isIsolated is true for a single record that must run alone on its agent.
	isIsolated bool
	// needsIdleAgent is true if such a record was skipped because the agent holds others.
	needsIdleAgent bool

	// These are set only for a holder with a filter.
	cursor      *cursor
	matchedRows []*leasepb.RowVersion
	// partitionKeys has the key of each record in a partitioned queue.
	partitionKeys []string
}

// selectNextRecords selects up to maxRecords of j for an agent without a filter.
func selectNextRecords(j *job, jobState *lease.Job, maxRecords, maxSuspects int64, isAgentIdle bool) selection {
	isolatedCount := jobState.ReadyQueues[leasepb.ReadyQueue_READY_QUEUE_ISOLATED].Count
	suspectCount := jobState.ReadyQueues[leasepb.ReadyQueue_READY_QUEUE_SUSPECT].Count
	hasIsolatedRecord := isolatedCount > j.pendingDelta.grantedCount
	if hasIsolatedRecord && isAgentIdle {
		return selection{recordCount: 1, suspectCount: maxSuspects, isIsolated: true}
	}
	selected := selection{recordCount: maxRecords, suspectCount: min(maxSuspects, suspectCount), needsIdleAgent: hasIsolatedRecord}
	if excludedCount := isolatedCount + suspectCount - selected.suspectCount; excludedCount > 0 {
		selected.recordCount = min(maxRecords, jobState.Counts.Ready-j.pendingDelta.grantedCount-excludedCount)
	}
	return selected
}

// selectMatches selects those of matches that an agent may hold together, and returns the others to c.
func selectMatches(c *cursor, matches []match, maxSuspects int64, isAgentIdle bool) (selected selection, selectedMatches []match) {
	selected.cursor = c
	for _, m := range matches {
		isIsolated := m.readyQueue == leasepb.ReadyQueue_READY_QUEUE_ISOLATED
		isSuspect := m.readyQueue == leasepb.ReadyQueue_READY_QUEUE_SUSPECT
		canIsolate := isAgentIdle && selected.recordCount == 0
		if selected.isIsolated || isIsolated && !canIsolate || isSuspect && selected.suspectCount == maxSuspects {
			selected.needsIdleAgent = selected.needsIdleAgent || isIsolated && !isAgentIdle
			c.restoreMatches(m)
			continue
		}
		if isSuspect {
			selected.suspectCount++
		}
		selected.matchedRows = append(selected.matchedRows, m.RowVersion)
		selectedMatches = append(selectedMatches, m)
		selected.recordCount++
		selected.isIsolated = isIsolated
	}
	return selected, selectedMatches
}
