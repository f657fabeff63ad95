package leader

import (
	"context"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/coordinator/internal/scheduler"
	"github.com/sluice/sluice/internal/protocol/ids"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// maxMessageBytes is well under gRPC's limit of 4 MiB.
	maxMessageBytes = 3 << 20
	// A stored chunk is sent unchanged if the lease has at least one in this many of its rows.
	maxChunkRowsPerLeasedRow = 8
	// Upper bounds on the encoding of a job's identifiers, and of a run's.
	jobOverheadBytes, runOverheadBytes = 128, 32
)

// A delivery reads the records of a committed lease into one message. The scheduler sizes
// leases by their job's average record, so rows that do not fit after all are handed back.
type delivery struct {
	state        fsm.Reader
	messageBytes int
	recordCount  int64
	// job and chunk belong to the row that was last loaded. chunk is nil for a row that is not in one.
	job      deliveredJob
	chunk    *lease.Chunk
	overflow []*leasepb.Outcome
}

type deliveredJob struct {
	id        uint64
	uidPrefix string
	uidEpochs []*leasepb.UidEpoch
	settings  *pb.JobSettings
}

func (d *delivery) loadRow(run *leasepb.Run, row int64) error {
	if d.job.id == run.Job && d.chunk != nil && row >= d.chunk.First && row <= d.chunk.Last {
		return nil
	}
	return d.state.ReadJob(run.Job, func(v fsm.View, job *lease.Job) error {
		d.job, d.chunk = deliveredJob{job.Id, job.UidPrefix, job.UidEpochs, job.Settings}, nil
		if len(run.Base) == 0 {
			d.chunk = v.GetChunk(job.Id, row)
		}
		return nil
	})
}

// getRecord returns the JSON of a loaded row.
func (d *delivery) getRecord(run *leasepb.Run, row int64) (text []byte, err error) {
	switch {
	case len(run.Base) > 0:
		return lease.MergeFields(run.Base, run.Saved), nil
	case d.chunk != nil:
		if base, _ := d.chunk.At(row); len(base) > 0 {
			return lease.MergeFields(base, run.Saved), nil
		}
	}
	// Since the grant, the record was erased, or its chunk was deleted, which moved the record into its row.
	err = d.state.ReadJob(run.Job, func(v fsm.View, job *lease.Job) error {
		record, err := v.GetRecord(job, row)
		text = record.JSON()
		return err
	})
	return text, err
}

// reserve counts records of some size against the message, unless they do not fit.
func (d *delivery) reserve(recordCount int64, bytes int) (isReserved bool) {
	if d.recordCount > 0 && d.messageBytes+bytes > maxMessageBytes {
		return false
	}
	d.recordCount, d.messageBytes = d.recordCount+recordCount, d.messageBytes+bytes
	return true
}

// An addRowsFunc adds a run's rows to a message, from a loaded row on. It returns how many, or 0 if the message is full.
type addRowsFunc func(run *leasepb.Run, row int64) (rowCount int64, err error)

// addRuns calls addRows until the message is full. It skips what was deleted since the grant, and fails only if that is everything.
func (d *delivery) addRuns(runs []*leasepb.Run, addRows addRowsFunc) error {
	var notFound error
	for _, run := range runs {
		row, end := run.FirstRow, run.FirstRow+run.Count
		for row < end && len(d.overflow) == 0 {
			if err := d.loadRow(run, row); err != nil {
				notFound, row = err, end
				break
			}
			rowCount, err := addRows(run, row)
			if err != nil {
				notFound, rowCount = err, 1
			}
			if row += rowCount; rowCount == 0 {
				break
			}
		}
		if row < end {
			d.overflow = append(d.overflow, &leasepb.Outcome{Job: run.Job, FirstRow: row, Count: end - row, Action: pb.Action_ACTION_HAND_BACK})
		}
	}
	if d.recordCount == 0 {
		return notFound
	}
	return nil
}

// fillDelivery fills a message, and commits the hand-back of the other rows before the holder can give the whole lease an outcome.
func (l *Leader) fillDelivery(ctx context.Context, d *delivery, grant *leasepb.Reply, addRows addRowsFunc) error {
	if err := d.addRuns(grant.Runs, addRows); err != nil || len(d.overflow) == 0 {
		return err
	}
	l.updateSchedule(func(int64) { l.scheduler.SetRecordSizeHint(d.job.id, maxMessageBytes/d.recordCount) })
	_, err := l.CommitLeaseCommand(ctx, nil, &leasepb.Release{Fence: grant.Fence, Outcomes: d.overflow, Independent: true})
	return err
}

// BuildLeaseResponse returns a committed grant as a caller of Lease receives it.
func (l *Leader) BuildLeaseResponse(ctx context.Context, grant *leasepb.Reply) (*pb.LeaseResponse, error) {
	d := &delivery{state: l.config.State}
	response := &pb.LeaseResponse{Lease: ids.FormatLease(l.config.ClusterID, grant.Fence), Fence: grant.Fence}
	return response, l.fillDelivery(ctx, d, grant, func(run *leasepb.Run, row int64) (int64, error) {
		text, err := d.getRecord(run, row)
		if err != nil || !d.reserve(1, len(text)+lease.MeasureArgs(d.job.settings.Args)+jobOverheadBytes) {
			return 0, err
		}
		response.Records = append(response.Records, &pb.LeasedRecord{
			Id: ids.FormatRecord(ids.FormatJob(run.Job), row), Uid: ids.FormatUID(lease.GetUIDPrefix(d.job.uidPrefix, d.job.uidEpochs, row), row),
			Attempt: run.Attempt, Record: string(text), Args: d.job.settings.Args,
		})
		return 1, nil
	})
}

// buildGrant returns a committed grant as an agent receives it.
func (l *Leader) buildGrant(ctx context.Context, grant *scheduler.Grant) (*pb.Grant, error) {
	b := &grantBuilder{
		delivery: delivery{state: l.config.State}, acceptsChunks: grant.Agent.Chunks,
		message: &pb.Grant{Lease: ids.FormatLease(l.config.ClusterID, grant.Reply.Fence), Fence: grant.Reply.Fence},
	}
	err := l.fillDelivery(ctx, &b.delivery, grant.Reply, b.addRows)
	if grant.StartBy != lease.Never {
		b.message.StartWithin = durationpb.New(max(1, time.Duration(grant.StartBy-l.config.Clock.Wall())))
	}
	return b.message, err
}

// A grantBuilder groups rows into a Part for each job, and into runs.
type grantBuilder struct {
	delivery
	acceptsChunks bool
	message       *pb.Grant
	part          *pb.Part
	partJobID     uint64
	// openRun is the part's last run, if it can take more records.
	openRun *pb.Run
}

func (b *grantBuilder) addRows(run *leasepb.Run, row int64) (int64, error) {
	uidPrefix := lease.GetUIDPrefix("", b.job.uidEpochs, row)
	overheadBytes := runOverheadBytes + len(uidPrefix)
	if b.partJobID != b.job.id {
		overheadBytes, b.openRun = overheadBytes+jobOverheadBytes+lease.MeasureArgs(b.job.settings.Args), nil
	}
	if chunk := b.chunk; b.acceptsChunks && chunk != nil && len(run.Base)+len(run.Saved) == 0 {
		if rowCount := min(run.FirstRow+run.Count, chunk.Last+1) - row; rowCount > 1 && rowCount*maxChunkRowsPerLeasedRow > chunk.Last-chunk.First {
			if !b.reserve(rowCount, max(chunk.Size, len(chunk.Data))+overheadBytes) {
				return 0, nil
			}
			b.openRun = nil
			b.appendRun(&pb.Run{FirstRow: row, Count: int32(rowCount), Attempt: run.Attempt, Chunk: chunk.Data, Skip: int32(row - chunk.First), UidPrefix: uidPrefix})
			return rowCount, nil
		}
	}
	text, err := b.getRecord(run, row)
	if err != nil || !b.reserve(1, len(text)+overheadBytes) {
		return 0, err
	}
	if open := b.openRun; open == nil || open.FirstRow+int64(open.Count) != row || open.Attempt != run.Attempt || open.UidPrefix != uidPrefix {
		b.openRun = &pb.Run{FirstRow: row, Attempt: run.Attempt, UidPrefix: uidPrefix}
		b.appendRun(b.openRun)
	}
	b.openRun.Records, b.openRun.Count = append(b.openRun.Records, string(text)), b.openRun.Count+1
	return 1, nil
}

func (b *grantBuilder) appendRun(run *pb.Run) {
	if job := b.job; b.partJobID != job.id {
		b.part, b.partJobID = &pb.Part{JobId: ids.FormatJob(job.id), UidPrefix: job.uidPrefix, Args: job.settings.Args}, job.id
		if job.settings.Timeout.AsDuration() > 0 {
			b.part.Timeout = job.settings.Timeout
		}
		b.message.Parts, b.message.Priority = append(b.message.Parts, b.part), job.settings.Priority
	}
	b.part.Runs = append(b.part.Runs, run)
}
