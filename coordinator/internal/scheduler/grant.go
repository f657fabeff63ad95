package scheduler

import (
	"slices"
	"time"

	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/internal/protocol/limits"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// maxLeaseBytes is the target size of the records in an agent's lease.
	maxLeaseBytes = 1 << 20
	// maxLeaseJobs bounds the jobs that share one lease.
	maxLeaseJobs = 256
	// emptyGrantBackoffNanos is how long an agent is skipped after a grant to it was unexpectedly empty.
	emptyGrantBackoffNanos = int64(20 * time.Millisecond)
)

// A Grant is a lease to propose, for either Agent or Request.
type Grant struct {
	Command *leasepb.Grant
	Agent   *Agent
	Request *LeaseRequest
	// StartBy is the wall time after which its records must not start, or lease.Never.
	StartBy int64
	// Reply is set by the leader before ObserveCommit. It is nil if the command was rejected.
	Reply *leasepb.Reply

	// cursors is parallel to Command.Selections. Its elements are nil without a filter.
	cursors []*cursor
	// expectsRecords is true if some selection depends on no other pending command, and so should not be empty.
	expectsRecords bool
	// These are set only for an agent.
	options        leaseOptions
	estimatedBytes int64
}

// leaseOptions apply to the whole of an agent's lease, so selections share a lease only if theirs are equal.
type leaseOptions struct {
	priority             pb.Priority
	startBy              int64
	avoidLastHolderNanos int64
	maxSuspects          int64
	isIsolated           bool
}

// canAddSelection reports whether an agent's grant can also lease recordCount records of a job that it does not have yet.
func (g *Grant) canAddSelection(options leaseOptions, jobID uint64, recordCount, estimatedBytes int64) bool {
	c := g.Command
	isCompatible := options == g.options && options.maxSuspects == 0 && !options.isIsolated
	hasCapacity := int64(c.Count)+recordCount <= limits.MaxLeaseRecords &&
		g.estimatedBytes+estimatedBytes <= maxLeaseBytes && len(c.Selections) < maxLeaseJobs
	return isCompatible && hasCapacity && !slices.ContainsFunc(c.Selections, func(s *leasepb.Selection) bool { return s.Job == jobID })
}

// addSelection adds selected, which are records of j, to g, and updates the pending deltas and the quantum of j.
func (p *planner) addSelection(g *Grant, j *job, selected selection) {
	q, recordCount := j.queue, selected.recordCount
	p.selectionCount++
	g.Command.Count += int32(recordCount)
	g.Command.Selections = append(g.Command.Selections, &leasepb.Selection{Job: j.id, Count: int32(recordCount), MatchedRows: selected.matchedRows, PartitionKeys: selected.partitionKeys})
	g.cursors = append(g.cursors, selected.cursor)
	isIndependent := j.pendingDelta.addedCount+q.pendingDelta.releasedCount+q.pendingDelta.grantedCount == 0
	g.expectsRecords = g.expectsRecords || selected.cursor == nil && selected.partitionKeys == nil && isIndependent

	p.markJobChanged(j)
	j.pendingDelta.grantedCount += recordCount
	q.pendingDelta.grantedCount += recordCount
	if j.hasPercentCap() {
		q.sharedCapDelta.grantedCount += recordCount
	}
	j.recordBytesHint -= j.recordBytesHint / 8
	if j.quantumUsage += recordCount; j.quantumUsage >= q.getQuantum() {
		p.quantumSequence++
		j.lastQuantum, j.quantumUsage = p.quantumSequence, 0
	}
}

// handleGrantResult processes g.Reply. After an empty grant it requeues the request, or may skip the agent briefly.
func (s *Scheduler) handleGrantResult(g *Grant, wall int64) {
	g.requeueUnleasedMatches()
	if g.Reply == nil || g.Reply.Fence != 0 {
		return
	}
	if g.Request != nil {
		s.enqueueRequest(g.Request, wall)
	} else if g.Agent != nil && g.expectsRecords && !g.Reply.Incomplete {
		g.Agent.backoffUntil = max(g.Agent.backoffUntil, wall+emptyGrantBackoffNanos)
	}
}

// requeueUnleasedMatches returns the matched rows that g did not lease to their cursors.
func (g *Grant) requeueUnleasedMatches() {
	for i, selected := range g.Command.Selections {
		if len(selected.MatchedRows) == 0 {
			continue
		}
		var leasedRows lease.RowSet
		for _, run := range g.Reply.GetRuns() {
			if run.Job == selected.Job {
				leasedRows = leasedRows.With(run.FirstRow, run.FirstRow+run.Count)
			}
		}
		for _, matched := range selected.MatchedRows {
			if !leasedRows.Contains(matched.Row) {
				g.cursors[i].requeueRow(matched.Row)
			}
		}
	}
}
