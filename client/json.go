package client

import (
	"fmt"

	// On a 90-byte record, encoding/json/v2 takes 1.5 times as long to decode and 3 times as long to encode.
	"github.com/segmentio/encoding/json"

	"github.com/sluice/sluice/internal/protocol/apierror"
)

// AppendJSON appends the JSON encoding of v to dst, as the SDK encodes records and results: by the rules of
// encoding/json, but without HTML escaping. A json.RawMessage is appended unchanged.
func AppendJSON(dst []byte, v any) ([]byte, error) {
	switch raw := v.(type) {
	case json.RawMessage:
		return append(dst, raw...), nil
	case *json.RawMessage:
		if raw != nil {
			return append(dst, *raw...), nil
		}
	}
	return json.Append(dst, v, json.SortMapKeys)
}

// DecodeJSON decodes a record or a result into v. A number decoded into an interface becomes a json.Number,
// which preserves its digits. Strings in v may alias data, so the caller must not modify data afterwards.
func DecodeJSON(data []byte, v any) error {
	trailingData, err := json.Parse(data, v, json.UseNumber|json.DontCopyString|json.DontCopyNumber)
	if err == nil && len(trailingData) > 0 {
		return fmt.Errorf("json: unexpected %.20q after the top-level value", trailingData)
	}
	return err
}

// encodeValue is AppendJSON with an ErrInvalidRecord error that starts with subject. The caller must validate the
// text: on a shared stream or batch, one string that is not UTF-8 would fail the other callers' requests too.
func encodeValue(subject string, value any) ([]byte, error) {
	text, err := AppendJSON(nil, value)
	if err != nil {
		return nil, apierror.InvalidRecord.Errorf("%s cannot be encoded as JSON: %v", subject, err)
	}
	return text, nil
}
