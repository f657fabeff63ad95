package api

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"time"

	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice/sluice/coordinator/internal/authz"
	"github.com/sluice/sluice/coordinator/internal/leader"
	"github.com/sluice/sluice/coordinator/internal/validation"
	"github.com/sluice/sluice/internal/pki"
	"github.com/sluice/sluice/internal/protocol/apierror"
	"github.com/sluice/sluice/internal/protocol/rpc"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	maxTokenNameBytes = 128
	maxTokenQueues    = 100
	maxTokenPageSize  = 200
)

var tokenNamePattern = regexp.MustCompile(`^[\pL\pN][\pL\pN._@-]*$`)

type tokenService struct {
	pb.UnimplementedTokenServiceServer
	clusterID   string
	leader      *leader.Leader
	keyring     *authz.Keyring
	deriveToken func(seed string) string
}

func (s *tokenService) WhoAmI(ctx context.Context, _ *pb.WhoAmIRequest) (*pb.WhoAmIResponse, error) {
	return &pb.WhoAmIResponse{Token: getCaller(ctx).Token}, s.leader.WaitForReadBarrier(ctx)
}

func checkTokenName(name string) error {
	switch {
	case pki.RedactTokens(name) != name:
		return apierror.InvalidRequest.Errorf("that is a token's secret, not its name; `sluice token list` shows the names")
	case name == authz.Root.Name:
		return apierror.InvalidRequest.Errorf("%q is the token of the cluster key, and changes only with the key", name)
	case len(name) > maxTokenNameBytes || !tokenNamePattern.MatchString(name):
		return apierror.InvalidRequest.Errorf("invalid token name %.140q: use up to 128 letters, digits and any of . _ - @", name)
	}
	return nil
}

func checkCreateTokenRequest(request *pb.CreateTokenRequest) error {
	switch {
	case request.Role < pb.Role_ROLE_VIEW || request.Role > pb.Role_ROLE_ADMIN:
		return apierror.InvalidRequest.Errorf("a token needs a role: admin, submit, agent or view")
	case request.Lifetime != nil && request.Lifetime.AsDuration() == 0:
		return apierror.InvalidRequest.Errorf("the token would expire at once; omit the lifetime for one that never expires")
	}
	err := cmp.Or(checkTokenName(request.Name), validation.CheckDuration("the lifetime", request.Lifetime),
		validation.CheckRange("the number of queues", len(request.Queues), 0, maxTokenQueues))
	for _, queue := range request.Queues {
		err = cmp.Or(err, validation.CheckQueueName(queue))
	}
	return err
}

func (s *tokenService) CreateToken(ctx context.Context, request *pb.CreateTokenRequest) (*pb.CreateTokenResponse, error) {
	if err := checkCreateTokenRequest(request); err != nil {
		return nil, err
	}
	now, call := time.Now(), getCall(ctx)
	token := &pb.Token{
		Name: request.Name, Role: request.Role, Queues: slices.Compact(slices.Sorted(slices.Values(request.Queues))),
		CreateTime: timestamppb.New(now), Creator: getCaller(ctx).Name,
	}
	if request.Lifetime != nil {
		token.ExpireTime = timestamppb.New(now.Add(request.Lifetime.AsDuration()))
	}
	secret := pki.NewToken()
	if call != nil {
		// A retry, on any leader, must return the secret that the first attempt stored.
		secret = s.deriveToken(fmt.Sprint(s.clusterID, " ", call.Session, " ", call.Number, " ", request.Name))
	}
	return &pb.CreateTokenResponse{Token: token, Secret: secret}, s.keyring.CreateToken(ctx, call, token, secret)
}

func (s *tokenService) ListTokens(ctx context.Context, request *pb.ListTokensRequest) (*pb.ListTokensResponse, error) {
	if err := s.leader.WaitForReadBarrier(ctx); err != nil {
		return nil, err
	}
	tokens, lastName := s.keyring.ListTokens(request.PageToken, clampPageSize(request.PageSize, maxTokenPageSize, maxTokenPageSize))
	return &pb.ListTokensResponse{Tokens: tokens, NextPageToken: lastName}, nil
}

func (s *tokenService) RevokeToken(ctx context.Context, request *pb.RevokeTokenRequest) (*pb.RevokeTokenResponse, error) {
	if err := cmp.Or(checkTokenName(request.Name), s.leader.WaitForReadBarrier(ctx)); err != nil {
		return nil, err
	}
	return &pb.RevokeTokenResponse{}, s.keyring.RevokeToken(ctx, getCall(ctx), request.Name)
}

type dashboardService struct {
	pb.UnimplementedDashboardServiceServer
	createSignInLink func(token string) *pb.CreateSignInLinkResponse
}

func (s *dashboardService) CreateSignInLink(ctx context.Context, _ *pb.CreateSignInLinkRequest) (*pb.CreateSignInLinkResponse, error) {
	return s.createSignInLink(authz.GetBearerToken(metadata.ValueFromIncomingContext(ctx, rpc.AuthorizationHeader))), nil
}
