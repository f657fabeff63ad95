package schema

import (
	"encoding/json/jsontext"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/data/formula"
)

// Parse parses and validates a text cell, in the declared format or in any unambiguous one. The value may share the
// cell's memory.
func (f *Field) Parse(cell []byte) (formula.Value, error) {
	text := formula.BorrowString(cell)
	if text == "" || !f.isUnconstrained() {
		return f.parseText(text, false)
	}
	// Fast path: most cells are in canonical form, and need no trimming or second parse.
	switch f.Type {
	case String:
		return formula.Text(text), nil
	case Integer, Number:
		if v, ok := formula.ParsePlainNumber(text); ok && (v.HasScale(0) || f.Type == Number && !f.isPointAmbiguous()) {
			return v, nil
		}
	}
	return f.parseText(text, false)
}

// AppendJSON parses a text cell as Parse does, and appends its canonical JSON value.
func (f *Field) AppendJSON(dst, cell []byte) ([]byte, error) {
	v, err := f.Parse(cell)
	if err != nil {
		return dst, err
	}
	return v.AppendJSON(dst), nil
}

// ParseJSON is Parse for a JSON value, with the rules of Conform. Empty input is null.
func (f *Field) ParseJSON(value []byte) (formula.Value, error) {
	result := gjson.Parse(formula.BorrowString(value))
	return f.parseJSON(&result)
}

// Coerce converts a formula's result to the field's type and scale, and validates it. It never rounds.
func (f *Field) Coerce(v formula.Value) (formula.Value, error) {
	if v.Type() == f.Type && !f.hasConstraints && !f.hasCustomMissingValues && !v.IsBlank() && (f.Scale < 0 || v.HasScale(f.Scale)) {
		return v, nil
	}
	coerced, problem := f.convertType(v)
	if problem == "" {
		coerced, problem = f.rescaleAndValidate(coerced)
	}
	if problem != "" {
		return formula.Value{}, f.newError(v.String(), problem)
	}
	return coerced, nil
}

// AppendText appends a value from Parse or Coerce in the field's declared format.
func (f *Field) AppendText(dst []byte, v formula.Value) []byte {
	switch t := v.Type(); {
	case t == formula.Null:
		if len(f.missingValues) > 0 {
			return append(dst, f.missingValues[0]...)
		}
	case t == Number && (f.decimalChar != 0 || f.groupChar != 0):
		return f.appendNumber(dst, v)
	case t == Boolean && v.IsTrue() && f.trueValues != nil:
		return append(dst, f.trueValues[0]...)
	case t == Boolean && !v.IsTrue() && f.falseValues != nil:
		return append(dst, f.falseValues[0]...)
	case t == f.Type && f.layout != nil:
		return f.layout.Append(dst, v)
	}
	return v.AppendText(dst)
}

// AppendCell is the inverse of AppendJSON: it appends a JSON value as text in the declared format.
func (f *Field) AppendCell(dst, value []byte) ([]byte, error) {
	v, err := f.ParseJSON(value)
	if err != nil {
		return dst, err
	}
	return f.AppendText(dst, v), nil
}

func (f *Field) parseJSON(result *gjson.Result) (formula.Value, error) {
	switch {
	case result.Type == gjson.String:
		return f.parseText(result.Str, true)
	case result.Type == gjson.Number && f.Type != Number && f.Type != Integer && f.Type != Any:
		return f.parseText(result.Raw, true) // a postcode, 20240131, or 1 for true
	}
	return f.Coerce(formula.FromResult(*result))
}

// parseText tries the canonical format before the declared one if isFromJSON, because the text may be the result of an
// earlier conversion.
func (f *Field) parseText(text string, isFromJSON bool) (formula.Value, error) {
	var v formula.Value
	var problem string
	if !f.isMissing(text) {
		v, problem = f.parseByType(text, isFromJSON)
	}
	if problem == "" && (v.IsNull() || !f.isUnconstrained()) {
		v, problem = f.rescaleAndValidate(v)
	}
	if problem != "" {
		return formula.Value{}, f.newError(text, problem)
	}
	return v, nil
}

// AcceptsText reports whether Parse, Coerce and AppendText leave all non-empty text unchanged.
func (f *Field) AcceptsText() bool { return f.Type == String && f.isUnconstrained() }

// isUnconstrained reports whether every non-blank value of the field's type is valid without conversion.
func (f *Field) isUnconstrained() bool {
	return !f.hasConstraints && !f.hasCustomMissingValues && f.Scale < 0
}

func (f *Field) isMissing(text string) bool {
	if !f.hasCustomMissingValues {
		return text == ""
	}
	return slices.Contains(f.missingValues, text)
}

// parseByType converts text to the field's type. problem is empty on success.
func (f *Field) parseByType(text string, isFromJSON bool) (_ formula.Value, problem string) {
	if f.Type == String || f.Type == Any {
		return formula.Text(text), ""
	}
	if text = strings.TrimSpace(text); text == "" || f.isMissing(text) {
		return formula.Value{}, ""
	}
	switch f.Type {
	case Integer, Number:
		return f.parseNumber(text)
	case Boolean:
		return f.parseBoolean(text)
	case Date, Time, DateTime:
		v, problem := f.parseTemporal(text, isFromJSON)
		if problem != "" && strings.ContainsAny(text, noBreakSpaces) {
			return f.parseTemporal(noBreakSpaceReplacer.Replace(text), isFromJSON)
		}
		return v, problem
	}
	if compact := jsontext.Value(text); compact.Compact() == nil {
		if v := formula.FromJSON(string(compact)); v.Type() == f.Type {
			return v, ""
		}
	}
	return formula.Value{}, "is not " + f.Type.Describe() + " in JSON"
}

var (
	defaultTrueValues  = []string{"true", "1", "yes", "y", "t"}
	defaultFalseValues = []string{"false", "0", "no", "n", "f"}
)

func (f *Field) parseBoolean(text string) (_ formula.Value, problem string) {
	if isTrue := slices.Contains(f.trueValues, text); isTrue || slices.Contains(f.falseValues, text) {
		return formula.Bool(isTrue), ""
	}
	// With declared values, only the words true and false remain safe: if 1 and 2 are declared, 0 may mean "unknown".
	trueWords, falseWords := defaultTrueValues, defaultFalseValues
	if f.trueValues != nil {
		trueWords = trueWords[:1]
	}
	if f.falseValues != nil {
		falseWords = falseWords[:1]
	}
	equalsText := func(word string) bool { return strings.EqualFold(word, text) }
	for _, words := range [...][2][]string{{f.trueValues, f.falseValues}, {trueWords, falseWords}} {
		if isTrue := slices.ContainsFunc(words[0], equalsText); isTrue != slices.ContainsFunc(words[1], equalsText) {
			return formula.Bool(isTrue), ""
		}
	}
	return formula.Value{}, "is not a boolean; if it is one, list it in trueValues or falseValues"
}

func (f *Field) convertType(v formula.Value) (_ formula.Value, problem string) {
	if v.Type() == String && f.isMissing(v.String()) {
		return formula.Value{}, ""
	}
	v, ok := v.To(f.Type)
	if !ok {
		return v, "is not " + f.Type.Describe()
	}
	return v, ""
}

// rescaleAndValidate applies the field's scale, missing values and constraints to a value of its type.
func (f *Field) rescaleAndValidate(v formula.Value) (_ formula.Value, problem string) {
	if f.Scale >= 0 && !v.IsNull() {
		var ok bool
		if v, ok = v.Rescale(f.Scale); !ok {
			return v, fmt.Sprintf("does not fit scale %d; round it, or raise the scale", f.Scale)
		}
	}
	if f.hasCustomMissingValues && v.Type() != String && f.equalsMissingValue(v) {
		v = formula.Value{}
	}
	switch {
	case v.IsNull() && f.Required:
		return v, "is required, but has no value"
	case v.IsNull() || !f.hasConstraints:
		return v, ""
	}
	return v, f.checkConstraints(v)
}

// equalsMissingValue detects a sentinel such as -999 or 1900-01-01 by its canonical text. Without it, Conform would
// not be idempotent: the sentinel would become null only in a second conversion.
func (f *Field) equalsMissingValue(v formula.Value) bool {
	var buf [48]byte
	return f.isMissing(formula.BorrowString(v.AppendText(buf[:0])))
}
