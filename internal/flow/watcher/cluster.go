package watcher

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/flow"
	"github.com/sluice/sluice/internal/flow/mapping"
	"github.com/sluice/sluice/internal/flow/remote"
	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// claimsQueue has a one-record job for each run in progress. The lease on that record is the claim.
const claimsQueue = "sluice.files"

const (
	claimDuration = 6 * time.Second
	renewInterval = claimDuration / 4
)

type clusterBackend struct {
	client  *client.Client
	flows   pb.FlowServiceClient
	version *uint64
	parsed  *flow.Definitions
}

// NewClusterBackend returns the Backend that uses a cluster's definitions, leases, history and agents.
func NewClusterBackend(c *client.Client) Backend { return &clusterBackend{client: c, flows: c.Flows()} }

func (c *clusterBackend) loadDefinitions(ctx context.Context) (*flow.Definitions, uint64, error) {
	response, err := c.flows.GetDefinitions(ctx, &pb.GetDefinitionsRequest{KnownVersion: c.version})
	if err != nil {
		return nil, 0, err
	}
	if c.version == nil || *c.version != response.Version {
		ds, err := flow.ParseStored(response.Yaml)
		if err != nil {
			return nil, 0, err
		}
		c.parsed, c.version = ds, &response.Version
	}
	return c.parsed, response.Version, nil
}

func (c *clusterBackend) Get(ctx context.Context, id string) (*pb.File, error) {
	response, err := c.flows.GetFile(ctx, &pb.GetFileRequest{Id: id})
	return response.GetFile(), err
}

func (c *clusterBackend) List(ctx context.Context, req *pb.ListFilesRequest) (*pb.ListFilesResponse, error) {
	return c.flows.ListFiles(ctx, req)
}

func (c *clusterBackend) Retry(ctx context.Context, id string, again bool) (*pb.File, error) {
	response, err := c.flows.RetryFile(ctx, &pb.RetryFileRequest{Id: id, Again: again})
	return response.GetFile(), err
}

func (c *clusterBackend) recordRun(ctx context.Context, f *pb.File) (*pb.File, error) {
	response, err := c.flows.RecordFile(ctx, &pb.RecordFileRequest{File: f})
	return response.GetFile(), err
}

func (c *clusterBackend) newRunner(f *pb.File, log *slog.Logger) mapping.Runner {
	return remote.NewRunner(c.client, f, log)
}

func (c *clusterBackend) getQueueClient() *client.Client { return c.client }

func (c *clusterBackend) acquireClaim(ctx context.Context, id string) (claim, error) {
	retryDelay := durationpb.New(time.Millisecond)
	settings := &pb.JobSettings{Name: new("claim on file " + id), Attempts: new(int32(-1)), Backoff: retryDelay, MaxBackoff: retryDelay}
	job, err := client.SubmitSlice(ctx, c.client, claimsQueue, []map[string]string{{"file": id}}, client.WithSettings(settings), client.IdempotencyKey(id))
	if err != nil {
		return nil, err
	}
	host, _ := os.Hostname()
	lease, err := c.client.Leases().Lease(ctx, &pb.LeaseRequest{
		Queue: claimsQueue, Where: fmt.Sprintf("file == %q", id), Duration: durationpb.New(claimDuration), Holder: fmt.Sprintf("%s:%d", host, os.Getpid()),
	})
	if err != nil || lease.Lease == "" {
		return nil, err
	}
	acquired := &leaseClaim{client: c.client, jobID: job.ID, lease: lease}
	acquired.ctx, acquired.cancel = context.WithCancelCause(ctx)
	acquired.renewer.Go(acquired.renewUntilCancelled)
	return acquired, nil
}

type leaseClaim struct {
	client  *client.Client
	jobID   string
	lease   *pb.LeaseResponse
	ctx     context.Context
	cancel  context.CancelCauseFunc
	renewer sync.WaitGroup
}

func (c *leaseClaim) getContext() context.Context { return c.ctx }
func (c *leaseClaim) getFence(uint64) uint64      { return c.lease.Fence }

func (c *leaseClaim) checkHeld() error {
	_, err := c.client.Leases().Renew(c.ctx, &pb.RenewRequest{Lease: c.lease.Lease})
	if errors.Is(err, apierror.LeaseEnded) {
		c.cancel(err)
	}
	return err
}

func (c *leaseClaim) renewUntilCancelled() {
	ticker := time.NewTicker(renewInterval)
	defer ticker.Stop()
	for {
		select {
		case <-c.ctx.Done():
			return
		case <-ticker.C:
			_ = c.checkHeld() // each step with a side effect checks the lease itself
		}
	}
}

// release is best effort: if its request fails, the lease expires.
func (c *leaseClaim) release(isFinished bool) {
	c.cancel(nil)
	c.renewer.Wait()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.ctx), claimDuration)
	defer cancel()
	if isFinished {
		_, _ = c.client.Jobs().DeleteJob(ctx, &pb.DeleteJobRequest{Id: c.jobID, Force: true})
		return
	}
	_, _ = c.client.Leases().Release(ctx, &pb.ReleaseRequest{Lease: c.lease.Lease, Outcomes: []*pb.Outcome{{Action: pb.Action_ACTION_HAND_BACK}}})
}
