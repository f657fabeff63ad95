package formula

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/expr-lang/expr/ast"
)

// An operation takes up to three arguments of its declared types. Only omitted arguments are null.
type operation func(r *Row, pos *position, a, b, c Value) Value

// compileOperation compiles a call of op, which evaluates to null if any argument is null.
func (c *compiler) compileOperation(pos *position, t Type, op operation, args ...*node) *node {
	var operands [3]*node
	copy(operands[:], args)
	first, second, third := operands[0], operands[1], operands[2]
	return c.newNode(pos, t, func(r *Row) Value {
		var y, z Value
		x := first.evalInline(r)
		if x.typ == Null {
			return x
		}
		if second != nil {
			if y = second.evalInline(r); y.typ == Null {
				return y
			}
		}
		if third != nil {
			if z = third.evalInline(r); z.typ == Null {
				return z
			}
		}
		if !r.consumeWorkBudget(pos, len(x.text)+len(y.text)+len(z.text)) {
			return Value{}
		}
		return op(r, pos, x, y, z)
	}, args...)
}

// A function is a built-in that takes minArgs to maxArgs arguments.
type function struct {
	minArgs, maxArgs int
	compile          func(c *compiler, pos *position, args []*node) *node
}

// defineFunction wraps op as a function. The parameters after the first minArgs are optional.
func defineFunction(resultType Type, op operation, minArgs int, parameterTypes ...Type) function {
	return function{minArgs, len(parameterTypes), func(c *compiler, pos *position, args []*node) *node {
		for i, arg := range args {
			args[i] = c.coerceNode(arg, parameterTypes[i])
		}
		return c.compileOperation(pos, resultType, op, args...)
	}}
}

var functionsByName = map[string]function{
	"field": {1, 1, func(c *compiler, pos *position, args []*node) *node {
		return c.compileField(pos, c.requireStringLiteral(args[0], "a field's name"))
	}},
	"has": {1, 1, (*compiler).compileHas},

	"string":   {1, 1, func(c *compiler, _ *position, args []*node) *node { return c.coerceNode(args[0], String) }},
	"number":   defineConversion(Number),
	"float":    defineConversion(Number),
	"bool":     defineConversion(Boolean),
	"duration": defineConversion(Duration),
	"date":     defineTemporalConversion(Date),
	"datetime": defineTemporalConversion(DateTime),
	"time":     defineTemporalConversion(Time),
	"int": {1, 1, func(c *compiler, pos *position, args []*node) *node {
		return c.compileOperation(pos, Integer, newRoundOperation(roundTowardZero), c.convertExplicitly(args[0], Number))
	}},

	"round": defineFunction(Number, newRoundOperation(roundHalfAwayFromZero), 1, Number, Integer),
	"trunc": defineFunction(Number, newRoundOperation(roundTowardZero), 1, Number, Integer),
	"floor": defineFunction(Integer, newRoundOperation(roundFloor), 1, Number),
	"ceil":  defineFunction(Integer, newRoundOperation(roundCeiling), 1, Number),
	"abs":   defineFunction(Number, computeAbs, 1, Number),
	"min":   defineExtremum(-1),
	"max":   defineExtremum(1),

	"concat":     {1, maxNodes, (*compiler).compileConcat},
	"len":        {1, 1, (*compiler).compileLen},
	"upper":      defineFunction(String, newCaseOperation('a', 'z', strings.ToUpper), 1, String),
	"lower":      defineFunction(String, newCaseOperation('A', 'Z', strings.ToLower), 1, String),
	"trim":       defineFunction(String, trimString, 1, String, String),
	"urlHost":    defineFunction(String, extractURLHost, 1, String),
	"trimPrefix": defineFunction(String, newStringOperation(strings.TrimPrefix), 2, String, String),
	"trimSuffix": defineFunction(String, newStringOperation(strings.TrimSuffix), 2, String, String),
	"left":       defineFunction(String, takePrefix, 2, String, Integer),
	"right":      defineFunction(String, takeSuffix, 2, String, Integer),
	"padLeft":    defineFunction(String, newPadOperation(true), 2, String, Integer, String),
	"padRight":   defineFunction(String, newPadOperation(false), 2, String, Integer, String),
	"replace":    defineFunction(String, replaceSubstrings, 3, String, String, String),
	"indexOf":    defineFunction(Integer, findSubstring, 2, String, String),
	"split":      defineFunction(Array, splitString, 2, String, String),
	"extract":    {2, 2, (*compiler).compileExtract},

	"now":         defineCurrentTime(DateTime, func(now Value) Value { return now }),
	"today":       defineCurrentTime(Date, Value.truncateToDate),
	"format":      {2, 2, (*compiler).compileFormat},
	"year":        defineDateAccessor(time.Time.Year),
	"month":       defineDateAccessor(func(t time.Time) int { return int(t.Month()) }),
	"day":         defineDateAccessor(time.Time.Day),
	"weekday":     defineDateAccessor(func(t time.Time) int { return (int(t.Weekday())+6)%7 + 1 }),
	"hour":        defineTimeAccessor(time.Time.Hour),
	"minute":      defineTimeAccessor(time.Time.Minute),
	"addMonths":   {2, 2, (*compiler).compileAddMonths},
	"daysBetween": defineFunction(Integer, countDaysBetween, 2, DateTime, DateTime),
	"days":        defineDurationAccessor(24 * time.Hour),
	"hours":       defineDurationAccessor(time.Hour),
	"minutes":     defineDurationAccessor(time.Minute),
	"seconds":     defineDurationAccessor(time.Second),
}

func (c *compiler) compileCall(pos *position, name string, args []ast.Node) *node {
	f, isKnown := functionsByName[name]
	switch {
	case !isKnown:
		c.raiseError(pos, "no function %s (there are %s)", Quote(name), strings.Join(slices.Sorted(maps.Keys(functionsByName)), ", "))
	case len(args) < f.minArgs:
		c.raiseError(pos, "%s has too few arguments: it needs %d", name, f.minArgs)
	case len(args) > f.maxArgs:
		c.raiseError(pos, "%s has too many arguments: it takes %d", name, f.maxArgs)
	}
	return f.compile(c, pos, c.compileNodes(args))
}

// compileHas accepts a field's name, or a reference to a field, which may be nested.
func (c *compiler) compileHas(pos *position, args []*node) *node {
	field := args[0]
	if field.isConstant() {
		field = c.compileField(field.pos, c.requireStringLiteral(field, "a field's name"))
	}
	c.optionalFields = append(c.optionalFields, field.rootFieldName)
	eval := field.eval
	return c.newNode(pos, Boolean, func(r *Row) Value { return Bool(!eval(r).IsBlank()) }, field)
}

// convertExplicitly is coerceNode for a conversion function, which also parses a declared string as type t.
func (c *compiler) convertExplicitly(n *node, t Type) *node {
	if n.typ == String {
		return c.compileConversion(n, t)
	}
	return c.coerceNode(n, t)
}

func defineConversion(t Type) function {
	return function{1, 1, func(c *compiler, _ *position, args []*node) *node { return c.convertExplicitly(args[0], t) }}
}

func newRoundOperation(mode roundingMode) operation {
	return func(r *Row, pos *position, v, scale, _ Value) Value {
		if scale.clampToInt() < 0 || scale.clampToInt() > maxScale {
			return r.rejectValue(pos, scale, "a number of decimal places from 0 to 19")
		}
		v, err := roundNumber(&r.scratch, v, scale.clampToInt(), mode)
		return r.checkArithmeticResult(pos, v, err)
	}
}

func computeAbs(r *Row, pos *position, v, _, _ Value) Value {
	if compareNumbers(v, Int(0)) < 0 {
		return negateNumber(r, pos, v, Value{}, Value{})
	}
	return v
}

// defineExtremum defines min for a direction of -1 and max for 1. Both skip null.
func defineExtremum(direction int) function {
	return function{2, maxNodes, func(c *compiler, pos *position, args []*node) *node {
		t := Number
		typedArgs := slices.DeleteFunc(slices.Clone(args), func(n *node) bool { return n.typ == Any })
		if len(typedArgs) > 0 {
			t = c.unifyTypes(typedArgs)
		}
		if len(typedArgs) < len(args) {
			t = widenType(t)
		}
		if t == Boolean || t == Object || t == Array || t == Null {
			c.raiseTypeError(pos, "min and max take numbers, text, dates or times")
		}
		for i, arg := range args {
			args[i] = c.coerceNode(arg, t)
		}
		return c.compileVariadic(pos, t, args, func(_ *Row, values []Value) (extremum Value) {
			for _, v := range values {
				if order, _ := Compare(v, extremum); order == direction || extremum.typ == Null {
					extremum = v
				}
			}
			return extremum
		})
	}}
}
