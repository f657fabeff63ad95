package formula

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"
)

// MaxPartitionKeyBytes bounds the length of a key.
const MaxPartitionKeyBytes = 256

// A PartitionKey computes the text by which JSON records are grouped. It is safe for concurrent use.
type PartitionKey struct {
	recordFormula
	source                    string
	requiredFields, allFields []string
}

// CompilePartitionKey compiles a formula whose value depends only on the record.
func CompilePartitionKey(source string) (*PartitionKey, error) {
	c := compiler{source: source, isFilter: true}
	root, err := c.compileSource(Any)
	switch {
	case err != nil:
		return nil, err
	case root.dependencies&readsTime != 0:
		return nil, errors.New("a partition key cannot call now() or today()")
	}
	k := &PartitionKey{recordFormula: recordFormula{root, len(c.slots)}, source: source, requiredFields: c.listRequiredFields()}
	for _, slot := range c.slots {
		k.allFields = append(k.allFields, slot.Name)
	}
	slices.Sort(k.allFields)
	k.allFields = slices.Compact(k.allFields)
	return k, nil
}

// Fields returns the top-level fields that the formula requires, as Filter.Fields does.
func (k *PartitionKey) Fields() []string { return k.requiredFields }

// ListAllFields returns every top-level field that the formula reads, sorted.
func (k *PartitionKey) ListAllFields() []string { return k.allFields }

// AppendKey appends a record's key, or nothing if the formula's value is null or empty. 7 and "7" are the same key.
func (k *PartitionKey) AppendKey(dst, record []byte) ([]byte, error) {
	r := k.acquireRow(record)
	defer releaseRow(r)
	value := k.root.eval(r)
	switch {
	case r.err != nil:
		return dst, r.err
	case value.typ == Object || value.typ == Array:
		return dst, fmt.Errorf("its value is %s, expected text or a number", value.typ.Describe())
	}
	return value.AppendText(dst), nil
}

// AppendValidKey is AppendKey that rejects a key that cannot be stored. An error is a predicate of the record.
func (k *PartitionKey) AppendValidKey(dst, record []byte) ([]byte, error) {
	extended, err := k.AppendKey(dst, record)
	switch key := extended[len(dst):]; {
	case err != nil:
		return dst, fmt.Errorf("has an invalid partition key %s: %w", k.source, err)
	case len(key) == 0:
		return dst, fmt.Errorf("has no value for %s, which is the queue's partition key", k.source)
	case len(key) > MaxPartitionKeyBytes || bytes.IndexByte(key, 0) >= 0 || !utf8.Valid(key):
		return dst, fmt.Errorf("has an invalid partition key %s: it must be at most %d bytes of UTF-8, none of them NUL", k.source, MaxPartitionKeyBytes)
	}
	return extended, nil
}
