package chunk

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/tidwall/gjson"
)

const (
	// MaxItemBytes bounds a record or a result.
	MaxItemBytes = 1 << 20
	// MaxDepth bounds the nesting of objects and arrays.
	MaxDepth = 100
)

// CheckRecord returns an error if text is not a valid record. The caller prefixes the message with a
// subject, as in "row 7 is not valid JSON".
func CheckRecord(text []byte) error {
	if err := CheckValue(text); err != nil {
		return err
	}
	if text[0] != '{' && bytes.TrimSpace(text)[0] != '{' {
		return errors.New(`is not a JSON object; wrap it, as in {"value": ...}`)
	}
	return nil
}

// CheckValue returns an error if text is not a valid result.
func CheckValue(text []byte) error {
	switch {
	case len(text) > MaxItemBytes:
		return fmt.Errorf("is %d bytes, over the limit of 1 MiB; keep large data in a file and pass its name", len(text))
	case exceedsMaxDepth(text):
		return fmt.Errorf("is nested more than %d deep", MaxDepth)
	case !utf8.Valid(text):
		return errors.New("is not valid UTF-8")
	case !gjson.ValidBytes(text):
		// Only the slower parser reports the cause.
		return fmt.Errorf("is not valid JSON: %w", json.Unmarshal(text, new(json.RawMessage)))
	}
	return nil
}

// RemoveLineBreaks returns the valid JSON in text on one line, which is how items are stored.
func RemoveLineBreaks(text []byte) []byte {
	if bytes.IndexByte(text, '\n') < 0 && bytes.IndexByte(text, '\r') < 0 {
		return text
	}
	var compacted bytes.Buffer
	if json.Compact(&compacted, text) != nil {
		return text
	}
	return compacted.Bytes()
}

func exceedsMaxDepth(text []byte) bool {
	if len(text) <= 2*MaxDepth || bytes.Count(text, []byte("{"))+bytes.Count(text, []byte("[")) <= MaxDepth {
		return false
	}
	depth, isInString := 0, false
	for i := 0; i < len(text) && depth <= MaxDepth; i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '"':
			isInString = !isInString
		case isInString:
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		}
	}
	return depth > MaxDepth
}
