package schema

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
)

const quotingHint = "put the whole value in single quotes"

// hintsByMessage has the usual fix for each of the YAML library's messages.
var hintsByMessage = map[string]string{
	"found character that cannot start any token":    "indent with spaces, not tabs, and quote a value that starts with % or @",
	"found unknown escape character":                 `put text with a \ in single quotes`,
	"found unexpected end of stream":                 "a quote is not closed",
	"mapping values are not allowed in this context": `check the indentation, and quote a value that holds ": "`,
}

var standardTags = []string{"!!str", "!!int", "!!float", "!!bool", "!!null", "!!timestamp", "!!map", "!!seq", "!!merge"}

// ReadYAML returns the single document in text, or nil if there is none. Any error is an [*Error].
func ReadYAML(text []byte) (*yaml.Node, error) {
	line := 1
	for lineText := range bytes.Lines(text) {
		if !utf8.Valid(lineText) {
			return nil, &Error{line, "the text is not UTF-8; save it as UTF-8"}
		}
		line++
	}
	var first, second yaml.Node
	documents := yaml.NewDecoder(bytes.NewReader(text))
	if err := documents.Decode(&first); errors.Is(err, io.EOF) {
		return nil, nil
	} else if err != nil {
		return nil, newSyntaxError(err)
	}
	if err := documents.Decode(&second); err == nil && second.Content[0].ShortTag() != "!!null" {
		return nil, &Error{second.Line, "a second YAML document starts here; join them into one"}
	} else if err != nil && !errors.Is(err, io.EOF) {
		return nil, newSyntaxError(err)
	}
	return first.Content[0], checkUnquotedText(first.Content[0])
}

// ConvertYAMLError converts an error of the YAML library to an [*Error].
func ConvertYAMLError(err error) *Error {
	if loadErr, ok := errors.AsType[*yaml.LoadError](err); ok {
		return &Error{max(1, loadErr.Mark.Line), loadErr.Message}
	}
	return &Error{1, err.Error()}
}

func newSyntaxError(err error) error {
	converted := ConvertYAMLError(err)
	hint, hasHint := hintsByMessage[converted.Message]
	if !hasHint {
		hint = `check the indentation and the brackets, and quote a value that holds any of , : { } [ ] * "`
	}
	return &Error{converted.Line, "this is not valid YAML (" + converted.Message + "); " + hint}
}

// checkUnquotedText rejects valid YAML that is almost certainly a string without its quotes. In particular, YAML
// parses the leading ! of a condition as a tag, which would invert or remove the condition.
func checkUnquotedText(n *yaml.Node) error {
	if n.Tag == "!" || n.Style&yaml.TaggedStyle != 0 && !slices.Contains(standardTags, n.Tag) {
		return &Error{n.Line, "YAML parses a leading ! as a tag; " + quotingHint}
	}
	for i, child := range n.Content {
		if isKey := n.Kind == yaml.MappingNode && i%2 == 0; isKey && child.Kind&(yaml.MappingNode|yaml.SequenceNode) != 0 {
			return &Error{child.Line, "YAML parses { and [ as the start of a collection; " + quotingHint}
		} else if isKey && child.Tag == "!!null" {
			child.Tag = "!!str" // a field may be named null
		}
		if err := checkUnquotedText(child); err != nil {
			return err
		}
	}
	return nil
}

// CloneNode deep-copies a tree that has no aliases, because the YAML encoder strips the tags from its input.
func CloneNode(n *yaml.Node) *yaml.Node {
	out := *n
	out.Content = slices.Clone(n.Content)
	for i, child := range out.Content {
		out.Content[i] = CloneNode(child)
	}
	return &out
}
