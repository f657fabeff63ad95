package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"time"

	"github.com/segmentio/encoding/json"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/flow"
	"github.com/sluice/sluice/internal/flow/mapping"
	"github.com/sluice/sluice/internal/protocol/chunk"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// statusPollInterval is how often the watcher checks, and logs, why a job is waiting.
const statusPollInterval = 2 * time.Second

// NewRunner returns a mapping.Runner that maps run f on agents. The job has an idempotency
// key, so a watcher that takes over the run reuses the job and its results.
func NewRunner(c *client.Client, f *pb.File, log *slog.Logger) mapping.Runner {
	return func(ctx context.Context, plan *flow.Plan, r *mapping.Reader, deliver func(*mapping.Mapped) error) error {
		s := &submission{client: c, file: f, plan: plan, log: log, oversizeBatches: map[int64]*mapping.Batch{}}
		job, err := s.uploadBatches(ctx, r)
		if job == nil {
			return err
		}
		if err = s.waitForJob(ctx, job); err == nil {
			err = s.collectResults(ctx, job, r.Layout, deliver)
		}
		if ctx.Err() == nil && !errors.Is(err, client.ErrUnreachable) {
			_, _ = c.Jobs().DeleteJob(ctx, &pb.DeleteJobRequest{Id: job.ID, Force: true}) // on failure, the job's retention period deletes it
		}
		return err
	}
}

type submission struct {
	client          *client.Client
	file            *pb.File
	plan            *flow.Plan
	log             *slog.Logger
	batchCount      int64
	oversizeBatches map[int64]*mapping.Batch // batches that exceed the record size limit, by the row of their placeholder record
}

// maxOversizeBatches bounds the memory of the batches that the watcher maps itself, each 1 to 2 MiB.
const maxOversizeBatches = 128

// uploadBatches submits the file as a job. It returns a nil job if the file has no rows.
func (s *submission) uploadBatches(ctx context.Context, r *mapping.Reader) (*client.Job, error) {
	var batch mapping.Batch
	if err := r.Read(&batch); errors.Is(err, io.EOF) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	settings := &pb.JobSettings{
		Name: new(fmt.Sprintf("%.50s", s.file.Name)), Args: map[string]string{argFile: s.file.Id, argNow: s.plan.Now.Format(time.RFC3339Nano)},
		Attempts: new(int32(10)), Track: pb.Track_TRACK_RESULTS, Retain: durationpb.New(24 * time.Hour),
	}
	upload, err := s.client.Upload(ctx, Queue, client.WithSettings(settings))
	if err != nil {
		return nil, err
	}
	defer upload.Abort()
	for {
		record, err := s.encodeRecord(r.Layout, &batch)
		if err == nil {
			err = upload.Write(record, 0)
		}
		if err != nil {
			return nil, err
		}
		if err := r.Read(&batch); errors.Is(err, io.EOF) {
			return upload.Commit(ctx, client.IdempotencyKey(s.file.Id+"/"+s.file.Sha256))
		} else if err != nil {
			return nil, err
		}
	}
}

func (s *submission) encodeRecord(layout mapping.Layout, batch *mapping.Batch) ([]byte, error) {
	s.batchCount++
	record, err := encodeRequest(layout, batch)
	if len(record) <= chunk.MaxItemBytes {
		return record, err
	}
	if len(s.oversizeBatches) == maxOversizeBatches {
		return nil, fmt.Errorf("more than %d rows are too large to send to an agent (over about 600 KiB); use sluice watch --defs", maxOversizeBatches)
	}
	s.oversizeBatches[s.batchCount] = &mapping.Batch{FirstRow: batch.FirstRow, Rows: slices.Clone(batch.Rows)}
	return encodeRequest(mapping.Layout{}, &mapping.Batch{})
}

func (s *submission) waitForJob(ctx context.Context, job *client.Job) error {
	for loggedReason := pb.WaitReason_WAIT_REASON_UNSPECIFIED; ; {
		response, err := s.client.Jobs().WaitJob(ctx, &pb.WaitJobRequest{Id: job.ID, Timeout: durationpb.New(statusPollInterval)})
		if err != nil {
			return err
		}
		if response.Blocked {
			return fmt.Errorf("job %s: %w", job.ID, client.ErrBlocked)
		}
		status := response.Job
		if status.State == pb.JobState_JOB_STATE_FINISHED || status.State == pb.JobState_JOB_STATE_CANCELLED {
			return nil
		}
		if status.Reason != loggedReason && status.Reason == pb.WaitReason_WAIT_REASON_NO_AGENTS {
			s.log.Warn("no agent serves the queue sluice.flows; start one with: sluice agent --flows", "file", s.file.Name, "job", job.ID)
		} else if status.Reason != loggedReason && status.ReasonDetail != "" {
			s.log.Info(status.ReasonDetail, "file", s.file.Name, "job", job.ID)
		}
		if loggedReason = status.Reason; status.State == pb.JobState_JOB_STATE_PAUSED {
			select { // WaitJob returns immediately for a paused job
			case <-ctx.Done():
			case <-time.After(statusPollInterval):
			}
		}
	}
}

func (s *submission) collectResults(ctx context.Context, job *client.Job, layout mapping.Layout, deliver func(*mapping.Mapped) error) error {
	mapper, err := mapping.NewMapper(s.plan, layout)
	if err != nil {
		return err
	}
	var b mappingBuffers
	var resultCount int64
	for record, err := range job.Results(ctx) {
		switch {
		case err != nil:
			return err
		case record.Status == pb.RecordStatus_RECORD_STATUS_CANCELLED:
			return fmt.Errorf("mapping job %s was cancelled", job.ID)
		case record.Status != pb.RecordStatus_RECORD_STATUS_DONE:
			return fmt.Errorf("mapping failed in record %s: %s", record.Id, record.Error)
		case s.oversizeBatches[record.Row] != nil:
			err = mapper.Map(s.oversizeBatches[record.Row], &b.mapped)
		default:
			err = b.decodeResponse(s.plan, record)
		}
		if err == nil {
			err = deliver(&b.mapped)
		}
		if err != nil {
			return err
		}
		resultCount++
	}
	if resultCount != s.batchCount {
		return fmt.Errorf("mapping job %s returned %d results, expected %d", job.ID, resultCount, s.batchCount)
	}
	return nil
}

func (b *mappingBuffers) decodeResponse(plan *flow.Plan, record *pb.Record) (err error) {
	var r batchResponse
	switch err := json.Unmarshal([]byte(record.Result), &r); {
	case err == nil && r.IsTooLarge:
		return b.mapRecord(plan, []byte(record.Record))
	case err != nil || len(r.Sinks) != len(plan.Sinks) || len(r.SinkRowCounts) != len(plan.Sinks) ||
		slices.ContainsFunc(r.Rejects, func(r mapping.Reject) bool { return chunk.CheckRecord(r.Record) != nil }):
		return fmt.Errorf("record %s was not mapped by sluice agent --flows; no other agent may serve %s", record.Id, Queue)
	}
	m := &b.mapped
	m.RowCount, m.SinkRowCounts, m.Rejects, m.Sinks = r.RowCount, r.SinkRowCounts, r.Rejects, slices.Grow(m.Sinks[:0], len(r.Sinks))[:len(r.Sinks)]
	for i, compressed := range r.Sinks {
		if m.Sinks[i], err = decompressRows(m.Sinks[i], compressed); err != nil {
			return err
		}
	}
	return nil
}
