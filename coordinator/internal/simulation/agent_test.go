package simulation

import (
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/coordinator/internal/fsm/fsmpb"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/coordinator/internal/leader"
	"github.com/sluice/sluice/coordinator/internal/validation"
	"github.com/sluice/sluice/internal/protocol/chunk"
	"github.com/sluice/sluice/internal/protocol/ids"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// An agent speaks the Work protocol with the real leader.
type agent struct {
	id, queue     string
	filter        condition
	slots, demand int
	refusedJobs   map[string]string
	claims        []claim
	stream        *agentStream // nil while it is disconnected
	// lostFences are leases whose grants never arrived.
	lostFences []uint64

	dropsGrants bool
	hasFailed   bool
	// hasExpiredLease is set from an expiry until its next report.
	hasExpiredLease bool
}

// An agentStream is a leader.AgentStream that keeps its messages until the end of the step.
type agentStream struct {
	session  *leader.AgentSession
	cancel   context.CancelFunc
	isClosed bool
	inbox    []func() *pb.WorkResponse

	lastReportID, lastReceiptID uint64
	unacknowledged              []sentReport
	// expectedEnded are the leases that this step's notices must name.
	expectedEnded []uint64
}

type sentReport struct {
	released []claim
	// unknownFences are, in a first report, the leases that it must get reclaimed.
	unknownFences []uint64
}

func (s *agentStream) Respond(response *pb.WorkResponse) {
	s.Push(func() *pb.WorkResponse { return response })
}

func (s *agentStream) Push(build func() *pb.WorkResponse) { s.inbox = append(s.inbox, build) }

func (s *agentStream) Close(error) {
	s.isClosed = true
	s.cancel()
}

func (w *world) startAgent(queue string, slots int, filter condition) *agent {
	a := w.addAgent(queue, slots, filter)
	w.sendReport(a, 0, nil)
	return a
}

func (w *world) addAgent(queue string, slots int, filter condition) *agent {
	w.startedAgentCount++
	a := &agent{id: fmt.Sprint("agent", w.startedAgentCount), queue: queue, filter: filter, slots: slots, demand: slots}
	w.agents = append(w.agents, a)
	return a
}

func (w *world) connectAgent(a *agent) {
	ctx, cancel := context.WithCancel(w.t.Context())
	a.stream = &agentStream{cancel: cancel}
	a.stream.session = w.leader.OpenSession(ctx, leader.SessionConfig{
		Agent: &pb.Agent{
			Id: a.id, Name: a.id, Queue: a.queue, Where: a.filter.text, Slots: int32(a.slots),
			LeaseDuration: durationpb.New(leaseDuration), Chunks: w.sampleOneIn(2),
		},
		Filter: w.compileFilter(a.queue, a.filter), Stream: a.stream,
		OutcomeRules: validation.OutcomeRules{ClusterID: clusterID, AuthorizeQueue: func(string) error { return nil }, ReserveDisk: func(int64) error { return nil }},
	})
}

func (w *world) disconnectAgent(a *agent) {
	if a.stream != nil {
		a.stream.cancel()
		a.stream.session.Close()
		a.stream = nil
	}
}

// reconnectAgent opens a new stream before the leader has noticed the end of the old one.
func (w *world) reconnectAgent(a *agent) {
	old := a.stream
	a.stream = nil
	w.sendReport(a, 0, nil)
	if old == nil {
		return
	}
	w.stepLeader()
	w.assertEqual("the old stream is closed", old.isClosed || a.stream == nil, true)
	old.cancel()
	old.session.Close()
	w.assertEqual("the agent is still scheduled", w.scheduler.GetAgent(a.id) != nil, a.stream != nil)
}

func (w *world) killAgent(a *agent) {
	w.disconnectAgent(a)
	w.agents = slices.DeleteFunc(w.agents, func(other *agent) bool { return other == a })
}

// sendReport renews an agent's leases and gives its first releaseCount records an outcome. It connects if necessary.
func (w *world) sendReport(a *agent, releaseCount int, getOutcome outcomeFunc) {
	report, sent := &pb.Report{Want: int32(a.demand), RefuseJobs: a.refusedJobs}, sentReport{released: a.claims[:releaseCount:releaseCount]}
	if a.stream == nil {
		w.connectAgent(a)
		sent.unknownFences, a.lostFences = a.lostFences, nil
	}
	for _, c := range a.claims {
		if id := ids.FormatLease(clusterID, c.fence); !slices.Contains(report.Renew, id) {
			report.Renew = append(report.Renew, id)
		}
	}
	for _, release := range buildReleases(sent.released, getOutcome) {
		request := &pb.ReleaseRequest{Lease: ids.FormatLease(clusterID, release.Fence)}
		if w.sampleOneIn(10) {
			request.Outcomes, request.Busy = []*pb.Outcome{{RecordId: "malformed"}}, durationpb.New(-1)
		}
		for _, outcome := range release.Outcomes {
			request.Outcomes = append(request.Outcomes, w.convertOutcomeToProto(outcome))
			a.hasFailed = a.hasFailed || outcome.Action == pb.Action_ACTION_RETRY || outcome.Action == pb.Action_ACTION_FAIL
		}
		report.Releases = append(report.Releases, request)
	}
	a.claims, a.hasExpiredLease = a.claims[releaseCount:], false
	a.stream.lastReportID++
	a.stream.unacknowledged = append(a.stream.unacknowledged, sent)
	w.requireNoError(a.stream.session.HandleReport(a.stream.lastReportID, report))
}

func (w *world) convertOutcomeToProto(outcome *leasepb.Outcome) *pb.Outcome {
	message := &pb.Outcome{
		RecordId: ids.FormatRecord(ids.FormatJob(outcome.Job), outcome.FirstRow), Count: int32(outcome.Count), Action: outcome.Action,
		Result: string(outcome.Result), Error: outcome.Error, Save: string(outcome.Save), Emit: outcome.Emit, Hold: durationpb.New(time.Duration(outcome.Hold)), HoldJob: outcome.HoldJob,
	}
	if outcome.Delay != nil {
		message.Delay = durationpb.New(time.Duration(*outcome.Delay))
	}
	if outcome.Count > 1 && outcome.Action == pb.Action_ACTION_DONE && w.sampleOneIn(2) {
		var results chunk.Builder
		for i := range outcome.Count {
			results.Add(fmt.Append(nil, outcome.FirstRow+i), 0)
		}
		message.Results = results.Finish()
	}
	return message
}

// listExpiringLeases returns the leases that some commands try to expire.
func (w *world) listExpiringLeases(commands []*fsmpb.Command) (leases []*leasepb.Lease) {
	for _, command := range commands {
		for _, fence := range command.GetLease().GetExpire().GetFences() {
			if expiring := w.getView().GetLease(fence); expiring != nil {
				leases = append(leases, expiring)
			}
		}
	}
	return leases
}

func (w *world) expectExpiryNotices(expiring []*leasepb.Lease) {
	for _, l := range expiring {
		for _, a := range w.agents {
			if a.id != l.Agent {
				continue
			}
			a.hasExpiredLease = true
			// A stream's first report may have reclaimed the lease instead.
			if a.stream != nil && a.stream.lastReceiptID > 0 && w.model != nil && slices.Contains(w.model.expiredFences, l.Fence) {
				a.stream.expectedEnded = append(a.stream.expectedEnded, l.Fence)
			}
		}
	}
}

func (w *world) receiveAgentMessages(a *agent) {
	stream := a.stream
	if stream == nil {
		w.assertEqual("a disconnected agent is scheduled", w.scheduler.GetAgent(a.id) != nil, false)
		return
	}
	for _, build := range stream.inbox {
		switch response := build(); message := response.GetResponse().(type) {
		case *pb.WorkResponse_Receipt:
			w.receiveReceipt(a, response.Id, message.Receipt)
		case *pb.WorkResponse_Grant:
			w.assertEqual("the report that a grant names", response.Id, stream.lastReportID)
			w.receiveGrant(a, message.Grant)
		case *pb.WorkResponse_Notice:
			// The agent keeps the records, as if their handlers had already finished.
			stream.expectedEnded = slices.DeleteFunc(stream.expectedEnded, func(fence uint64) bool {
				return slices.Contains(message.Notice.Ended, ids.FormatLease(clusterID, fence))
			})
		}
	}
	stream.inbox = nil
	w.assertEqual("expired leases without a notice", stream.expectedEnded, []uint64{})
	w.assertEqual("reports without a receipt", len(stream.unacknowledged), 0)
}

func (w *world) receiveReceipt(a *agent, reportID uint64, receipt *pb.Receipt) {
	stream := a.stream
	w.assertEqual("the id of a receipt", reportID, stream.lastReceiptID+1)
	sent := stream.unacknowledged[0]
	stream.lastReceiptID, stream.unacknowledged = reportID, stream.unacknowledged[1:]
	a.claims = slices.DeleteFunc(a.claims, func(c claim) bool { return slices.Contains(receipt.Ended, ids.FormatLease(clusterID, c.fence)) })
	for _, fence := range sent.unknownFences {
		w.assertEqual("a lease that the agent never received is reclaimed", w.getView().GetLease(fence) == nil, true)
	}
	if w.model == nil {
		return
	}
	for _, c := range sent.released {
		record := w.model.jobs[c.job].records[c.row-1]
		w.model.require(record.fence != c.fence || w.model.clock >= w.model.leases[c.fence].deadline, "%v is still leased after the receipt for its outcome", record)
	}
}

func (w *world) receiveGrant(a *agent, grant *pb.Grant) {
	w.assertEqual("the grant has records", len(grant.Parts) > 0, true)
	if a.dropsGrants || w.sampleOneIn(30) {
		a.lostFences = append(a.lostFences, grant.Fence)
		return
	}
	for _, part := range grant.Parts {
		jobID, err := ids.ParseJob(part.JobId)
		w.requireNoError(err)
		for _, run := range part.Runs {
			for i, text := range w.decodeRun(run) {
				c := claim{grant.Fence, jobID, run.FirstRow + int64(i)}
				w.checkGrantedRecord(c, text, a.filter)
				a.claims = append(a.claims, c)
			}
		}
	}
}

func (w *world) decodeRun(run *pb.Run) (records []string) {
	if run.Chunk == nil {
		return run.Records
	}
	items, err := chunk.Decode(run.Chunk)
	w.requireNoError(err)
	for i := range run.Count {
		records = append(records, string(items.At(int(run.Skip+i))))
	}
	return records
}
