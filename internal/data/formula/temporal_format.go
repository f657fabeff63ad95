package formula

import (
	"bytes"
	"strconv"
)

func appendTwoDigits(dst []byte, n int) []byte { return append(dst, '0'+byte(n)/10, '0'+byte(n)%10) }

func appendYear(dst []byte, year int) []byte {
	return appendTwoDigits(appendTwoDigits(dst, year/100), year%100)
}

// appendFraction appends nanos as a fraction of a second, with trailing zeros only up to minDigits.
func appendFraction(dst []byte, nanos int32, minDigits int) []byte {
	var buf [10]byte
	digits := strconv.AppendInt(buf[:0], int64(nanos)+1e9, 10)[1:]
	return append(dst, digits[:max(minDigits, len(bytes.TrimRight(digits, "0")))]...)
}

func appendOffset(dst []byte, minutes int, separator string) []byte {
	sign := byte('+')
	if minutes < 0 {
		sign, minutes = '-', -minutes
	}
	return appendTwoDigits(append(appendTwoDigits(append(dst, sign), minutes/60), separator...), minutes%60)
}

func (v Value) appendISO(dst []byte) []byte {
	if v.typ != Time {
		year, month, day := v.getLocalDate()
		dst = appendTwoDigits(append(appendYear(dst, year), '-'), month)
		if dst = appendTwoDigits(append(dst, '-'), day); v.typ == Date {
			return dst
		}
		dst = append(dst, 'T')
	}
	second := int(v.getSecondOfDay())
	dst = appendTwoDigits(append(appendTwoDigits(dst, second/3600), ':'), second/60%60)
	if dst = appendTwoDigits(append(dst, ':'), second%60); v.nanos != 0 {
		dst = appendFraction(append(dst, '.'), v.nanos, 1)
	}
	switch v.offsetMinutes {
	case noOffset:
		return dst
	case 0:
		return append(dst, 'Z')
	}
	return appendOffset(dst, int(v.offsetMinutes), ":")
}
