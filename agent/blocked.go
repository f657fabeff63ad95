package agent

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/protocol/backoff"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// blockedKeyPollInterval is how often an UntilIdle agent checks whether its queue is blocked.
const blockedKeyPollInterval = 250 * time.Millisecond

// exitWhenOnlyBlockedRecordsRemain stops an UntilIdle agent once failed records block the
// keys of all of the queue's unfinished records. Run then returns client.ErrBlocked.
func (a *agent) exitWhenOnlyBlockedRecordsRemain(ctx context.Context) {
	// A scan reads every blocked key, so it waits until the counts are stable, and is not repeated for the same counts.
	var previousCounts, scannedCounts *pb.Counts
	for backoff.Sleep(ctx, blockedKeyPollInterval) {
		counts := a.getCountsIfBlockable(ctx)
		isStable := counts != nil && proto.Equal(counts, previousCounts)
		if previousCounts = counts; !isStable {
			scannedCounts = nil
		}
		if !isStable || scannedCounts != nil {
			continue
		}
		blockedCount, err := a.countBlockedRecords(ctx)
		if err != nil {
			continue
		}
		if blockedCount == countUnfinished(counts) && proto.Equal(counts, a.getCountsIfBlockable(ctx)) {
			a.shutDown(a.Grace, client.ErrBlocked)
			return
		}
		scannedCounts = counts
	}
}

// getCountsIfBlockable returns the queue's counts if all of its unfinished records could be blocked.
// It returns nil otherwise, or if the call fails.
func (a *agent) getCountsIfBlockable(ctx context.Context) *pb.Counts {
	a.mu.Lock()
	hasLeases := len(a.leases) > 0
	a.mu.Unlock()
	if hasLeases {
		return nil
	}
	response, _ := a.client.Queues().GetQueue(ctx, &pb.GetQueueRequest{Name: a.Queue}) // the next poll retries
	settings, counts := response.GetQueue().GetSettings(), response.GetQueue().GetCounts()
	if !settings.GetOrdered() || settings.GetContinueAfterFailure() || counts.GetLeased() > 0 || countUnfinished(counts) == 0 {
		return nil
	}
	return counts
}

// countBlockedRecords counts the unfinished records of the queue's blocked keys.
func (a *agent) countBlockedRecords(ctx context.Context) (recordCount int64, _ error) {
	request := &pb.ListKeysRequest{Name: a.Queue, Blocked: true, PageSize: 1000}
	for {
		page, err := a.client.Queues().ListKeys(ctx, request)
		for _, key := range page.GetKeys() {
			recordCount += key.Ready + key.Delayed
		}
		if request.PageToken = page.GetNextPageToken(); request.PageToken == "" {
			return recordCount, err
		}
	}
}
