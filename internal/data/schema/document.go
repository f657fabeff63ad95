package schema

import (
	"bytes"
	"encoding/json/jsontext"
	"fmt"
	"slices"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sluice/sluice/internal/data/formula"
)

// Limits on a schema's text, with its aliases expanded.
const (
	maxBytes = 4 << 20
	maxNodes = 500_000
	maxDepth = 32
)

// An Error is an error at a line of a schema, or of the YAML that embeds one. The caller adds the file's name.
type Error struct {
	Line    int
	Message string
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Message) }

// Parse reads a schema, or a data package with one resource, from YAML or JSON.
func Parse(text []byte) (*Schema, error) {
	if len(text) > maxBytes {
		return nil, fmt.Errorf("the schema is larger than %d MiB", maxBytes>>20)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	if err != nil {
		return nil, err
	}
	root, err := parseDocument(text)
	if err != nil {
		return nil, err
	}
	s := new(Schema)
	if err := s.UnmarshalYAML(root); err != nil {
		return nil, err
	}
	return s, nil
}

func parseDocument(text []byte) (*yaml.Node, error) {
	if utf8.Valid(text) && jsontext.Value(text).IsValid(lenientJSON) {
		// The YAML parser rejects some JSON, such as the surrogate pairs that Python writes.
		r := jsonReader{decoder: jsontext.NewDecoder(bytes.NewReader(text), lenientJSON), text: text, line: 1}
		return r.readNode(), nil
	}
	root, err := ReadYAML(text)
	if root == nil && err == nil {
		return nil, &Error{1, "the schema is empty; it needs a list of fields"}
	}
	return root, err
}

// UnmarshalYAML decodes a schema that is embedded in a larger file. Its errors have that file's line numbers.
func (s *Schema) UnmarshalYAML(n *yaml.Node) error {
	var d decoder
	root := d.expandAliases(n, 0)
	if d.err != nil {
		return d.err
	}
	if parsed := d.decodeSchema(root); d.err == nil {
		*s = parsed
	}
	return d.err
}

// MarshalYAML returns the schema's source nodes, with aliases expanded.
func (s *Schema) MarshalYAML() (any, error) { return CloneNode(s.source), nil }

// JSON returns the schema as compact JSON with sorted keys, which Parse accepts.
func (s *Schema) JSON() []byte { return appendNodeJSON(nil, s.source) }

// expandAliases copies n without aliases and merge keys, so that the copy is independent of the rest of its file.
func (d *decoder) expandAliases(n *yaml.Node, depth int) *yaml.Node {
	d.nodeCount++
	d.byteCount += len(n.Value)
	if d.nodeCount > maxNodes || d.byteCount > maxBytes || depth > maxDepth {
		d.recordErrorf(n, "the schema is too large, or nested more than %d deep", maxDepth)
	}
	if d.err != nil {
		return &yaml.Node{}
	}
	if n.Kind == yaml.AliasNode {
		return d.expandAliases(n.Alias, depth+1)
	}
	if n.Kind == yaml.DocumentNode && len(n.Content) == 1 {
		return d.expandAliases(n.Content[0], depth)
	}
	if !utf8.ValidString(n.Value) {
		d.recordErrorf(n, "the text is not UTF-8")
	}
	out := *n
	out.Anchor, out.Content = "", nil
	for _, child := range n.Content {
		out.Content = append(out.Content, d.expandAliases(child, depth+1))
	}
	if out.Kind == yaml.MappingNode {
		d.applyMergeKeys(&out)
	}
	return &out
}

// applyMergeKeys applies the << keys of a mapping, and rejects duplicate keys.
func (d *decoder) applyMergeKeys(n *yaml.Node) {
	var content, inherited []*yaml.Node
	seen := make(map[string]bool)
	for pair := range slices.Chunk(n.Content, 2) {
		switch key, value := pair[0], pair[1]; {
		case key.ShortTag() == "!!merge" && value.Kind == yaml.SequenceNode:
			inherited = append(inherited, value.Content...)
		case key.ShortTag() == "!!merge":
			inherited = append(inherited, value)
		case seen[d.decodeString(key, "a key")]:
			d.recordErrorf(key, "%s is given twice", formula.Quote(key.Value))
		default:
			content, seen[key.Value] = append(content, key, value), true
		}
	}
	for _, parent := range inherited {
		for key, value := range d.iteratePairs(parent, "<<") {
			if !seen[key.Value] {
				content, seen[key.Value] = append(content, key, value), true
			}
		}
	}
	n.Content = content
}
