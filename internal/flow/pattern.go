package flow

import (
	"errors"
	"fmt"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

// A Pattern is a case-insensitive SQL LIKE pattern: case-folded runes and the two wildcards.
type Pattern []rune

const (
	anyText      rune = -1 - iota // %
	anyCharacter                  // _
)

const maxPatternBytes = 512

// ParsePattern parses a LIKE pattern. It rejects unescaped glob wildcards.
func ParsePattern(text string) (Pattern, error) {
	switch {
	case text == "":
		return nil, errors.New(`missing pattern; expected one such as "claims%.csv"`)
	case len(text) > maxPatternBytes:
		return nil, fmt.Errorf("the pattern is longer than the limit of %d bytes", maxPatternBytes)
	}
	var p Pattern
	isEscaped := false
	for _, r := range norm.NFC.String(text) {
		switch {
		case r == '/':
			return nil, fmt.Errorf("the pattern %q has a /, but is matched against the base name only; remove the directory", text)
		case isEscaped:
			p, isEscaped = append(p, foldCase(r)), false
		case r == '\\':
			isEscaped = true
		case r == '*' || r == '?':
			return nil, fmt.Errorf(`the pattern %q is SQL LIKE, where %% is any text and _ any character; write %q, or \%c for the literal character`,
				text, strings.NewReplacer("*", "%", "?", "_").Replace(text), r)
		case r == '%':
			p = append(p, anyText)
		case r == '_':
			p = append(p, anyCharacter)
		default:
			p = append(p, foldCase(r))
		}
	}
	if isEscaped {
		return nil, fmt.Errorf(`the pattern %q ends in a \ that escapes nothing`, text)
	}
	return p, nil
}

func foldCase(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) }

// newLiteralPattern returns the pattern that matches only name. It normalizes
// name to NFC, because macOS can store file names decomposed.
func newLiteralPattern(name string) Pattern {
	return Pattern(strings.Map(foldCase, norm.NFC.String(name)))
}

// Match reports whether the whole of name matches the pattern.
func (p Pattern) Match(name string) bool { return p.covers(newLiteralPattern(name)) }

// covers reports whether p matches every name that q matches. It can give false negatives if q has wildcards.
func (p Pattern) covers(q Pattern) bool {
	i, j := 0, 0
	backtrackP, backtrackQ := -1, 0 // the backtracking point: p's index after the last %, and the matching index in q
	for j < len(q) {
		switch {
		case i < len(p) && p[i] == anyText:
			i++
			backtrackP, backtrackQ = i, j
		case i < len(p) && (p[i] == q[j] || p[i] == anyCharacter && q[j] != anyText):
			i, j = i+1, j+1
		case backtrackP < 0:
			return false
		default:
			backtrackQ++
			i, j = backtrackP, backtrackQ
		}
	}
	for i < len(p) && p[i] == anyText {
		i++
	}
	return i == len(p)
}
