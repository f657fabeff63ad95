package api

import (
	"cmp"
	"context"

	"github.com/sluice/sluice/coordinator/internal/authz"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/coordinator/internal/leader"
	"github.com/sluice/sluice/coordinator/internal/scheduler"
	"github.com/sluice/sluice/coordinator/internal/validation"
	"github.com/sluice/sluice/internal/protocol/limits"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

type leaseService struct {
	pb.UnimplementedLeaseServiceServer
	clusterID      string
	leader         *leader.Leader
	validators     *validation.Cache
	fields         *fieldChecker
	scopes         authz.ScopeChecker
	disk           DiskMonitor
	startGoroutine func(func())
}

func (s *leaseService) Lease(ctx context.Context, request *pb.LeaseRequest) (*pb.LeaseResponse, error) {
	grant, err := s.requestGrant(ctx, request)
	if err != nil {
		return nil, err
	}
	return s.buildLeaseResponse(ctx, grant)
}

// requestGrant returns a committed grant, or nil if there is nothing to lease.
func (s *leaseService) requestGrant(ctx context.Context, request *pb.LeaseRequest) (*leasepb.Reply, error) {
	duration, err := validation.ParseLeaseDuration(request.Duration, limits.DefaultLeaseDuration)
	count := cmp.Or(request.Count, 1)
	if err := cmp.Or(err, validation.CheckRange("count", count, 1, limits.MaxLeaseRecords), validation.CheckDuration("wait", request.Wait),
		validation.CheckName("the holder", request.Holder), getCaller(ctx).AuthorizeQueue(request.Queue)); err != nil {
		return nil, err
	}
	filter, err := s.fields.compileLeaseFilter(ctx, request.Queue, request.Where)
	if err != nil {
		return nil, err
	}
	return s.leader.Lease(ctx, getCall(ctx), &scheduler.LeaseRequest{
		Queue: request.Queue, Holder: cmp.Or(request.Holder, "a caller of Lease"), Filter: filter, Count: int64(count), Duration: int64(duration),
	}, request.Wait.AsDuration())
}

func (s *leaseService) buildLeaseResponse(ctx context.Context, grant *leasepb.Reply) (*pb.LeaseResponse, error) {
	if grant == nil {
		return new(pb.LeaseResponse), nil
	}
	return s.leader.BuildLeaseResponse(ctx, grant)
}

func (s *leaseService) getOutcomeRules(caller *authz.Caller) validation.OutcomeRules {
	return validation.OutcomeRules{ClusterID: s.clusterID, AuthorizeQueue: caller.AuthorizeQueue, ReserveDisk: s.disk.Reserve}
}

func (s *leaseService) Renew(ctx context.Context, request *pb.RenewRequest) (*pb.RenewResponse, error) {
	caller := getCaller(ctx)
	if err := s.scopes.AuthorizeLeases(caller, request.Lease); err != nil {
		return nil, err
	}
	renew, err := s.validators.NewOutcomeDecoder(s.getOutcomeRules(caller)).DecodeRenew(request)
	if err != nil {
		return nil, err
	}
	reply, err := s.leader.CommitLeaseCommand(ctx, getCall(ctx), renew)
	if err == nil && len(reply.EndedFences) > 0 {
		err = lease.NewLeaseEndedError(reply.EndedFences[0])
	}
	return &pb.RenewResponse{}, err
}

func (s *leaseService) Release(ctx context.Context, request *pb.ReleaseRequest) (*pb.ReleaseResponse, error) {
	caller := getCaller(ctx)
	if err := s.scopes.AuthorizeLeases(caller, request.Lease); err != nil {
		return nil, err
	}
	release, err := s.validators.NewOutcomeDecoder(s.getOutcomeRules(caller)).DecodeRelease(request)
	if err != nil {
		return nil, err
	}
	reply, err := s.leader.CommitLeaseCommand(ctx, getCall(ctx), release)
	return &pb.ReleaseResponse{Remaining: reply.GetRemainingCount()}, err
}
