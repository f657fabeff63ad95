package sqlwriter

import (
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"iter"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"
	"uuid"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/data/formula"
	"github.com/sluice/sluice/internal/data/schema"
)

// A binder converts a JSON value that is not null to a statement's parameter, which is a string
// except in SQLite. Its error completes a sentence whose subject is the value.
type binder func(value gjson.Result) (parameter any, err error)

var (
	errNotNumber = errors.New("is not a number")
	errNotBase64 = errors.New("is not base64 text, which is how a record represents binary data")
)

// bindValue returns nil for SQL NULL.
func (c *column) bindValue(value gjson.Result) (any, error) {
	switch {
	case value.Type != gjson.Null:
		return c.bind(value)
	case c.isJSON && (isMarked(value) || c.isNotNull && value.Exists()):
		return "null", nil
	case c.keepsJSONNull && isMarked(value):
		return c.bind(newString("null"))
	}
	return nil, nil
}

// iterateMembers yields the members of an object or array. A member's Raw includes its schema.ValueMarker, if it has one.
func iterateMembers(json string) iter.Seq2[string, gjson.Result] {
	return func(yield func(string, gjson.Result) bool) {
		gjson.Parse(json).ForEach(func(key, value gjson.Result) bool {
			if end := value.Index + len(value.Raw); (value.Type == gjson.Null || value.Type == gjson.JSON) && end < len(json) && json[end] == schema.ValueMarker {
				value.Raw = json[value.Index : end+1]
			}
			return yield(key.Str, value)
		})
	}
}

// isMarked reports whether a value from iterateMembers ends in schema.ValueMarker.
func isMarked(value gjson.Result) bool {
	return strings.HasSuffix(value.Raw, string(schema.ValueMarker))
}

// getText returns the content of a string, and the JSON of any other value.
func getText(value gjson.Result) string {
	if value.Type == gjson.String {
		return value.Str
	}
	return value.Raw
}

// getNumberText is getText with booleans as 1 and 0.
func getNumberText(value gjson.Result) string {
	if value.IsBool() {
		return strconv.FormatInt(value.Int(), 10)
	}
	return getText(value)
}

func bindText(value gjson.Result) (any, error) { return getText(value), nil }

// bindUUID converts a UUID to the canonical form that the servers return.
func bindUUID(value gjson.Result) (any, error) {
	id, err := uuid.Parse(value.Str)
	if err != nil {
		return nil, errors.New("is not a UUID")
	}
	return id.String(), nil
}

func bindJSON(value gjson.Result) (any, error) { return value.Raw, nil }

// newTextBinder enforces maxLength on the client, because the servers drop excess trailing spaces without an error.
func newTextBinder(maxLength int64) binder {
	return func(value gjson.Result) (any, error) {
		text := getText(value)
		if int64(len(text)) > maxLength && int64(utf8.RuneCountInString(text)) > maxLength {
			return nil, fmt.Errorf("is longer than the column's limit of %d characters", maxLength)
		}
		return text, nil
	}
}

func decodeBinary(value gjson.Result) ([]byte, error) {
	data, err := base64.StdEncoding.Strict().DecodeString(value.Str)
	if err != nil || value.Type != gjson.String {
		return nil, errNotBase64
	}
	return data, nil
}

// newBinaryBinder binds bytes as hex after a prefix. fixedLength is 0 unless the column pads shorter values.
func newBinaryBinder(prefix string, fixedLength int64) binder {
	return func(value gjson.Result) (any, error) {
		data, err := decodeBinary(value)
		if err == nil && fixedLength > 0 && int64(len(data)) != fixedLength {
			err = fmt.Errorf("has %d bytes, and the column holds exactly %d", len(data), fixedLength)
		}
		return prefix + hex.EncodeToString(data), err
	}
}

// newDecimalBinder binds a column that rounds to scale decimal places; a negative scale rounds to tens, hundreds and so on.
func newDecimalBinder(scale int) binder {
	return func(value gjson.Result) (any, error) { return formatDecimal(getNumberText(value), scale) }
}

func formatDecimal(text string, scale int) (string, error) {
	number, ok := formula.ParseNumber(text)
	if !ok {
		return "", errNotNumber
	}
	number, ok = number.Rescale(max(scale, 0))
	text = number.String()
	switch {
	case !ok:
		return "", fmt.Errorf("has more than the column's %d decimal places; round it, or change the column's type", max(scale, 0))
	case scale < 0 && text != "0" && !strings.HasSuffix(text, strings.Repeat("0", -scale)):
		return "", fmt.Errorf("is not a multiple of 1%s, to which the column rounds; change the value or the column's type", strings.Repeat("0", -scale))
	}
	return text, nil
}

// newFloatBinder binds a column of floats with bitSize 32 or 64.
func newFloatBinder(bitSize int) binder {
	return func(value gjson.Result) (any, error) {
		float, err := parseFloat(getNumberText(value), bitSize)
		// All 64 bits, because MySQL parses a double first and would round twice.
		return strconv.FormatFloat(float, 'g', -1, 64), err
	}
}

// minApproximateScale is the number of decimal places from which a number, such as a formula's quotient, counts as approximate.
const minApproximateScale = 10

// parseFloat is parseExactFloat, except that it rounds the fraction of an approximate number to the nearest float.
func parseFloat(text string, bitSize int) (float64, error) {
	maxExactInteger := float64(1 << 53)
	if bitSize == 32 {
		maxExactInteger = 1 << 24
	}
	if _, fraction, _ := strings.Cut(text, "."); len(strings.TrimRight(fraction, "0")) >= minApproximateScale && !strings.ContainsAny(fraction, "eEpP_") {
		if float, err := strconv.ParseFloat(text, bitSize); err == nil && float != 0 && math.Abs(float) < maxExactInteger {
			return float, nil
		}
	}
	return parseExactFloat(text, bitSize)
}

// parseExactFloat fails unless the nearest float has all the significant digits of text.
func parseExactFloat(text string, bitSize int) (float64, error) {
	number, ok := formula.ParseNumber(text)
	if !ok {
		return 0, errNotNumber
	}
	float, err := strconv.ParseFloat(strings.TrimSpace(text), bitSize)
	if bitSize == 64 && len(text) <= 15 && !strings.ContainsAny(text, "eE") { // a float64 holds any 15 digits
		return float, err
	}
	// The shortest form is not always the correctly rounded one of its length, so both are tried.
	for _, precision := range []int{-1, countSignificantDigits(text) - 1} {
		if stored, _ := formula.ParseNumber(strconv.FormatFloat(float, 'e', precision, bitSize)); err == nil && formula.Equal(stored, number) {
			return float, nil
		}
	}
	return 0, fmt.Errorf("would be stored as %s in a %d-bit float; round it, or change the column's type", strconv.FormatFloat(float, 'g', -1, bitSize), bitSize)
}

func countSignificantDigits(number string) int {
	mantissa, _, _ := strings.Cut(strings.ToLower(number), "e")
	return len(strings.Trim(strings.Replace(mantissa, ".", "", 1), " +-0"))
}

// parseNonFinite parses the strings that package sqltable returns for NaN and the infinities.
func parseNonFinite(value gjson.Result) (float float64, ok bool) {
	switch value.Str {
	case "Infinity":
		return math.Inf(1), true
	case "-Infinity":
		return math.Inf(-1), true
	}
	return math.NaN(), value.Str == "NaN"
}

// parseMachineNumber returns an int64 or a float64, which are the only numbers of SQLite and of MySQL's JSON.
func parseMachineNumber(text string) (any, error) {
	if !strings.Contains(text, ".") {
		if integer, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64); err == nil {
			return integer, nil
		}
	}
	return parseExactFloat(text, 64)
}

// findInexactNumber returns the first number in a JSON value that parseMachineNumber rejects, or "".
func findInexactNumber(value gjson.Result) string {
	switch value.Type {
	case gjson.Number:
		if _, err := parseMachineNumber(value.Raw); err != nil {
			return value.Raw
		}
	case gjson.JSON:
		for _, member := range value.ForEach {
			if number := findInexactNumber(member); number != "" {
				return number
			}
		}
	}
	return ""
}

// bindMachineJSON binds a column that stores JSON numbers as 64-bit integers and floats.
func bindMachineJSON(value gjson.Result) (any, error) {
	if number := findInexactNumber(value); number != "" {
		return nil, fmt.Errorf("has the number %s, which the column would round to a 64-bit float; convert it to a string, or change the column's type to text", number)
	}
	return value.Raw, nil
}
