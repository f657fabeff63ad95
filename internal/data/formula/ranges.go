package formula

import (
	"bytes"
	"slices"
	"strings"
	"time"
)

// A KeyRange contains the index keys, with any suffix, in the half-open interval [Low, High).
type KeyRange struct {
	Low, High []byte
}

// RangesAt returns sorted, disjoint ranges that contain the index key of field for every record that Match accepts at
// time now, and possibly for others. An empty result means that nothing matches. ok is false if the filter does not
// constrain field.
func (f *Filter) RangesAt(field string, now time.Time) (ranges []KeyRange, ok bool) {
	return f.root.planner.computeRanges(field, &Row{Now: now, isLenient: true})
}

// A rangePlanner returns the key ranges of field outside which a condition is never true. r supplies the current time.
type rangePlanner func(field string, r *Row) ([]KeyRange, bool)

func (p rangePlanner) computeRanges(field string, r *Row) ([]KeyRange, bool) {
	if p == nil {
		return nil, false
	}
	return p(field, r)
}

func planIntersection(a, b rangePlanner) rangePlanner {
	return func(field string, r *Row) ([]KeyRange, bool) {
		x, okX := a.computeRanges(field, r)
		y, okY := b.computeRanges(field, r)
		if okX && okY {
			return intersectRanges(x, y), true
		}
		return append(x, y...), okX || okY
	}
}

func planUnion(a, b rangePlanner) rangePlanner {
	return func(field string, r *Row) ([]KeyRange, bool) {
		if x, ok := a.computeRanges(field, r); ok {
			if y, ok := b.computeRanges(field, r); ok {
				return mergeRanges(append(x, y...)), true
			}
		}
		return nil, false
	}
}

// evalWithoutRecord returns the value of a node that does not depend on the record.
func (n *node) evalWithoutRecord(r *Row) (Value, bool) {
	if n.isConstant() {
		return n.value, true
	}
	if n.dependencies != readsTime || n.typ == Any {
		return Value{}, false
	}
	v := n.eval(r)
	return v, r.err == nil
}

// planField plans a predicate on the field n that is true if it holds for any of operands.
func planField(n *node, operands []*node, getRanges func(operand Value) ([]KeyRange, bool)) rangePlanner {
	if n.fieldName == "" {
		return nil
	}
	return func(field string, r *Row) (union []KeyRange, ok bool) {
		if field != n.fieldName {
			return nil, false
		}
		for _, operand := range operands {
			v, ok := operand.evalWithoutRecord(r)
			if !ok {
				return nil, false
			}
			operandRanges, ok := getRanges(v)
			if !ok {
				return nil, false
			}
			union = append(union, operandRanges...)
		}
		return mergeRanges(union), true
	}
}

var mirroredOperators = map[string]string{"==": "==", "<": ">", "<=": ">=", ">": "<", ">=": "<="}

func planComparison(a *node, op string, b *node) rangePlanner {
	if op == "!=" {
		return nil
	}
	if a.fieldName == "" {
		a, op, b = b, mirroredOperators[op], a
	}
	return planField(a, []*node{b}, func(v Value) ([]KeyRange, bool) { return getComparisonRanges(a.typ, op, v) })
}

func planList(a *node, items []*node) rangePlanner {
	return planField(a, items, func(v Value) ([]KeyRange, bool) { return getComparisonRanges(a.typ, "==", v) })
}

func planPrefix(a, prefix *node) rangePlanner {
	return planField(a, []*node{prefix}, func(v Value) ([]KeyRange, bool) {
		ranges := []KeyRange{newPrefixRange(appendTextPrefix(nil, v.text))}
		if strings.Trim(v.text, " +-.0123456789eE") == "" && !hasPrefixFold(v.text, "e") {
			ranges = append(ranges, newNumberRange()) // "150" has a numeric key
		}
		return ranges, v.typ == String && (a.typ == Any || a.typ == String)
	})
}

func newNumberRange() KeyRange { return KeyRange{[]byte{classNegative}, []byte{classPositive + 1}} }
func newTextRange() KeyRange   { return newPrefixRange([]byte{classText}) }

// newPrefixRange returns the range of all keys that start with prefix.
func newPrefixRange(prefix []byte) KeyRange {
	end := len(prefix)
	for prefix[end-1] == 0xFF { // terminates, because the class byte is never 0xFF
		end--
	}
	high := bytes.Clone(prefix[:end])
	high[end-1]++
	return KeyRange{prefix, high}
}

// getComparisonRanges returns the ranges for "field op v", where the field has type t.
func getComparisonRanges(t Type, op string, v Value) ([]KeyRange, bool) {
	switch v.typ {
	case Null: // a typed field also reads as null when it holds the wrong type
		return []KeyRange{newPrefixRange(AppendKey(nil, v))}, t == Any
	case Boolean:
		var ranges []KeyRange
		for _, text := range booleanTexts[v.payload] {
			ranges = append(ranges, newPrefixRange(appendTextKey(nil, text)))
		}
		return ranges, true
	case Number:
		_, _, digits := v.normalizeNumber(nil)
		return []KeyRange{selectSubrange(newNumberRange(), op, newPrefixRange(AppendKey(nil, v)), len(digits) < maxKeyDigits)}, true
	case String:
		return getTextRanges(op, v), true
	case Date, DateTime:
		return []KeyRange{getDateRange(t, op, v)}, true
	}
	return nil, false
}

// selectSubrange returns the part of domain that op selects, given the range of the operand's key. A strict comparison
// excludes that range only if isExact, which means that no other value has the key.
func selectSubrange(domain KeyRange, op string, operand KeyRange, isExact bool) KeyRange {
	switch {
	case op == "==":
		return operand
	case op == "<" && isExact:
		return KeyRange{domain.Low, operand.Low}
	case op == ">" && isExact:
		return KeyRange{operand.High, domain.High}
	case op[0] == '<':
		return KeyRange{domain.Low, operand.High}
	}
	return KeyRange{operand.Low, domain.High}
}

func getTextRanges(op string, v Value) []KeyRange {
	if op == "==" {
		ranges := []KeyRange{newPrefixRange(AppendKey(nil, v))}
		if b, ok := v.To(Boolean); ok {
			ranges = append(ranges, newPrefixRange(AppendKey(nil, b)))
		}
		return ranges
	}
	operand, isExact := appendTextPrefix(nil, v.text), len(v.text) <= maxKeyTextBytes
	if isExact {
		operand = appendTextKey(nil, v.text)
	}
	ranges := []KeyRange{selectSubrange(newTextRange(), op, newPrefixRange(operand), isExact)}
	if op[0] == '<' || v.text < ":" { // all numeric text sorts below a colon
		ranges = append(ranges, newNumberRange())
	}
	return ranges
}

// getDateRange covers full days, because the key of a datetime starts with its local date.
func getDateRange(t Type, op string, v Value) KeyRange {
	firstSeconds, lastSeconds := v.payload, v.payload
	switch {
	case t != Date: // the local date may differ from the UTC date by one day
		firstSeconds, lastSeconds = firstSeconds-secondsPerDay, lastSeconds+secondsPerDay
	case op == ">":
		firstSeconds += secondsPerDay
	case op == "<" && v.nanos == 0:
		lastSeconds--
	}
	getDayRange := func(second int64) KeyRange {
		date := Value{payload: max(minUnixSeconds, min(maxUnixSeconds, second)), typ: Date}
		return newPrefixRange(appendTextPrefix(nil, date.String()))
	}
	return selectSubrange(newTextRange(), op, KeyRange{getDayRange(firstSeconds).Low, getDayRange(lastSeconds).High}, false)
}

// mergeRanges sorts ranges, coalesces adjacent and overlapping ones, and drops empty ones.
func mergeRanges(ranges []KeyRange) []KeyRange {
	slices.SortFunc(ranges, func(a, b KeyRange) int { return bytes.Compare(a.Low, b.Low) })
	merged := ranges[:0]
	for _, r := range ranges {
		switch last := len(merged) - 1; {
		case bytes.Compare(r.Low, r.High) >= 0:
		case last < 0 || bytes.Compare(r.Low, merged[last].High) > 0:
			merged = append(merged, r)
		case bytes.Compare(r.High, merged[last].High) > 0:
			merged[last].High = r.High
		}
	}
	return merged
}

// intersectRanges returns the intersection of two results of mergeRanges.
func intersectRanges(a, b []KeyRange) (intersection []KeyRange) {
	for len(a) > 0 && len(b) > 0 {
		if bytes.Compare(a[0].High, b[0].High) > 0 {
			a, b = b, a
		}
		overlap := a[0]
		if bytes.Compare(b[0].Low, overlap.Low) > 0 {
			overlap.Low = b[0].Low
		}
		if a = a[1:]; bytes.Compare(overlap.Low, overlap.High) < 0 {
			intersection = append(intersection, overlap)
		}
	}
	return intersection
}
