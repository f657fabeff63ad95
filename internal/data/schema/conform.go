package schema

import (
	"errors"
	"slices"
	"sync"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/data/formula"
)

// ErrNotObject means that a record is not a JSON object.
var ErrNotObject = errors.New("the record is not a JSON object")

// Conform appends record with each of the schema's fields converted, validated and renamed to the schema's name. It
// preserves the order and the other fields, and is idempotent. On an error, dst is returned unchanged.
func (s *Schema) Conform(dst, record []byte) ([]byte, error) {
	return s.conformObject(dst, record, true)
}

// ConformPatch is Conform for a subset of a record's fields: a required field may be absent, but not null.
func (s *Schema) ConformPatch(dst, fields []byte) ([]byte, error) {
	return s.conformObject(dst, fields, false)
}

// A parsedRecord is a record split into its members.
type parsedRecord struct {
	names    []string
	members  []member
	fields   []*Field
	bindings []binding
}

type member struct {
	key   string
	value gjson.Result
}

var parsedRecordPool = sync.Pool{New: func() any { return new(parsedRecord) }}

func (p *parsedRecord) release() {
	clear(p.names) // so that the pool does not retain the record
	clear(p.members)
	p.names, p.members = p.names[:0], p.members[:0]
	parsedRecordPool.Put(p)
}

func resizeAndClear[T any](s []T, n int) []T {
	s = slices.Grow(s[:0], n)[:n]
	clear(s)
	return s
}

func (s *Schema) conformObject(dst, record []byte, isFullRecord bool) ([]byte, error) {
	object := gjson.Parse(formula.BorrowString(record))
	if !object.IsObject() || !gjson.ValidBytes(record) {
		return dst, ErrNotObject
	}
	parsed := parsedRecordPool.Get().(*parsedRecord)
	defer parsed.release()
	object.ForEach(func(key, value gjson.Result) bool {
		parsed.names, parsed.members = append(parsed.names, key.Str), append(parsed.members, member{key.Raw, value})
		return true
	})
	parsed.fields, parsed.bindings = resizeAndClear(parsed.fields, len(parsed.names)), resizeAndClear(parsed.bindings, len(s.Fields))
	if err := s.bindNames(parsed.names, parsed.fields, parsed.bindings); err != nil {
		return dst, err
	}
	if f := s.findUnboundRequiredField(parsed.bindings); isFullRecord && f != nil {
		return dst, f.newError("", "is required, but the record has no such field (it has "+formula.FormatNames(parsed.names)+")")
	}

	out := append(dst, '{') //nolint:gocritic // dst is kept for errors
	for i, f := range parsed.fields {
		if i > 0 {
			out = append(out, ',')
		}
		if f == nil || f.Name == parsed.names[i] {
			out = append(out, parsed.members[i].key...)
		} else {
			out = formula.Text(f.Name).AppendJSON(out)
		}
		out = append(out, ':')
		value := &parsed.members[i].value
		var err error
		if f == nil {
			out = append(out, value.Raw...)
		} else if out, err = f.conformResult(out, value); err != nil {
			return dst, err
		}
		if value.Type == gjson.Null && record[value.Index+len(value.Raw)] == ValueMarker {
			out = append(out, ValueMarker)
		}
	}
	return append(out, '}'), nil
}

// ConformValue is Conform for one JSON value, such as a workbook's cell. A JSON number or an ISO 8601 date is accepted
// regardless of the declared format.
func (f *Field) ConformValue(dst, value []byte) ([]byte, error) {
	result := gjson.Parse(formula.BorrowString(value))
	return f.conformResult(dst, &result)
}

func (f *Field) conformResult(dst []byte, result *gjson.Result) ([]byte, error) {
	v, err := f.parseJSON(result)
	switch {
	case err != nil:
		return dst, err
	case v.Type() == String && result.Type == gjson.String, f.Type == Any && result.Type == gjson.Number && !v.IsNull():
		return append(dst, result.Raw...), nil
	}
	return v.AppendJSON(dst), nil
}
