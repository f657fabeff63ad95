package formula

import (
	"errors"
	"strings"

	"github.com/expr-lang/expr/ast"
)

func (c *compiler) compileUnary(pos *position, n *ast.UnaryNode) *node {
	operand := c.compileNode(n.Node)
	switch n.Operator {
	case "+":
		return c.coerceNode(operand, Number)
	case "-":
		if operand.typ == Duration {
			return c.compileArithmetic(pos, '-', newConstant(pos, newDuration(0)), operand)
		}
		operand = c.coerceNode(operand, Number)
		return c.compileOperation(pos, operand.typ, negateNumber, operand)
	}
	operand = c.coerceToCondition(operand)
	eval := operand.eval
	return c.newNode(pos, Boolean, func(r *Row) Value {
		if v := eval(r); v.typ != Null {
			return Bool(v.payload == 0)
		}
		return Value{}
	}, operand)
}

func (c *compiler) compileBinary(pos *position, n *ast.BinaryNode) *node {
	c.checkNegatedOperand(n)
	if n.Operator == "in" {
		return c.compileIn(pos, n)
	}
	a, b := c.compileNode(n.Left), c.compileNode(n.Right)
	switch op := n.Operator; op {
	case "&&", "and":
		return c.compileLogical(pos, false, a, b)
	case "||", "or":
		return c.compileLogical(pos, true, a, b)
	case "==", "!=", "<", "<=", ">", ">=":
		_, isLeftLiteral := n.Left.(*ast.StringNode)
		if isLeftLiteral && b.isConstant() {
			c.raiseError(a.pos, "this compares two constants; to name a field, write field(%s)", Quote(a.value.text))
		}
		return c.compileComparison(pos, op, a, b)
	case "+", "-", "*", "/", "%":
		return c.compileArithmetic(pos, op[0], a, b)
	case "??":
		return c.compileCoalesce(pos, a, b)
	case "startsWith":
		predicate := c.compileStringPredicate(pos, strings.HasPrefix, a, b)
		predicate.planner = planPrefix(a, b)
		return predicate
	case "endsWith":
		return c.compileStringPredicate(pos, strings.HasSuffix, a, b)
	case "contains":
		return c.compileStringPredicate(pos, strings.Contains, a, b)
	case "matches":
		re, costPerByte := c.compileRegexp(b)
		return c.compileOperation(pos, Boolean, func(r *Row, pos *position, text, _, _ Value) Value {
			return Bool(r.consumeWorkBudget(pos, costPerByte*len(text.text)) && re.MatchString(text.text))
		}, c.coerceNode(a, String))
	}
	c.raiseError(pos, "the operator %s is not supported here", n.Operator)
	return nil
}

func (c *compiler) compileArithmetic(pos *position, op byte, a, b *node) *node {
	isTemporal := func(n *node) bool { return n.typ.hasDate() || n.typ == Time || n.typ == Duration }
	switch {
	case op == '+' && (a.typ == String || b.typ == String):
		for _, n := range []*node{a, b} {
			if n.typ != String && n.typ != Any && n.typ != Null {
				c.raiseTypeError(pos, "cannot add text and %s; join them with concat(), or convert the text with number() or date()", n.describeType())
			}
		}
		return c.compileConcat(pos, []*node{a, b})
	case isTemporal(a) || isTemporal(b):
		return c.compileTemporalArithmetic(pos, op, a, b)
	}
	a, b = c.coerceNode(a, Number), c.coerceNode(b, Number)
	t := Number
	if a.typ == Integer && b.typ == Integer && op != '/' {
		t = Integer
	}
	return c.newNode(pos, t, func(r *Row) Value {
		x := a.evalInline(r)
		if x.typ == Null {
			return x
		}
		y := b.evalInline(r)
		if y.typ == Null || !r.consumeWorkBudget(pos, len(x.text)+len(y.text)) {
			return Value{}
		}
		if x.isSmall() && y.isSmall() {
			if v, ok := applySmallArithmetic(op, x.payload, y.payload, x.scale, y.scale); ok {
				return v
			}
		}
		v, err := applyArithmetic(&r.scratch, op, x, y)
		return r.checkArithmeticResult(pos, v, err)
	}, a, b)
}

// checkArithmeticResult returns v, or records err. In a filter, division by zero evaluates to null.
func (r *Row) checkArithmeticResult(pos *position, v Value, err error) Value {
	if err != nil && (!r.isLenient || !errors.Is(err, errDivisionByZero)) {
		return r.recordError(pos, err.Error())
	}
	return v
}

func negateNumber(r *Row, _ *position, v, _, _ Value) Value {
	if !v.isWide() {
		return newDecimal(-v.payload, v.scale)
	}
	parts := splitNumeral(v.text)
	parts.isNegative = !parts.isNegative
	v.text = r.commitScratch(parts.appendText(r.scratch)).text
	return v
}

// compileConcat compiles a string concatenation. It skips null operands, so that one empty cell does not make the
// result null, and evaluates to null only if all operands are null.
func (c *compiler) compileConcat(pos *position, items []*node) *node {
	var operands []*node
	for _, item := range items {
		if item.concatOperands != nil {
			operands = append(operands, item.concatOperands...)
		} else {
			operands = append(operands, c.coerceNode(item, String))
		}
	}
	n := c.newNode(pos, String, func(r *Row) Value {
		base, byteCount := len(r.stringStack), 0
		for _, part := range operands {
			if v := part.evalInline(r); v.typ != Null {
				r.stringStack, byteCount = append(r.stringStack, v.text), byteCount+len(v.text)
			}
		}
		texts := r.stringStack[base:]
		r.stringStack = r.stringStack[:base]
		if len(texts) == 0 || !r.reserveScratch(pos, byteCount) {
			return Value{}
		}
		out := r.scratch
		for _, text := range texts {
			out = append(out, text...)
		}
		return r.commitScratch(out)
	}, operands...)
	if !n.isConstant() {
		n.concatOperands = operands
	}
	return n
}
