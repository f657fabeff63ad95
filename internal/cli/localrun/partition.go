package localrun

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"os"

	"al.essio.dev/pkg/shellescape"
	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/notation"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// blockedRecordError is the error of a record that did not run because its key was blocked.
const blockedRecordError = "not run: an earlier record of its partition key failed"

// beginUpload creates the run's queue and starts its job's upload, which validates the settings of both.
func (r *Run) beginUpload(ctx context.Context) (*client.Upload, error) {
	if proto.Size(r.config.QueueSettings) > 0 {
		if _, err := r.Client.Queues().CreateQueue(ctx, &pb.CreateQueueRequest{Name: Queue, Settings: r.config.QueueSettings}); err != nil {
			return nil, err
		}
	}
	options := []client.SubmitOption{client.WithSettings(r.config.Settings)}
	if r.config.SkipBadRows {
		options = append(options, client.SkipBadRows())
	}
	return r.Client.Upload(ctx, Queue, options...)
}

// CheckSettings returns the error with which Open would reject config's settings. It uses a temporary coordinator.
func CheckSettings(ctx context.Context, config Config) error {
	state, err := createRunState(os.TempDir())
	if err != nil {
		return err
	}
	run, err := startCoordinator(state, config)
	if err != nil {
		return errors.Join(err, state.removeDirectory())
	}
	upload, err := run.beginUpload(ctx)
	if err == nil {
		upload.Abort()
	}
	return errors.Join(err, run.CloseAndDelete())
}

// replaceKeyLimits makes the current invocation's limits for each key those of a resumed run's queue.
func (r *Run) replaceKeyLimits(ctx context.Context) error {
	if r.state.PartitionKey == "" {
		return nil
	}
	response, err := r.Client.Queues().GetQueue(ctx, &pb.GetQueueRequest{Name: Queue})
	if err != nil {
		return err
	}
	previous := response.Queue.Settings
	settings := &pb.QueueSettings{
		ContinueAfterFailure: new(false), MaxActivePerKey: new(int32(0)), RatePerKey: &pb.Rate{},
		KeyMaxActive: map[string]int32{}, KeyRates: map[string]*pb.Rate{},
	}
	for key := range previous.KeyMaxActive {
		settings.KeyMaxActive[key] = notation.RemovedOverride
	}
	for key := range previous.KeyRates {
		settings.KeyRates[key] = &pb.Rate{Count: notation.RemovedOverride}
	}
	proto.Merge(settings, r.config.QueueSettings) // replaces map values whole
	_, err = r.Client.Queues().UpdateQueue(ctx, &pb.UpdateQueueRequest{Name: Queue, Settings: settings})
	return err
}

// hasSamePartitioning reports whether two runs have the same key and order, which cannot change after the upload.
func (m manifest) hasSamePartitioning(other manifest) bool {
	return m.PartitionKey == other.PartitionKey && m.IsOrdered == other.IsOrdered
}

func newPartitionMismatchError(previous manifest) error {
	flags := "no --partition-key"
	if previous.PartitionKey != "" {
		flags = "--partition-key " + shellescape.Quote(previous.PartitionKey)
		if previous.IsOrdered {
			flags += " and --ordered"
		} else {
			flags += " and no --ordered"
		}
	}
	return fmt.Errorf("the partition key or order differs from the unfinished run of %s. Resume it with %s, or add --fresh to discard it and run every record",
		formatStartTime(previous.StartTime), flags)
}

// ReadFinalResults yields the records of a job that has finished or is blocked. A blocked record gets an error that says so.
func ReadFinalResults(ctx context.Context, job *client.Job, options ...client.ResultsOption) iter.Seq2[*pb.Record, error] {
	return func(yield func(*pb.Record, error) bool) {
		for record, err := range job.Results(ctx, append(options, client.Partial())...) {
			if err == nil && record.Status < pb.RecordStatus_RECORD_STATUS_DONE {
				record.Error = blockedRecordError
			}
			if !yield(record, err) {
				return
			}
		}
	}
}
