package formula

import (
	"strings"
	"time"
)

// A CivilTime holds the parsed components of a date and time, before validation.
type CivilTime struct {
	year, month, day            int
	hour, minute, second, nanos int
	offsetMinutes               int // minutes east of UTC
	hasOffset                   bool
	meridiem                    byte // 'a' or 'p' on a 12-hour clock
}

// ToValue returns a Date, Time or DateTime. It returns false for a date that does not exist, such as 31 February, or a
// value that type t cannot represent, such as a date at noon.
func (c *CivilTime) ToValue(t Type) (Value, bool) {
	hour := c.hour
	if c.meridiem != 0 {
		if hour > 12 {
			return Value{}, false
		}
		if hour %= 12; c.meridiem == 'p' {
			hour += 12
		}
	}
	if hour > 23 || c.minute > 59 || c.second > 59 {
		return Value{}, false
	}
	v := Value{payload: int64(hour*3600 + c.minute*60 + c.second), typ: t, offsetMinutes: noOffset, nanos: int32(c.nanos)}
	if t == Time {
		return v, !c.hasOffset
	}
	isValidDate := c.year >= 1 && c.month >= 1 && c.month <= 12 && c.day >= 1 && (c.day <= 28 || c.day <= countDaysInMonth(c.year, c.month))
	if !isValidDate || t == Date && (v.payload != 0 || v.nanos != 0) {
		return Value{}, false
	}
	v.payload += computeUnixDay(c.year, c.month, c.day) * secondsPerDay
	if t == DateTime && c.hasOffset {
		v.offsetMinutes = int16(c.offsetMinutes)
		v.payload -= int64(c.offsetMinutes) * 60
	}
	return v, true
}

// scanInt parses minDigits to maxDigits digits into n, and returns the rest of s.
func scanInt(s string, minDigits, maxDigits int, n *int) (string, bool) {
	i, value := 0, 0
	for ; i < maxDigits && i < len(s) && s[i]-'0' <= 9; i++ {
		value = value*10 + int(s[i]-'0')
	}
	*n = value
	return s[i:], i >= minDigits
}

// scanTwoDigits parses a separator and two digits into n.
func scanTwoDigits(s string, separator byte, n *int) (string, bool) {
	if s == "" || s[0] != separator {
		return s, false
	}
	return scanInt(s[1:], 2, 2, n)
}

// scanISO parses YYYY-MM-DD and an optional time. Filter.RangesAt requires that the text starts with the full date.
func (c *CivilTime) scanISO(s string) bool {
	s, hasYear := scanInt(s, 4, 4, &c.year)
	s, hasMonth := scanTwoDigits(s, '-', &c.month)
	s, hasDay := scanTwoDigits(s, '-', &c.day)
	return hasYear && hasMonth && hasDay && (s == "" || (s[0] == 'T' || s[0] == ' ') && c.ScanClock(s[1:]))
}

// ScanClock parses H:MM, followed by optional seconds, fraction, AM or PM, and UTC offset.
func (c *CivilTime) ScanClock(s string) bool {
	s, hasHour := scanInt(s, 1, 2, &c.hour)
	s, ok := scanTwoDigits(s, ':', &c.minute)
	if ok && strings.HasPrefix(s, ":") {
		if s, ok = scanTwoDigits(s, ':', &c.second); ok && s != "" && (s[0] == '.' || s[0] == ',') {
			s, ok = c.scanFraction(s[1:])
		}
	}
	if !hasHour || !ok || s == "" {
		return hasHour && ok
	}
	s, _ = c.scanMeridiem(trimSpaces(s))
	if s != "" {
		s, ok = c.scanOffset(trimSpaces(s))
	}
	return ok && s == ""
}

func (c *CivilTime) scanFraction(s string) (string, bool) {
	rest, ok := scanInt(s, 1, 9, &c.nanos)
	for range 9 - (len(s) - len(rest)) {
		c.nanos *= 10
	}
	return rest, ok
}

func (c *CivilTime) scanMeridiem(s string) (string, bool) {
	if !hasPrefixFold(s, "am") && !hasPrefixFold(s, "pm") {
		return s, false
	}
	c.meridiem = s[0] | 0x20
	return s[2:], true
}

func (c *CivilTime) scanOffset(s string) (string, bool) {
	c.hasOffset = true
	for _, name := range [...]string{"Z", "UTC", "GMT"} {
		if hasPrefixFold(s, name) {
			return s[len(name):], true
		}
	}
	isNegative, digits := cutSign(s)
	var hours, minutes int
	rest, ok := scanInt(digits, 2, 2, &hours)
	if ok && rest != "" && rest[0]-'0' <= ':'-'0' { // a digit or a colon
		rest, ok = scanInt(strings.TrimPrefix(rest, ":"), 2, 2, &minutes)
	}
	if c.offsetMinutes = hours*60 + minutes; isNegative {
		c.offsetMinutes = -c.offsetMinutes
	}
	return rest, ok && len(digits) < len(s) && hours < 24 && minutes < 60
}

func hasPrefixFold(s, prefix string) bool {
	return len(s) >= len(prefix) && strings.EqualFold(s[:len(prefix)], prefix)
}

// parseDuration parses a Go duration with an optional prefix of days: 7d, 1d12h.
func parseDuration(s string) (Value, bool) {
	isNegative, s := cutSign(s)
	var days int
	if rest, ok := scanInt(s, 1, 5, &days); ok && strings.HasPrefix(rest, "d") {
		s = "0s" + rest[1:]
	} else {
		days = 0
	}
	d, err := time.ParseDuration(s)
	total := d + time.Duration(days)*24*time.Hour
	if err != nil || d < 0 || total < 0 {
		return Value{}, false
	}
	if isNegative {
		total = -total
	}
	return newDuration(total), true
}
