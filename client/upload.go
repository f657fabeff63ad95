package client

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/protocol/apierror"
	"github.com/sluice/sluice/internal/protocol/chunk"
	"github.com/sluice/sluice/internal/protocol/limits"
	"github.com/sluice/sluice/internal/protocol/rpc"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// flushInterval is how often a partial chunk is sent, because the cluster deletes an upload that is idle for ten minutes.
	flushInterval = time.Minute
	abortTimeout  = 5 * time.Second
)

var errUploadClosed = apierror.WrongState.Errorf("the upload was already committed or aborted")

// An Upload is a job whose records are still being written. No record runs before Commit.
// It is not safe for concurrent use. After an error, every later call returns that error.
type Upload struct {
	client        *Client
	ctx           context.Context
	options       submitOptions
	beginResponse *pb.BeginUploadResponse
	window        uploadWindow
	flushTimer    *time.Timer
	isFlushDue    atomic.Bool

	rowCount         int64
	source           string
	builder          chunk.Builder
	badRows          map[int64]string
	badRowErrorBytes int

	err      error
	isClosed bool
}

// Upload begins a job whose records the caller writes as JSON. ctx applies to all writes.
// The caller must call Commit or Abort; Abort can be deferred.
func (c *Client) Upload(ctx context.Context, queue string, opts ...SubmitOption) (*Upload, error) {
	u := &Upload{client: c, ctx: ctx, window: uploadWindow{conn: c.conn}}
	u.options.beginRequest.Queue, u.options.beginRequest.Settings = rpc.ToValidUTF8(queue), &pb.JobSettings{}
	for _, applyOption := range opts {
		applyOption(&u.options)
	}
	var err error
	if u.beginResponse, err = c.Jobs().BeginUpload(ctx, &u.options.beginRequest); err != nil {
		return nil, err
	}
	if u.beginResponse.ChunkBytes <= 0 || u.beginResponse.ChunkBytes > chunk.MaxItemBytes {
		u.beginResponse.ChunkBytes = chunk.TargetBytes
	}
	u.flushTimer = time.AfterFunc(flushInterval, func() { u.isFlushDue.Store(true) })
	return u, nil
}

// QueueCreated reports whether the queue was created for this upload.
func (u *Upload) QueueCreated() bool { return u.beginResponse.QueueCreated }

// Source sets the name of the file or table that subsequent records come from, for error messages.
func (u *Upload) Source(name string) {
	u.flushChunk()
	u.source = rpc.ToValidUTF8(name)
	u.options.commitRequest.Sources = append(u.options.commitRequest.Sources, &pb.Source{Name: u.source, FirstRow: u.rowCount + 1})
}

// Write appends a copy of record, a JSON object. line is its line number in the source, or 0 if unknown.
// The cluster validates records asynchronously, so an error may refer to an earlier record.
func (u *Upload) Write(record []byte, line int64) error {
	if len(record) > chunk.MaxItemBytes {
		return u.rejectRecord(line, chunk.CheckValue(record))
	}
	return u.appendRecord(chunk.RemoveLineBreaks(record), line)
}

// WriteBad appends a row that could not be parsed, as a failed record whose error is cause.
// record is a JSON object that represents the row; any other value is stored as {}.
func (u *Upload) WriteBad(record []byte, line int64, cause string) error {
	if chunk.CheckRecord(record) != nil {
		record = []byte("{}")
	}
	if u.badRows == nil {
		u.badRows = map[int64]string{}
	}
	cause = rpc.ToValidUTF8(cause[:min(len(cause), limits.MaxErrorBytes)])
	u.badRows[u.rowCount+1] = cause
	u.badRowErrorBytes += len(cause)
	return u.appendRecord(chunk.RemoveLineBreaks(record), line)
}

// rejectRecord handles a next record that cannot be sent. validationErr is a predicate that follows the record's location.
func (u *Upload) rejectRecord(line int64, validationErr error) error {
	location := fmt.Sprintf("row %d", u.rowCount+1)
	switch {
	case u.err != nil:
		return u.err
	case u.options.beginRequest.SkipBadRows:
		return u.WriteBad(nil, line, "the record "+validationErr.Error())
	case line > 0 && u.source != "":
		location = fmt.Sprintf("%s:%d: %s", u.source, line, location)
	case line > 0:
		location = fmt.Sprintf("line %d: %s", line, location)
	}
	u.err = apierror.InvalidRecord.Errorf("%s %v", location, validationErr)
	return u.err
}

func (u *Upload) appendRecord(record []byte, line int64) error {
	if u.err != nil {
		return u.err
	}
	u.builder.Add(record, line)
	u.rowCount++
	if u.builder.IsFull(int(u.beginResponse.ChunkBytes)-u.badRowErrorBytes) || u.isFlushDue.Load() {
		u.flushChunk()
	}
	return u.err
}

func (u *Upload) flushChunk() {
	if u.err != nil || u.builder.Len() == 0 {
		return
	}
	request := &pb.UploadRequest{
		JobId:    u.beginResponse.JobId,
		FirstRow: u.rowCount - int64(u.builder.Len()) + 1,
		BadRows:  u.badRows,
		Source:   u.source,
	}
	request.Chunk = u.builder.Finish()
	u.badRows, u.badRowErrorBytes = nil, 0
	u.isFlushDue.Store(false)
	u.flushTimer.Reset(flushInterval)
	u.err = u.window.sendRequest(u.ctx, request)
}

// Commit waits until every record is stored, then creates the job. Of opts it applies only those whose
// values may be unknown until now: IdempotencyKey, ContentKey and Columns.
// After an error no job exists, unless the error is ErrOutcomeUnknown or that of ctx.
func (u *Upload) Commit(ctx context.Context, opts ...SubmitOption) (*Job, error) {
	defer u.Abort()
	if u.flushChunk(); u.err == nil {
		u.err = u.window.flush(ctx)
	}
	if u.err != nil {
		return nil, u.err
	}
	for _, applyOption := range opts {
		applyOption(&u.options)
	}
	request := &u.options.commitRequest
	request.JobId, request.Rows = u.beginResponse.JobId, u.rowCount
	response, err := u.client.Jobs().CommitUpload(ctx, request)
	if err == nil || ctx.Err() != nil || errors.Is(err, ErrOutcomeUnknown) || errors.Is(err, context.DeadlineExceeded) {
		u.close() // the job may have been committed, so Abort must not delete it
	}
	if err != nil {
		u.err = err
		return nil, err
	}
	return &Job{ID: response.Job.GetId(), Repeated: response.Repeated, client: u.client}, nil
}

// Abort deletes the uploaded records, and the queue if it was created only for this upload. After Commit it is a no-op.
func (u *Upload) Abort() {
	if u.isClosed {
		return
	}
	u.close()
	if errors.Is(u.err, ErrUnreachable) {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(u.ctx), abortTimeout)
	defer cancel()
	// If this fails, the cluster deletes the upload in ten minutes.
	_, _ = u.client.Jobs().DeleteJob(ctx, &pb.DeleteJobRequest{Id: u.beginResponse.JobId, Force: true})
}

func (u *Upload) close() {
	u.isClosed = true
	u.flushTimer.Stop()
	u.window.closeStream()
	if u.err == nil {
		u.err = errUploadClosed
	}
}
