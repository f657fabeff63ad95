package flow

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sluice/sluice/internal/data/formula"
	"github.com/sluice/sluice/internal/data/schema"
	"github.com/sluice/sluice/internal/protocol/ids"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// Limits on a document, in addition to MaxBytes.
const (
	maxKeys   = 5000 // per YAML mapping, because the library's duplicate check is quadratic
	maxRoutes = 5000
	maxDepth  = 8
)

var errTooLarge = fmt.Errorf("the definitions are larger than the limit of %d KiB", MaxBytes>>10)

// The keys that name a step.
const (
	keySourceSchema = "source_schema"
	keyWhere        = "where"
	keyMapping      = "mapping"
	keyTargetSchema = "target_schema"
	keyTarget       = "target"
)

// ReadFile returns the contents of a definitions file as UTF-8, or an error if they exceed MaxBytes.
func ReadFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(f, unicode.BOMOverride(transform.Nop)), MaxBytes+1))
	switch {
	case err != nil:
		return nil, err
	case len(text) > MaxBytes:
		return nil, fmt.Errorf("%s: %w", path, errTooLarge)
	case !utf8.Valid(text):
		return nil, fmt.Errorf("%s is not valid UTF-8; save it with UTF-8 encoding", path)
	}
	return text, nil
}

// Parse parses and validates a complete set of definitions. If file is not "", errors include it and the line number.
func Parse(file string, text []byte) (*Definitions, error) {
	ds, err := parseDocument(file, text)
	if err != nil {
		return nil, err
	}
	return ds.validate()
}

// ParseStored reads definitions that a cluster has already accepted. It does not compile them, so a
// formula that only an earlier release accepted fails its own routes and can still be exported and replaced.
func ParseStored(text string) (*Definitions, error) { return parseDocument("", []byte(text)) }

// parseDocument parses a document without resolving references between definitions.
func parseDocument(file string, text []byte) (*Definitions, error) {
	p := parser{file: file, ds: &Definitions{byKey: map[definitionKey]*definition{}}}
	if len(text) > MaxBytes {
		return nil, errTooLarge
	}
	root, err := schema.ReadYAML(text)
	if parseErr, ok := errors.AsType[*schema.Error](err); ok && file != "" {
		return nil, addErrorLocation(file, parseErr.Line, errors.New(parseErr.Message))
	} else if err != nil || root == nil {
		return p.ds, err
	}
	for _, section := range p.parsePairs(root, "the document") {
		kind := kindSchema
		for kind <= kindRoute && FormatKind(kind)+"s" != section.key {
			kind++
		}
		switch {
		case kind > kindRoute:
			p.addErrorf(section.value, "unknown section %s; use schemas, mappings, targets, flows or routes", formula.Quote(section.key))
		case kind == kindRoute:
			p.parseRoutes(section.value)
		default:
			for _, pair := range p.parsePairs(section.value, section.key) {
				p.parseDefinition(definitionKey{kind, pair.key}, pair.value)
			}
		}
	}
	if p.expandedBytes > MaxBytes {
		return nil, errTooLarge
	}
	return p.ds, joinErrors(p.errs)
}

type parser struct {
	file          string
	ds            *Definitions
	errs          []error
	expandedBytes int // bytes with aliases expanded
}

func (p *parser) addErrorf(node *yaml.Node, format string, args ...any) {
	p.errs = append(p.errs, addErrorLocation(p.file, node.Line, fmt.Errorf(format, args...)))
}

func resolveAlias(n *yaml.Node) *yaml.Node { return cmp.Or(n.Alias, n) }

type pair struct {
	key   string
	value *yaml.Node
}

// parsePairs returns a mapping's entries in the document's order, merge keys applied.
func (p *parser) parsePairs(n *yaml.Node, description string) []pair {
	var entries map[string]yaml.Node
	switch n = resolveAlias(n); {
	case isNull(n):
	case n.Kind != yaml.MappingNode:
		p.addErrorf(n, "%s must be a YAML mapping of keys to values", description)
	case len(n.Content) > 2*maxKeys:
		p.addErrorf(n, "%s has more than the limit of %d keys", description, maxKeys)
	default:
		if err := n.Decode(&entries); err != nil {
			parseErr := schema.ConvertYAMLError(err)
			p.addErrorf(&yaml.Node{Line: parseErr.Line}, "%s: %s", description, parseErr.Message)
		}
	}
	var list []pair
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		list = append(list, pair{name, new(entries[name])})
	}
	slices.SortStableFunc(list, func(a, b pair) int {
		return cmp.Or(a.value.Line-b.value.Line, a.value.Column-b.value.Column)
	})
	return list
}

// normalizeNode copies a node with aliases expanded, and without comments and styles.
func (p *parser) normalizeNode(n *yaml.Node, description string, depth int) *yaml.Node {
	line := n.Line
	n = resolveAlias(n)
	out := &yaml.Node{Kind: n.Kind, Tag: n.Tag, Value: n.Value, Line: line}
	switch p.expandedBytes += 1 + len(n.Value); {
	case p.expandedBytes > MaxBytes:
	case depth > maxDepth:
		p.addErrorf(n, "%s is nested more than %d deep", description, maxDepth)
	case n.Kind == yaml.MappingNode:
		for _, pair := range p.parsePairs(n, description) {
			p.expandedBytes += len(pair.key)
			out.Content = append(out.Content, newTextNode(pair.key), p.normalizeNode(pair.value, description, depth+1))
		}
	default:
		for _, item := range n.Content {
			out.Content = append(out.Content, p.normalizeNode(item, description, depth+1))
		}
	}
	return out
}

func (p *parser) parseDefinition(k definitionKey, n *yaml.Node) {
	if p.expandedBytes > MaxBytes {
		return
	}
	d := &definition{definitionKey: k, file: p.file, node: n}
	p.ds.byKey[k] = d
	if k.kind != kindSchema {
		d.node = p.normalizeNode(n, k.String(), 0)
	}
	p.errs = append(p.errs, d.parseFields())
	if d.schema != nil {
		p.expandedBytes += len(d.schema.JSON()) / 2 // JSON's quotes make it longer than the YAML
	}
}

func (p *parser) parseRoutes(list *yaml.Node) {
	switch list = resolveAlias(list); {
	case isNull(list):
		return
	case list.Kind != yaml.SequenceNode:
		p.addErrorf(list, "routes must be a list, as in - {name: claims, pattern: \"claims%%\", flow: standard}")
		return
	}
	for _, item := range list.Content {
		d := &definition{kind: kindRoute, file: p.file, node: p.normalizeNode(item, "a route", 0)}
		if d.node.Kind != yaml.MappingNode || getText(d.node, "name") == "" {
			p.addErrorf(item, "a route needs a name and a pattern")
			continue
		}
		d.name = getText(d.node, "name")
		p.errs, p.ds.routes = append(p.errs, d.parseFields()), append(p.ds.routes, d)
	}
}

// parseFields parses and validates the parts of d that depend on no other definition.
func (d *definition) parseFields() error {
	switch {
	case !ids.IsValidName(d.name):
		return d.errorf(nil, "invalid name: expected up to 128 letters, digits, dots, dashes and underscores, starting with a letter or digit")
	case d.kind == kindSchema:
		return d.parseSchema()
	case d.node.Kind != yaml.MappingNode:
		return d.errorf(nil, "expected a YAML mapping of keys to values")
	case d.kind == kindMapping:
		return d.parseMapping()
	case d.kind == kindTarget:
		return d.parseTarget()
	case d.kind == kindFlow:
		return d.parseFlow()
	}
	return d.parseRoute()
}

// checkKeys checks that mapping has only knownKeys, with scalar values, and optionally listKey, with a sequence.
func (d *definition) checkKeys(mapping *yaml.Node, listKey string, knownKeys ...string) error {
	if listKey != "" {
		knownKeys = append(knownKeys, listKey)
	}
	for pair := range slices.Chunk(mapping.Content, 2) {
		switch name, value := pair[0].Value, pair[1]; {
		case !slices.Contains(knownKeys, name):
			return d.errorf(value, "unknown key %s (expected %s)", formula.Quote(name), formula.FormatNames(knownKeys))
		case name == listKey && value.Kind != yaml.SequenceNode:
			return d.errorf(value, "%s must be a list", name)
		case name != listKey && value.Kind != yaml.ScalarNode:
			return d.errorf(value, "%s must be a string; put it in quotes", name)
		}
	}
	return nil
}

func (d *definition) parseSchema() error {
	s := new(schema.Schema)
	if err := s.UnmarshalYAML(d.node); err != nil {
		if parseErr := (*schema.Error)(nil); errors.As(err, &parseErr) {
			return d.errorf(&yaml.Node{Line: parseErr.Line}, "%s", parseErr.Message)
		}
		return d.errorf(nil, "%w", err)
	}
	expanded, err := s.MarshalYAML()
	d.schema, d.node = s, expanded.(*yaml.Node)
	return err
}

func (d *definition) parseMapping() error {
	var errs []error
	for pair := range slices.Chunk(d.node.Content, 2) {
		switch field, value := pair[0].Value, pair[1]; {
		case value.Kind != yaml.ScalarNode:
			errs = append(errs, d.errorf(value, "%s: a formula that starts with { or [ must be quoted", field))
		case value.Value == "":
			errs = append(errs, d.errorf(value, "%s has no formula; write nil to leave it blank, and put a formula with a comma in quotes", formula.Quote(field)))
		}
	}
	return errors.Join(errs...)
}

func (d *definition) parseFlow() error {
	if err := d.checkKeys(d.node, "outputs", keySourceSchema, keyWhere, keyMapping, keyTargetSchema, keyTarget); err != nil {
		return err
	}
	outputs := getValue(d.node, "outputs")
	if outputs == nil {
		return nil
	}
	if len(outputs.Content) == 0 || len(outputs.Content) > maxOutputs {
		return d.errorf(outputs, "expected 1 to %d outputs, got %d", maxOutputs, len(outputs.Content))
	}
	for _, output := range outputs.Content {
		if output.Kind != yaml.MappingNode {
			return d.errorf(output, "an output must be a YAML mapping of keys to values")
		}
		if err := d.checkKeys(output, "", keyWhere, keyMapping, keyTargetSchema, keyTarget); err != nil {
			return err
		}
	}
	return nil
}

// listRouteFields returns the YAML keys of a route's string fields, and pointers to those fields of r.
func listRouteFields(r *pb.Route) ([]string, []*string) {
	return []string{"name", "pattern", "flow", keySourceSchema, keyMapping, keyTargetSchema, keyTarget},
		[]*string{&r.Name, &r.Pattern, &r.Flow, &r.SourceSchema, &r.Mapping, &r.TargetSchema, &r.Target}
}

const keyMaxRejects = "max_rejects"

func (d *definition) parseRoute() (err error) {
	d.route, d.node.Style = new(pb.Route), yaml.FlowStyle
	keys, fields := listRouteFields(d.route)
	for i, key := range keys {
		*fields[i] = getText(d.node, key)
	}
	if err := d.checkKeys(d.node, "", append(keys, keyMaxRejects)...); err != nil {
		return err
	}
	d.route.MaxRejects, err = strconv.ParseInt(cmp.Or(getText(d.node, keyMaxRejects), "0"), 10, 64)
	if err != nil || d.route.MaxRejects < 0 {
		return d.errorf(getValue(d.node, keyMaxRejects), "invalid max_rejects %s: expected a row count, 0 or more", formula.Quote(getText(d.node, keyMaxRejects)))
	}
	if strings.ContainsRune(d.route.Pattern, '\u00a0') {
		return d.errorf(getValue(d.node, "pattern"), `the pattern has a no-break space, which is how YAML decodes \_ in double quotes; use single quotes, or _ to match such a space`)
	}
	if d.pattern, err = ParsePattern(d.route.Pattern); err != nil {
		return d.errorf(getValue(d.node, "pattern"), "%w", err)
	}
	return nil
}

// newRoute builds a definition from an API message.
func newRoute(r *pb.Route) (*definition, error) {
	if r.GetName() == "" {
		return nil, errors.New("a route needs a name and a pattern")
	}
	node := &yaml.Node{Kind: yaml.MappingNode}
	keys, fields := listRouteFields(r)
	for i, key := range keys {
		if *fields[i] != "" {
			node.Content = append(node.Content, newTextNode(key), newTextNode(*fields[i]))
		}
	}
	if r.MaxRejects != 0 {
		node.Content = append(node.Content, newTextNode(keyMaxRejects), &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!int", Value: strconv.FormatInt(r.MaxRejects, 10)})
	}
	d := &definition{definitionKey: definitionKey{kindRoute, r.Name}, node: node}
	return d, d.parseFields()
}
