package formula

import "github.com/expr-lang/expr/ast"

func (c *compiler) coerceToCondition(n *node) *node {
	if n.fieldName != "" && n.typ == Boolean {
		n.planner = planComparison(n, "==", newConstant(n.pos, Bool(true)))
	}
	return c.coerceNode(n, Boolean)
}

// compileLogical compiles || if shortCircuitValue is true, and && if it is false. Null means unknown, as in SQL.
func (c *compiler) compileLogical(pos *position, shortCircuitValue bool, a, b *node) *node {
	a, b = c.coerceToCondition(a), c.coerceToCondition(b)
	evalLeft, evalRight, shortCircuitPayload := a.eval, b.eval, Bool(shortCircuitValue).payload
	n := c.newNode(pos, Boolean, func(r *Row) Value {
		x := evalLeft(r)
		if x.typ != Null && x.payload == shortCircuitPayload {
			return x
		}
		if y := evalRight(r); x.typ != Null || y.typ != Null && y.payload == shortCircuitPayload {
			return y
		}
		return Value{}
	}, a, b)
	if shortCircuitValue {
		n.planner = planUnion(a.planner, b.planner)
	} else {
		n.planner = planIntersection(a.planner, b.planner)
	}
	return n
}

func (c *compiler) compileCoalesce(pos *position, a, b *node) *node {
	c.optionalFields = append(c.optionalFields, a.rootFieldName)
	operands := []*node{a, b}
	t := c.unifyTypes(operands)
	evalLeft, evalRight := operands[0].eval, operands[1].eval
	n := c.newNode(pos, t, func(r *Row) Value {
		if v := evalLeft(r); !v.IsBlank() {
			return v
		}
		return evalRight(r)
	}, operands...)
	n.rootFieldName = b.rootFieldName // in a ?? b ?? c, b may be missing too
	return n
}

func (c *compiler) compileConditional(n *ast.ConditionalNode) *node {
	condition := c.coerceToCondition(c.compileNode(n.Cond))
	branches := []*node{c.compileNode(n.Exp1), c.compileNode(n.Exp2)}
	t := c.unifyTypes(branches)
	evalCondition, evalThen, evalElse := condition.eval, branches[0].eval, branches[1].eval
	return c.newNode(condition.pos, t, func(r *Row) Value {
		if evalCondition(r).IsTrue() {
			return evalThen(r)
		}
		return evalElse(r)
	}, condition, branches[0], branches[1])
}
