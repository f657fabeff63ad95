package api

import (
	"bufio"
	"context"
	"errors"
	"slices"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/leader"
	"github.com/sluice/sluice/coordinator/internal/raftnode"
	"github.com/sluice/sluice/coordinator/internal/scheduler"
	"github.com/sluice/sluice/internal/pki"
	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const backupMessageBytes = 256 << 10

// clusterService leaves GetLeader to the coordinator, which serves it without a leader.
type clusterService struct {
	pb.UnimplementedClusterServiceServer
	clusterID string
	leader    *leader.Leader
	cluster   Cluster
	disk      DiskMonitor
}

func (s *clusterService) GetCluster(ctx context.Context, _ *pb.GetClusterRequest) (*pb.GetClusterResponse, error) {
	members, err := s.cluster.ListMembers(ctx)
	if err != nil {
		return nil, ConvertRaftError(err)
	}
	// An earlier barrier's own entry would show as the lag of every follower.
	if err := s.leader.WaitForReadBarrier(ctx); err != nil {
		return nil, err
	}
	response := &pb.GetClusterResponse{Id: s.clusterID, Leader: s.cluster.Leader(), FailuresTolerated: CountToleratedFailures(members)}
	for _, member := range members {
		response.Nodes = append(response.Nodes, &pb.Node{
			Id: member.ID, Address: member.Address, Voter: member.Voter, Healthy: member.Healthy, Lag: member.Lag, Version: member.Version,
			DiskFreeBytes: member.DiskFreeBytes, DiskTotalBytes: member.DiskTotalBytes, DiskLow: s.disk.IsLow(member), Problem: member.Problem,
		})
	}
	return response, s.leader.ReadSchedule(func(v fsm.View, schedule *scheduler.Scheduler) error {
		for _, agent := range schedule.ListAgents() {
			response.Agents = append(response.Agents, &pb.ConnectedAgent{
				Id: agent.Id, Name: agent.Name, Queue: agent.Queue, Where: agent.Where, Slots: agent.Slots, Held: int32(v.GetAgentLeases(agent.Id).CountRecords()),
				Slowed: agent.IsSlowed(), Draining: agent.Draining, ConnectTime: convertTimeToProto(agent.ConnectedAt),
			})
		}
		return nil
	})
}

// CountToleratedFailures returns how many more voters can fail before the cluster loses its majority.
func CountToleratedFailures(members []raftnode.Member) int32 {
	var voterCount, healthyCount int32
	for _, member := range members {
		if member.Voter {
			voterCount++
		}
		if member.Voter && member.Healthy {
			healthyCount++
		}
	}
	return max(0, healthyCount-(voterCount/2+1))
}

func (s *clusterService) RemoveNode(ctx context.Context, request *pb.RemoveNodeRequest) (*pb.RemoveNodeResponse, error) {
	return &pb.RemoveNodeResponse{}, ConvertRaftError(s.cluster.RemoveMember(ctx, request.Node))
}

// ConvertRaftError returns the API error for an error of package raftnode.
func ConvertRaftError(err error) error {
	switch {
	case errors.Is(err, raftnode.ErrNoSuchMember):
		return apierror.NotFound.Errorf("%v", err)
	case errors.Is(err, raftnode.ErrQuorumAtRisk):
		return apierror.WrongState.Errorf("%v", err)
	case errors.Is(err, raftnode.ErrNotLeader), errors.Is(err, raftnode.ErrClosed):
		return leader.ErrNoLeader
	case errors.Is(err, raftnode.ErrOutcomeUnknown):
		return leader.ErrOutcomeUnknown
	}
	return err
}

func (s *clusterService) DrainAgent(ctx context.Context, request *pb.DrainAgentRequest) (*pb.DrainAgentResponse, error) {
	if err := s.leader.WaitForReadBarrier(ctx); err != nil {
		return nil, err
	}
	ids := s.leader.DrainAgents(request.Agent)
	if len(ids) == 0 {
		return nil, apierror.NotFound.Errorf("no agent %.140q is connected; `sluice cluster status` shows the agents", pki.RedactTokens(request.Agent))
	}
	return &pb.DrainAgentResponse{Ids: ids}, nil
}

func (s *clusterService) Backup(_ *pb.BackupRequest, stream pb.ClusterService_BackupServer) error {
	if err := s.leader.WaitForReadBarrier(stream.Context()); err != nil {
		return err
	}
	writer := bufio.NewWriterSize(backupWriter{stream}, backupMessageBytes)
	if err := s.cluster.Backup(writer); err != nil {
		return ConvertRaftError(err)
	}
	return writer.Flush()
}

type backupWriter struct {
	stream pb.ClusterService_BackupServer
}

func (w backupWriter) Write(data []byte) (written int, err error) {
	for segment := range slices.Chunk(data, backupMessageBytes) {
		if err := w.stream.Send(&pb.BackupResponse{Data: slices.Clone(segment)}); err != nil {
			return written, err
		}
		written += len(segment)
	}
	return written, nil
}
