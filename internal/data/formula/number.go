package formula

import (
	"bytes"
	"cmp"
	"strconv"
	"strings"
)

// A narrow number, of up to 18 digits, is a coefficient and a scale. A wide number is kept as its source text, so
// numbers of any size are copied and compared exactly.
const (
	maxNarrowDigits = 18
	narrowLimit     = 1e18
	maxScale        = 19 // the limit of udecimal

	// Index keys depend on these two limits, and on what ParseNumber accepts.
	maxNumberBytes = 1000
	maxExponent    = 999
)

// A numeral is a number's text, split into its components.
type numeral struct {
	isNegative        bool
	integer, fraction string
	exponent          int
}

func cutDigits(s string) (digits, rest string) {
	i := 0
	for i < len(s) && s[i]-'0' <= 9 {
		i++
	}
	return s[:i], s[i:]
}

func cutSign(s string) (isNegative bool, rest string) {
	if s != "" && (s[0] == '-' || s[0] == '+') {
		return s[0] == '-', s[1:]
	}
	return false, s
}

func scanNumeral(s string) (parts numeral, ok bool) {
	if len(s) > maxNumberBytes {
		return parts, false
	}
	parts.isNegative, s = cutSign(trimSpaces(s))
	parts.integer, s = cutDigits(s)
	if s != "" && s[0] == '.' {
		parts.fraction, s = cutDigits(s[1:])
	}
	if parts.integer == "" && parts.fraction == "" {
		return parts, false
	}
	if s == "" {
		return parts, true
	}
	if s[0]|0x20 != 'e' {
		return parts, false
	}
	isNegative, s := cutSign(s[1:])
	digits, s := cutDigits(s)
	for i := range len(digits) {
		if parts.exponent = parts.exponent*10 + int(digits[i]-'0'); parts.exponent > maxExponent {
			return parts, false
		}
	}
	if isNegative {
		parts.exponent = -parts.exponent
	}
	return parts, digits != "" && s == ""
}

func trimSpaces(s string) string {
	for s != "" && s[0] == ' ' {
		s = s[1:]
	}
	for s != "" && s[len(s)-1] == ' ' {
		s = s[:len(s)-1]
	}
	return s
}

// splitNumeral splits text, which must be a valid number.
func splitNumeral(text string) numeral {
	parts, _ := scanNumeral(text)
	return parts
}

func (n *numeral) toNarrow() (coefficient int64, scale uint8, ok bool) {
	for _, digits := range [...]string{n.integer, n.fraction} {
		for i := range len(digits) {
			if coefficient >= narrowLimit/10 {
				return 0, 0, false
			}
			coefficient = coefficient*10 + int64(digits[i]-'0')
		}
	}
	decimalPlaces := len(n.fraction) - n.exponent
	for ; decimalPlaces < 0; decimalPlaces++ {
		if coefficient >= narrowLimit/10 {
			return 0, 0, false
		}
		coefficient *= 10
	}
	if n.isNegative {
		coefficient = -coefficient
	}
	return coefficient, uint8(decimalPlaces), decimalPlaces <= maxScale
}

func newDecimal(coefficient int64, scale uint8) Value {
	return Value{payload: coefficient, typ: Number, scale: scale}
}

// ParsePlainNumber is the single-pass fast path of ParseNumber, for up to 18 characters without an exponent, as in 12
// or -0.50.
func ParsePlainNumber(s string) (Value, bool) {
	isNegative, s := cutSign(s)
	if s == "" || len(s) > maxNarrowDigits {
		return Value{}, false
	}
	var coefficient int64
	scale := 0
	for i := range len(s) {
		if digit := s[i] - '0'; digit <= 9 {
			coefficient = coefficient*10 + int64(digit)
		} else if s[i] == '.' && scale == 0 && i < len(s)-1 {
			scale = len(s) - 1 - i
		} else {
			return Value{}, false
		}
	}
	if isNegative {
		coefficient = -coefficient
	}
	return newDecimal(coefficient, uint8(scale)), true
}

// ParseNumber parses a decimal with an optional sign, point, exponent and surrounding spaces, of up to 1,000 bytes and
// with an exponent of up to ±999.
func ParseNumber(s string) (Value, bool) {
	if v, ok := ParsePlainNumber(s); ok {
		return v, true
	}
	parts, ok := scanNumeral(s)
	if !ok {
		return Value{}, false
	}
	if coefficient, scale, ok := parts.toNarrow(); ok {
		return newDecimal(coefficient, scale), true
	}
	return Value{text: s, typ: Number}, true
}

// ParseNumberBytes is ParseNumber for a buffer that the caller will reuse.
func ParseNumberBytes(b []byte) (Value, bool) {
	if v, ok := ParseNumber(BorrowString(b)); !ok || !v.isWide() {
		return newDecimal(v.payload, v.scale), ok
	}
	return ParseNumber(string(b))
}

func (v Value) isWide() bool { return v.text != "" }

func (v Value) appendNumber(dst []byte) []byte {
	if v.isWide() {
		parts := splitNumeral(v.text)
		return parts.appendText(dst)
	}
	magnitude := uint64(v.payload)
	if v.payload < 0 {
		dst, magnitude = append(dst, '-'), -magnitude
	}
	var buf [maxScale + 2]byte
	i := len(buf)
	for range v.scale {
		i--
		buf[i], magnitude = byte('0'+magnitude%10), magnitude/10
	}
	if v.scale > 0 {
		i--
		buf[i] = '.'
	}
	for ; magnitude >= 10; magnitude /= 10 {
		i--
		buf[i] = byte('0' + magnitude%10)
	}
	buf[i-1] = byte('0' + magnitude)
	return append(dst, buf[i-1:]...)
}

func (n *numeral) appendText(dst []byte) []byte {
	if n.isNegative {
		dst = append(dst, '-')
	}
	integer := strings.TrimLeft(n.integer, "0")
	if dst = append(dst, integer...); integer == "" {
		dst = append(dst, '0')
	}
	if n.fraction != "" {
		dst = append(append(dst, '.'), n.fraction...)
	}
	if n.exponent != 0 {
		dst = strconv.AppendInt(append(dst, 'e'), int64(n.exponent), 10)
	}
	return dst
}

// normalizeNumber returns the number as sign × 0.digits × 10^exponent, with no leading or trailing zero in digits.
// Equal numbers give equal results.
func (v Value) normalizeNumber(buf []byte) (sign, exponent int, digits []byte) {
	if v.isWide() {
		parts := splitNumeral(v.text)
		digits = append(append(buf, parts.integer...), parts.fraction...)
		sign, exponent = 1, parts.exponent-len(parts.fraction)
		if parts.isNegative {
			sign = -1
		}
	} else {
		digits = strconv.AppendInt(buf, v.payload, 10)
		sign, exponent = cmp.Compare(v.payload, 0), -int(v.scale)
	}
	if digits = bytes.TrimLeft(digits, "-0"); len(digits) == 0 {
		return 0, 0, nil
	}
	return sign, exponent + len(digits), bytes.TrimRight(digits, "0")
}

func compareNumbers(a, b Value) int {
	if !a.isWide() && !b.isWide() {
		if a.scale == b.scale {
			return cmp.Compare(a.payload, b.payload)
		}
		x, _ := a.toFixed()
		y, _ := b.toFixed()
		return x.Cmp(y)
	}
	var bufA, bufB [48]byte
	signA, exponentA, digitsA := a.normalizeNumber(bufA[:0])
	signB, exponentB, digitsB := b.normalizeNumber(bufB[:0])
	if signA != signB {
		return cmp.Compare(signA, signB)
	}
	return signA * cmp.Or(cmp.Compare(exponentA, exponentB), bytes.Compare(digitsA, digitsB))
}

// HasScale reports whether v is a narrow number with that scale, which Rescale would return unchanged.
func (v Value) HasScale(scale int) bool { return !v.isWide() && int(v.scale) == scale }

// Rescale returns the same number with exactly scale decimal places, or false if that would drop a non-zero digit.
func (v Value) Rescale(scale int) (Value, bool) {
	if v.HasScale(scale) {
		return v, true
	}
	if !v.isWide() {
		for ; int(v.scale) > scale; v.scale-- {
			if v.payload%10 != 0 {
				return v, false
			}
			v.payload /= 10
		}
		for ; int(v.scale) < min(scale, maxScale) && v.payload < narrowLimit/10 && v.payload > -narrowLimit/10; v.scale++ {
			v.payload *= 10
		}
	}
	if v.getScale() == scale && !strings.ContainsAny(v.text, "eE") {
		return v, true
	}
	exact := v.toRational()
	if minScale, _ := exact.FloatPrec(); minScale > scale {
		return v, false
	}
	return ParseNumber(exact.FloatString(scale))
}

// getScale returns the number of decimal places with which v is written.
func (v Value) getScale() int {
	if !v.isWide() {
		return int(v.scale)
	}
	parts := splitNumeral(v.text)
	return max(0, len(parts.fraction)-parts.exponent)
}

// clampToInt returns an integer value clamped to ±2^30, so that arithmetic on it cannot overflow.
func (v Value) clampToInt() int {
	const limit = 1 << 30
	if v.isWide() {
		return compareNumbers(v, Int(0)) * limit
	}
	return int(max(-limit, min(limit, v.payload)))
}
