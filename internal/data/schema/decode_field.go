package schema

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/sluice/sluice/internal/data/formula"
)

func (d *decoder) decodeField(n *yaml.Node, f Field) Field {
	name := findValue(n, "name")
	if name == nil || strings.TrimSpace(d.decodeString(name, "name")) == "" {
		d.recordErrorf(n, "a field needs a name, as in {name: id, type: integer}")
		return f
	}
	f.Name = name.Value
	if typ := findValue(n, "type"); typ != nil {
		names := make([]string, len(fieldTypes))
		for i, t := range fieldTypes {
			names[i] = t.String()
		}
		f.Type = fieldTypes[max(0, slices.Index(names, d.decodeChoice(typ, "type", names...)))]
	}
	for key, value := range d.iteratePairs(n, "a field") {
		d.decodeFieldSetting(&f, key, value)
	}
	if f.groupChar != 0 && f.groupChar == f.decimalChar {
		d.recordErrorf(n, "groupChar and decimalChar of %s are the same", f.Name)
	}
	for _, text := range f.trueValues {
		if slices.Contains(f.falseValues, text) {
			d.recordErrorf(n, "%s is in both trueValues and falseValues of %s", formula.Quote(text), f.Name)
		}
	}
	if constraints := findValue(n, "constraints"); constraints != nil {
		d.decodeConstraints(&f, constraints)
	}
	return f
}

func (d *decoder) decodeFieldSetting(f *Field, key, value *yaml.Node) {
	switch name := key.Value; name {
	case "type", "constraints":
	case "format":
		d.decodeFieldFormat(f, value)
	case "missingValues":
		f.missingValues, f.hasCustomMissingValues = d.decodeStrings(value, name), true
	case "trueValues":
		d.requireFieldType(f, key, Boolean)
		f.trueValues = d.decodeStrings(value, name)
	case "falseValues":
		d.requireFieldType(f, key, Boolean)
		f.falseValues = d.decodeStrings(value, name)
	case "decimalChar":
		d.requireFieldType(f, key, Number, Integer)
		f.decimalChar = d.decodeSeparator(value, name, ".,", `"." or ","`)
	case "groupChar":
		d.requireFieldType(f, key, Number, Integer)
		f.groupChar = d.decodeSeparator(value, name, groupChars, "a comma, a point, a space or an apostrophe")
	case "bareNumber":
		if f.allowsUnit = !d.decodeBool(value, name); f.allowsUnit {
			d.requireFieldType(f, key, Number, Integer)
		}
	case "scale":
		d.requireFieldType(f, key, Number)
		f.Scale = d.decodeInt(value, name, 0, maxScale)
	case "width":
		f.Width = d.decodeInt(value, name, 1, maxPosition)
	case "start":
		f.Start = d.decodeInt(value, "start, which counts from 1,", 1, maxPosition)
	case "required", "unique", "enum", "pattern", "minLength", "maxLength", "minimum", "maximum":
		d.recordErrorf(key, "%s belongs under constraints, as in constraints: {%s: …}", name, name)
	default:
		if !slices.Contains(descriptiveKeys, name) {
			d.rejectUnknownKey(key, "name, type, format, constraints, missingValues, trueValues, falseValues, decimalChar, groupChar, bareNumber, scale, width, start")
		}
	}
}

func (d *decoder) decodeFieldFormat(f *Field, n *yaml.Node) {
	format := d.decodeString(n, "format")
	switch {
	case format == "default":
	case f.Type == Date || f.Type == Time || f.Type == DateTime:
		if format == "any" {
			return
		}
		var err error
		f.Format = strings.TrimPrefix(format, "fmt:") // the prefix of early Table Schemas
		if f.layout, err = formula.ParseLayout(f.Format); err == nil {
			err = f.layout.CheckType(f.Type)
		}
		d.recordError(n, err)
	case f.Type == String:
		f.Format = d.decodeChoice(n, "format", "email", "uri", "uuid", "binary")
		f.matchesFormat, f.hasConstraints = formatValidators[f.Format], true
	default:
		d.recordErrorf(n, "format does not apply to %s, whose type is %s", f.Name, f.Type)
	}
}
