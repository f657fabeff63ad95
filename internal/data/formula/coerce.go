package formula

var conversionFunctionNames = map[Type]string{
	String: "string", Integer: "int", Number: "number", Boolean: "bool", Date: "date", Time: "time", DateTime: "datetime", Duration: "duration",
}

// coerceNode returns n as type t. A literal is converted at compile time and an untyped value at evaluation. A
// declared string is not converted.
func (c *compiler) coerceNode(n *node, t Type) *node {
	switch {
	case t == Any || n.typ == t || n.typ == Null || n.typ == Integer && t == Number:
		return n
	case n.typ == Any, n.typ == String && n.isConstant(), t == String && n.typ != Object && n.typ != Array,
		n.typ == Number && t == Integer, n.typ.hasDate() && t.hasDate():
		return c.compileConversion(n, t)
	case n.typ == String && conversionFunctionNames[t] != "":
		c.raiseTypeError(n.pos, "expected %s, not %s; convert it with %s()", t.Describe(), n.describeType(), conversionFunctionNames[t])
	}
	c.raiseTypeError(n.pos, "expected %s, not %s", t.Describe(), n.describeType())
	return nil
}

// compileConversion compiles a call of Value.To. An empty string converts to null in every other type.
func (c *compiler) compileConversion(n *node, t Type) *node {
	eval, pos, isLiteral := n.eval, n.pos, n.isConstant()
	converted := c.newNode(pos, t, func(r *Row) Value {
		v := eval(r)
		switch {
		case v.typ == t || v.typ == Null:
			return v
		case v.typ == String && v.text == "" && !isLiteral:
			return Value{}
		case t == String && v.typ != Object && v.typ != Array:
			return r.commitScratch(v.AppendText(r.scratch))
		}
		if result, ok := v.To(t); ok {
			return result
		}
		return r.rejectValue(pos, v, t.Describe())
	}, n)
	if t == Boolean {
		converted.planner = planComparison(n, "==", newConstant(pos, Bool(true)))
	}
	return converted
}

// unifyTypes coerces nodes, in place, to a common type.
func (c *compiler) unifyTypes(nodes []*node) Type {
	t := Null
	for _, n := range nodes {
		switch {
		case n.typ == Any:
			return Any
		case n.typ == Null || n.typ == String && n.isConstant():
		case t == Null:
			t = n.typ
		case t != n.typ && widenType(t) == widenType(n.typ):
			t = widenType(t)
		}
	}
	for _, n := range nodes {
		if n.typ == String && (t == Null || t.isNumeric() || t == Boolean) {
			t = String // "007" must not become 7
		}
	}
	for i, n := range nodes {
		if t == String && n.typ != String && n.typ != Null {
			c.raiseTypeError(n.pos, "the alternatives mix text and %s; give them one type, with string() or number()", n.describeType())
		}
		nodes[i] = c.coerceNode(n, t)
	}
	return t
}
