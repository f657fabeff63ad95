package formula

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"strings"
)

const maxRegexpInstructions = 10_000 // instructions, over all of a formula's patterns

// coerceOperands checks that a and b are comparable, and converts a literal to the other operand's type.
func (c *compiler) coerceOperands(a, b *node) (_, _ *node) {
	switch {
	case a.typ == Null || b.typ == Null:
	case a.typ == Object || a.typ == Array || b.typ == Object || b.typ == Array:
		c.raiseTypeError(b.pos, "objects and arrays cannot be compared; compare their members, or use in")
	case a.typ == Any || b.typ == Any || widenType(a.typ) == widenType(b.typ):
	case b.typ == String:
		b = c.coerceNode(b, widenType(a.typ))
	case a.typ == String:
		a = c.coerceNode(a, widenType(b.typ))
	default:
		c.raiseTypeError(b.pos, "cannot compare %s with %s", a.describeType(), b.describeType())
	}
	return a, b
}

// orderingResults has each ordering operator's result for less, equal and greater.
var orderingResults = map[string][3]bool{"<": {true, false, false}, "<=": {true, true, false}, ">": {false, false, true}, ">=": {false, true, true}}

func (c *compiler) compileComparison(pos *position, op string, a, b *node) *node {
	if a.typ == Null {
		a, b = b, a // nil has no order, so the operands can be swapped
	}
	if b.typ == Null && c.isFilter && a.fieldName != "" {
		a = c.compileRecordField(a.pos, a.fieldName, Any) // a value of the wrong type is not a missing one
	}
	a, b = c.coerceOperands(a, b)
	evalLeft, evalRight := a.eval, b.eval
	var n *node
	if results, isOrdering := orderingResults[op]; isOrdering {
		if a.typ == Boolean || b.typ == Boolean || a.typ == Null || b.typ == Null {
			c.raiseTypeError(pos, "booleans and nil have no order; use == or !=")
		}
		areUntyped := a.typ == Any && b.typ == Any
		n = c.newNode(pos, Boolean, func(r *Row) Value {
			x, y := evalLeft(r), evalRight(r)
			if order, ok := r.compareValues(pos, x, y, areUntyped); ok {
				return Bool(results[order+1])
			}
			return Value{}
		}, a, b)
	} else {
		isEquality := op == "=="
		n = c.newNode(pos, Boolean, func(r *Row) Value {
			x, y := evalLeft(r), evalRight(r)
			return Bool(r.consumeWorkBudget(pos, min(len(x.text), len(y.text))) && Equal(x, y) == isEquality)
		}, a, b)
	}
	n.planner = planComparison(a, op, b)
	return n
}

// compareValues is Compare with a formula's error handling. Two untyped values that both parse as numbers are compared
// numerically, so that a CSV's "9" is less than its "10".
func (r *Row) compareValues(pos *position, x, y Value, areUntyped bool) (int, bool) {
	if !r.consumeWorkBudget(pos, min(len(x.text), len(y.text))) {
		return 0, false
	}
	if areUntyped && x.typ == String && y.typ == String {
		if number, ok := ParseNumber(x.text); ok {
			x = number
		} else if number, ok := ParseNumber(y.text); ok {
			y = number
		} else if x.text == "" || y.text == "" {
			return 0, false
		}
	}
	order, ok := Compare(x, y)
	if !ok && !r.isLenient && !x.IsBlank() && !y.IsBlank() {
		r.recordError(pos, fmt.Sprintf("cannot compare %s with %s", Quote(x.String()), Quote(y.String())))
	}
	return order, ok
}

func (c *compiler) compileStringPredicate(pos *position, predicate func(text, substring string) bool, a, b *node) *node {
	return c.compileOperation(pos, Boolean, func(_ *Row, _ *position, text, substring, _ Value) Value {
		return Bool(predicate(text.text, substring.text))
	}, c.coerceNode(a, String), c.coerceNode(b, String))
}

// compileRegexp compiles a pattern, and returns the work that it costs for each byte of text.
func (c *compiler) compileRegexp(n *node) (_ *regexp.Regexp, costPerByte int) {
	pattern := c.requireStringLiteral(n, "a pattern")
	if strings.Contains(pattern, "\b") {
		c.raiseError(n.pos, "in double or single quotes, \\b is a backspace; for a word boundary, write \\\\b or put the pattern in backquotes: `%s`", strings.ReplaceAll(pattern, "\b", `\b`))
	}
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		c.raiseError(n.pos, "%v", err)
	}
	costPerByte = countRegexpInstructions(parsed)
	if c.regexpInstructionCount += costPerByte; c.regexpInstructionCount > maxRegexpInstructions {
		c.raiseError(n.pos, "the formula's patterns are too large")
	}
	return regexp.MustCompile(pattern), costPerByte
}

func countRegexpInstructions(re *syntax.Regexp) int {
	size := 1
	if re.Op == syntax.OpLiteral {
		size = len(re.Rune)
	}
	for _, sub := range re.Sub {
		size += countRegexpInstructions(sub)
	}
	return size * max(1, re.Min, re.Max)
}
