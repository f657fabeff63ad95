package formula

// A Slot is a named, typed input of a formula: a column, or a variable that the caller defines. A dotted name, such as
// file.name, is written the same way in a formula.
type Slot struct {
	Name string
	Type Type
}

// A position is a character offset in a formula's source.
type position struct {
	source string
	offset int
}

// A Formula is a compiled mapping or condition. It is safe for concurrent use, with a Row for each goroutine.
type Formula struct {
	root   *node
	fields []string
}

// CompileAs compiles source against slots. Of two slots with the same name, the first is used. resultType is a target
// field's type, Boolean for a condition, or Any.
func CompileAs(source string, slots []Slot, resultType Type) (*Formula, error) {
	c := compiler{source: source, slots: slots}
	root, err := c.compileSource(resultType)
	if err != nil {
		return nil, err
	}
	return &Formula{root, c.listRequiredFields()}, nil
}

// Check returns the errors in source that do not depend on the names and types of its fields.
func Check(source string) error {
	c := compiler{source: source, isFilter: true}
	if _, err := c.compileSource(Any); err != nil && !c.hasTypeError {
		return err
	}
	return nil
}

// Type returns the type of every result that is not null. Any means that it depends on the row.
func (f *Formula) Type() Type { return f.root.typ }

// Fields returns the slots that the formula reads, as Filter.Fields does.
func (f *Formula) Fields() []string { return f.fields }

// GetCopiedSlot returns the slot's index if the formula is only a reference to one slot.
func (f *Formula) GetCopiedSlot() (slot int, ok bool) {
	return f.root.slotNumber - 1, f.root.slotNumber > 0
}

// ReadsTime reports whether the formula calls now() or today().
func (f *Formula) ReadsTime() bool { return f.root.dependencies&readsTime != 0 }

// Eval returns the formula's value, which is valid until r is reset or its cells change.
func (f *Formula) Eval(r *Row) (Value, error) {
	v := f.root.eval(r)
	if err := r.err; err != nil {
		r.err = nil
		return Value{}, err
	}
	return v, nil
}
