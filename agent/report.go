package agent

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// maxInflightReports lets one report be in transit while another commits. Outcomes that complete
	// meanwhile share the next report, so batching needs no timer.
	maxInflightReports = 2
	// A stream times out after no response for ackTimeout, plus the time to transmit its in-flight
	// reports at minBytesPerMilli.
	ackTimeout       = 4 * time.Second
	minBytesPerMilli = 128
)

// streamState is the state of the agent's Work stream.
type streamState struct {
	cancel             context.CancelCauseFunc // nil between streams
	inflightReports    []inflightReport
	outcomeReportCount int // the number of inflightReports that contain outcomes
	lastReportID       uint64
	sendTimes          [256]time.Time // a ring buffer, indexed by report ID
	lastResponseAt     time.Time
	lastRenewalAt      time.Time // zero until the stream's first report
	sentDemand         int       // the demand last sent on this stream
	unsentRefusals     []string  // IDs of refused jobs not yet reported on this stream
	hasResponse        bool
	isClosed           bool // the agent will not reconnect
}

// An inflightReport is a report whose receipt has not arrived.
type inflightReport struct {
	sentAt        time.Time
	renewedLeases []*lease
	outcomes      []outcomeRange
	sizeBytes     int
}

// canSendOutcomes ignores reports that only renew, which on a slow connection could fill the whole window.
func (stream *streamState) canSendOutcomes() bool {
	return stream.outcomeReportCount < maxInflightReports
}

// getSendTime returns when report id was sent, or the zero time if it is no longer in sendTimes.
func (stream *streamState) getSendTime(id uint64) time.Time {
	if stream.lastReportID-id >= uint64(len(stream.sendTimes)) {
		return time.Time{}
	}
	return stream.sendTimes[id%uint64(len(stream.sendTimes))]
}

func (stream *streamState) enforceAckTimeout(now time.Time) {
	if len(stream.inflightReports) == 0 {
		return
	}
	timeout := ackTimeout
	for _, inflight := range stream.inflightReports {
		timeout += time.Duration(inflight.sizeBytes/minBytesPerMilli) * time.Millisecond
	}
	if now.Sub(stream.inflightReports[0].sentAt) > timeout && now.Sub(stream.lastResponseAt) > timeout {
		stream.cancel(fmt.Errorf("timeout on the Work stream: no response in %v (%d reports unacknowledged)", timeout, len(stream.inflightReports)))
	}
}

func (a *agent) computeDemand() int {
	if a.isDraining {
		return 0
	}
	return a.estimator.computeDemand()
}

// getRenewInterval leaves most of the lease duration for an election to complete.
func (a *agent) getRenewInterval() time.Duration { return min(a.LeaseDuration/10, 2*time.Second) }

// buildReport returns the next report, or nil if none is due, and the outcomes to encode into it.
func (a *agent) buildReport() (*pb.WorkRequest, []outcomeRange) {
	a.mu.Lock()
	defer a.mu.Unlock()
	stream, now, demand := &a.stream, time.Now(), a.computeDemand()
	isRenewalDue := now.Sub(stream.lastRenewalAt) >= a.getRenewInterval()
	hasUpdates := len(a.outbox.unsent) > 0 || len(stream.unsentRefusals) > 0 || demand != stream.sentDemand
	if !isRenewalDue && (!hasUpdates || !stream.canSendOutcomes()) {
		return nil, nil
	}
	report, inflight := &pb.Report{Want: int32(demand)}, inflightReport{sentAt: now}
	if stream.lastRenewalAt.IsZero() {
		report.Agent = &pb.Agent{
			Id:            a.id,
			Name:          a.Name,
			Queue:         a.Queue,
			Where:         a.Where,
			Slots:         int32(a.Slots),
			LeaseDuration: durationpb.New(a.LeaseDuration),
			Chunks:        true,
			Accepted:      a.wasAccepted,
		}
		stream.unsentRefusals = slices.Collect(maps.Keys(a.refusedJobs))
	}
	if isRenewalDue {
		stream.lastRenewalAt = now
		for _, l := range a.leases {
			if l.isLive() {
				inflight.renewedLeases = append(inflight.renewedLeases, l)
				report.Renew = append(report.Renew, l.id)
			}
		}
	}
	if len(stream.unsentRefusals) > 0 {
		report.RefuseJobs = map[string]string{}
		for _, jobID := range stream.unsentRefusals {
			report.RefuseJobs[jobID] = formatError(a.refusedJobs[jobID])
		}
	}
	if stream.canSendOutcomes() && len(a.outbox.unsent) > 0 {
		inflight.outcomes, inflight.sizeBytes = a.outbox.takeBatch()
		stream.outcomeReportCount++
	}
	stream.lastReportID++
	stream.sendTimes[stream.lastReportID%uint64(len(stream.sendTimes))] = now
	stream.inflightReports = append(stream.inflightReports, inflight)
	stream.sentDemand, stream.unsentRefusals = demand, nil
	return &pb.WorkRequest{Id: stream.lastReportID, Request: &pb.WorkRequest_Report{Report: report}}, slices.Clone(inflight.outcomes)
}

// handleReceipt processes the receipt of the oldest in-flight report.
func (a *agent) handleReceipt(receipt *pb.Receipt) {
	stream := &a.stream
	inflight := stream.inflightReports[0]
	stream.inflightReports = slices.Delete(stream.inflightReports, 0, 1)
	if len(inflight.outcomes) > 0 {
		stream.outcomeReportCount--
	}
	for _, l := range inflight.renewedLeases {
		l.deadline = a.computeDeadline(inflight.sentAt)
	}
	a.endLeases(receipt.Ended, nil)
	for _, outcome := range inflight.outcomes {
		a.acknowledgeOutcome(outcome)
	}
	a.senderWakeup.notify()
	if a.isDraining {
		a.supervisorWakeup.notify()
	}
}

// resetStream discards the state of a closed stream. Its unacknowledged outcomes are resent on the next stream,
// which is safe because the cluster ignores an outcome for a record that is no longer leased.
func (a *agent) resetStream() {
	var unacked []outcomeRange
	for _, inflight := range a.stream.inflightReports {
		unacked = append(unacked, inflight.outcomes...)
	}
	a.outbox.unsent = append(unacked, a.outbox.unsent...)
	a.stream = streamState{lastReportID: a.stream.lastReportID}
	a.supervisorWakeup.notify()
}
