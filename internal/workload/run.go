package workload

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/client"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// Config sets the size of the workload.
type Config struct {
	Records int64
	Results bool // store each record as its own result
}

// Timing holds the durations of the two sequential phases.
type Timing struct {
	Submit time.Duration // until the job is committed
	Work   time.Duration // until the last outcome is committed
}

// Run runs the workload on a temporary queue. It returns an error unless every record
// reached the handler and the cluster counts each as done.
func Run(ctx context.Context, apiClient *client.Client, config Config) (timing Timing, err error) {
	queue := "bench-" + strings.ToLower(rand.Text()[:8])
	if _, err := apiClient.Queues().CreateQueue(ctx, &pb.CreateQueueRequest{Name: queue}); err != nil {
		return timing, err
	}
	defer func() {
		_, deleteErr := apiClient.Queues().DeleteQueue(context.WithoutCancel(ctx), &pb.DeleteQueueRequest{Name: queue, Force: true})
		err = errors.Join(err, deleteErr)
	}()

	start := time.Now()
	job, err := submitRecords(ctx, apiClient, queue, config.Records)
	if err != nil {
		return timing, err
	}
	timing.Submit = time.Since(start)
	timing.Work, err = processRecords(ctx, apiClient, queue, job, config)
	return timing, err
}

func submitRecords(ctx context.Context, apiClient *client.Client, queue string, recordCount int64) (*client.Job, error) {
	upload, err := apiClient.Upload(ctx, queue)
	if err != nil {
		return nil, err
	}
	defer upload.Abort()
	var record []byte
	for id := int64(1); id <= recordCount; id++ {
		record = AppendRecord(record[:0], id)
		if err := upload.Write(record, 0); err != nil {
			return nil, err
		}
	}
	return upload.Commit(ctx)
}

func processRecords(ctx context.Context, apiClient *client.Client, queue string, job *client.Job, config Config) (time.Duration, error) {
	handledIDs := NewIDSet(config.Records)
	handler := agent.Each(func(_ context.Context, record *agent.Record) agent.Outcome {
		outcome := agent.Outcome{Err: handledIDs.Mark(record.JSON())}
		if config.Results {
			outcome.Result = record.JSON()
		}
		return outcome
	})

	start := time.Now()
	group, ctx := errgroup.WithContext(ctx)
	agentCtx, stopAgent := context.WithCancel(ctx)
	group.Go(func() error { return agent.Run(agentCtx, apiClient, agent.Config{Queue: queue}, handler) })
	status, waitErr := job.Wait(ctx)
	elapsed := time.Since(start)
	stopAgent()
	if err := errors.Join(group.Wait(), waitErr); err != nil {
		return 0, err
	}
	if doneCount := status.GetCounts().GetDone(); doneCount != config.Records {
		return 0, fmt.Errorf("job %s ended with %d of %d records done", job.ID, doneCount, config.Records)
	}
	return elapsed, handledIDs.Check()
}
