package api

import (
	"context"
	"crypto/rand"
	"encoding/binary"

	"github.com/sluice/sluice/coordinator/internal/fsm/fsmpb"
	"github.com/sluice/sluice/coordinator/internal/leader"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

type sessionService struct {
	pb.UnimplementedSessionServiceServer
	leader *leader.Leader
}

// OpenSession chooses a random id, which no session of a restored or other cluster shares.
func (s *sessionService) OpenSession(ctx context.Context, _ *pb.OpenSessionRequest) (*pb.OpenSessionResponse, error) {
	var random [8]byte
	rand.Read(random[:])
	id := binary.BigEndian.Uint64(random[:]) | 1
	_, err := s.leader.Commit(ctx, &fsmpb.Command{Command: &fsmpb.Command_OpenSession{OpenSession: id}})
	return &pb.OpenSessionResponse{Session: id}, err
}
