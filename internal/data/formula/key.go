package formula

import (
	"encoding/binary"

	"github.com/cespare/xxhash/v2"
	"github.com/tidwall/gjson"
)

// Index keys are stored on disk: a change here needs a migration.
//
//	null, missing   10
//	number < 0      20, then the bytes of its magnitude's key, inverted
//	0               21
//	number > 0      22, exponent + 8000 (2 bytes), up to 40 digits, 00
//	text            30, the bytes with 00 as 00 FF, 00 01
//	long text       30, the first 96 bytes likewise, 00 02, xxHash64 of the full text
//	object, array   40
//
// Text that parses as a number has that number's key, because it equals the number in a filter. A boolean has the key
// of its text. Dates are text, whose ISO 8601 form sorts chronologically.
const (
	classNull      = 0x10
	classNegative  = 0x20
	classZero      = 0x21
	classPositive  = 0x22
	classText      = 0x30
	classContainer = 0x40

	maxKeyDigits    = 40
	maxKeyTextBytes = 96

	// MaxIndexKeyBytes is the length of the longest index key.
	MaxIndexKeyBytes = 1 + 2*maxKeyTextBytes + 2 + 8
)

// AppendFieldKey appends the index key of a record's top-level field, which it reads as a filter does. No key is a
// prefix of another. Keys sort as their values do, up to 40 digits or 96 bytes of text. Different values can share a
// key ("007" and 7 do), so equal keys do not imply equal values.
func AppendFieldKey(dst, record []byte, field string) []byte {
	return AppendKey(dst, FromResult(gjson.Get(BorrowString(record), gjson.Escape(field))))
}

// AppendKey appends the index key of v.
func AppendKey(dst []byte, v Value) []byte {
	switch v.typ {
	case Null:
		return append(dst, classNull)
	case Number:
		return appendNumberKey(dst, v)
	case Boolean:
		return appendTextKey(dst, booleanTexts[v.payload][0])
	case String:
		if number, ok := ParseNumber(v.text); ok {
			return appendNumberKey(dst, number)
		}
		return appendTextKey(dst, v.text)
	}
	return append(dst, classContainer)
}

func appendNumberKey(dst []byte, v Value) []byte {
	var buf [48]byte
	sign, exponent, digits := v.normalizeNumber(buf[:0])
	if dst = append(dst, byte(classZero+sign)); sign == 0 {
		return dst
	}
	start := len(dst)
	dst = binary.BigEndian.AppendUint16(dst, uint16(exponent+0x8000))
	dst = append(append(dst, digits[:min(len(digits), maxKeyDigits)]...), 0)
	for i := start; sign < 0 && i < len(dst); i++ {
		dst[i] = ^dst[i]
	}
	return dst
}

func appendTextKey(dst []byte, text string) []byte {
	if dst = appendTextPrefix(dst, text); len(text) <= maxKeyTextBytes {
		return append(dst, 0, 1)
	}
	return binary.BigEndian.AppendUint64(append(dst, 0, 2), xxhash.Sum64String(text))
}

// appendTextPrefix appends the common prefix of the keys of all strings that start with text.
func appendTextPrefix(dst []byte, text string) []byte {
	dst = append(dst, classText)
	for i := range min(len(text), maxKeyTextBytes) {
		if dst = append(dst, text[i]); text[i] == 0 {
			dst = append(dst, 0xFF)
		}
	}
	return dst
}
