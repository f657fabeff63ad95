package formula

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/parser/lexer"
)

// Limits on a formula. Expr's parser also has a limit, of 10,000 nodes.
const (
	maxSourceBytes = 64 << 10
	maxNodes       = 20_000 // as compiled: a < b < c compiles b twice
	maxDepth       = 1000
	maxFields      = 1000
)

// A node is a compiled subexpression.
type node struct {
	eval         func(*Row) Value
	slotNumber   int // from 1, if the node is only a reference to a slot; otherwise 0
	typ          Type
	pos          *position
	dependencies dependencies
	value        Value // set if the node is constant

	fieldName      string       // set if the node is only a reference to a top-level field
	rootFieldName  string       // the top-level field that the node references, directly or through members
	concatOperands []*node      // set if the node is a concatenation
	planner        rangePlanner // nil if the node constrains no index
}

// dependencies is a bit set of the inputs that a node reads.
type dependencies uint8

const (
	readsFields dependencies = 1 << iota
	readsTime
)

func (n *node) isConstant() bool { return n.dependencies == 0 }

// evalInline is eval without the indirect call for a slot, which is the most common operand.
func (n *node) evalInline(r *Row) Value {
	if n.slotNumber > 0 {
		return r.Values[n.slotNumber-1]
	}
	return n.eval(r)
}

type compiler struct {
	source string
	runes  []rune
	tokens []lexer.Token // computed on first use

	isFilter       bool
	fieldTypes     map[string]Type // of a filter's fields
	slots          []Slot          // given for a mapping, collected for a filter
	usedFields     []string
	optionalFields []string // the fields that has() or ?? make optional

	requiredMembers requiredMembers // nil except in an Expression

	hasTypeError                             bool
	nodeCount, depth, regexpInstructionCount int
	foldingRow                               Row // evaluates constant subexpressions, and owns their memory
}

// raiseError aborts the compilation with a panic, which compileSource recovers.
func (c *compiler) raiseError(pos *position, format string, args ...any) {
	panic(newErrorAt(c.source, pos.offset, fmt.Sprintf(format, args...)))
}

// raiseTypeError is raiseError for a type mismatch.
func (c *compiler) raiseTypeError(pos *position, format string, args ...any) {
	c.hasTypeError = true
	c.raiseError(pos, format, args...)
}

func (c *compiler) compileSource(resultType Type) (root *node, err error) {
	if len(c.source) > maxSourceBytes {
		return nil, newErrorAt("", 0, fmt.Sprintf("the formula is longer than %d KiB", maxSourceBytes>>10))
	}
	if !utf8.ValidString(c.source) {
		return nil, newErrorAt("", 0, "the formula is not UTF-8")
	}
	tree, err := parseSource(c.source)
	if err != nil {
		return nil, err
	}
	defer func() {
		switch recovered := recover().(type) {
		case nil:
		case *Error:
			err = recovered
		default:
			panic(recovered)
		}
	}()
	root = c.compileNode(tree)
	if resultType == Boolean {
		return c.coerceToCondition(root), nil
	}
	return c.coerceNode(root, resultType), nil
}

func (c *compiler) compileNode(n ast.Node) *node {
	pos := &position{c.source, n.Location().From}
	c.nodeCount++
	c.depth++
	if c.depth > maxDepth || c.nodeCount > maxNodes {
		c.raiseError(pos, "the formula is too large, or nested more than %d deep", maxDepth)
	}
	compiled := c.compileByKind(pos, n)
	c.depth--
	return compiled
}

func (c *compiler) compileByKind(pos *position, n ast.Node) *node {
	switch n := n.(type) {
	case *ast.NilNode:
		return newConstant(pos, Value{})
	case *ast.BoolNode:
		return newConstant(pos, Bool(n.Value))
	case *ast.StringNode:
		return newConstant(pos, Text(n.Value))
	case *ast.IntegerNode:
		return newConstant(pos, Int(int64(n.Value)))
	case *ast.FloatNode:
		v, ok := ParseNumber(strings.ReplaceAll(c.getTokenText(n), "_", ""))
		if !ok {
			c.raiseError(pos, "the number is out of range")
		}
		return newConstant(pos, v)
	case *ast.IdentifierNode:
		if n.Value == "null" {
			return newConstant(pos, Value{})
		}
		return c.compileField(pos, n.Value)
	case *ast.UnaryNode:
		return c.compileUnary(pos, n)
	case *ast.BinaryNode:
		return c.compileBinary(pos, n)
	case *ast.ConditionalNode:
		return c.compileConditional(n)
	case *ast.ChainNode:
		return c.compileNode(n.Node)
	case *ast.MemberNode:
		return c.compileMember(pos, n)
	case *ast.SliceNode:
		return c.compileSlice(pos, n)
	case *ast.ArrayNode:
		return c.compileContainer(pos, Array, c.compileNodes(n.Nodes))
	case *ast.MapNode:
		return c.compileObject(pos, n)
	case *ast.BuiltinNode:
		return c.compileCall(pos, n.Name, n.Arguments)
	case *ast.CallNode:
		if name, ok := n.Callee.(*ast.IdentifierNode); ok {
			return c.compileCall(pos, name.Value, n.Arguments)
		}
		c.raiseError(pos, "methods are not supported; write upper(name), not name.upper()")
	}
	c.raiseError(pos, "this part of expr's syntax is not supported")
	return nil
}

func (c *compiler) compileNodes(nodes []ast.Node) []*node {
	compiled := make([]*node, len(nodes))
	for i, n := range nodes {
		compiled[i] = c.compileNode(n)
	}
	return compiled
}

func newConstant(pos *position, v Value) *node {
	n := &node{pos: pos, typ: v.typ, value: v, eval: func(*Row) Value { return v }}
	if v.typ == Number && v.getScale() == 0 {
		n.typ = Integer
	}
	return n
}

// newNode returns a node that depends only on inputs. If they are all constant, it is folded to a constant.
func (c *compiler) newNode(pos *position, t Type, eval func(*Row) Value, inputs ...*node) *node {
	var combined dependencies
	for _, input := range inputs {
		combined |= input.dependencies
	}
	if combined != 0 {
		return &node{pos: pos, typ: t, dependencies: combined, eval: eval}
	}
	v := eval(&c.foldingRow)
	if c.foldingRow.err != nil {
		panic(c.foldingRow.err)
	}
	return newConstant(pos, v)
}

func (c *compiler) compileField(pos *position, name string) *node {
	if name == "" || name == "$env" {
		c.raiseError(pos, `a field needs a name, as in field("Customer ID")`)
	}
	if !slices.Contains(c.usedFields, name) {
		c.usedFields = append(c.usedFields, name)
	}
	if c.isFilter {
		t, isDeclared := c.fieldTypes[name]
		if !isDeclared {
			t = Any
		}
		return c.compileRecordField(pos, name, t)
	}
	i := c.findSlotIndex(name)
	if i < 0 {
		names := make([]string, len(c.slots))
		for i, slot := range c.slots {
			names[i] = slot.Name
		}
		c.raiseError(pos, "%v", NewUnknownFieldError(name, names))
	}
	return &node{pos: pos, typ: c.slots[i].Type, dependencies: readsFields, fieldName: name, rootFieldName: name, slotNumber: i + 1, eval: func(r *Row) Value { return r.Values[i] }}
}

func (c *compiler) listRequiredFields() []string {
	return slices.DeleteFunc(c.usedFields, func(name string) bool { return slices.Contains(c.optionalFields, name) })
}

func (c *compiler) findSlotIndex(name string) int {
	return slices.IndexFunc(c.slots, func(s Slot) bool { return s.Name == name })
}

// requireStringLiteral returns the value of n, which must be a constant string. description names it in the error.
func (c *compiler) requireStringLiteral(n *node, description string) string {
	if !n.isConstant() || n.value.typ != String {
		c.raiseError(n.pos, "%s must be text in quotes", description)
	}
	return n.value.text
}

func (n *node) describeType() string {
	if n.fieldName != "" {
		return n.fieldName + " (" + n.typ.Describe() + ")"
	}
	return n.typ.Describe()
}
