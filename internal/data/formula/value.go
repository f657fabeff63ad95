// Package formula implements the language of filters and mappings: typed values with exact decimals, a compiler from
// expr's syntax tree to Go closures, and index keys for filters. docs/formulas.md defines the language.
package formula

import (
	"cmp"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
	"unsafe"

	"github.com/segmentio/encoding/json"
	"github.com/tidwall/gjson"
)

// Type is the type of a value, a field or a formula.
type Type uint8

// Any and Integer describe only fields and formulas: every numeric Value is a Number.
const (
	Null Type = iota
	Any
	String
	Integer
	Number
	Boolean
	Date
	Time
	DateTime
	Duration
	Object
	Array
)

var typeNames = [...]struct{ name, noun string }{
	Null: {"null", "null"}, Any: {"any", "a value"}, String: {"string", "text"},
	Integer: {"integer", "an integer"}, Number: {"number", "a number"}, Boolean: {"boolean", "a boolean"},
	Date: {"date", "a date"}, Time: {"time", "a time"}, DateTime: {"datetime", "a datetime"},
	Duration: {"duration", "a duration"}, Object: {"object", "an object"}, Array: {"array", "an array"},
}

// String returns the type's name in a schema.
func (t Type) String() string { return typeNames[t].name }

// Describe returns the type's name for use in a sentence, as in "an integer".
func (t Type) Describe() string { return typeNames[t].noun }

func (t Type) isNumeric() bool { return t == Integer || t == Number }
func (t Type) hasDate() bool   { return t == Date || t == DateTime }

// A Value is one typed value; the zero Value is null. It may share memory with the cell, record or Row that it came
// from. It is four words, so that it is passed in registers.
type Value struct {
	text    string // a string, the JSON of an object or array, or a wide number
	payload int64  // a coefficient, 0 or 1, Unix seconds, seconds of the day, or a duration
	valueHeader
}

type valueHeader struct {
	typ           Type
	scale         uint8 // decimal places of the coefficient
	offsetMinutes int16 // minutes east of UTC, or noOffset
	nanos         int32
}

// Text returns a string value.
func Text(s string) Value { return Value{text: s, typ: String} }

// Int returns an integer value.
func Int(n int64) Value { return Value{payload: n, typ: Number} }

// Bool returns a boolean value.
func Bool(b bool) Value {
	v := Value{typ: Boolean}
	if b {
		v.payload = 1
	}
	return v
}

// BorrowString returns b as a string without copying it. b must not change while the string is in use.
func BorrowString(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// FromJSON returns the value of valid JSON text. Empty text is null.
func FromJSON(raw string) Value { return FromResult(gjson.Parse(raw)) }

// FromResult converts a gjson result. A number that exceeds the limits of ParseNumber becomes a string.
//
// This package and those that import it read records with gjson, because jsontext takes about 2.7 times as
// long to find a field, and about 1.5 times as long to validate a record or to iterate over its fields.
func FromResult(result gjson.Result) Value {
	switch result.Type {
	case gjson.String:
		return Text(result.Str)
	case gjson.Number:
		if v, ok := ParseNumber(result.Raw); ok {
			return v
		}
		return Text(result.Raw)
	case gjson.True, gjson.False:
		return Bool(result.Type == gjson.True)
	case gjson.JSON:
		if result.IsArray() {
			return Value{text: result.Raw, typ: Array}
		}
		return Value{text: result.Raw, typ: Object}
	}
	return Value{}
}

// Type returns the value's type.
func (v Value) Type() Type { return v.typ }

// IsNull reports whether the value is missing.
func (v Value) IsNull() bool { return v.typ == Null }

// IsBlank reports whether the value is null or, as in an empty cell, empty text.
func (v Value) IsBlank() bool { return v.typ == Null || v.typ == String && v.text == "" }

// IsTrue reports whether the value is the boolean true.
func (v Value) IsTrue() bool { return v.typ == Boolean && v.payload != 0 }

// Len counts the characters of a string, or the members of an object or array.
func (v Value) Len() int {
	if v.typ == String {
		return utf8.RuneCountInString(v.text)
	}
	memberCount := 0
	gjson.Parse(v.text).ForEach(func(_, _ gjson.Result) bool { memberCount++; return true })
	return memberCount
}

// AppendText appends the canonical text: ISO 8601 for dates, nothing for null.
func (v Value) AppendText(dst []byte) []byte {
	switch v.typ {
	case Number:
		return v.appendNumber(dst)
	case Boolean:
		return strconv.AppendBool(dst, v.payload != 0)
	case Date, Time, DateTime:
		return v.appendISO(dst)
	case Duration:
		return append(dst, time.Duration(v.payload).String()...)
	}
	return append(dst, v.text...)
}

// AppendJSON appends the canonical JSON.
func (v Value) AppendJSON(dst []byte) []byte {
	switch v.typ {
	case Null:
		return append(dst, "null"...)
	case String:
		// jsontext.AppendQuote takes about 1.5 times as long. It also leaves U+2028 unescaped, which would
		// change stored records, and an upsert compares those byte for byte.
		return json.AppendEscape(dst, v.text, 0)
	case Date, Time, DateTime, Duration:
		return append(v.AppendText(append(dst, '"')), '"')
	}
	return v.AppendText(dst)
}

// String returns the canonical text.
func (v Value) String() string {
	if v.typ == String {
		return v.text
	}
	return string(v.AppendText(nil))
}

// To converts v to type t if that is lossless. Text must be in canonical form. Null stays null.
func (v Value) To(t Type) (Value, bool) {
	switch {
	case v.typ == t || v.typ == Null || t == Any:
		return v, true
	case v.typ == String:
		return parseAs(v.text, t)
	case t == String:
		return Text(v.String()), v.typ != Object && v.typ != Array
	case t == Integer && v.typ == Number:
		return v.Rescale(0)
	case t == DateTime && v.typ == Date:
		v.typ = DateTime
		return v, true
	case t == Date && v.typ == DateTime:
		date := v.truncateToDate()
		return date, v.nanos == 0 && v.getLocalSeconds() == date.payload
	}
	return Value{}, false
}

// booleanTexts are the text forms of false and true. They are few so that an index can look up each one.
var booleanTexts = [2][3]string{{"false", "False", "FALSE"}, {"true", "True", "TRUE"}}

func parseAs(text string, t Type) (Value, bool) {
	switch t {
	case Number:
		return ParseNumber(text)
	case Integer:
		if v, ok := ParseNumber(text); ok {
			return v.Rescale(0)
		}
	case Boolean:
		for n, texts := range &booleanTexts {
			if text == texts[0] || text == texts[1] || text == texts[2] {
				return Bool(n == 1), true
			}
		}
	case Date, DateTime:
		var c CivilTime
		if c.scanISO(text) {
			return c.ToValue(t)
		}
	case Time:
		var c CivilTime
		if c.ScanClock(text) {
			return c.ToValue(t)
		}
	case Duration:
		return parseDuration(text)
	}
	return Value{}, false
}

// Compare orders two values. Text that is compared with another type is parsed as that type. It returns false for
// values that have no order, such as null, or "n/a" and 100.
func Compare(a, b Value) (int, bool) {
	a, b, ok := coerceValues(a, b)
	if !ok || a.typ == Boolean || a.typ == Object || a.typ == Array {
		return 0, false
	}
	return compareCoerced(a, b), true
}

// Equal reports whether a and b are equal, by the rules of Compare. Null equals only null.
func Equal(a, b Value) bool {
	if a.typ == Null || b.typ == Null {
		return a.typ == b.typ
	}
	a, b, ok := coerceValues(a, b)
	return ok && compareCoerced(a, b) == 0
}

// coerceValues converts a and b to a common type.
func coerceValues(a, b Value) (_, _ Value, ok bool) {
	switch {
	case a.typ == Null || b.typ == Null:
	case a.typ == b.typ, a.typ.hasDate() && b.typ.hasDate():
		ok = true
	case a.typ == String:
		a, ok = parseAs(a.text, widenType(b.typ))
	case b.typ == String:
		b, ok = parseAs(b.text, widenType(a.typ))
	}
	return a, b, ok
}

// widenType returns the type that can represent every value comparable with type t.
func widenType(t Type) Type {
	switch t {
	case Date:
		return DateTime
	case Integer:
		return Number
	}
	return t
}

func compareCoerced(a, b Value) int {
	switch a.typ {
	case Number:
		return compareNumbers(a, b)
	case String, Object, Array:
		return strings.Compare(a.text, b.text)
	}
	return cmp.Or(cmp.Compare(a.payload, b.payload), cmp.Compare(a.nanos, b.nanos))
}
