// Package fieldpath resolves a placeholder's name to a field of a record.
//
// A name matches exactly, or else ignoring case and spaces. If no field has the full name, it is a dotted path into
// objects and arrays, as in address.city and tags.0.
package fieldpath

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/tidwall/gjson"
)

// ErrMissing means that no field matches a name.
var ErrMissing = errors.New("no such field")

// Match returns the index in names of the match for name. It returns ErrMissing if there is none, and another error if
// several match and none does exactly.
func Match(names []string, name string) (int, error) {
	if index := slices.Index(names, name); index >= 0 {
		return index, nil
	}
	index, normalized := -1, removeSpaces(name)
	for i, candidate := range names {
		if !strings.EqualFold(removeSpaces(candidate), normalized) {
			continue
		}
		if index >= 0 {
			return 0, fmt.Errorf("%q could mean %q or %q; use the exact name", name, names[index], candidate)
		}
		index = i
	}
	if index < 0 {
		return 0, ErrMissing
	}
	return index, nil
}

func removeSpaces(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) {
			return -1
		}
		return r
	}, name)
}

// MatchPath matches the longest prefix of path that ends before a dot or at the end. rest is the remainder, from that dot.
func MatchPath(names []string, path string) (index int, rest string, err error) {
	for end := len(path); end > 0; end = strings.LastIndexByte(path[:end], '.') {
		if index, err = Match(names, path[:end]); !errors.Is(err, ErrMissing) {
			return index, path[end:], err
		}
	}
	return 0, "", ErrMissing
}

// Find returns the value at path in a valid JSON record. Its errors are those of Match.
func Find(record []byte, path string) (gjson.Result, error) {
	for value := gjson.ParseBytes(record); value.Type == gjson.JSON; {
		var names []string
		var values []gjson.Result
		value.ForEach(func(key, member gjson.Result) bool {
			if key.Type != gjson.String {
				key.Str = strconv.Itoa(len(names))
			}
			names, values = append(names, key.Str), append(values, member)
			return key.Str != path
		})
		index, rest, err := MatchPath(names, path)
		if err != nil {
			return gjson.Result{}, err
		}
		if value = values[index]; rest == "" {
			return value, nil
		}
		path = rest[1:]
	}
	return gjson.Result{}, ErrMissing
}
