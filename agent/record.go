package agent

import (
	"context"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/protocol/chunk"
	"github.com/sluice/sluice/internal/protocol/ids"
)

// A Record is one JSON object passed to a handler. It remains valid after the handler returns.
type Record struct {
	run   *rowRun
	index int // in its lease part
}

// A rowRun is consecutive rows of one lease part. It has no per-record pointers when it is backed by a chunk,
// so garbage collection cost does not grow with the prefetch depth.
type rowRun struct {
	jobID     string
	uidPrefix string
	attempt   int
	fence     uint64
	args      map[string]string
	lease     *client.Lease // nil outside Run

	start, end  int // the half-open range of its records' indexes
	firstRow    int64
	recordTexts [][]byte     // its records, if chunkItems is nil
	chunkItems  *chunk.Items // a chunk that contains its records from chunkOffset on
	chunkOffset int
}

func (r *rowRun) getRow(index int) int64 { return r.firstRow + int64(index-r.start) }

// RecordInfo is the metadata of a record created by [NewRecord].
type RecordInfo struct {
	JobID     string // "0" by default
	Row       int64  // 1 by default
	UIDPrefix string // the UID is this prefix followed by the row
	Attempt   int    // 1 by default
	Fence     uint64
	Args      map[string]string
}

// NewRecord creates a Record for calling a handler outside [Run], as in a test.
func NewRecord(json []byte, info RecordInfo) *Record {
	if info.JobID == "" {
		info.JobID = "0"
	}
	return &Record{run: &rowRun{
		jobID:       info.JobID,
		uidPrefix:   info.UIDPrefix,
		firstRow:    max(info.Row, 1),
		recordTexts: [][]byte{json},
		attempt:     max(info.Attempt, 1),
		fence:       info.Fence,
		args:        info.Args,
	}}
}

// ID returns JOB/ROW.
func (r *Record) ID() string { return ids.FormatRecord(r.run.jobID, r.Row()) }

// UID returns an ID that is unique across clusters, runs and restores, and the same on every attempt.
// Use it as the idempotency key of a side effect.
func (r *Record) UID() string { return ids.FormatUID(r.run.uidPrefix, r.Row()) }

// JobID returns the ID of the record's job.
func (r *Record) JobID() string { return r.run.jobID }

// Row returns the record's 1-based row number in its job.
func (r *Record) Row() int64 { return r.run.getRow(r.index) }

// Attempt returns the 1-based attempt number.
func (r *Record) Attempt() int { return r.run.attempt }

// Fence returns the fencing token, which increases with every lease. Pass it downstream to reject a stale holder.
func (r *Record) Fence() uint64 { return r.run.fence }

// Args returns the job's arguments, which the caller must not modify.
func (r *Record) Args() map[string]string { return r.run.args }

// JSON returns the record on one line, with its saved fields. The caller must not modify it.
func (r *Record) JSON() []byte {
	if r.run.chunkItems == nil {
		return r.run.recordTexts[r.index-r.run.start]
	}
	return r.run.chunkItems.At(r.run.chunkOffset + r.index - r.run.start)
}

// Decode decodes the record into v, as Func does.
func (r *Record) Decode(v any) error { return client.DecodeJSON(r.JSON(), v) }

// Save merges fields, which must encode as a JSON object, into the stored record. Once it returns,
// the fields are durable regardless of this attempt's outcome, and later attempts see them.
// On a record from [NewRecord] it is a no-op.
func (r *Record) Save(ctx context.Context, fields any) error {
	if r.run.lease == nil {
		return nil
	}
	return r.run.lease.Save(ctx, r.ID(), fields)
}
