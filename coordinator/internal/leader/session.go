package leader

import (
	"context"
	"slices"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/fsmpb"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/coordinator/internal/scheduler"
	"github.com/sluice/sluice/coordinator/internal/validation"
	"github.com/sluice/sluice/internal/protocol/apierror"
	"github.com/sluice/sluice/internal/protocol/ids"
	"github.com/sluice/sluice/internal/protocol/limits"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// An AgentStream is the sending side of a Work stream. Its methods keep their order, and must not block.
type AgentStream interface {
	// Respond sends the one response that each report gets.
	Respond(*pb.WorkResponse)
	// Push sends an unrequested message. It calls build later, under no lock, and skips a nil result.
	Push(build func() *pb.WorkResponse)
	// Close ends the stream with an error.
	Close(error)
}

// SessionConfig describes a connected agent.
type SessionConfig struct {
	// Agent is validated, and has a name and a lease duration.
	Agent        *pb.Agent
	Filter       *scheduler.Filter
	Stream       AgentStream
	OutcomeRules validation.OutcomeRules
}

// An AgentSession is the leader's state for one Work stream of an agent.
type AgentSession struct {
	leader       *Leader
	ctx          context.Context
	stream       AgentStream
	agent        *scheduler.Agent
	outcomeRules validation.OutcomeRules

	// Guarded by the leader's lock.
	isRegistered bool
	lastReportID uint64
	isQueueIdle  bool // the value last sent to the agent
}

// OpenSession returns a session that starts with its first report. The caller must call Close after ctx has ended.
func (l *Leader) OpenSession(ctx context.Context, config SessionConfig) *AgentSession {
	return &AgentSession{
		leader: l, ctx: ctx, stream: config.Stream, outcomeRules: config.OutcomeRules,
		agent: &scheduler.Agent{Agent: config.Agent, Filter: config.Filter, RefusedJobs: map[uint64]string{}, ConnectedAt: l.config.Clock.Wall()},
	}
}

// HandleReport proposes a report's renewals and outcomes. Its receipt is sent once they are committed.
func (s *AgentSession) HandleReport(reportID uint64, report *pb.Report) error {
	config := s.leader.config
	batches, ignoredOutcomeErrors, err := config.Validators.NewOutcomeDecoder(s.outcomeRules).DecodeReport(report)
	if err != nil {
		return err
	}
	receipt := &pb.Receipt{Ignored: ignoredOutcomeErrors}
	var renewedFences []uint64
	for _, leaseID := range report.Renew {
		if fence, err := ids.ParseLease(config.ClusterID, leaseID); err != nil {
			receipt.Ended = append(receipt.Ended, leaseID)
		} else {
			renewedFences = append(renewedFences, fence)
		}
	}
	for i, batch := range batches {
		p := &proposal{minBytes: int64(batch.EmitWork) * maxCommitBytes / validation.MaxEmitWork}
		if i == 0 && len(renewedFences) > 0 {
			p.commands = append(p.commands, fsm.NewLeaseCommand(&leasepb.Renew{Fences: renewedFences}))
		}
		p.commands = append(p.commands, fsm.NewLeaseCommands(batch.Releases)...)
		p.beforePlan = func(v fsm.View) {
			if s.ctx.Err() != nil {
				return // Close may have run, and nothing would remove the agent again
			}
			if !s.isRegistered {
				p.commands = append(p.commands, s.register(v, renewedFences)...)
			}
			s.lastReportID = reportID
			s.recordRefusedJobs(v, report.RefuseJobs)
			s.leader.scheduler.HandleReport(s.agent, config.Clock.Wall(), int64(min(max(report.Want, 0), limits.MaxAgentRecords)), batch.Releases)
		}
		p.onDone = func(replies []*fsmpb.Reply, err error) {
			s.addEndedLeases(receipt, replies)
			if err != nil {
				s.stream.Close(err)
			} else if i == len(batches)-1 {
				s.stream.Respond(&pb.WorkResponse{Id: reportID, Response: &pb.WorkResponse_Receipt{Receipt: receipt}})
			}
		}
		if err := s.leader.commands.enqueue(s.ctx, p); err != nil {
			return err
		}
	}
	return nil
}

func (s *AgentSession) addEndedLeases(receipt *pb.Receipt, replies []*fsmpb.Reply) {
	for _, reply := range replies {
		for _, fence := range reply.Lease.GetEndedFences() {
			receipt.Ended = append(receipt.Ended, ids.FormatLease(s.leader.config.ClusterID, fence))
		}
	}
}

func (s *AgentSession) recordRefusedJobs(v fsm.View, causeByJob map[string]string) {
	for id, cause := range causeByJob {
		if jobID, err := ids.ParseJob(id); err == nil && v.GetActiveJob(jobID) != nil {
			s.agent.RefusedJobs[jobID] = validation.NormalizeError(cause)
		}
	}
}

// register replaces the agent's previous session, and repeats the cancellations that it may have
// missed. It returns commands that reclaim the leases whose grants the agent never received.
func (s *AgentSession) register(v fsm.View, knownFences []uint64) (commands []*fsmpb.Command) {
	l := s.leader
	if previous := l.sessions[s.agent.Id]; previous != nil {
		previous.stream.Close(apierror.Conflict.Errorf("agent %s opened another stream", s.agent.Id))
	}
	l.sessions[s.agent.Id], s.isRegistered = s, true
	l.scheduler.AddAgent(v.State, l.config.Clock.Wall(), s.agent)
	knownFences = slices.Sorted(slices.Values(knownFences))
	var cancelledParts []*pb.CancelledPart
	for _, fence := range v.GetAgentLeases(s.agent.Id).ListFences() {
		if _, isKnown := slices.BinarySearch(knownFences, fence); !isKnown {
			commands = append(commands, newReclaimCommand(fence))
			continue
		}
		for jobID := range lease.ListCancelledParts(v.GetLease(fence)) {
			cancelledParts = append(cancelledParts, l.newCancelledPart(fence, jobID))
		}
	}
	if len(cancelledParts) > 0 {
		s.sendNotice(&pb.Notice{CancelledParts: cancelledParts})
	}
	return commands
}

// Close stops granting to the agent. Its leases stay valid, since it may still be running them.
func (s *AgentSession) Close() {
	l := s.leader
	l.updateSchedule(func(wall int64) {
		if l.sessions[s.agent.Id] == s {
			delete(l.sessions, s.agent.Id)
			l.config.State.Read(func(v fsm.View) { l.scheduler.RemoveAgent(v.State, wall, s.agent) })
		}
	})
}

func (s *AgentSession) sendNotice(notice *pb.Notice) {
	s.stream.Push(func() *pb.WorkResponse { return &pb.WorkResponse{Response: &pb.WorkResponse_Notice{Notice: notice}} })
}

// sendGrant names the last report before the grant, from which the agent counts the lease's duration.
func (s *AgentSession) sendGrant(grant *scheduler.Grant) {
	reportID := s.lastReportID
	s.stream.Push(func() *pb.WorkResponse {
		message, err := s.leader.buildGrant(s.ctx, grant)
		if err != nil {
			return nil // its jobs were deleted, or the stream is ending
		}
		return &pb.WorkResponse{Id: reportID, Response: &pb.WorkResponse_Grant{Grant: message}}
	})
}
