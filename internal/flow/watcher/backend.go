package watcher

import (
	"context"
	"log/slog"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/flow"
	"github.com/sluice/sluice/internal/flow/mapping"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// A Backend provides a watcher's definitions, claims and history, from a cluster or from local files.
type Backend interface {
	History
	loadDefinitions(ctx context.Context) (*flow.Definitions, uint64, error)
	// acquireClaim returns nil if another watcher holds the run's claim.
	acquireClaim(ctx context.Context, id string) (claim, error)
	recordRun(ctx context.Context, f *pb.File) (*pb.File, error)
	newRunner(f *pb.File, log *slog.Logger) mapping.Runner
	// getQueueClient returns nil if there is no cluster.
	getQueueClient() *client.Client
}

// History is the user-facing access to the runs of files.
type History interface {
	Get(ctx context.Context, id string) (*pb.File, error)
	List(ctx context.Context, req *pb.ListFilesRequest) (*pb.ListFilesResponse, error)
	Retry(ctx context.Context, id string, again bool) (*pb.File, error)
}

// A claim is one watcher's exclusive lock on a run.
type claim interface {
	// getContext returns a context that is cancelled when the claim is known to be lost.
	getContext() context.Context
	// getFence returns the claim's fencing token, given the previous holder's.
	getFence(last uint64) uint64
	// checkHeld returns an error unless the claim is still held.
	checkHeld() error
	// release unlocks the run. If isFinished, it also deletes the claim's job or lock file.
	release(isFinished bool)
}
