package schema

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/sluice/sluice/internal/data/formula"
)

// lenientJSON accepts unpaired surrogates, and leaves duplicate keys for applyMergeKeys to report with their line.
var lenientJSON = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// A jsonReader converts valid JSON to YAML nodes with line numbers.
type jsonReader struct {
	decoder      *jsontext.Decoder
	text         []byte
	offset, line int // of the end of the last token
}

// readNode reads the next value. It returns nil at the end of an object or array.
func (r *jsonReader) readNode() *yaml.Node {
	token, _ := r.decoder.ReadToken() // r.text is valid
	end := int(r.decoder.InputOffset())
	r.line += bytes.Count(r.text[r.offset:end], []byte("\n"))
	r.offset = end

	n := &yaml.Node{Kind: yaml.ScalarNode, Line: r.line, Value: token.String()}
	switch token.Kind() {
	case jsontext.KindString:
		n.Tag = "!!str"
	case jsontext.KindNull:
		n.Tag = "!!null"
	case jsontext.KindTrue, jsontext.KindFalse:
		n.Tag = "!!bool"
	case jsontext.KindNumber:
		n.Tag = "!!int"
		if strings.ContainsAny(n.Value, ".eE") {
			n.Tag = "!!float"
		}
	case jsontext.KindBeginObject:
		n.Kind, n.Value, n.Content = yaml.MappingNode, "", r.readChildren()
	case jsontext.KindBeginArray:
		n.Kind, n.Value, n.Content = yaml.SequenceNode, "", r.readChildren()
	default:
		return nil
	}
	return n
}

func (r *jsonReader) readChildren() (children []*yaml.Node) {
	for child := r.readNode(); child != nil; child = r.readNode() {
		children = append(children, child)
	}
	return children
}

// appendNodeJSON preserves each scalar's text, so that YAML's 007, 0x10 or True do not change.
func appendNodeJSON(dst []byte, n *yaml.Node) []byte {
	switch n.Kind {
	case yaml.MappingNode:
		pairs := slices.SortedFunc(slices.Chunk(n.Content, 2), func(a, b []*yaml.Node) int {
			return strings.Compare(a[0].Value, b[0].Value)
		})
		dst = append(dst, '{')
		for _, pair := range pairs {
			dst = append(formula.Text(pair[0].Value).AppendJSON(dst), ':')
			dst = append(appendNodeJSON(dst, pair[1]), ',')
		}
		return append(bytes.TrimSuffix(dst, []byte(",")), '}')
	case yaml.SequenceNode:
		dst = append(dst, '[')
		for _, item := range n.Content {
			dst = append(appendNodeJSON(dst, item), ',')
		}
		return append(bytes.TrimSuffix(dst, []byte(",")), ']')
	}
	if tag := n.ShortTag(); n.Style == 0 && tag != "!!str" && jsontext.Value(n.Value).IsValid(lenientJSON) {
		return append(dst, n.Value...)
	}
	return formula.Text(n.Value).AppendJSON(dst)
}
