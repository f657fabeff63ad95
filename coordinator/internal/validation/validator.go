package validation

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/coordinator/internal/scheduler"
	"github.com/sluice/sluice/internal/data/formula"
	"github.com/sluice/sluice/internal/data/schema"
	"github.com/sluice/sluice/internal/protocol/apierror"
	"github.com/sluice/sluice/internal/protocol/chunk"
	"github.com/sluice/sluice/internal/protocol/payload"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const maxCachedValidators = 10_000

// A Validator checks records and filters against one version of a queue's settings. It is immutable.
type Validator struct {
	Queue string
	// Settings is nil while the queue does not exist.
	Settings *pb.QueueSettings
	Schema   *schema.Schema
	// partitionKey is nil for a queue without one.
	partitionKey *formula.PartitionKey
}

// A Cache keeps each queue's Validator until its settings change.
type Cache struct {
	state   fsm.Reader
	byQueue *lru.Cache[string, *Validator]
}

// NewCache returns an empty Cache.
func NewCache(state fsm.Reader) *Cache {
	byQueue, _ := lru.New[string, *Validator](maxCachedValidators) // fails only for a size below 1
	return &Cache{state, byQueue}
}

// Get returns the Validator of a queue, which need not exist yet.
func (c *Cache) Get(queue string) (*Validator, error) {
	var settings *pb.QueueSettings
	c.state.Read(func(v fsm.View) {
		if q, err := v.GetQueue(queue); err == nil {
			settings = q.Settings
		}
	})
	if settings == nil {
		return &Validator{Queue: queue}, CheckQueueName(queue)
	}
	if cached, ok := c.byQueue.Get(queue); ok && cached.Settings == settings {
		return cached, nil
	}
	validator := &Validator{Queue: queue, Settings: settings}
	if settings.GetSchema() != "" {
		var err error
		if validator.Schema, err = schema.Parse([]byte(settings.GetSchema())); err != nil {
			return nil, err
		}
	}
	if settings.GetPartitionKey() != "" {
		var err error
		if validator.partitionKey, err = CompilePartitionKey(settings.GetPartitionKey()); err != nil {
			return nil, err
		}
	}
	c.byQueue.Add(queue, validator)
	return validator, nil
}

// NormalizeRecord is normalizeRecord that also returns the record's partition key, or nil if the queue has none.
func (v *Validator) NormalizeRecord(text []byte) (record []byte, key *leasepb.ComputedKey, err error) {
	if record, err = v.normalizeRecord(text); err != nil || v.partitionKey == nil {
		return record, nil, err
	}
	keyText, err := v.appendPartitionKey(nil, record)
	return record, &leasepb.ComputedKey{Formula: v.Settings.GetPartitionKey(), Key: string(keyText)}, err
}

// normalizeRecord returns a record as it is to be stored: text itself if that needs no change.
// An error is a predicate, to follow the record's name, as chunk.CheckRecord's is.
func (v *Validator) normalizeRecord(text []byte) ([]byte, error) {
	text, err := v.normalize(text, (*schema.Schema).Conform)
	if unique := v.Settings.GetUnique(); err == nil && unique != "" && lease.GetUniqueValue(text, unique) == "" {
		return nil, fmt.Errorf("has no %s, which is the queue's unique field", unique)
	}
	return text, err
}

// NormalizeSave is NormalizeRecord for fields that are to be merged into a record.
func (v *Validator) NormalizeSave(text string) ([]byte, error) {
	return payload.NormalizeSave([]byte(text), func(fields []byte) ([]byte, error) {
		return v.normalize(fields, (*schema.Schema).ConformPatch)
	})
}

func (v *Validator) normalize(text []byte, conform func(s *schema.Schema, dst, text []byte) ([]byte, error)) ([]byte, error) {
	text, err := payload.NormalizeRecord(text)
	if err != nil || v.Schema == nil {
		return text, err
	}
	typed, err := conform(v.Schema, make([]byte, 0, len(text)), text)
	if err != nil {
		return nil, fmt.Errorf("violates the schema: %w", err)
	}
	if len(typed) > chunk.MaxItemBytes {
		return nil, errors.New("is over the limit of 1 MiB once its fields have the schema's types")
	}
	return typed, nil
}

// ListDeclaredFields returns the fields that the queue's schema and indexes name.
func (v *Validator) ListDeclaredFields() []string {
	if v.Schema == nil {
		return v.Settings.GetIndexes()
	}
	return slices.Concat(v.Schema.Names(), v.Settings.GetIndexes())
}

// CompileFilter compiles a condition on the queue's records, or returns nil for "".
func (v *Validator) CompileFilter(where string) (*scheduler.Filter, error) {
	if where == "" {
		return nil, nil
	}
	var types map[string]formula.Type
	if v.Schema != nil {
		types = v.Schema.Types()
	}
	compiled, err := formula.CompileFilter(where, types)
	if err != nil {
		return nil, apierror.InvalidFormula.Errorf("%v", err)
	}
	// The same text has another meaning under another schema.
	return &scheduler.Filter{Filter: compiled, Key: fmt.Sprintf("%x %s", sha256.Sum256([]byte(v.Settings.GetSchema())), where)}, nil
}
