package xlsx

import (
	"bytes"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"time"

	"github.com/sluice/sluice/internal/data/table/cell"
)

// significantDigits is Excel's precision. Further digits are floating-point rounding error.
const significantDigits = 15

// appendNumber appends rawValue as a number, date, time or duration, according to s.
func appendNumber(dst, rawValue []byte, s style, isDate1904 bool) ([]byte, cell.Kind) {
	if s == 0 && isCanonicalNumber(rawValue) {
		return append(dst, rawValue...), cell.Number
	}
	f, err := strconv.ParseFloat(string(bytes.TrimSpace(rawValue)), 64)
	if err != nil || math.IsInf(f, 0) || math.IsNaN(f) {
		return fmt.Appendf(dst, "holds %.40q where a number should be", rawValue), cell.Error
	}
	const maxSerialDay = 2958465 // 9999-12-31
	if s == 0 || math.Abs(f) >= maxSerialDay+1 {
		if size := math.Abs(f); size >= 1e15 && size < 1e21 {
			return appendLargeInteger(dst, rawValue, f), cell.Number
		}
		return appendFloat(dst, f), cell.Number
	}
	return appendTime(dst, int64(math.Round(f*secondsPerDay)), s, isDate1904)
}

// isCanonicalNumber reports whether number is already formatted as appendFloat would format it, or is an integer,
// which is never rounded.
func isCanonicalNumber(number []byte) bool {
	digits := bytes.TrimPrefix(number, []byte("-"))
	pointIndex := -1
	for i, b := range digits {
		if b == '.' && pointIndex < 0 {
			pointIndex = i
		} else if b < '0' || b > '9' {
			return false
		}
	}
	if pointIndex < 0 {
		return len(digits) > 0 && (digits[0] != '0' || len(number) == 1)
	}
	last := len(digits) - 1
	return pointIndex > 0 && pointIndex < last && digits[last] != '0' && (digits[0] != '0' || pointIndex == 1) && last <= significantDigits
}

// appendLargeInteger appends a number of 16 to 21 integer digits, which is usually an id, without rounding
// it to significantDigits. A mantissa of 17 digits that does not reach the units is a float64 printed in full.
func appendLargeInteger(dst, rawValue []byte, f float64) []byte {
	const roundTripDigits, maxStoredBytes = 17, 40
	rawValue = bytes.TrimSpace(rawValue)
	mantissa, _, _ := bytes.Cut(bytes.ToLower(rawValue), []byte("e"))
	digitCount := len(bytes.TrimLeft(mantissa, "+-")) - bytes.Count(mantissa, []byte("."))
	if len(rawValue) <= maxStoredBytes && (digitCount != roundTripDigits || math.Abs(f) < 1e17) {
		if exact, ok := new(big.Rat).SetString(string(rawValue)); ok && exact.IsInt() {
			return exact.Num().Append(dst, 10)
		}
	}
	return strconv.AppendFloat(dst, f, 'f', -1, 64)
}

func appendFloat(dst []byte, f float64) []byte {
	if f == 0 {
		return append(dst, '0')
	}
	var buf [32]byte
	rounded, err := strconv.ParseFloat(string(strconv.AppendFloat(buf[:0], f, 'e', significantDigits-1, 64)), 64)
	if err == nil { // the largest floats round up out of range
		f = rounded
	}
	if size := math.Abs(f); size < 1e-21 || size >= 1e21 {
		return strconv.AppendFloat(dst, f, 'e', -1, 64)
	}
	return strconv.AppendFloat(dst, f, 'f', -1, 64)
}

const secondsPerDay = 24 * 60 * 60

// Day 0 of each date system, in Unix seconds.
var (
	epoch1900 = time.Date(1899, 12, 30, 0, 0, 0, 0, time.UTC).Unix()
	epoch1904 = time.Date(1904, 1, 1, 0, 0, 0, 0, time.UTC).Unix()
)

// appendTime formats a count of seconds since day 0.
func appendTime(dst []byte, seconds int64, s style, isDate1904 bool) ([]byte, cell.Kind) {
	// A time-only value of 24 hours or more is a duration, not a date in 1900.
	const maxDurationSeconds = 366 * secondsPerDay
	if s == styleDuration || s == styleTime && seconds < maxDurationSeconds {
		if seconds < 0 {
			dst, seconds = append(dst, '-'), -seconds
		}
		return fmt.Appendf(dst, "%02d:%02d:%02d", seconds/3600, seconds/60%60, seconds%60), cell.Time
	}
	epoch := epoch1900
	switch day := seconds / secondsPerDay; {
	case isDate1904:
		epoch = epoch1904
	case day == 60:
		return append(dst, "holds 29 February 1900, which is not a valid date"...), cell.Error
	case seconds >= 0 && day < 60: // before Excel's nonexistent 29 February 1900
		epoch += secondsPerDay
	}
	return appendDateTime(dst, time.Unix(epoch+seconds, 0).UTC(), s), cell.Time
}

// appendDateTime includes a time of day other than midnight even if s is a date-only style.
func appendDateTime(dst []byte, t time.Time, s style) []byte {
	if s == styleDate && t.Unix()%secondsPerDay == 0 {
		return t.AppendFormat(dst, time.DateOnly)
	}
	return bytes.TrimSuffix(t.AppendFormat(dst, time.RFC3339), []byte("Z"))
}

// appendISOTime formats an ISO 8601 value like the equivalent serial number. A value with no such equivalent, such as
// a time with an offset, is unchanged.
func appendISOTime(dst, rawValue []byte, s style) []byte {
	text := string(rawValue)
	if s == 0 && len(text) == len(time.DateOnly) {
		s = styleDate
	}
	for _, layout := range [...]string{"2006-01-02T15:04:05", time.DateOnly, "2006-01-02T15:04"} {
		if t, err := time.Parse(layout, text); err == nil {
			return appendDateTime(dst, t.Round(time.Second), s)
		}
	}
	for _, layout := range [...]string{time.TimeOnly, "15:04"} {
		if t, err := time.Parse(layout, text); err == nil {
			return t.Round(time.Second).AppendFormat(dst, time.TimeOnly)
		}
	}
	return append(dst, rawValue...)
}
