package api

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/coordinator/internal/leader"
	"github.com/sluice/sluice/coordinator/internal/scheduler"
	"github.com/sluice/sluice/coordinator/internal/validation"
	"github.com/sluice/sluice/internal/protocol/apierror"
	"github.com/sluice/sluice/internal/protocol/limits"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// minReportTimeout applies to an agent whose leases are shorter than it.
const minReportTimeout = 5 * time.Second

type workResponses = responseQueue[pb.WorkResponse]

// Work carries an agent's reports, or concurrent calls of Lease, Renew and Release.
func (s *leaseService) Work(stream pb.LeaseService_WorkServer) error {
	var agent *agentConnection
	idleHandlers := make(chan *pb.WorkRequest)
	return serveStream(s.leader.Context(), s.startGoroutine, stream, func(ctx context.Context, request *pb.WorkRequest, responses *workResponses) (err error) {
		report := request.GetReport()
		if report == nil {
			select {
			case idleHandlers <- request:
			default:
				s.startGoroutine(func() { s.runCallHandler(ctx, request, idleHandlers, responses) })
			}
			return nil
		}
		if agent == nil {
			if agent, err = s.connectAgent(ctx, report.Agent, responses); err != nil {
				return err
			}
		}
		agent.reportTimer.Reset(agent.reportTimeout)
		return agent.session.HandleReport(request.Id, report)
	})
}

type agentConnection struct {
	session *leader.AgentSession
	// reportTimer closes the stream of an agent that stops reporting.
	reportTimer   *time.Timer
	reportTimeout time.Duration
}

// connectAgent validates the agent in a stream's first report, and opens a session that lasts until ctx ends.
func (s *leaseService) connectAgent(ctx context.Context, agent *pb.Agent, responses *workResponses) (*agentConnection, error) {
	if agent.GetId() == "" {
		return nil, apierror.InvalidRequest.Errorf("the first report of a stream needs an agent with an id")
	}
	leaseDuration, err := validation.ParseLeaseDuration(agent.LeaseDuration, limits.DefaultLeaseDuration)
	if err := cmp.Or(err, validation.CheckRange("slots", agent.Slots, 1, limits.MaxAgentRecords),
		validation.CheckName("an agent's id", agent.Id), validation.CheckName("an agent's name", agent.Name)); err != nil {
		return nil, err
	}
	filter, err := s.compileAgentFilter(ctx, agent)
	if err != nil {
		return nil, err
	}
	agent.Name, agent.LeaseDuration = cmp.Or(agent.Name, agent.Id), durationpb.New(leaseDuration)
	timeout := max(minReportTimeout, leaseDuration)
	connection := &agentConnection{
		session:       s.leader.OpenSession(ctx, leader.SessionConfig{Agent: agent, Filter: filter, Stream: responses, OutcomeRules: s.getOutcomeRules(getCaller(ctx))}),
		reportTimeout: timeout,
		reportTimer: time.AfterFunc(timeout, func() {
			responses.Close(apierror.OutcomeUnknown.Errorf("Work stream timeout: no report from agent %s in %v", agent.Name, timeout))
		}),
	}
	s.startGoroutine(func() {
		<-ctx.Done()
		connection.reportTimer.Stop()
		connection.session.Close()
	})
	return connection, nil
}

// compileAgentFilter checks the filter's fields only the first time that an agent connects.
func (s *leaseService) compileAgentFilter(ctx context.Context, agent *pb.Agent) (*scheduler.Filter, error) {
	if !agent.Accepted {
		return s.fields.compileLeaseFilter(ctx, agent.Queue, agent.Where)
	}
	validator, err := s.validators.Get(agent.Queue)
	if err != nil {
		return nil, err
	}
	return validator.CompileFilter(agent.Where)
}

// runCallHandler handles a call, and then any others of its stream that arrive while it is idle.
// Growing a new goroutine's stack for each would cost as much as the call itself.
func (s *leaseService) runCallHandler(ctx context.Context, request *pb.WorkRequest, requests <-chan *pb.WorkRequest, responses *workResponses) {
	for {
		s.handleCall(withCall(ctx, request.Call), request, responses)
		select {
		case request = <-requests:
		case <-ctx.Done():
			return
		}
	}
}

func (s *leaseService) handleCall(ctx context.Context, request *pb.WorkRequest, responses *workResponses) {
	response := &pb.WorkResponse{Id: request.Id}
	switch call := request.Request.(type) {
	case *pb.WorkRequest_Lease:
		grant, err := s.requestGrant(ctx, call.Lease)
		responses.respondLazily(func() *pb.WorkResponse {
			leased, buildErr := s.buildLeaseResponse(ctx, grant)
			response.Response = &pb.WorkResponse_Lease{Lease: leased}
			return withError(response, cmp.Or(err, buildErr))
		})
	case *pb.WorkRequest_Renew:
		renewed, err := s.Renew(ctx, call.Renew)
		response.Response = &pb.WorkResponse_Renew{Renew: renewed}
		responses.Respond(withError(response, err))
	case *pb.WorkRequest_Release:
		released, err := s.Release(ctx, call.Release)
		response.Response = &pb.WorkResponse_Release{Release: released}
		responses.Respond(withError(response, err))
	default:
		responses.Respond(withError(response, apierror.InvalidRequest.Errorf("a message needs a lease, renew, release or report")))
	}
}

// withError replaces a response's content with err, unless that is nil.
func withError(response *pb.WorkResponse, err error) *pb.WorkResponse {
	if err != nil {
		response.Response = &pb.WorkResponse_Error{Error: apierror.ToProto(err)}
	}
	return response
}
