// Package api implements the gRPC services for one term of leadership: it validates requests,
// proposes commands, pages through the state, and converts it to public messages and status text.
package api

import (
	"context"
	"io"
	"log/slog"

	"google.golang.org/grpc"

	"github.com/sluice/sluice/coordinator/internal/authz"
	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/leader"
	"github.com/sluice/sluice/coordinator/internal/raftnode"
	"github.com/sluice/sluice/coordinator/internal/validation"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// Services describes the services that an API implements.
var Services = []*grpc.ServiceDesc{
	&pb.ClusterService_ServiceDesc, &pb.SessionService_ServiceDesc, &pb.TokenService_ServiceDesc,
	&pb.QueueService_ServiceDesc, &pb.JobService_ServiceDesc, &pb.RecordService_ServiceDesc,
	&pb.LeaseService_ServiceDesc, &pb.FlowService_ServiceDesc, &pb.DashboardService_ServiceDesc,
}

// Cluster is the Raft node's view of its cluster.
type Cluster interface {
	Leader() string
	ListMembers(ctx context.Context) ([]raftnode.Member, error)
	RemoveMember(ctx context.Context, addressOrID string) error
	Backup(w io.Writer) error
}

// A DiskMonitor rejects writes while a member's disk is nearly full.
type DiskMonitor interface {
	CheckRecordsAllowed() error
	// Reserve rejects other data, such as results, for which there is no space.
	Reserve(bytes int64) error
	IsLow(member raftnode.Member) bool
}

// Config holds the dependencies of the services.
type Config struct {
	ClusterID  string
	State      fsm.Reader
	Leader     *leader.Leader
	Validators *validation.Cache
	Keyring    *authz.Keyring
	Cluster    Cluster
	Disk       DiskMonitor
	Logger     *slog.Logger
	// Go starts a goroutine that the node waits for when it stops.
	Go func(func())
	// DeriveToken returns the same secret for the same seed on every node.
	DeriveToken func(seed string) string
	// CreateSignInLink returns a link to the dashboard for the holder of a token.
	CreateSignInLink func(token string) *pb.CreateSignInLinkResponse
	// OnCallEnded observes each call's result.
	OnCallEnded func(method string, err error)
}

// An API serves the calls of one term.
type API struct {
	*Interceptor
	implementations map[*grpc.ServiceDesc]any
}

// New wires the services.
func New(c Config) *API {
	scopes := authz.ScopeChecker{State: c.State, ClusterID: c.ClusterID, ReadSchedule: c.Leader.ReadSchedule}
	fields := newFieldChecker(c.State, c.Validators)
	return &API{
		Interceptor: &Interceptor{keyring: c.Keyring, scopes: scopes, disk: c.Disk, logger: c.Logger, startGoroutine: c.Go, onCallEnded: c.OnCallEnded},
		implementations: map[*grpc.ServiceDesc]any{
			&pb.ClusterService_ServiceDesc:   &clusterService{clusterID: c.ClusterID, leader: c.Leader, cluster: c.Cluster, disk: c.Disk},
			&pb.SessionService_ServiceDesc:   &sessionService{leader: c.Leader},
			&pb.TokenService_ServiceDesc:     &tokenService{clusterID: c.ClusterID, leader: c.Leader, keyring: c.Keyring, deriveToken: c.DeriveToken},
			&pb.QueueService_ServiceDesc:     &queueService{state: c.State, leader: c.Leader, validators: c.Validators, fields: fields, cluster: c.Cluster},
			&pb.JobService_ServiceDesc:       newJobService(c),
			&pb.RecordService_ServiceDesc:    &recordService{state: c.State, leader: c.Leader, validators: c.Validators, fields: fields, disk: c.Disk},
			&pb.LeaseService_ServiceDesc:     &leaseService{clusterID: c.ClusterID, leader: c.Leader, validators: c.Validators, fields: fields, scopes: scopes, disk: c.Disk, startGoroutine: c.Go},
			&pb.FlowService_ServiceDesc:      &flowService{state: c.State, leader: c.Leader},
			&pb.DashboardService_ServiceDesc: &dashboardService{createSignInLink: c.CreateSignInLink},
		},
	}
}

// GetImplementation returns the receiver for the handlers of one of Services.
func (a *API) GetImplementation(service *grpc.ServiceDesc) any { return a.implementations[service] }
