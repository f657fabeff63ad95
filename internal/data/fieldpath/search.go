package fieldpath

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// Limits on the names that Search.ListKnown returns, which go into error messages.
const (
	maxKnownNames     = 50
	maxKnownNameBytes = 256
)

// A Search determines which of a list of field names occur in none of the records added to it.
type Search struct {
	missingNames []string
	// isExact selects the formula rule: a name is one top-level key, compared byte for byte.
	isExact    bool
	knownNames map[string]bool
	keys       []string // of the current record; reused
}

// NewSearch matches names as placeholders do, with Find.
func NewSearch(names []string) *Search {
	return &Search{missingNames: slices.Clone(names), knownNames: map[string]bool{}}
}

// NewExactSearch matches names as formulas and indexes do: as exact top-level keys.
func NewExactSearch(names []string) *Search {
	s := NewSearch(names)
	s.isExact = true
	return s
}

// AddNames marks top-level names as present, such as those that a schema or a header declares.
func (s *Search) AddNames(names []string) {
	s.addKnownNames(names)
	s.missingNames = slices.DeleteFunc(s.missingNames, func(name string) bool {
		if s.isExact {
			return slices.Contains(names, name)
		}
		_, err := Match(names, name)
		return !errors.Is(err, ErrMissing)
	})
}

// AddRecord marks the fields of a valid JSON object as present.
func (s *Search) AddRecord(record []byte) {
	if len(s.missingNames) == 0 {
		return
	}
	s.keys = s.keys[:0]
	for key := range gjson.ParseBytes(record).ForEach {
		s.keys = append(s.keys, key.Str)
	}
	if s.isExact {
		s.AddNames(s.keys)
		return
	}
	s.addKnownNames(s.keys)
	s.missingNames = slices.DeleteFunc(s.missingNames, func(name string) bool {
		_, err := Find(record, name)
		return !errors.Is(err, ErrMissing)
	})
}

func (s *Search) addKnownNames(names []string) {
	for _, name := range names {
		if len(s.knownNames) < maxKnownNames && len(name) <= maxKnownNameBytes && !s.knownNames[name] {
			s.knownNames[strings.Clone(name)] = true // name is a substring of its record, and would retain it
		}
	}
}

// ListMissing returns the names that have not been found, in their original order.
func (s *Search) ListMissing() []string { return s.missingNames }

// ListKnown returns, sorted, up to 50 of the top-level names that have been seen.
func (s *Search) ListKnown() []string { return slices.Sorted(maps.Keys(s.knownNames)) }
