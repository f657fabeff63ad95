package formula

import (
	"strings"
	"time"
)

func defineCurrentTime(t Type, convert func(now Value) Value) function {
	return function{0, 0, func(_ *compiler, pos *position, _ []*node) *node {
		return &node{pos: pos, typ: t, dependencies: readsTime, eval: func(r *Row) Value { return convert(newDateTime(r.Now)) }}
	}}
}

func (c *compiler) compileLayout(n *node) *Layout {
	layout, err := ParseLayout(c.requireStringLiteral(n, "a format"))
	if err != nil {
		c.raiseError(n.pos, "%v", err)
	}
	return layout
}

// defineTemporalConversion defines date(), datetime() or time(). Each parses ISO 8601 or a format, or extracts its
// component from a datetime.
func defineTemporalConversion(t Type) function {
	return function{1, 2, func(c *compiler, pos *position, args []*node) *node {
		if len(args) == 2 {
			return c.compileTemporalParse(pos, t, args[0], args[1])
		}
		if sourceType := args[0].typ; sourceType != String && sourceType != Any && !sourceType.hasDate() {
			return c.coerceNode(args[0], t)
		}
		return c.compileOperation(pos, t, func(r *Row, pos *position, v, _, _ Value) Value {
			if dateTime, ok := v.To(DateTime); ok {
				return dateTime.extractComponent(t)
			}
			if converted, ok := v.To(t); ok || v.IsBlank() {
				return converted
			}
			return r.rejectValue(pos, v, t.Describe()+" in ISO 8601")
		}, args[0])
	}}
}

// extractComponent returns the date or the time of a datetime, according to t.
func (v Value) extractComponent(t Type) Value {
	switch t {
	case Date:
		return v.truncateToDate()
	case Time:
		return Value{payload: v.getSecondOfDay(), typ: Time, offsetMinutes: noOffset, nanos: v.nanos}
	}
	return v
}

func (c *compiler) compileTemporalParse(pos *position, t Type, text, format *node) *node {
	layout := c.compileLayout(format)
	if err := layout.CheckType(t); err != nil {
		c.raiseError(format.pos, "%v", err)
	}
	expected := t.Describe() + " in the format " + format.value.text
	return c.compileOperation(pos, t, func(r *Row, pos *position, text, _, _ Value) Value {
		var civil CivilTime
		if layout.Scan(strings.TrimSpace(text.text), &civil) {
			if v, ok := civil.ToValue(widenType(t)); ok {
				return v.extractComponent(t)
			}
		}
		if text.IsBlank() {
			return Value{}
		}
		return r.rejectValue(pos, text, expected)
	}, c.coerceNode(text, String))
}

func (c *compiler) compileFormat(pos *position, args []*node) *node {
	v, layout := args[0], c.compileLayout(args[1])
	if v.typ == Time && layout.hasAnyVerb(dateAndOffsetVerbs) {
		c.raiseError(args[1].pos, "a time has no date or offset")
	}
	if v.typ != Time && v.typ != Date {
		v = c.coerceNode(v, DateTime)
	}
	return c.compileOperation(pos, String, func(r *Row, pos *position, v, _, _ Value) Value {
		if !r.reserveScratch(pos, len(layout.elements)) {
			return Value{}
		}
		return r.commitScratch(layout.Append(r.scratch, v))
	}, v)
}

func defineDateAccessor(getComponent func(time.Time) int) function {
	return defineFunction(Integer, newAccessorOperation(getComponent), 1, DateTime)
}

// defineTimeAccessor is defineDateAccessor for a component that a Time also has.
func defineTimeAccessor(getComponent func(time.Time) int) function {
	return function{1, 1, func(c *compiler, pos *position, args []*node) *node {
		v := args[0]
		if v.typ != Time {
			v = c.coerceNode(v, DateTime)
		}
		return c.compileOperation(pos, Integer, newAccessorOperation(getComponent), v)
	}}
}

func newAccessorOperation(getComponent func(time.Time) int) operation {
	return func(_ *Row, _ *position, v, _, _ Value) Value { return Int(int64(getComponent(v.getLocalTime()))) }
}

// compileAddMonths preserves the day of the month, clamped to the last day of the resulting month.
func (c *compiler) compileAddMonths(pos *position, args []*node) *node {
	v := args[0]
	if v.typ != Date {
		v = c.coerceNode(v, DateTime)
	}
	return c.compileOperation(pos, v.typ, func(r *Row, pos *position, v, months, _ Value) Value {
		year, month, day := v.getLocalTime().Date()
		month += time.Month(months.clampToInt())
		resultDate := time.Date(year, month, min(day, countDaysInMonth(year, int(month))), 0, 0, 0, 0, time.UTC)
		return r.addToTemporal(pos, v, resultDate.Unix()-v.truncateToDate().payload, 0)
	}, v, c.coerceNode(args[1], Integer))
}

func countDaysBetween(_ *Row, _ *position, from, to, _ Value) Value {
	return Int((to.truncateToDate().payload - from.truncateToDate().payload) / secondsPerDay)
}

func defineDurationAccessor(unit time.Duration) function {
	return defineFunction(Number, func(r *Row, pos *position, d, _, _ Value) Value {
		v, err := applyArithmetic(&r.scratch, '/', Int(d.payload), Int(int64(unit)))
		return r.checkArithmeticResult(pos, v, err)
	}, 1, Duration)
}
