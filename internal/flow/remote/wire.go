// Package remote maps a file on agents. The watcher submits the file as a job
// with a batch of rows in each record, and reads the mapped batches back in order.
package remote

import (
	"errors"

	"github.com/minio/minlz"
	"github.com/segmentio/encoding/json"

	"github.com/sluice/sluice/internal/flow/mapping"
	"github.com/sluice/sluice/internal/protocol/chunk"
)

// Queue is the queue that `sluice agent --flows` serves.
const Queue = "sluice.flows"

// The arguments of a file's job.
const (
	argFile = "file" // the run's id, by which an agent fetches the definitions
	argNow  = "now"  // Plan.Now, with the watcher's UTC offset
)

// A batchRequest is one record of the job. Requests and responses are mostly base64,
// which encoding/json/v2 takes about 3.5 times as long as segmentio/encoding to encode and decode.
type batchRequest struct {
	Columns  []string `json:"columns"`
	IsJSON   bool     `json:"json,omitempty"`
	FirstRow int64    `json:"first_row"`
	Rows     []byte   `json:"rows"` // compressed
}

// A batchResponse is a record's result.
type batchResponse struct {
	IsTooLarge    bool             `json:"too_large,omitempty"` // the result would exceed the size limit, so the watcher maps this batch itself
	RowCount      int64            `json:"read"`
	Sinks         [][]byte         `json:"sinks"` // compressed
	SinkRowCounts []int64          `json:"counts"`
	Rejects       []mapping.Reject `json:"rejects,omitempty"`
}

func decompressRows(dst mapping.Rows, compressed []byte) (mapping.Rows, error) {
	if size, err := minlz.DecodedLen(compressed); err != nil || size > minlz.MaxBlockSize {
		return nil, errors.New("invalid record: expected a compressed batch of rows from sluice watch")
	}
	return minlz.Decode(dst, compressed)
}

func encodeRequest(layout mapping.Layout, b *mapping.Batch) ([]byte, error) {
	rows, err := chunk.Compress(nil, b.Rows)
	if err != nil {
		return nil, err
	}
	return json.Marshal(batchRequest{layout.Columns, layout.IsJSON, b.FirstRow, rows})
}

func decodeRequest(record []byte, b *mapping.Batch) (layout mapping.Layout, err error) {
	var r batchRequest
	if err := json.Unmarshal(record, &r); err != nil {
		return layout, err
	}
	b.FirstRow = r.FirstRow
	b.Rows, err = decompressRows(b.Rows, r.Rows)
	return mapping.Layout{Columns: r.Columns, IsJSON: r.IsJSON}, err
}
