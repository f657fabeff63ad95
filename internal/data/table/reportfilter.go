package table

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"slices"
	"strconv"
	"strings"
)

// outcomeColumns are the columns that a filter can also read by their names without reportPrefix.
var outcomeColumns = []string{StatusColumn, ResultColumn, ErrorColumn}

// MayHaveReportFields is a fast test that is false for most records without sluice_ fields, and for no other.
func MayHaveReportFields(record []byte) bool {
	for offset := 0; ; offset++ {
		index := bytes.IndexByte(record[offset:], '_')
		if index < 0 {
			return false
		}
		offset += index
		if start := offset + 1 - len(reportPrefix); start >= 0 && bytes.EqualFold(record[start:offset+1], []byte(reportPrefix)) {
			return true
		}
	}
}

// ListFilterFields returns the fields that AppendFilterRecord gives a record with these columns.
func ListFilterFields(columns []string) []string {
	if !slices.Contains(columns, StatusColumn) {
		return columns
	}
	fields := slices.Clone(columns)
	for _, column := range outcomeColumns {
		for _, name := range []string{column, column[len(reportPrefix):]} {
			if !slices.Contains(fields, name) {
				fields = append(fields, name)
			}
		}
	}
	return fields
}

// AppendFilterRecord appends a record as a filter reads it, the same in every format of a report: the result is
// one nested value, and status, result and error are also fields, unless the record has fields with those names.
func AppendFilterRecord(dst, record []byte) []byte {
	outcome, recordFields := map[string]any{}, map[string]bool{}
	dst = append(dst, '{')
	for m := range iterateMembers(record) {
		if slices.Contains(outcomeColumns, m.name) || strings.HasPrefix(m.name, ResultColumn+".") {
			setPath(outcome, m.name, m)
		}
		if !slices.Contains(outcomeColumns, m.name) {
			dst, recordFields[m.name] = append(appendKey(dst, m.name), m.json...), true
		}
	}
	_, isReport := outcome[StatusColumn]
	for _, column := range outcomeColumns {
		if _, isPresent := outcome[column]; !isReport && !isPresent {
			continue
		}
		value, _ := json.Marshal(outcome[column], lenientJSON, json.Deterministic(true), jsontext.PreserveRawStrings(true)) // maps of valid JSON always marshal
		dst = append(appendKey(dst, column), value...)
		if alias := column[len(reportPrefix):]; isReport && !recordFields[alias] {
			dst = append(appendKey(dst, alias), value...)
		}
	}
	return append(dst, '}')
}

// setPath reverses flattenObject for one leaf. A blank cell never replaces a value, because
// a table has columns for the result's fields even in the rows that lack them.
func setPath(object map[string]any, path string, leaf member) {
	key, rest, _ := strings.Cut(path, ".")
	if quoted, err := strconv.QuotedPrefix(path); err == nil && path[0] == '"' {
		key, _ = strconv.Unquote(quoted) // QuotedPrefix has validated it
		rest = strings.TrimPrefix(path[len(quoted):], ".")
	}
	child, isObject := object[key].(map[string]any)
	switch {
	case isObject && rest != "":
		setPath(child, rest, leaf)
	case object[key] != nil && leaf.cell.IsBlank() && (isObject || !isBlankJSON(object[key].(jsontext.Value))):
	case rest == "":
		object[key] = jsontext.Value(leaf.json)
	default:
		child = map[string]any{}
		object[key] = child
		setPath(child, rest, leaf)
	}
}

func isBlankJSON(value []byte) bool { return string(value) == `""` || string(value) == "null" }

// AppendInputFields appends a record without sluice_ fields.
func AppendInputFields(dst, record []byte) []byte {
	return appendFields(dst, record, func(name string) bool { return !IsReportColumn(name) })
}

func appendFields(dst, record []byte, isKept func(name string) bool) []byte {
	dst = append(dst, '{')
	for m := range iterateMembers(record) {
		if isKept(m.name) {
			dst = append(appendKey(dst, m.name), m.json...)
		}
	}
	return append(dst, '}')
}
