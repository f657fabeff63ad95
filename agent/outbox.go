package agent

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// rangeOverheadBytes is an upper bound on the encoded size of an outcomeRange, excluding results and detail.
	rangeOverheadBytes = 128
	// maxReportBytes bounds the outcomes of one report, unless a single outcome is larger.
	maxReportBytes = 1 << 20
	// maxOutboxBytes applies backpressure to handlers that produce results faster than they can be sent.
	maxOutboxBytes = 32 << 20
)

// An outcomeRange is the common outcome of consecutive rows of one part.
type outcomeRange struct {
	part        *leasePart
	firstRow    int64
	rowCount    int
	action      pb.Action
	results     []byte      // one line per row, or nil
	detail      *pb.Outcome // set only if rowCount is 1
	handlerTime time.Duration
	sizeBytes   int
}

// outbox tracks outcomes from their completion until the cluster acknowledges them.
type outbox struct {
	unsent       []outcomeRange
	totalBytes   int // including in-flight outcomes
	unackedCount int // including in-flight outcomes, excluding hand-backs: the records that may run again if the agent exits now
}

func (o *outbox) isFull() bool { return o.totalBytes > maxOutboxBytes }

// takeBatch removes the outcomes for one report.
func (o *outbox) takeBatch() (outcomes []outcomeRange, totalBytes int) {
	rangeCount := 0
	for ; rangeCount < len(o.unsent); rangeCount++ {
		nextBytes := o.unsent[rangeCount].sizeBytes
		if rangeCount > 0 && totalBytes+nextBytes > maxReportBytes {
			break
		}
		totalBytes += nextBytes
	}
	outcomes = slices.Clone(o.unsent[:rangeCount])
	o.unsent = slices.Delete(o.unsent, 0, rangeCount)
	return outcomes, totalBytes
}

func (a *agent) enqueueOutcome(outcome outcomeRange) {
	outcome.sizeBytes = rangeOverheadBytes + len(outcome.results)
	if outcome.detail != nil {
		outcome.sizeBytes += proto.Size(outcome.detail)
	}
	if outcome.detail.GetHold() != nil {
		a.unackedHolds[outcome.part.jobID]++
	}
	switch outcome.action {
	case pb.Action_ACTION_DONE, pb.Action_ACTION_DELETE, pb.Action_ACTION_RELEASE:
		a.lastSucceededJobID = outcome.part.jobID
	}
	if outcome.action != pb.Action_ACTION_HAND_BACK {
		outcome.handlerTime, outcome.part.handlerTime = outcome.part.handlerTime, 0
		a.outbox.unackedCount += outcome.rowCount
	}
	a.outbox.totalBytes += outcome.sizeBytes
	if outcome.part.isEnded {
		a.acknowledgeOutcome(outcome)
		return
	}
	a.outbox.unsent = append(a.outbox.unsent, outcome)
	if a.stream.canSendOutcomes() {
		a.senderWakeup.notify()
	}
}

func (a *agent) handBackRecords(records recordRange) {
	for records.len() > 0 {
		r := records.part.findRun(records.start)
		rowCount := min(records.end, r.end) - records.start
		a.enqueueOutcome(outcomeRange{part: records.part, firstRow: r.getRow(records.start), rowCount: rowCount, action: pb.Action_ACTION_HAND_BACK})
		records.start += rowCount
	}
}

// acknowledgeOutcome releases the state of an outcome that the cluster has committed, or would ignore.
func (a *agent) acknowledgeOutcome(outcome outcomeRange) {
	if a.outbox.isFull() {
		a.workAvailable.Broadcast()
	}
	a.outbox.totalBytes -= outcome.sizeBytes
	if outcome.action != pb.Action_ACTION_HAND_BACK {
		a.outbox.unackedCount -= outcome.rowCount
	}
	if jobID := outcome.part.jobID; outcome.detail.GetHold() != nil { // the cluster now enforces the hold
		if a.unackedHolds[jobID]--; a.unackedHolds[jobID] == 0 {
			delete(a.unackedHolds, jobID)
		}
	}
	if !outcome.part.isEnded {
		a.totals.addOutcomes(outcome.action, int64(outcome.rowCount))
	}
	l := outcome.part.lease
	if l.unackedCount -= outcome.rowCount; l.unackedCount == 0 {
		l.markEnded()
		delete(a.leases, l.id)
	}
}
