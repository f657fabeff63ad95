package schema

import (
	"encoding/base64"
	"fmt"
	"net/mail"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"go.yaml.in/yaml/v4"

	"github.com/sluice/sluice/internal/data/formula"
)

// A bound rejects the values on one side of its limit.
type bound struct {
	limit         formula.Value
	rejectedOrder int // the result of formula.Compare for a rejected value
	isExclusive   bool
	problem       string
}

var boundKinds = map[string]bound{
	"minimum":          {rejectedOrder: -1, problem: "is below the minimum "},
	"maximum":          {rejectedOrder: 1, problem: "is above the maximum "},
	"exclusiveMinimum": {rejectedOrder: -1, isExclusive: true, problem: "is not above "},
	"exclusiveMaximum": {rejectedOrder: 1, isExclusive: true, problem: "is not below "},
}

var formatValidators = map[string]func(string) bool{
	"email": func(s string) bool {
		a, err := mail.ParseAddress(s)
		return err == nil && a.Address == s
	},
	"uri": func(s string) bool {
		u, err := url.Parse(s)
		return err == nil && u.IsAbs()
	},
	"uuid": regexp.MustCompile(`^[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}$`).MatchString,
	"binary": func(s string) bool {
		_, err := base64.StdEncoding.DecodeString(s)
		return err == nil
	},
}

// checkConstraints describes the first constraint that v violates, or returns "".
func (f *Field) checkConstraints(v formula.Value) (problem string) {
	if f.enum != nil && !f.enum.Has(v) {
		return "is not one of " + f.enumText
	}
	for i := range f.bounds {
		b := &f.bounds[i]
		if order, _ := formula.Compare(v, b.limit); order == b.rejectedOrder || order == 0 && b.isExclusive {
			return b.problem + b.limit.String()
		}
	}
	if f.minLength > 0 || f.maxLength >= 0 {
		if length := v.Len(); length < f.minLength {
			return fmt.Sprintf("has length %d, below minLength %d", length, f.minLength)
		} else if f.maxLength >= 0 && length > f.maxLength {
			return fmt.Sprintf("has length %d, above maxLength %d", length, f.maxLength)
		}
	}
	if f.pattern != nil && !f.pattern.MatchString(v.String()) {
		return "does not match the pattern " + f.patternText
	}
	if f.matchesFormat != nil && !f.matchesFormat(v.String()) {
		return "is not in the format " + f.Format
	}
	return ""
}

func (d *decoder) decodeConstraints(f *Field, n *yaml.Node) {
	// Bounds and enum values are parsed as values of the field, without its constraints.
	unconstrained := *f
	unconstrained.Scale, unconstrained.missingValues, unconstrained.hasCustomMissingValues, unconstrained.hasConstraints = -1, nil, true, false
	if unconstrained.Type == Integer {
		unconstrained.Type = Number
	}
	for key, value := range d.iteratePairs(n, "constraints") {
		switch name := key.Value; name {
		case "required":
			f.Required = d.decodeBool(value, name)
			continue
		case "unique":
			if d.decodeBool(value, name) {
				d.recordErrorf(key, "unique is not enforced by a schema; remove it, and give the queue --unique %s", f.Name)
			}
			continue
		case "enum":
			d.requireFieldType(f, key, String, Integer, Number, Boolean, Date, Time, DateTime, Any)
			f.enum, f.enumText = new(formula.Set), formula.FormatNames(d.decodeStrings(value, name))
			if len(value.Content) == 0 {
				d.recordErrorf(value, "enum needs at least one value")
			}
			for _, item := range value.Content {
				f.enum.Add(d.decodeFieldValue(&unconstrained, item, name))
			}
		case "pattern":
			d.requireFieldType(f, key, String)
			f.patternText = d.decodeString(value, name)
			_, err := regexp.Compile(f.patternText) // compiled separately, so that it cannot close the group below
			if err == nil {
				f.pattern, err = regexp.Compile(`^(?:` + f.patternText + `)$`)
			}
			d.recordError(value, err)
		case "minLength":
			d.requireFieldType(f, key, String, Array, Object)
			f.minLength = d.decodeInt(value, name, 0, maxPosition)
		case "maxLength":
			d.requireFieldType(f, key, String, Array, Object)
			f.maxLength = d.decodeInt(value, name, 0, maxPosition)
		case "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum":
			d.requireFieldType(f, key, Integer, Number, Date, Time, DateTime)
			b := boundKinds[name]
			b.limit = d.decodeFieldValue(&unconstrained, value, name)
			f.bounds = append(f.bounds, b)
		default:
			d.rejectUnknownKey(key, "required, enum, pattern, minLength, maxLength, minimum, maximum, exclusiveMinimum, exclusiveMaximum")
		}
		f.hasConstraints = true
	}
	// Error messages must not depend on the order of keys, because Schema.JSON sorts them.
	slices.SortFunc(f.bounds, func(a, b bound) int { return strings.Compare(a.problem, b.problem) })
}

func (d *decoder) decodeFieldValue(f *Field, n *yaml.Node, key string) formula.Value {
	d.decodeString(n, key)
	result := gjson.ParseBytes(appendNodeJSON(nil, n))
	v, err := f.parseJSON(&result)
	if err != nil {
		d.recordErrorf(n, "in %s, %v", key, err)
	} else if v.IsNull() {
		d.recordErrorf(n, "%s of %s has an empty value", key, f.Name)
	}
	return v
}
