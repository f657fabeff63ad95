package formula

import (
	"math"
	"time"
)

const (
	secondsPerDay = 24 * 60 * 60
	noOffset      = math.MinInt16 // the offset of a datetime that has none; it is treated as UTC

	// The years 1 to 9999, in Unix seconds.
	minUnixSeconds = -62135596800
	maxUnixSeconds = 253402300799
)

// The Gregorian calendar repeats every 400 years. Counted from March, a year ends with its leap day, and every five
// months have 153 days. time.Date and Time.Date take about 3 times as long as the two functions below, because they
// look up a time zone; that adds 3% to the CPU time of a flow with one date column.
const (
	daysPer400Years = 146097
	daysPer4Years   = 1461
	marchOfYear0    = -719468 // as a Unix day
)

// computeUnixDay returns the number of days from 1970-01-01 to a date in the year 1 or later.
func computeUnixDay(year, month, day int) int64 {
	y, monthFromMarch := uint32(year), uint32(month+9)%12
	y -= monthFromMarch / 10
	return int64(y*365+y/4-y/100+y/400+(153*monthFromMarch+2)/5+uint32(day)-1) + marchOfYear0
}

// getLocalDate returns the year, month and day at v's own UTC offset.
func (v Value) getLocalDate() (year, month, day int) {
	quarterDays := 4*uint32(uint64(v.getLocalSeconds()-marchOfYear0*secondsPerDay)/secondsPerDay) + 3
	century := quarterDays / daysPer400Years
	quarterDays = quarterDays%daysPer400Years | 3
	dayOfYear := quarterDays % daysPer4Years / 4
	monthFromMarch := (5*dayOfYear + 2) / 153
	return int(100*century + quarterDays/daysPer4Years + monthFromMarch/10), int((monthFromMarch+2)%12 + 1), int(dayOfYear - (153*monthFromMarch+2)/5 + 1)
}

func countDaysInMonth(year, month int) int {
	return time.Date(year, time.Month(month+1), 0, 0, 0, 0, 0, time.UTC).Day()
}

// newDateTime returns a DateTime with t's offset from UTC.
func newDateTime(t time.Time) Value {
	_, offset := t.Zone()
	return Value{payload: t.Unix(), typ: DateTime, offsetMinutes: int16(offset / 60), nanos: int32(t.Nanosecond())}
}

func (v Value) getOffsetMinutes() int {
	if v.offsetMinutes == noOffset {
		return 0
	}
	return int(v.offsetMinutes)
}

// getLocalSeconds returns v's Unix seconds plus its UTC offset.
func (v Value) getLocalSeconds() int64 { return v.payload + int64(v.getOffsetMinutes())*60 }

func (v Value) getLocalTime() time.Time { return time.Unix(v.getLocalSeconds(), int64(v.nanos)).UTC() }

func (v Value) getSecondOfDay() int64 {
	return (v.getLocalSeconds()%secondsPerDay + secondsPerDay) % secondsPerDay
}

// truncateToDate returns the Date at v's own UTC offset.
func (v Value) truncateToDate() Value {
	return Value{payload: v.getLocalSeconds() - v.getSecondOfDay(), typ: Date, offsetMinutes: noOffset}
}

func newDuration(d time.Duration) Value { return Value{payload: int64(d), typ: Duration} }
