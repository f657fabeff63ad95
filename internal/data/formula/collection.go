package formula

import (
	"slices"
	"strconv"

	"github.com/expr-lang/expr/ast"
	"github.com/tidwall/gjson"
)

func (c *compiler) compileIn(pos *position, n *ast.BinaryNode) *node {
	x := c.compileNode(n.Left)
	switch right := n.Right.(type) {
	case *ast.ArrayNode:
		return c.compileInList(pos, x, c.compileNodes(right.Nodes))
	case *ast.BinaryNode:
		if right.Operator == ".." {
			upperOperand := c.compileNode(n.Left) // evaluated twice, so it counts twice against maxNodes
			return c.compileInRange(pos, c.compileComparison(pos, ">=", x, c.compileNode(right.Left)), c.compileComparison(pos, "<=", upperOperand, c.compileNode(right.Right)))
		}
	}
	collection := c.compileNode(n.Right)
	if collection.typ != Any && collection.typ != Array && collection.typ != Object {
		c.raiseTypeError(collection.pos, "in needs a list, not %s; for part of a text, use contains", collection.describeType())
	}
	evalElement, evalCollection := x.eval, collection.eval
	return c.newNode(pos, Boolean, func(r *Row) Value {
		v, container := evalElement(r), evalCollection(r)
		if container.IsBlank() || !r.consumeWorkBudget(pos, len(container.text)) {
			return Bool(false)
		}
		if container.typ != Array && container.typ != Object {
			return r.rejectValue(pos, container, "a list")
		}
		found := false
		gjson.Parse(container.text).ForEach(func(key, item gjson.Result) bool {
			if container.typ == Object {
				item = key
			}
			found = Equal(v, FromResult(item))
			return !found
		})
		return Bool(found)
	}, x, collection)
}

// compileInRange combines the comparisons with a range's two bounds. Unlike &&, it never evaluates to null.
func (c *compiler) compileInRange(pos *position, low, high *node) *node {
	evalLow, evalHigh := low.eval, high.eval
	n := c.newNode(pos, Boolean, func(r *Row) Value { return Bool(evalLow(r).IsTrue() && evalHigh(r).IsTrue()) }, low, high)
	n.planner = planIntersection(low.planner, high.planner)
	return n
}

func (c *compiler) compileInList(pos *position, x *node, items []*node) *node {
	var constants Set
	var nonConstants []*node
	for i, item := range items {
		if _, item = c.coerceOperands(x, item); item.isConstant() {
			constants.Add(item.value)
		} else {
			nonConstants = append(nonConstants, item)
		}
		items[i] = item
	}
	eval := x.eval
	n := c.newNode(pos, Boolean, func(r *Row) Value {
		v := eval(r)
		if !r.consumeWorkBudget(pos, len(v.text)*(1+len(nonConstants))) {
			return Value{}
		}
		return Bool(constants.Has(v) || slices.ContainsFunc(nonConstants, func(item *node) bool { return Equal(v, item.eval(r)) }))
	}, append(nonConstants, x)...)
	n.planner = planList(x, items)
	return n
}

func (c *compiler) compileMember(pos *position, n *ast.MemberNode) *node {
	key := c.compileNode(n.Property)
	switch parent := n.Node.(type) {
	case *ast.MapNode:
		return c.compileLookup(pos, parent, key)
	case *ast.IdentifierNode:
		if parent.Value == "$env" {
			return c.compileField(pos, c.requireStringLiteral(key, "a field's name"))
		}
		if name := parent.Value + "." + key.value.text; !c.isFilter && key.typ == String && c.findSlotIndex(name) >= 0 {
			return c.compileField(pos, name)
		}
	}
	parent := c.compileNode(n.Node)
	if parent.typ != Any && parent.typ != Object && parent.typ != Array {
		c.raiseTypeError(pos, "%s has no members", parent.describeType())
	}
	child := c.compileOperation(pos, Any, c.requiredMembers.selectMemberOperation(pos), parent, key)
	child.rootFieldName = parent.rootFieldName
	return child
}

// getMember returns null for a missing member. A negative index counts from the end.
func getMember(r *Row, _ *position, parent, key, _ Value) Value {
	switch parent.typ {
	case Object:
		if key.typ != String {
			key = r.commitScratch(key.AppendText(r.scratch))
		}
		return FromResult(gjson.Get(parent.text, gjson.Escape(key.text)))
	case Array:
		index, ok := key.To(Integer)
		if index.payload < 0 {
			index.payload += int64(parent.Len())
		}
		if ok && !index.isWide() && index.payload >= 0 {
			return FromResult(gjson.Get(parent.text, r.commitScratch(strconv.AppendInt(r.scratch, index.payload, 10)).text))
		}
	}
	return Value{}
}

// compileMapEntries compiles the entries of a map literal, whose keys are strings.
func (c *compiler) compileMapEntries(n *ast.MapNode) (keys *Set, values []*node) {
	keys = new(Set)
	for _, pair := range n.Pairs {
		pair := pair.(*ast.PairNode)
		key := c.coerceNode(c.compileNode(pair.Key), String)
		if text := c.requireStringLiteral(key, "a key"); keys.Has(key.value) {
			c.raiseError(key.pos, "the key %s is given twice", Quote(text))
		}
		keys.Add(key.value)
		values = append(values, c.compileNode(pair.Value))
	}
	return keys, values
}

// compileLookup compiles an index into a map literal, which evaluates to null for a missing key.
func (c *compiler) compileLookup(pos *position, literal *ast.MapNode, key *node) *node {
	keys, values := c.compileMapEntries(literal)
	t := c.unifyTypes(values)
	eval := key.eval
	return c.newNode(pos, t, func(r *Row) Value {
		if v := eval(r); r.consumeWorkBudget(pos, len(v.text)) {
			if i := keys.findIndex(v); i >= 0 {
				return values[i].eval(r)
			}
		}
		return Value{}
	}, append(slices.Clip(values), key)...)
}

func (c *compiler) compileObject(pos *position, n *ast.MapNode) *node {
	keys, values := c.compileMapEntries(n)
	var items []*node
	for i, value := range values {
		items = append(items, newConstant(pos, keys.values[i]), value)
	}
	return c.compileContainer(pos, Object, items)
}

// compileContainer compiles a JSON array, or an object from alternating keys and values.
func (c *compiler) compileContainer(pos *position, t Type, items []*node) *node {
	brackets, separators := "[]", ",,"
	if t == Object {
		brackets, separators = "{}", ",:"
	}
	return c.compileVariadic(pos, t, items, func(r *Row, values []Value) Value {
		out := r.scratch
		out = append(out, brackets[0])
		for i, v := range values {
			if i > 0 {
				out = append(out, separators[i%2])
			}
			out = v.AppendJSON(out)
		}
		v := r.commitScratch(append(out, brackets[1]))
		v.typ = t
		return v
	})
}

// compileVariadic compiles a call of combine with the values of items. All items are evaluated before combine is
// called, because they may also append to scratch.
func (c *compiler) compileVariadic(pos *position, t Type, items []*node, combine func(*Row, []Value) Value) *node {
	return c.newNode(pos, t, func(r *Row) Value {
		base, byteCount := len(r.valueStack), 0
		for _, item := range items {
			v := item.eval(r)
			r.valueStack, byteCount = append(r.valueStack, v), byteCount+len(v.text)
		}
		values := r.valueStack[base:]
		r.valueStack = r.valueStack[:base]
		if !r.reserveScratch(pos, byteCount) {
			return Value{}
		}
		return combine(r, values)
	}, items...)
}
