package formula

import (
	"cmp"
	"math"
	"strings"
	"time"
)

func (c *compiler) compileTemporalArithmetic(pos *position, op byte, a, b *node) *node {
	if op == '+' && (a.typ == Duration || a.typ == Any || a.typ.isNumeric()) && b.typ != Duration || op == '*' && b.typ == Duration {
		a, b = b, a
	}
	sign := int64(1)
	if op == '-' {
		sign = -1
	}
	switch isAdditive := strings.IndexByte("+-", op) >= 0; {
	case op == '*' && a.typ == Duration:
		return c.compileOperation(pos, Duration, func(r *Row, pos *position, d, factor, _ Value) Value {
			v, err := applyArithmetic(&r.scratch, '*', Int(d.payload), factor)
			if err == nil {
				v, err = roundNumber(&r.scratch, v, 0, roundHalfAwayFromZero)
			}
			return r.checkDurationResult(pos, v, err)
		}, a, c.coerceNode(b, Number))
	case isAdditive && a.typ == Duration && b.typ == Duration:
		return c.compileOperation(pos, Duration, func(r *Row, pos *position, x, y, _ Value) Value {
			v, err := applyArithmetic(&r.scratch, op, Int(x.payload), Int(y.payload))
			return r.checkDurationResult(pos, v, err)
		}, a, b)
	case isAdditive && b.typ == Duration:
		if a.typ != Time {
			a = c.coerceNode(a, DateTime)
		}
		return c.compileOperation(pos, a.typ, func(r *Row, pos *position, v, d, _ Value) Value {
			return r.addToTemporal(pos, v, sign*(d.payload/1e9), sign*(d.payload%1e9))
		}, a, b)
	case isAdditive && a.typ.hasDate() && b.typ.isNumeric():
		return c.compileOperation(pos, a.typ, func(r *Row, pos *position, v, days, _ Value) Value {
			return r.addToTemporal(pos, v, sign*int64(days.clampToInt())*secondsPerDay, 0)
		}, a, c.coerceNode(b, Integer))
	case op == '-' && (a.typ == Time || b.typ == Time):
		return c.compileOperation(pos, Duration, subtractTemporals, c.coerceNode(a, Time), c.coerceNode(b, Time))
	case op == '-' && a.typ != Duration:
		return c.compileOperation(pos, Duration, subtractTemporals, c.coerceNode(a, DateTime), c.coerceNode(b, DateTime))
	case op == '+' && a.typ.hasDate() && b.typ == Any:
		c.raiseTypeError(b.pos, "%s has no declared type; convert it with int() for days, or with duration()", cmp.Or(b.fieldName, "this value"))
	}
	c.raiseTypeError(pos, "cannot apply %c to %s and %s", op, a.describeType(), b.describeType())
	return nil
}

const durationOverflowMessage = "the duration is longer than 292 years; for dates so far apart, use daysBetween()"

func (r *Row) checkDurationResult(pos *position, nanos Value, err error) Value {
	if err != nil || nanos.isWide() {
		return r.recordError(pos, durationOverflowMessage)
	}
	return newDuration(time.Duration(nanos.payload))
}

func subtractTemporals(r *Row, pos *position, to, from, _ Value) Value {
	seconds := to.payload - from.payload
	if max(seconds, -seconds) >= math.MaxInt64/int64(time.Second) {
		return r.rejectOutOfRange(pos, durationOverflowMessage)
	}
	return newDuration(time.Duration(seconds*1e9 + int64(to.nanos-from.nanos)))
}

// addToTemporal adds seconds and nanos to a date, datetime or time. A time wraps at midnight.
func (r *Row) addToTemporal(pos *position, v Value, seconds, nanos int64) Value {
	t := time.Unix(v.payload+seconds, int64(v.nanos)+nanos)
	if v.payload, v.nanos = t.Unix(), int32(t.Nanosecond()); v.typ == Time {
		v.payload = v.getSecondOfDay()
	}
	if v.getLocalSeconds() < minUnixSeconds || v.getLocalSeconds() > maxUnixSeconds {
		return r.rejectOutOfRange(pos, "the date is outside the years 1 to 9999")
	}
	return v
}

// rejectOutOfRange records no error in a filter, because tables often use 9999-12-31 as a sentinel for "never".
func (r *Row) rejectOutOfRange(pos *position, message string) Value {
	if r.isLenient {
		return Value{}
	}
	return r.recordError(pos, message)
}
