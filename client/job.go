package client

import (
	"context"
	"errors"
	"io"
	"iter"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/internal/protocol/rpc"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// waitPollTimeout keeps each WaitJob long poll within the idle timeouts of proxies.
const waitPollTimeout = 30 * time.Second

// ErrBlocked means that failed records block the partition keys of all unfinished records in an ordered queue.
// ListKeys of [Client.Queues] names them; retrying or deleting one unblocks its key.
var ErrBlocked = errors.New("failed records block the partition keys of all unfinished records")

// A Job is a handle to one submission. [Client.Jobs] has the calls that pause, cancel and update it.
type Job struct {
	ID string
	// Repeated means that the submission's key matched an earlier submission, and ID is that of the earlier job.
	Repeated bool

	client *Client
}

// Job returns a handle to the job with the given id. It does not check that the job exists.
func (c *Client) Job(id string) *Job { return &Job{ID: rpc.ToValidUTF8(id), client: c} }

// Status returns the job's state, its counts and, if it is not making progress, the reason.
func (j *Job) Status(ctx context.Context) (*pb.Job, error) {
	response, err := j.client.Jobs().GetJob(ctx, &pb.GetJobRequest{Id: j.ID})
	return response.GetJob(), err
}

// Wait blocks until the job is finished, paused or cancelled or, for a standing job, until it has no
// unfinished record. Failed records do not cause an error: check Counts.Failed. However, if they block the
// partition keys of all of the job's unfinished records, Wait returns the job and [ErrBlocked].
func (j *Job) Wait(ctx context.Context) (*pb.Job, error) {
	for {
		response, err := j.client.Jobs().WaitJob(ctx, &pb.WaitJobRequest{Id: j.ID, Timeout: durationpb.New(waitPollTimeout)})
		if err != nil {
			return nil, err
		}
		if response.Blocked {
			return response.Job, ErrBlocked
		}
		job, counts := response.Job, response.Job.GetCounts()
		isActive := job.GetState() == pb.JobState_JOB_STATE_UPLOADING || job.GetState() == pb.JobState_JOB_STATE_RUNNING
		isIdle := job.GetStanding() && counts.GetDone()+counts.GetFailed()+counts.GetCancelled() == counts.GetTotal()
		if !isActive || isIdle {
			return job, nil
		}
	}
}

// A ResultsOption configures [Job.Results].
type ResultsOption func(*pb.ReadResultsRequest)

// Partial allows reading a job that has unfinished records.
func Partial() ResultsOption { return func(r *pb.ReadResultsRequest) { r.Partial = true } }

// WithStatus selects the records that have one of statuses.
func WithStatus(statuses ...pb.RecordStatus) ResultsOption {
	return func(r *pb.ReadResultsRequest) { r.Statuses = statuses }
}

// Rows selects the rows from first to last, inclusive. A last of 0 means no upper bound.
func Rows(first, last int64) ResultsOption {
	return func(r *pb.ReadResultsRequest) { r.FirstRow, r.LastRow = first, last }
}

// Results yields the job's records with their results, in input order and in constant memory.
// After a failover it resumes at the next row. An error ends the sequence.
func (j *Job) Results(ctx context.Context, opts ...ResultsOption) iter.Seq2[*pb.Record, error] {
	return func(yield func(*pb.Record, error) bool) {
		request := &pb.ReadResultsRequest{Id: j.ID}
		for _, applyOption := range opts {
			applyOption(request)
		}
		err := j.client.conn.retryResumable(ctx, func() (bool, error) {
			startRow := request.FirstRow
			err := j.readResultStream(ctx, request, yield)
			return request.FirstRow != startRow, err
		})
		if err != nil {
			yield(nil, err)
		}
	}
}

// readResultStream yields the records of one stream, and advances request.FirstRow past each.
func (j *Job) readResultStream(ctx context.Context, request *pb.ReadResultsRequest, yield func(*pb.Record, error) bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := pb.NewJobServiceClient(singleAttemptConn{j.client.conn}).ReadResults(ctx, request)
	if errors.Is(err, io.EOF) {
		return errStreamClosed
	} else if err != nil {
		return err
	}
	for request.LastRow == 0 || request.FirstRow <= request.LastRow {
		page, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		for _, record := range page.Records {
			request.FirstRow = record.Row + 1
			if !yield(record, nil) {
				return nil
			}
		}
	}
	return nil
}
