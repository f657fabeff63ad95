package sqlwriter

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/tidwall/gjson"
)

// The server rounds and truncates the members of an array, range or composite literal as it does
// scalars. These binders therefore bind each member by its type. They leave syntax errors to the server.

// escapedTextPattern matches a quoted string or one character after a backslash.
const escapedTextPattern = `"(?:[^"\\]|\\.)*"|\\.`

var (
	arrayElementPattern = regexp.MustCompile(`(?s)(?:` + escapedTextPattern + `|[^"\\,{}])+`)
	fieldPattern        = regexp.MustCompile(`(?s)(?:` + escapedTextPattern + `|[^"\\,])*`)
	rangePattern        = regexp.MustCompile(`(?s)[\[(](?:` + escapedTextPattern + `|[^"\\\])])*[\])]`)
	memberEscaper       = strings.NewReplacer(`\`, `\\`, `"`, `\"`)
)

// A memberBinder validates one member of a literal, as it appears there, and returns its replacement.
type memberBinder func(member string) (string, error)

func newMemberBinder(t *postgresType) memberBinder {
	if t.isJSON() || t.oid == pgtype.ByteaOID { // a literal has these in the server's format, not in that of a record
		return func(member string) (string, error) { return member, nil }
	}
	bind, _ := t.selectBinder()
	isTemporal := slices.Contains([]uint32{pgtype.DateOID, pgtype.TimeOID, pgtype.TimetzOID, pgtype.TimestampOID, pgtype.TimestamptzOID}, t.oid)
	return func(member string) (string, error) {
		text := unquoteMember(member)
		if isTemporal {
			text = strings.TrimSpace(text)
		}
		parameter, err := bind(gjson.Result{Type: gjson.String, Str: text})
		if err != nil {
			return "", fmt.Errorf("has an element that %w", err)
		}
		if parameter == text {
			return member, nil
		}
		return string(appendArrayElement(nil, parameter)), nil
	}
}

func unquoteMember(member string) string {
	var text []byte
	isQuoted := false
	for i := 0; i < len(member); i++ {
		switch {
		case member[i] == '\\' && i+1 < len(member), isQuoted && strings.HasPrefix(member[i:], `""`):
			i++
			text = append(text, member[i])
		case member[i] == '"':
			isQuoted = !isQuoted
		default:
			text = append(text, member[i])
		}
	}
	return string(text)
}

// replaceMatches is ReplaceAllStringFunc for a function that can fail. It returns the first error.
func replaceMatches(pattern *regexp.Regexp, text string, replace func(match string) (string, error)) (_ string, firstErr error) {
	text = pattern.ReplaceAllStringFunc(text, func(match string) string {
		replacement, err := replace(match)
		firstErr = cmp.Or(firstErr, err)
		return replacement
	})
	return text, firstErr
}

// bindFields binds the comma-separated fields between the first and the last byte of literal. An empty field is NULL.
func bindFields(literal string, binders []memberBinder) (string, error) {
	lastIndex, fieldCount := len(literal)-1, 0
	fields, err := replaceMatches(fieldPattern, literal[1:lastIndex], func(field string) (string, error) {
		if fieldCount++; field == "" || fieldCount > len(binders) {
			return field, nil
		}
		return binders[fieldCount-1](field)
	})
	return literal[:1] + fields + literal[lastIndex:], err
}

func newCompositeBinder(fieldTypes []*postgresType) binder {
	binders := make([]memberBinder, len(fieldTypes))
	for i, fieldType := range fieldTypes {
		binders[i] = newMemberBinder(fieldType)
	}
	return func(value gjson.Result) (any, error) {
		literal := strings.TrimSpace(getText(value))
		if !strings.HasPrefix(literal, "(") || !strings.HasSuffix(literal, ")") {
			return literal, nil
		}
		return bindFields(literal, binders)
	}
}

// newRangeBinder binds a range or a multirange.
func newRangeBinder(boundType *postgresType) binder {
	bindBound := newMemberBinder(boundType)
	return func(value gjson.Result) (any, error) {
		return replaceMatches(rangePattern, getText(value), func(literal string) (string, error) {
			return bindFields(literal, []memberBinder{bindBound, bindBound})
		})
	}
}

// newArrayBinder accepts a JSON array, or text that is an array literal.
func newArrayBinder(elementType *postgresType) binder {
	element, bindElement := elementType.buildColumn("", false), newMemberBinder(elementType)
	element.isNotNull = false
	return func(value gjson.Result) (any, error) {
		if value.IsArray() {
			literal, err := appendArrayLiteral(nil, value, element)
			return string(literal), err
		}
		literal := getText(value)
		start := strings.IndexByte(literal, '{') // explicit bounds may precede it
		if start < 0 {
			return literal, nil
		}
		elements, err := replaceMatches(arrayElementPattern, literal[start:], func(match string) (string, error) {
			text := strings.TrimLeft(match, " \t\r\n")
			if !strings.Contains(text, `\`) || strings.HasPrefix(text, `"`) { // otherwise a trailing space may be escaped
				text = strings.TrimRight(text, " \t\r\n")
			}
			if text == "" || strings.EqualFold(text, "NULL") {
				return text, nil
			}
			return bindElement(text)
		})
		return literal[:start] + elements, err
	}
}

func appendArrayLiteral(literal []byte, array gjson.Result, element *column) (_ []byte, err error) {
	literal = append(literal, '{')
	for _, item := range iterateMembers(array.Raw) {
		if literal[len(literal)-1] != '{' {
			literal = append(literal, ',')
		}
		if item.IsArray() && (!element.isJSON || isMarked(item)) {
			if literal, err = appendArrayLiteral(literal, item, element); err != nil {
				return nil, err
			}
			continue
		}
		parameter, err := element.bindValue(item)
		if err != nil {
			return nil, fmt.Errorf("has an element that %w", err)
		}
		literal = appendArrayElement(literal, parameter)
	}
	return append(literal, '}'), nil
}

// appendArrayElement appends a string or nil to an array literal.
func appendArrayElement(literal []byte, parameter any) []byte {
	text, isText := parameter.(string)
	if !isText {
		return append(literal, "NULL"...)
	}
	return append(append(append(literal, '"'), memberEscaper.Replace(text)...), '"')
}
