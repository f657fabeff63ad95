// Package schema converts and validates records against a Frictionless Table Schema. docs/schemas.md lists the
// supported keys.
package schema

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/sluice/sluice/internal/data/formula"
)

// Type is a field's type.
type Type = formula.Type

// The types that a field can have.
const (
	Any      = formula.Any
	String   = formula.String
	Integer  = formula.Integer
	Number   = formula.Number
	Boolean  = formula.Boolean
	Date     = formula.Date
	Time     = formula.Time
	DateTime = formula.DateTime
	Object   = formula.Object
	Array    = formula.Array
)

// A Schema describes a file or a queue's records. It is created by Parse or UnmarshalYAML, must not be modified
// afterwards, and is safe for concurrent use.
type Schema struct {
	Fields []Field

	Format               string // csv, tsv, xlsx, jsonl, json or fixed; empty if unspecified
	Delimiter            string // one character, or empty
	Encoding             string
	Sheet                string
	HeaderRow            int // from 1; 0 if unspecified
	NoHeader             bool
	SkipRows, FooterRows int    // lines to ignore above and below the table
	Quote                string // none, double, or empty if unspecified
	Escape               string // backslash, or empty
	KeepAllRows          bool   // totals, notes, units and repeated headers are records
	CountBytes           bool   // Width and Start count bytes, not characters

	// Warnings are non-fatal messages about the schema's text.
	Warnings []string

	source                         *yaml.Node
	indexByName, indexByFoldedName map[string]int // an index of -1 marks fields that differ only in case
	missingValues                  []string       // the default for every field
}

// A Field is one column or key.
type Field struct {
	Name     string
	Type     Type
	Format   string // as in the schema's text; empty for the default
	Scale    int    // decimal places, or -1 to keep those of each value
	Required bool

	// Width and Start locate the field in a fixed-width line, where both are always set and Start counts from 1. In other
	// formats they are 0.
	Width, Start int

	missingValues           []string
	hasCustomMissingValues  bool
	trueValues, falseValues []string
	decimalChar, groupChar  rune // 0 if not declared
	allowsUnit              bool // bareNumber: false
	layout                  *formula.Layout

	hasConstraints       bool // at least one of the following is set
	enum                 *formula.Set
	enumText             string
	pattern              *regexp.Regexp
	patternText          string
	matchesFormat        func(string) bool
	bounds               []bound
	minLength, maxLength int // maxLength is -1 if not set
}

// A FieldError describes a value that is invalid for its field. The caller adds the file, line or row.
type FieldError struct {
	Field   string
	Value   string // empty if the value is missing
	Problem string // the rest of the sentence, such as "is not a number"
}

func (e *FieldError) Error() string {
	if e.Value == "" {
		return e.Field + " " + e.Problem
	}
	return e.Field + " " + formula.Quote(e.Value) + " " + e.Problem
}

// newError copies value, which may reference a buffer that the caller reuses.
func (f *Field) newError(value, problem string) error {
	return &FieldError{Field: f.Name, Value: strings.Clone(value), Problem: problem}
}

// Types returns each field's type, for formula.CompileFilter. A nil schema gives nil.
func (s *Schema) Types() map[string]Type {
	if s == nil {
		return nil
	}
	types := make(map[string]Type, len(s.Fields))
	for i := range s.Fields {
		types[s.Fields[i].Name] = s.Fields[i].Type
	}
	return types
}

// Slots returns the fields in order, for formula.CompileAs.
func (s *Schema) Slots() []formula.Slot {
	slots := make([]formula.Slot, len(s.Fields))
	for i := range s.Fields {
		slots[i] = formula.Slot{Name: s.Fields[i].Name, Type: s.Fields[i].Type}
	}
	return slots
}

// Names returns the fields' names in order.
func (s *Schema) Names() []string {
	names := make([]string, len(s.Fields))
	for i := range s.Fields {
		names[i] = s.Fields[i].Name
	}
	return names
}

// Bind returns the field of each column, or nil for a column that is not in the schema. A field without an exact match
// binds to the column that differs only in case or surrounding spaces. It is an error if a required field has no
// column.
func (s *Schema) Bind(columns []string) ([]*Field, error) {
	fields := make([]*Field, len(columns))
	bindings := make([]binding, len(s.Fields))
	if err := s.bindNames(columns, fields, bindings); err != nil {
		return nil, err
	}
	if f := s.findUnboundRequiredField(bindings); f != nil {
		return nil, f.newError("", fmt.Sprintf("is required, but no column has that name (there are %s)", formula.FormatNames(columns)))
	}
	return fields, nil
}

// CountNamedFields returns the number of fields that occur in columns, ignoring case and surrounding spaces.
func (s *Schema) CountNamedFields(columns []string) int {
	matchedNames := map[string]bool{}
	for _, column := range columns {
		if _, isField := s.indexByFoldedName[foldName(column)]; isField {
			matchedNames[foldName(column)] = true
		}
	}
	return len(matchedNames)
}

// IsMissingValue reports whether text is listed in the missingValues of f or, if f is nil, of the schema. s may be nil.
func (s *Schema) IsMissingValue(f *Field, text string) bool {
	if f != nil {
		return slices.Contains(f.missingValues, text)
	}
	return s != nil && slices.Contains(s.missingValues, text)
}

type binding uint8

const (
	unbound binding = iota
	boundExactly
	boundCaseInsensitively
)

func (s *Schema) bindNames(names []string, fields []*Field, bindings []binding) error {
	matchCount := 0
	for i, name := range names {
		index, ok := i, i < len(s.Fields) && s.Fields[i].Name == name
		if !ok {
			index, ok = s.indexByName[name]
		}
		if !ok {
			continue
		}
		if bindings[index] != unbound {
			return s.Fields[index].newError("", "is given twice")
		}
		fields[i], bindings[index] = &s.Fields[index], boundExactly
		matchCount++
	}
	if matchCount == len(s.Fields) {
		return nil
	}
	for i, name := range names {
		if fields[i] != nil {
			continue
		}
		index, ok := s.indexByFoldedName[foldName(name)]
		if !ok || index < 0 || bindings[index] == boundExactly {
			continue
		}
		if bindings[index] == boundCaseInsensitively {
			return s.Fields[index].newError("", "is given twice, in different spellings; rename "+formula.Quote(name))
		}
		fields[i], bindings[index] = &s.Fields[index], boundCaseInsensitively
	}
	return nil
}

// findUnboundRequiredField returns the first required field without a binding, or nil.
func (s *Schema) findUnboundRequiredField(bindings []binding) *Field {
	for i := range s.Fields {
		if s.Fields[i].Required && bindings[i] == unbound {
			return &s.Fields[i]
		}
	}
	return nil
}

func foldName(name string) string { return strings.ToLower(strings.TrimSpace(name)) }
