package client

import (
	"context"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/protocol/apierror"
	"github.com/sluice/sluice/internal/protocol/chunk"
	"github.com/sluice/sluice/internal/protocol/ids"
	"github.com/sluice/sluice/internal/protocol/payload"
	"github.com/sluice/sluice/internal/protocol/rpc"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// An AddOption configures [Client.Add].
type AddOption func(*batchKey)

// Delay prevents the record from being leased until d has elapsed.
func Delay(d time.Duration) AddOption { return func(key *batchKey) { key.delay = d } }

// Add appends record, which must encode as a JSON object, to the queue's standing job, and returns
// its ID once it is committed. Concurrent calls share commits, and an invalid record fails only
// its own call. If ctx is done first, the record may still be added.
func (c *Client) Add(ctx context.Context, queue string, record any, opts ...AddOption) (id string, err error) {
	if err := ctx.Err(); err != nil {
		return "", err
	}
	text, err := encodeValue("the record", record)
	if err != nil {
		return "", err
	}
	if text, err = payload.NormalizeRecord(text); err != nil {
		return "", apierror.InvalidRecord.Errorf("the record %v", err)
	}
	key := batchKey{queue: rpc.ToValidUTF8(queue)}
	for _, applyOption := range opts {
		applyOption(&key)
	}
	batch, index := c.addBatcher.enqueueRecord(key, string(text))
	defer c.addBatcher.releaseBatch(batch)
	select {
	case <-batch.ctx.Done():
		if c.conn.tasks.isClosed() {
			return "", ErrClosed
		}
		return batch.getRecordID(index)
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// A batchKey holds the parameters that all records of one AddRecords request share.
type batchKey struct {
	queue string
	delay time.Duration
}

// addBatcher groups concurrent calls of Add into batches. It has no timer: a batch holds the records that
// arrived while the previous batch was in flight. A second in-flight batch would only wait at the leader
// for the commit of the first, and halve the batch size.
type addBatcher struct {
	conn           *retryingConn
	mu             sync.Mutex
	pendingBatches map[batchKey][]*addBatch // unsent batches; a key is present while its sender goroutine runs
}

type addBatch struct {
	ctx         context.Context // cancelled by the response, by the return of the last caller, or by Close
	cancel      context.CancelFunc
	records     []string
	totalBytes  int
	callerCount int
	callersDone chan struct{} // closed when callerCount reaches 0

	response *pb.AddRecordsResponse
	err      error
}

// enqueueRecord returns the batch that record was appended to, and its index there.
func (a *addBatcher) enqueueRecord(key batchKey, record string) (*addBatch, int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	batches, hasSender := a.pendingBatches[key]
	if len(batches) == 0 || batches[len(batches)-1].isSealed() {
		ctx, cancel := context.WithCancel(a.conn.tasks.ctx)
		batches = append(batches, &addBatch{ctx: ctx, cancel: cancel, callersDone: make(chan struct{})})
		a.pendingBatches[key] = batches
	}
	if !hasSender {
		a.conn.tasks.startTask(func() { a.sendBatches(key) })
	}
	batch := batches[len(batches)-1]
	batch.records = append(batch.records, record)
	batch.totalBytes += len(record)
	batch.callerCount++
	return batch, len(batch.records) - 1
}

// releaseBatch cancels batch when its last caller stops waiting.
func (a *addBatcher) releaseBatch(batch *addBatch) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if batch.callerCount--; batch.callerCount == 0 {
		batch.cancel()
		close(batch.callersDone)
	}
}

func (a *addBatcher) sendBatches(key batchKey) {
	for batch := a.dequeueBatch(key); batch != nil; batch = a.dequeueBatch(key) {
		request := &pb.AddRecordsRequest{Queue: key.queue, Records: batch.records, Delay: rpc.NewOptionalDuration(key.delay), Independently: true}
		batch.response, batch.err = pb.NewRecordServiceClient(a.conn).AddRecords(batch.ctx, request)
		batch.cancel()
		// Callers that add in a loop return within microseconds, so waiting for them lets them share the next commit.
		<-batch.callersDone
	}
}

func (a *addBatcher) dequeueBatch(key batchKey) *addBatch {
	a.mu.Lock()
	defer a.mu.Unlock()
	batches := a.pendingBatches[key]
	if len(batches) == 0 {
		delete(a.pendingBatches, key)
		return nil
	}
	a.pendingBatches[key] = batches[1:]
	return batches[0]
}

func (b *addBatch) isSealed() bool {
	return b.callerCount == 0 || len(b.records) == chunk.MaxItems || b.totalBytes >= chunk.MaxItemBytes
}

func (b *addBatch) getRecordID(index int) (string, error) {
	if b.err != nil {
		return "", b.err
	}
	row := b.response.FirstRow + int64(index)
	for rejectedIndex, rejection := range b.response.Refused {
		if int(rejectedIndex) == index {
			return "", apierror.FromProto(rejection)
		} else if int(rejectedIndex) < index {
			row--
		}
	}
	return ids.FormatRecord(b.response.JobId, row), nil
}
