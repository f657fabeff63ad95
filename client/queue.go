package client

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice/internal/protocol/apierror"
	"github.com/sluice/sluice/internal/protocol/payload"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// A queueClient sends partition settings only to a leader that supports them. An older leader would
// drop them as unknown fields and report success.
type queueClient struct {
	pb.QueueServiceClient
	cluster pb.ClusterServiceClient
}

func (c queueClient) CreateQueue(ctx context.Context, request *pb.CreateQueueRequest, opts ...grpc.CallOption) (*pb.CreateQueueResponse, error) {
	if err := c.checkSettingsSupported(ctx, request.GetName(), request.GetSettings()); err != nil {
		return nil, err
	}
	return c.QueueServiceClient.CreateQueue(ctx, request, opts...)
}

func (c queueClient) UpdateQueue(ctx context.Context, request *pb.UpdateQueueRequest, opts ...grpc.CallOption) (*pb.UpdateQueueResponse, error) {
	if err := c.checkSettingsSupported(ctx, request.GetName(), request.GetSettings()); err != nil {
		return nil, err
	}
	return c.QueueServiceClient.UpdateQueue(ctx, request, opts...)
}

// checkSettingsSupported probes for ListKeys, which was added together with the partition settings.
func (c queueClient) checkSettingsSupported(ctx context.Context, queue string, settings *pb.QueueSettings) error {
	if !payload.HasPartitionSettings(settings) {
		return nil
	}
	_, err := c.ListKeys(ctx, &pb.ListKeysRequest{Name: queue, Blocked: true, PageSize: 1})
	if code := status.Code(err); code == codes.Unavailable {
		return err
	} else if code != codes.Unimplemented {
		return nil
	}
	response, err := c.cluster.GetLeader(ctx, &pb.GetLeaderRequest{})
	if err != nil {
		return err
	}
	return apierror.WrongState.Errorf("a partition key needs a newer release on every coordinator; upgrade the leader %s and any other old node", response.Leader)
}
