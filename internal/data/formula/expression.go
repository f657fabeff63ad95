package formula

import (
	"fmt"
	"slices"

	"github.com/expr-lang/expr/ast"
	"github.com/tidwall/gjson"
)

// An Expression computes a value from JSON fields that have no schema. Reading a missing field or member is an error
// unless ?? or has() guards it, so that a misspelled name does not evaluate to null. It is safe for concurrent use,
// with a Row for each goroutine.
type Expression struct {
	formula *Formula
	slots   []Slot
}

// CompileExpression compiles a formula whose result may have any type.
func CompileExpression(source string) (*Expression, error) {
	// A filter's compiler accepts any field name, so a first pass finds the slots.
	fieldScan := compiler{source: source, isFilter: true}
	if _, err := fieldScan.compileSource(Any); err != nil {
		return nil, err
	}
	tree, err := parseSource(source)
	if err != nil {
		return nil, err
	}
	required := requiredMembers{}
	ast.Walk(&tree, required)
	c := compiler{source: source, slots: fieldScan.slots, requiredMembers: required}
	root, err := c.compileSource(Any)
	if err != nil {
		return nil, err
	}
	return &Expression{&Formula{root, c.listRequiredFields()}, c.slots}, nil
}

// Fields returns the top-level fields that must exist.
func (e *Expression) Fields() []string { return e.formula.fields }

// GetCopiedField returns the field's name if the expression is only a reference to one top-level field.
func (e *Expression) GetCopiedField() (name string, ok bool) {
	if slot, ok := e.formula.GetCopiedSlot(); ok {
		return e.slots[slot].Name, true
	}
	return "", false
}

// Eval returns the value, which is valid until r is reset. getField returns a top-level field.
func (e *Expression) Eval(r *Row, getField func(name string) gjson.Result) (Value, error) {
	r.Values = r.Values[:0]
	for _, slot := range e.slots {
		field := getField(slot.Name)
		if !field.Exists() && slices.Contains(e.formula.fields, slot.Name) {
			return Value{}, fmt.Errorf("the field %s is missing; give it a default with ??, such as ?? nil", Quote(slot.Name))
		}
		r.Values = append(r.Values, FromResult(field))
	}
	return e.formula.Eval(r)
}

// requiredMembers holds the source offsets of the member accesses that fail when the member is missing.
type requiredMembers map[int]bool

// Visit is called for children first, so a guard can remove the accesses below it.
func (m requiredMembers) Visit(n *ast.Node) {
	switch n := (*n).(type) {
	case *ast.MemberNode:
		m[n.Location().From] = !n.Optional
	case *ast.BinaryNode:
		if n.Operator == "??" {
			m.makeOptional(n.Left)
		}
	case *ast.CallNode:
		if callee, ok := n.Callee.(*ast.IdentifierNode); ok && callee.Value == "has" {
			m.makeOptional(n)
		}
	}
}

func (m requiredMembers) makeOptional(tree ast.Node) {
	ast.Find(tree, func(n ast.Node) bool {
		if _, isMember := n.(*ast.MemberNode); isMember {
			delete(m, n.Location().From)
		}
		return false
	})
}

// selectMemberOperation returns the operation for the member access at pos.
func (m requiredMembers) selectMemberOperation(pos *position) operation {
	if m[pos.offset] {
		return getRequiredMember
	}
	return getMember
}

func getRequiredMember(r *Row, pos *position, parent, key, _ Value) Value {
	member := getMember(r, pos, parent, key, Value{})
	if !member.IsNull() {
		return member
	}
	index, isIndex := key.To(Integer)
	length := int64(parent.Len())
	if parent.typ == Object && gjson.Get(parent.text, gjson.Escape(key.String())).Exists() ||
		parent.typ == Array && isIndex && -length <= index.payload && index.payload < length {
		return member
	}
	return r.recordError(pos, fmt.Sprintf("%s has no member %s; give it a default with ??, such as ?? nil", Quote(parent.String()), Quote(key.String())))
}
