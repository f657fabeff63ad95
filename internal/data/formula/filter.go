package formula

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/tidwall/gjson"
)

// A recordFormula is evaluated directly on the JSON text of a record.
type recordFormula struct {
	root      *node
	slotCount int
}

var recordRowPool = sync.Pool{New: func() any { return &Row{isLenient: true} }}

// acquireRow returns a Row that reads record. The caller must pass it to releaseRow.
func (f *recordFormula) acquireRow(record []byte) *Row {
	r := recordRowPool.Get().(*Row)
	r.record, r.workBytes = BorrowString(record), 0
	r.Values = slices.Grow(r.Values[:0], f.slotCount)[:f.slotCount]
	r.isLoaded = slices.Grow(r.isLoaded[:0], f.slotCount)[:f.slotCount]
	return r
}

func releaseRow(r *Row) {
	clear(r.Values)
	clear(r.isLoaded)
	r.record, r.err = "", nil
	r.Reset()
	recordRowPool.Put(r)
}

// A Filter is a condition on JSON records. It is safe for concurrent use.
type Filter struct {
	recordFormula
	fields []string
	// baseWork is the fixed cost of the operators, independent of the record.
	baseWork int
}

// CompileFilter compiles a condition. types has the declared field types and may be nil; other fields have type Any.
func CompileFilter(source string, types map[string]Type) (*Filter, error) {
	c := compiler{source: source, isFilter: true, fieldTypes: types}
	root, err := c.compileSource(Boolean)
	if err != nil {
		return nil, err
	}
	return &Filter{recordFormula{root, len(c.slots)}, c.listRequiredFields(), 4 * len(source)}, nil
}

// MaxWork is the budget of Match.
const MaxWork = maxWorkBytes

// Match reports whether a JSON object satisfies the condition. An invalid operand, such as "n/a" in a sum, evaluates
// to null. Errors come only from size limits.
func (f *Filter) Match(record []byte, now time.Time) (bool, error) {
	matched, _, err := f.MatchWithin(record, now, MaxWork)
	return matched, err
}

// ErrOverBudget means that MatchWithin needs a larger budget to decide.
var ErrOverBudget = errors.New("the filter needs more work than its budget")

// MatchWithin is Match limited to budget bytes read. It also returns the work done.
func (f *Filter) MatchWithin(record []byte, now time.Time, budget int) (matched bool, work int, err error) {
	r := f.acquireRow(record)
	initialWork := MaxWork - budget
	r.Now, r.workBytes = now, initialWork

	matched, err = f.root.eval(r).IsTrue(), r.err
	if r.workBytes > MaxWork && initialWork > 0 {
		err = ErrOverBudget
	}
	work = f.baseWork + min(r.workBytes, MaxWork) - initialWork + len(r.scratch)
	releaseRow(r)
	return matched && err == nil, work, err
}

// Fields returns the top-level fields that the filter requires, in order of appearance. It omits those that has() or
// ?? make optional.
func (f *Filter) Fields() []string { return f.fields }

// CheckFields returns an error for the first of Fields that is not in knownNames.
func (f *Filter) CheckFields(knownNames []string) error {
	for _, name := range f.fields {
		if !slices.Contains(knownNames, name) {
			return NewUnknownFieldError(name, knownNames)
		}
	}
	return nil
}

// ReadsTime reports whether the filter calls now() or today(), so that an unchanged record may match later.
func (f *Filter) ReadsTime() bool { return f.root.dependencies&readsTime != 0 }

// compileRecordField compiles a read of a top-level field as type t. The value is cached for each record.
func (c *compiler) compileRecordField(pos *position, name string, t Type) *node {
	slot := Slot{name, t}
	i := slices.Index(c.slots, slot)
	if i < 0 {
		i, c.slots = len(c.slots), append(c.slots, slot)
	}
	if i >= maxFields {
		c.raiseError(pos, "the formula reads more than %d fields", maxFields)
	}
	path := gjson.Escape(name)
	return &node{pos: pos, typ: t, dependencies: readsFields, fieldName: name, rootFieldName: name, eval: func(r *Row) Value {
		if !r.isLoaded[i] && r.consumeWorkBudget(pos, len(r.record)) {
			if v, ok := FromResult(gjson.Get(r.record, path)).To(t); ok {
				r.Values[i] = v
			}
			r.isLoaded[i] = true
		}
		return r.Values[i]
	}}
}
