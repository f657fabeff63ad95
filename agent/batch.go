package agent

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/internal/protocol/chunk"
)

// Batch is like [Func], but passes up to size records per call, as for a bulk insert. f receives the records
// that are available; the agent never waits to fill a batch. f returns one result per record, or none.
//
// If f returns an error or panics, each record is retried in a separate call, so that only a record that
// fails alone uses an attempt. f should therefore be atomic: a failed call should have no side effects.
func Batch[T, R any](size int, f func(context.Context, []*Record, []T) ([]R, error)) Handler {
	return batchHandler[T, R]{maxSize: min(max(size, 1), chunk.MaxItems), process: f}
}

type batchHandler[T, R any] struct {
	maxSize int
	process func(context.Context, []*Record, []T) ([]R, error)
}

// A bulkHandler receives full batches regardless of its latency, because its cost is per call and not per record.
type bulkHandler interface{ markBulk() }

func (batchHandler[T, R]) markBulk() {}

func (b batchHandler[T, R]) MaxBatch() int { return b.maxSize }

func (b batchHandler[T, R]) Handle(ctx context.Context, _ int, records []*Record, report func(int, Outcome)) {
	err := b.runBatch(ctx, records, report)
	switch {
	case err == nil:
	case len(records) == 1 || IsFatal(err):
		report(0, Outcome{Err: err})
	default:
		for i := range InTurn(ctx, records) {
			if err := b.runBatch(ctx, records[i:i+1], func(_ int, o Outcome) { report(i, o) }); err != nil {
				report(i, Outcome{Err: err})
			}
		}
	}
}

// runBatch either reports all of records, or reports none and returns an error.
func (b batchHandler[T, R]) runBatch(ctx context.Context, records []*Record, report func(int, Outcome)) error {
	values := make([]T, len(records))
	for i, r := range records {
		if err := decodeRecord(r, &values[i]); err != nil {
			return err
		}
	}
	results, err := b.process(ctx, records, values)
	if err != nil {
		return err
	}
	if len(results) != 0 && len(results) != len(records) {
		return Fatal(fmt.Errorf("the batch handler returned %d results for %d records; return one for each, or none", len(results), len(records)))
	}
	var encoder resultEncoder[R]
	for i := range records {
		if len(results) == 0 {
			report(i, Outcome{})
		} else {
			report(i, encoder.encodeResult(&results[i]))
		}
	}
	return nil
}
