package schema

import (
	"bytes"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/data/formula"
)

// groupChars are the accepted thousands separators: the two decimal marks, spaces and apostrophes.
const groupChars = ".," + " \u00a0\u202f\u2009" + "'’"

// parseNumber accepts an accounting sign and, with bareNumber: false, a currency or percent sign.
func (f *Field) parseNumber(text string) (_ formula.Value, problem string) {
	v, problem := f.parseBareNumber(text)
	if problem == "" {
		return v, ""
	}
	number, hasUnit, ok := stripNumberAffixes(text)
	switch {
	case !ok:
		return v, problem
	case hasUnit && !f.allowsUnit:
		return v, "has a currency or percent sign; set bareNumber: false on the field to ignore the sign"
	}
	return f.parseBareNumber(number)
}

func (f *Field) parseBareNumber(text string) (_ formula.Value, problem string) {
	v, ok := formula.ParseNumber(text)
	if !ok || f.isPointAmbiguous() && strings.Contains(text, ".") {
		if v, problem = f.parseLocalizedNumber(text); problem != "" {
			return v, problem
		}
	}
	if f.Type == Integer {
		if v, ok = v.Rescale(0); !ok {
			return v, "is not an integer"
		}
	}
	return v, ""
}

// getDecimalMark returns the decimal mark that the schema declares or implies, or 0.
func (f *Field) getDecimalMark() rune {
	switch {
	case f.decimalChar != 0:
		return f.decimalChar
	case f.groupChar == '.':
		return ','
	case f.groupChar == ',':
		return '.'
	}
	return 0
}

// AcceptsBothDecimalMarks reports whether the field accepts both 1.5 and 1,5, and parses one of 1.500 and 1,500 as a
// fraction.
func (f *Field) AcceptsBothDecimalMarks() bool {
	return f.Type == Number && f.groupChar != '.' && f.groupChar != ','
}

// FindDecimalMark returns the decimal mark that a valid number implies: '.', ',' or, if it has neither, 0. A repeated
// mark groups thousands, and so implies the other one. isAmbiguous means that the mark could also group thousands, as in 2.500.
func FindDecimalMark(number []byte) (mark byte, isAmbiguous bool) {
	text, markIndex := formula.BorrowString(number), 0
	for i := len(text) - 2; i >= 0; i-- {
		switch b := text[i]; {
		case b != '.' && b != ',' || text[i+1]-'0' > 9:
		case mark == 0:
			mark, markIndex = b, i
		case b == mark && i > 0 && text[i-1]-'0' <= 9: // not the point of "Rs.5.00"
			return '.' + ',' - mark, false
		}
	}
	if mark == 0 || countLeadingDigits(text[markIndex+1:]) != 3 {
		return mark, false
	}
	integer := strings.TrimLeftFunc(text[:markIndex], func(r rune) bool { return r < '0' || r > '9' })
	return mark, canBeThousandsSeparator(integer, text[markIndex+1:][:3])
}

// isPointAmbiguous reports whether 1.000 could mean one thousand. In a Number, the default decimalChar excludes that.
func (f *Field) isPointAmbiguous() bool {
	mark := f.getDecimalMark()
	return mark == ',' || mark == 0 && f.Type == Integer
}

// parseLocalizedNumber parses a number with thousands separators or a decimal comma.
func (f *Field) parseLocalizedNumber(text string) (_ formula.Value, problem string) {
	var buf [64]byte
	canonical := buf[:0]
	if rest, ok := strings.CutPrefix(text, "−"); ok {
		canonical, text = append(canonical, '-'), rest
	} else if text[0] == '-' || text[0] == '+' {
		canonical, text = append(canonical, text[0]), text[1:]
	}

	integer, fraction := text, ""
	if index := max(strings.LastIndexByte(text, '.'), strings.LastIndexByte(text, ',')); index >= 0 {
		mark := rune(text[index])
		switch {
		case mark == f.groupChar || strings.IndexRune(text, mark) < index:
			// mark is a thousands separator.
		case mark != f.getDecimalMark() && (mark == ',' || f.isPointAmbiguous()) && canBeThousandsSeparator(text[:index], text[index+1:]):
			return formula.Value{}, fmt.Sprintf("is ambiguous: %q may group thousands or start a fraction; set groupChar or decimalChar", string(mark))
		default:
			integer, fraction = text[:index], text[index+1:]
		}
	}

	canonical, ok := f.appendUngrouped(canonical, integer)
	if ok {
		if len(integer) < len(text) {
			canonical = append(append(canonical, '.'), fraction...)
		}
		if v, ok := formula.ParseNumberBytes(canonical); ok {
			return v, ""
		}
	}
	if f.groupChar != 0 {
		return formula.Value{}, fmt.Sprintf("is not %s with the groupChar %q", f.Type.Describe(), string(f.groupChar))
	}
	return formula.Value{}, "is not " + f.Type.Describe()
}

func countLeadingDigits(s string) (n int) {
	for n < len(s) && s[n]-'0' <= 9 {
		n++
	}
	return n
}

func canBeThousandsSeparator(before, after string) bool {
	return len(after) == 3 && countLeadingDigits(after) == 3 &&
		len(before) >= 1 && len(before) <= 3 && countLeadingDigits(before) == len(before) && before[0] != '0'
}

// appendUngrouped appends the digits of 1234, 1,234,567 or, in Indian grouping, 12,34,567.
func (f *Field) appendUngrouped(dst []byte, integer string) ([]byte, bool) {
	digitCount := countLeadingDigits(integer)
	if dst = append(dst, integer[:digitCount]...); digitCount == len(integer) {
		return dst, true
	}
	mark, _ := utf8.DecodeRuneInString(integer[digitCount:])
	if digitCount == 0 || digitCount > 3 || integer[0] == '0' || mark == f.getDecimalMark() || !strings.ContainsRune(groupChars, mark) {
		return dst, false
	}
	separator := integer[digitCount : digitCount+utf8.RuneLen(mark)]
	for rest := integer[digitCount:]; rest != ""; rest = rest[digitCount:] {
		var ok bool
		rest, ok = strings.CutPrefix(rest, separator)
		digitCount = countLeadingDigits(rest)
		isIndianGroup := digitCount == 2 && digitCount < len(rest) && mark == ','
		if !ok || digitCount != 3 && !isIndianGroup {
			return dst, false
		}
		dst = append(dst, rest[:digitCount]...)
	}
	return dst, true
}

func (f *Field) appendNumber(dst []byte, v formula.Value) []byte {
	var buf [48]byte
	canonical := v.AppendText(buf[:0])
	if canonical[0] == '-' {
		dst, canonical = append(dst, '-'), canonical[1:]
	}
	integerDigitCount := countLeadingDigits(formula.BorrowString(canonical))
	isGrouped := f.groupChar != 0 && bytes.IndexByte(canonical, 'e') < 0
	for i, c := range canonical {
		if isGrouped && i > 0 && i < integerDigitCount && (integerDigitCount-i)%3 == 0 {
			dst = utf8.AppendRune(dst, f.groupChar)
		}
		if c == '.' && f.getDecimalMark() == ',' {
			c = ','
		}
		dst = append(dst, c)
	}
	return dst
}
