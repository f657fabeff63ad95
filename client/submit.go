package client

import (
	"context"
	"fmt"
	"iter"
)

// Submit atomically creates one job from records, in constant memory. Each record must encode as a
// JSON object; a json.RawMessage is sent unchanged. An error from records aborts the submission.
func Submit[T any](ctx context.Context, c *Client, queue string, records iter.Seq2[T, error], opts ...SubmitOption) (*Job, error) {
	upload, err := c.Upload(ctx, queue, opts...)
	if err != nil {
		return nil, err
	}
	defer upload.Abort()
	var (
		current T // reused and passed by address, so that records do not escape to the heap
		text    []byte
	)
	for record, err := range records {
		if err != nil {
			return nil, fmt.Errorf("row %d: %w", upload.rowCount+1, err)
		}
		current = record
		if text, err = AppendJSON(text[:0], &current); err != nil {
			err = upload.rejectRecord(0, fmt.Errorf("cannot be encoded as JSON: %w", err))
		} else {
			err = upload.Write(text, 0)
		}
		if err != nil {
			return nil, err
		}
	}
	return upload.Commit(ctx)
}

// SubmitSlice is Submit for records that are in memory.
func SubmitSlice[T any](ctx context.Context, c *Client, queue string, records []T, opts ...SubmitOption) (*Job, error) {
	return Submit(ctx, c, queue, func(yield func(T, error) bool) {
		for _, record := range records {
			if !yield(record, nil) {
				return
			}
		}
	}, opts...)
}
