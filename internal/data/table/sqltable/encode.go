package sqltable

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"strconv"
	"unicode/utf8"

	"github.com/tidwall/gjson"
	"github.com/tidwall/pretty"

	"github.com/sluice/sluice/internal/data/schema"
	"github.com/sluice/sluice/internal/data/table"
	"github.com/sluice/sluice/internal/data/table/cell"
	"github.com/sluice/sluice/internal/protocol/chunk"
)

// An encoder converts value from a driver's format to JSON, and appends it to dst.
type encoder func(dst, value []byte) ([]byte, error)

var errNotUTF8 = errors.New("the text is not valid UTF-8; convert it, or cast it to a binary type, in a --query")

func appendText(dst, text []byte) ([]byte, error) {
	if len(text) > table.MaxRecordBytes {
		return nil, cell.ErrTooLong
	}
	if !utf8.Valid(text) {
		return nil, errNotUTF8
	}
	return cell.AppendString(dst, text), nil
}

// appendNumber preserves every digit. NaN and Infinity become strings, because JSON cannot represent them.
func appendNumber(dst, text []byte) ([]byte, error) {
	if len(text) == 0 || !isDigit(text[len(text)-1]) {
		return appendText(dst, text)
	}
	for len(text) > 1 && text[0] == '0' && isDigit(text[1]) { // ZEROFILL
		text = text[1:]
	}
	return append(dst, text...), nil
}

func isDigit(b byte) bool { return '0' <= b && b <= '9' }

// appendFloat appends the shortest decimal that round-trips as a float of bitSize bits.
func appendFloat(dst []byte, f float64, bitSize int) []byte {
	switch magnitude := math.Abs(f); {
	case math.IsInf(f, 1):
		return append(dst, `"Infinity"`...)
	case math.IsInf(f, -1):
		return append(dst, `"-Infinity"`...)
	case math.IsNaN(f):
		return append(dst, `"NaN"`...)
	case magnitude != 0 && (magnitude < 1e-6 || magnitude >= 1e21):
		return strconv.AppendFloat(dst, f, 'e', -1, bitSize)
	}
	return strconv.AppendFloat(dst, f, 'f', -1, bitSize)
}

func appendBinary(dst, data []byte) ([]byte, error) {
	if len(data) > table.MaxRecordBytes {
		return nil, cell.ErrTooLong
	}
	return append(base64.StdEncoding.AppendEncode(append(dst, '"'), data), '"'), nil
}

// JSONNull represents the JSON value null of a JSON column in a record. SQL NULL is null without the marker.
const JSONNull = "null" + string(schema.ValueMarker)

func appendJSON(dst, text []byte) ([]byte, error) {
	if string(bytes.TrimSpace(text)) == "null" {
		return append(dst, JSONNull...), nil
	}
	// Wrapping the value in an array gives it the nesting depth that it has in a record.
	nested := append(append(append(dst, '['), text...), ']')[len(dst):]
	if err := chunk.CheckValue(nested); err != nil {
		return nil, fmt.Errorf("the value %w", err)
	}
	if !gjson.ValidBytes(text) {
		return nil, errors.New("the value is not one JSON value")
	}
	return append(dst, pretty.Ugly(text)...), nil
}

// newTimestampEncoder converts "2024-01-31 13:05:00.250000" to "2024-01-31T13:05:00.25" followed by
// zoneSuffix. Other formats, such as infinity or a year BC, are unchanged.
func newTimestampEncoder(zoneSuffix string) encoder {
	return func(dst, text []byte) ([]byte, error) {
		const dateBytes = len("2006-01-02")
		if len(text) <= dateBytes || text[dateBytes] != ' ' || !isDigit(text[len(text)-1]) {
			return appendText(dst, text)
		}
		if bytes.IndexByte(text, '.') >= 0 {
			text = bytes.TrimSuffix(bytes.TrimRight(text, "0"), []byte("."))
		}
		dst = append(append(append(dst, '"'), text[:dateBytes]...), 'T')
		return append(append(append(dst, text[dateBytes+1:]...), zoneSuffix...), '"'), nil
	}
}
