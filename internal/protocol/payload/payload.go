// Package payload checks the contents of requests: an outcome's result, saved fields and emitted records, and queue settings.
// Clients, agents and coordinators all use it, so that they reject the same values with the same messages.
package payload

import (
	"github.com/sluice/sluice/internal/protocol/apierror"
	"github.com/sluice/sluice/internal/protocol/chunk"
)

// A Normalizer validates a JSON object and returns it as it is stored. Its error is a predicate
// that follows the value's name, as chunk.CheckRecord's is. A coordinator's also applies the queue's schema.
type Normalizer func(text []byte) ([]byte, error)

// NormalizeRecord is the Normalizer that applies no schema.
func NormalizeRecord(text []byte) ([]byte, error) {
	if err := chunk.CheckRecord(text); err != nil {
		return nil, err
	}
	return chunk.RemoveLineBreaks(text), nil
}

// NormalizeResult returns a result as it is stored. An empty result means none.
func NormalizeResult(result []byte) ([]byte, error) {
	if len(result) == 0 {
		return nil, nil
	}
	if err := chunk.CheckValue(result); err != nil {
		return nil, apierror.InvalidRecord.Errorf("the result %v", err)
	}
	return chunk.RemoveLineBreaks(result), nil
}

// NormalizeSave returns the fields to merge into a record.
func NormalizeSave(fields []byte, normalize Normalizer) ([]byte, error) {
	fields, err := normalize(fields)
	if err != nil {
		return nil, apierror.InvalidRecord.Errorf(`invalid "save": the value %v`, err)
	}
	return fields, nil
}

// NormalizeEmit returns an emitted record as it is stored. index is its 0-based position in the outcome.
func NormalizeEmit(index int, queue string, record []byte, normalize Normalizer) ([]byte, error) {
	record, err := normalize(record)
	if err != nil {
		return nil, apierror.InvalidRecord.Errorf("emitted record %d, for queue %q, %v", index+1, queue, err)
	}
	return record, nil
}
