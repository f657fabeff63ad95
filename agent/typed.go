package agent

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/sluice/sluice/client"
)

// maxInvocationRecords is large enough to amortize the fixed cost of an invocation.
const maxInvocationRecords = 512

// Each returns a Handler that calls f for each record. It supports every kind of [Outcome]:
// save, delay, hold, delete and emit.
func Each(f func(context.Context, *Record) Outcome) Handler { return eachHandler(f) }

type eachHandler func(context.Context, *Record) Outcome

func (eachHandler) MaxBatch() int { return maxInvocationRecords }

func (f eachHandler) Handle(ctx context.Context, _ int, records []*Record, report func(int, Outcome)) {
	for i, r := range InTurn(ctx, records) {
		report(i, f(ctx, r))
	}
}

// Func returns a Handler that decodes each record into a T, calls f, and stores the returned value as the
// result, unless it is nil or R is struct{}. An error fails the attempt. A record that cannot be decoded
// fails permanently.
//
// Strings in a T alias the buffer of adjacent records; clone any that you retain for long.
func Func[T, R any](f func(context.Context, *Record, T) (R, error)) Handler {
	return typedHandler[T, R](f)
}

type typedHandler[T, R any] func(context.Context, *Record, T) (R, error)

func (typedHandler[T, R]) MaxBatch() int { return maxInvocationRecords }

func (f typedHandler[T, R]) Handle(ctx context.Context, _ int, records []*Record, report func(int, Outcome)) {
	// These escape to the heap through the codec, so they are allocated once per call, not once per record.
	var (
		value   T
		result  R
		encoder resultEncoder[R]
	)
	for i, r := range InTurn(ctx, records) {
		value = *new(T)
		err := decodeRecord(r, &value)
		if err == nil {
			result, err = f(ctx, r, value)
		}
		if err != nil {
			report(i, Outcome{Err: err})
		} else {
			report(i, encoder.encodeResult(&result))
		}
	}
}

func decodeRecord[T any](r *Record, value *T) error {
	switch v := any(value).(type) {
	case *struct{}:
	case *json.RawMessage:
		*v = r.JSON()
	default:
		if err := r.Decode(v); err != nil {
			return Permanent(fmt.Errorf("cannot decode the record into %T: %w", *value, err))
		}
	}
	return nil
}

// A resultEncoder's outcomes share one buffer, so each must be reported before the next is encoded.
type resultEncoder[R any] struct{ buffer []byte }

func (e *resultEncoder[R]) encodeResult(result *R) Outcome {
	if _, isEmptyStruct := any(result).(*struct{}); isEmptyStruct {
		return Outcome{}
	}
	var err error
	if e.buffer, err = client.AppendJSON(e.buffer[:0], result); err != nil {
		return Outcome{Err: fmt.Errorf("the result cannot be encoded as JSON: %w", err), Permanent: true}
	}
	if string(e.buffer) == "null" {
		return Outcome{}
	}
	return Outcome{Result: e.buffer}
}
