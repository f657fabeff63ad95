// Package jobfile uploads table rows as a job, and writes a job's outcomes to a report.
package jobfile

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/data/schema"
	"github.com/sluice/sluice/internal/data/table"
	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// ParseQueueSchema returns the schema for reading queue's input files, or nil if it has none.
func ParseQueueSchema(queue *pb.Queue) (*schema.Schema, error) {
	schemaText := queue.GetSettings().GetSchema()
	if schemaText == "" {
		return nil, nil
	}
	return schema.Parse([]byte(schemaText))
}

// An Uploader writes rows to an upload. It also hashes the records, so that identical
// records are detected regardless of the file's name or format.
type Uploader struct {
	*client.Upload

	sources    []string
	hash       hash.Hash
	hashBuffer *bufio.Writer // batches small writes, which are slow to hash
}

// NewUploader wraps an upload that has no rows yet.
func NewUploader(upload *client.Upload) *Uploader {
	digest := sha256.New()
	return &Uploader{Upload: upload, hash: digest, hashBuffer: bufio.NewWriterSize(digest, 32<<10)}
}

// Source sets the name of the file or table that subsequent rows come from.
func (u *Uploader) Source(name string) {
	u.sources = append(u.sources, name)
	u.Upload.Source(name)
}

// Commit creates the job. The cluster locates a unique-field conflict only by line number,
// so Commit adds the source name if there is exactly one source.
func (u *Uploader) Commit(ctx context.Context, options ...client.SubmitOption) (*client.Job, error) {
	job, err := u.Upload.Commit(ctx, options...)
	if errors.Is(err, apierror.AlreadyExists) && len(u.sources) == 1 {
		return nil, apierror.AlreadyExists.Errorf("%s: %v", u.sources[0], err)
	}
	return job, err
}

// WriteRow adds a record.
func (u *Uploader) WriteRow(row table.Row) error {
	u.hashRecord(row.JSON)
	return u.Write(row.JSON, row.Line)
}

// WriteBadRow adds a malformed row as a failed record.
func (u *Uploader) WriteBadRow(rowErr *table.RowError) error {
	record := rowErr.Record()
	u.hashRecord(record)
	return u.WriteBad(record, rowErr.Line, rowErr.Error())
}

// hashRecord writes no separator, because JSON objects are self-delimiting.
func (u *Uploader) hashRecord(record []byte) {
	_, _ = u.hashBuffer.Write(record) // hash writes never fail
}

// Sum returns the hex SHA-256 digest of the records written so far.
func (u *Uploader) Sum() string {
	_ = u.hashBuffer.Flush()
	return hex.EncodeToString(u.hash.Sum(nil))
}

// ContentKey returns the deduplication key: a digest of the records, args and upsert.
func (u *Uploader) ContentKey(args map[string]string, upsert bool) string {
	return ComputeDigest(u.Sum(), args, upsert)
}

// ComputeDigest hashes strings, booleans, and slices and maps of strings. Digests are stored,
// and depend on the Go types of values, so callers must not change those types.
func ComputeDigest(values ...any) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%#v", values))
	return hex.EncodeToString(sum[:])
}
