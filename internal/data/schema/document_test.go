package schema

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"
)

func TestParseAcceptsCommonEncodings(t *testing.T) {
	const expected = `{"delimiter":";","fields":[{"name":"😀","type":"integer"}]}`
	var utf16 []byte
	for _, unit := range "\ufeffdelimiter: ;\nfields: [{name: \"\\U0001F600\", type: integer}]" {
		utf16 = append(utf16, byte(unit), byte(unit>>8))
	}
	for _, text := range []string{
		"\ufeff# note\r\n---\r\nfields:\r\n  - type: integer\r\n    name: 😀\r\ndelimiter: ';'\r\n",
		"\ufeff{\r\n\t\"fields\": [{\"name\": \"\\ud83d\\ude00\", \"type\": \"integer\"}],\r\n\t\"delimiter\": \";\"}",
		`{"resources":[{"path":"a.csv","dialect":{"delimiter":";","header":true},"schema":{"fields":[{"name":"😀","type":"integer"}]}}]}`,
		string(utf16),
	} {
		if s := mustParse(t, text); string(s.JSON()) != expected || s.Delimiter != ";" || s.Fields[0].Type != Integer {
			t.Errorf("%q: got %s", text, s.JSON())
		}
	}
}

func TestWorldCities(t *testing.T) {
	text, err := os.ReadFile("../../../../shared/corpus/world-cities/datapackage.json")
	if err != nil {
		t.Skip("the public test files are not in ../shared/corpus")
	}
	if s := mustParse(t, string(text)); len(s.Fields) != 4 || s.Types()["geonameid"] != Integer || s.Format != "csv" || len(s.Warnings) != 1 {
		t.Errorf("got %s with warnings %q", s.JSON(), s.Warnings)
	}
}

func TestFixedWidth(t *testing.T) {
	s := mustParse(t, "width_unit: bytes\nfields: [{name: a, width: 4}, {name: b, width: 2, start: 9}, {name: c, width: 1}]")
	if s.Format != "fixed" || !s.CountBytes || s.Fields[0].Start != 1 || s.Fields[1].Start != 9 || s.Fields[2].Start != 11 {
		t.Errorf("got %+v", s)
	}
}

var invalidSchemas = map[string]string{
	"":                                    `line 1: the schema is empty`,
	"fields: []":                          `line 1: a schema needs a list of fields`,
	"fields: [a]":                         `a field needs a name`,
	"fields:\n- name: a\n  tpye: integer": `line 3: "tpye" is unknown`,
	"\n{\"fields\": [\n{\"name\": \"a\",\n\"type\": \"geopoint\"}]}": `line 4: type "geopoint" is not supported`,
	"fields: [{name: a}]\nprimaryKey: a":                             `line 2: primaryKey is not enforced`,
	"fields: [{name: a}]\nforeignKeys: []":                           `line 2: "foreignKeys" is unknown or not enforced`,
	"fields: [{name: a}]\nfields: [{name: b}]":                       `line 2: "fields" is given twice`,
	"fields: [{name: a}]\n---\nfields: [{name: b}]":                  `line 2: a second YAML document starts here`,
	"fields:\n- {name: a}\n- {name: a}":                              `line 3: there are two fields named "a"`,
	"fields: [{name: a, required: true}]":                            `belongs under constraints`,
	"fields: [{name: a, constraints: {unique: true}}]":               `--unique a`,
	"fields: [{name: a, constraints: {minimum: 1}}]":                 `minimum does not apply to a, whose type is string`,
	"fields: [{name: a, constraints: {pattern: 'a)(b'}}]":            `unexpected )`,
	"fields: [{name: a, type: date, constraints: {enum: [x]}}]":      `in enum, a "x" is not a date`,
	"fields: [{name: a, type: date, format: DD/MM/YYYY}]":            `write it like %d/%m/%Y`,
	"fields: [{name: a, type: date, format: '%d/%M/%Y'}]":            `a month (%m)`,
	"fields: [{name: a, type: time, format: '%I:%M'}]":               `%I and %p must be used together`,
	"fields: [{name: a, bareNumber: false}]":                         `bareNumber does not apply to a`,
	"fields: [{name: a, width: 1, start: 0}]":                        `counts from 1`,
	"fields:\n- {name: a, width: 3}\n- {name: b}":                    `line 3: b needs a width`,
	"fields: [{name: a, width: 3}, {name: b, width: 1, start: 3}]":   `b starts at 3, inside a`,
	"format: csv\nfields: [{name: a, width: 3}]":                     `need format: fixed`,
	"fields: [{name: a}]\nheader: false\nheader_row: 2":              `line 3: header_row: 2 conflicts with header: false`,
	"fields: [{name: a}]\nquote: single":                             `line 2: quote "single" is not supported`,
	"resources: [{}, {}]":                                            `exactly one resource`,
	"resources: [{dialect: {doubleQuote: false}, schema: {}}]":       `dialect's doubleQuote is not supported`,
	"fields:\n\t- name: a":                                           `line 2: this is not valid YAML (found character that cannot start any token); indent with spaces`,
	"fields:\n- {name: a, constraints: {pattern: \"\\d\"}}":          `line 2: this is not valid YAML (found unknown escape character); put text with a \ in single`,
	"fields:\n- name: caf\xe9":                                       `line 2: the text is not UTF-8`,
	"fields:\n- name: !a b":                                          `line 2: YAML parses a leading ! as a tag`,
	"fields: &a [*a]":                                                `nested more than`,
	strings.Repeat("[", 99) + strings.Repeat("]", 99):                `nested more than`,
}

func TestParseRejectsInvalidSchemas(t *testing.T) {
	for text, expected := range invalidSchemas {
		var schemaErr *Error
		if _, err := Parse([]byte(text)); !errors.As(err, &schemaErr) || !strings.Contains(err.Error(), expected) {
			t.Errorf("%q: got %v, expected %s", text, err, expected)
		}
	}
}

func TestEmbeddedSchema(t *testing.T) {
	var file struct{ Schemas map[string]*Schema }
	const text = `
schemas:
  a:
    fields:
      - &money {name: price, type: number, scale: 2}
  b:
    format: tsv # for the warehouse
    fields:
      - {name: total, <<: *money}
`
	if err := yaml.Unmarshal([]byte(text), &file); err != nil {
		t.Fatal(err)
	}
	const expected = "format: tsv # for the warehouse\nfields:\n    - {name: total, type: number, scale: 2}\n"
	if actual, err := yaml.Marshal(file.Schemas["b"]); string(actual) != expected {
		t.Errorf("got %s, %v", actual, err)
	}
	var nodes struct{ Schemas map[string]yaml.Node }
	if err := yaml.Unmarshal([]byte(strings.Replace(text, "tsv", "pdf", 1)), &nodes); err != nil {
		t.Fatal(err)
	}
	var schemaErr *Error
	if err := new(Schema).UnmarshalYAML(new(nodes.Schemas["b"])); !errors.As(err, &schemaErr) || schemaErr.Line != 7 {
		t.Errorf("got %v", err)
	}
}

// FuzzParse checks that a schema round-trips through JSON and YAML.
func FuzzParse(f *testing.F) {
	f.Add([]byte(peopleSchema))
	for text := range invalidSchemas {
		f.Add([]byte(text))
	}
	for settings := range cellCases {
		f.Add([]byte("fields: [{name: x, " + settings + "}]"))
		f.Add(newSingleFieldSchema(f, settings).JSON())
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		s, err := Parse(text)
		if err != nil {
			return
		}
		asYAML, err := yaml.Marshal(s)
		if err != nil {
			t.Fatal(err)
		}
		for _, serialized := range [][]byte{s.JSON(), asYAML} {
			if parsed := mustParse(t, string(serialized)); !bytes.Equal(parsed.JSON(), s.JSON()) {
				t.Errorf("%s was serialized as %s and parsed as %s", s.JSON(), serialized, parsed.JSON())
			}
		}
	})
}
