package schema

import (
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"

	"github.com/sluice/sluice/internal/data/formula"
)

const (
	maxPosition = 1 << 24 // of a width, start, length or header row
	maxScale    = 38
)

// MaxFooterRows bounds footer_rows, because a reader buffers that many lines.
const MaxFooterRows = 1000

var (
	fieldTypes  = []Type{String, Integer, Number, Boolean, Date, Time, DateTime, Object, Array, Any}
	fileFormats = []string{"csv", "tsv", "xlsx", "jsonl", "json", "fixed"}

	// descriptiveKeys are metadata, and place no constraint on the data.
	descriptiveKeys = []string{
		"$schema", "name", "title", "description", "example", "examples", "rdfType", "profile", "version",
		"homepage", "created", "keywords", "contributors", "licenses", "sources",
	}
)

// A decoder builds a Schema from YAML nodes, and keeps the first error.
type decoder struct {
	err                  error
	nodeCount, byteCount int
}

func (d *decoder) recordErrorf(n *yaml.Node, format string, args ...any) {
	if d.err == nil {
		d.err = &Error{n.Line, fmt.Sprintf(format, args...)}
	}
}

func (d *decoder) recordError(length *yaml.Node, err error) {
	if err != nil {
		d.recordErrorf(length, "%v", err)
	}
}

func (d *decoder) rejectUnknownKey(key *yaml.Node, knownKeys string) {
	d.recordErrorf(key, "%s is unknown or not enforced; remove it, or use one of %s", formula.Quote(key.Value), knownKeys)
}

func (d *decoder) requireFieldType(f *Field, key *yaml.Node, types ...Type) {
	if !slices.Contains(types, f.Type) {
		d.recordErrorf(key, "%s does not apply to %s, whose type is %s", key.Value, f.Name, f.Type)
	}
}

func (d *decoder) iteratePairs(n *yaml.Node, description string) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) {
		if n.Kind != yaml.MappingNode {
			d.recordErrorf(n, "%s must be a mapping of keys to values", description)
			return
		}
		for pair := range slices.Chunk(n.Content, 2) {
			if d.err != nil || !yield(pair[0], pair[1]) {
				return
			}
		}
	}
}

// findValue returns the value of key in the mapping n, or nil.
func findValue(n *yaml.Node, key string) *yaml.Node {
	for i := 0; n.Kind == yaml.MappingNode && i < len(n.Content); i += 2 {
		if n.Content[i].Value == key {
			return n.Content[i+1]
		}
	}
	return nil
}

func (d *decoder) decodeString(n *yaml.Node, key string) string {
	if n.Kind != yaml.ScalarNode {
		d.recordErrorf(n, "%s must be a single value", key)
	}
	return n.Value
}

func (d *decoder) decodeStrings(n *yaml.Node, key string) []string {
	if n.Kind != yaml.SequenceNode {
		d.recordErrorf(n, "%s must be a list, such as [a, b]", key)
	}
	var texts []string
	for _, item := range n.Content {
		texts = append(texts, d.decodeString(item, "each item of "+key))
	}
	return texts
}

func (d *decoder) decodeChoice(n *yaml.Node, key string, choices ...string) string {
	text := strings.ToLower(d.decodeString(n, key))
	if !slices.Contains(choices, text) {
		d.recordErrorf(n, "%s %s is not supported; use one of %s", key, formula.Quote(n.Value), strings.Join(choices, ", "))
	}
	return text
}

func (d *decoder) decodeBool(n *yaml.Node, key string) bool {
	return d.decodeChoice(n, key, "true", "false") == "true"
}

func (d *decoder) decodeInt(n *yaml.Node, key string, minValue, maxValue int) int {
	value, err := strconv.Atoi(d.decodeString(n, key))
	if err != nil || value < minValue || value > maxValue {
		d.recordErrorf(n, "%s must be an integer from %d to %d", key, minValue, maxValue)
	}
	return value
}

func (d *decoder) decodeSeparator(n *yaml.Node, key, allowed, description string) rune {
	mark, size := utf8.DecodeRuneInString(d.decodeString(n, key))
	if size != len(n.Value) || size > 0 && !strings.ContainsRune(allowed, mark) {
		d.recordErrorf(n, "%s must be %s", key, description)
	}
	if size == 0 {
		return 0
	}
	return mark
}

func (d *decoder) decodeSchema(n *yaml.Node) (s Schema) {
	if resources := findValue(n, "resources"); resources != nil {
		n = d.unwrapPackage(resources, &s)
	}
	s.source = n
	defaults := Field{Type: String, Scale: -1, maxLength: -1}
	for key, value := range d.iteratePairs(n, "a schema") {
		switch name := key.Value; name {
		case "fields":
		case "missingValues":
			defaults.missingValues, defaults.hasCustomMissingValues = d.decodeStrings(value, name), true
		case "format":
			s.Format = d.decodeChoice(value, name, fileFormats...)
		case "delimiter":
			if s.Delimiter = d.decodeString(value, name); s.Delimiter == `\t` || s.Delimiter == "tab" {
				s.Delimiter = "\t"
			}
			if utf8.RuneCountInString(s.Delimiter) != 1 || strings.ContainsAny(s.Delimiter, "\"\r\n") {
				d.recordErrorf(value, "delimiter must be one character, other than a quote or a line end")
			}
		case "encoding":
			s.Encoding = d.decodeString(value, name)
		case "sheet":
			s.Sheet = d.decodeString(value, name)
		case "header_row":
			s.HeaderRow = d.decodeInt(value, name, 1, maxPosition)
		case "header":
			s.NoHeader = !d.decodeBool(value, name)
		case "skip_rows":
			s.SkipRows = d.decodeInt(value, name, 0, maxPosition)
		case "footer_rows":
			s.FooterRows = d.decodeInt(value, name, 0, MaxFooterRows)
		case "quote":
			s.Quote = d.decodeChoice(value, name, "none", "double")
		case "escape":
			s.Escape = d.decodeChoice(value, name, "backslash")
		case "keep_all_rows":
			s.KeepAllRows = d.decodeBool(value, name)
		case "width_unit":
			s.CountBytes = d.decodeChoice(value, name, "characters", "bytes") == "bytes"
		case "primaryKey", "uniqueKeys":
			d.recordErrorf(key, "%s is not enforced by a schema; remove it, and give the queue --unique FIELD or the target a key", name)
		default:
			if !slices.Contains(descriptiveKeys, name) {
				d.rejectUnknownKey(key, "fields, missingValues, format, delimiter, encoding, quote, escape, sheet, header, header_row, skip_rows, footer_rows, keep_all_rows, width_unit")
			}
		}
	}
	if s.HeaderRow > 0 && (s.NoHeader || s.HeaderRow <= s.SkipRows) {
		d.recordErrorf(findValue(n, "header_row"), "header_row: %d conflicts with header: false or skip_rows; it counts from the start of the file", s.HeaderRow)
	}
	s.missingValues = defaults.missingValues

	fields := findValue(n, "fields")
	if fields == nil || fields.Kind != yaml.SequenceNode || len(fields.Content) == 0 {
		d.recordErrorf(n, "a schema needs a list of fields, such as fields: [{name: id, type: integer}]")
		return s
	}
	s.indexByName, s.indexByFoldedName = make(map[string]int), make(map[string]int)
	for i, item := range fields.Content {
		f := d.decodeField(item, defaults)
		if _, isDuplicate := s.indexByName[f.Name]; isDuplicate {
			d.recordErrorf(item, "there are two fields named %s", formula.Quote(f.Name))
		}
		s.Fields, s.indexByName[f.Name] = append(s.Fields, f), i
		if _, isDuplicate := s.indexByFoldedName[foldName(f.Name)]; isDuplicate {
			i = -1 // fields that differ only in case bind only exactly
		}
		s.indexByFoldedName[foldName(f.Name)] = i
	}
	d.layOutFixedWidth(&s, fields.Content)
	return s
}

// layOutFixedWidth computes and validates the positions of the fields in a fixed-width line.
func (d *decoder) layOutFixedWidth(s *Schema, nodes []*yaml.Node) {
	hasPosition := func(f Field) bool { return f.Width > 0 || f.Start > 0 }
	if s.Format != "fixed" && !s.CountBytes && !slices.ContainsFunc(s.Fields, hasPosition) {
		return
	}
	if s.Format != "" && s.Format != "fixed" || s.Delimiter != "" {
		d.recordErrorf(s.source, "width and start need format: fixed, with no delimiter; to limit a value, use the constraint maxLength")
	}
	s.Format = "fixed"
	nextStart := 1
	order := make([]int, len(s.Fields))
	for i := range s.Fields {
		f := &s.Fields[i]
		if f.Width == 0 {
			d.recordErrorf(nodes[i], "%s needs a width, as every field of a fixed-width file does", f.Name)
		}
		if f.Start == 0 {
			f.Start = nextStart
		}
		nextStart, order[i] = f.Start+f.Width, i
		if nextStart > maxPosition {
			d.recordErrorf(nodes[i], "%s ends past position %d", f.Name, maxPosition)
		}
	}
	slices.SortStableFunc(order, func(a, b int) int { return s.Fields[a].Start - s.Fields[b].Start })
	for i, index := range order[1:] {
		if previous, f := &s.Fields[order[i]], &s.Fields[index]; f.Start < previous.Start+previous.Width {
			d.recordErrorf(nodes[index], "%s starts at %d, inside %s, which ends at %d", f.Name, f.Start, previous.Name, previous.Start+previous.Width-1)
		}
	}
}
