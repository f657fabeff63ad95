// Package flow parses and validates flow definitions, and compiles them to a Plan
// for one file name. Package mapping executes a plan, remote distributes that work to
// agents, target delivers the rows, and history records each run. docs/flows.md defines the YAML.
package flow

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/sluice/sluice/internal/data/formula"
	"github.com/sluice/sluice/internal/data/schema"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// MaxBytes is the size limit of all definitions together, as YAML.
const MaxBytes = 512 << 10

const (
	kindSchema  = pb.DefinitionKind_DEFINITION_KIND_SCHEMA
	kindMapping = pb.DefinitionKind_DEFINITION_KIND_MAPPING
	kindTarget  = pb.DefinitionKind_DEFINITION_KIND_TARGET
	kindFlow    = pb.DefinitionKind_DEFINITION_KIND_FLOW
	kindRoute   = pb.DefinitionKind_DEFINITION_KIND_ROUTE
)

// FormatKind returns a kind's lower-case name. Its plural is the kind's section key in YAML.
func FormatKind(kind pb.DefinitionKind) string {
	return strings.ToLower(strings.TrimPrefix(kind.String(), "DEFINITION_KIND_"))
}

// Definitions are an immutable set of schemas, mappings, targets, flows and routes.
// Each edit returns a new, validated set. The zero value is the empty set.
type Definitions struct {
	byKey  map[definitionKey]*definition // every kind except routes
	routes []*definition                 // in lookup order
}

type definitionKey struct {
	kind pb.DefinitionKind
	name string
}

func (k definitionKey) String() string { return FormatKind(k.kind) + " " + k.name }

// A definition retains its YAML node, for line numbers in errors and for export.
type definition struct {
	definitionKey
	file string     // the source file's name for error messages, or ""
	node *yaml.Node // a mapping without aliases

	schema  *schema.Schema // of a schema
	target  *Target        // of a target
	route   *pb.Route      // of a route
	pattern Pattern        // of a route
}

// errorf returns an error located at node, or at the definition if node is nil.
func (d *definition) errorf(node *yaml.Node, format string, args ...any) error {
	return addErrorLocation(d.file, cmp.Or(node, d.node).Line, fmt.Errorf("%s: %w", d.definitionKey, fmt.Errorf(format, args...)))
}

func addErrorLocation(file string, line int, err error) error {
	if file == "" {
		return err
	}
	return fmt.Errorf("%s:%d: %w", file, line, err)
}

// joinErrors joins the distinct errors in errs, up to a limit.
func joinErrors(errs []error) error {
	const maxErrors = 20
	seen := map[string]bool{}
	errs = slices.DeleteFunc(errs, func(err error) bool {
		if err == nil || seen[err.Error()] {
			return true
		}
		seen[err.Error()] = true
		return false
	})
	if len(errs) > maxErrors {
		errs = append(errs[:maxErrors], fmt.Errorf("and %d more", len(errs)-maxErrors))
	}
	return errors.Join(errs...)
}

// listSorted returns all definitions except routes, ordered by kind and name.
func (ds *Definitions) listSorted() []*definition {
	return slices.SortedFunc(maps.Values(ds.byKey), func(a, b *definition) int {
		return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.name, b.name))
	})
}

func (ds *Definitions) listAll() []*definition { return append(ds.listSorted(), ds.routes...) }

func (ds *Definitions) findRouteIndex(name string) int {
	return slices.IndexFunc(ds.routes, func(r *definition) bool { return r.name == name })
}

func (ds *Definitions) newNotFoundError(k definitionKey) error {
	var names []string
	for _, d := range ds.listAll() {
		if d.kind == k.kind {
			names = append(names, d.name)
		}
	}
	return fmt.Errorf("no %s %s (defined: %s)", FormatKind(k.kind), formula.Quote(k.name), formula.FormatNames(names))
}

// FormatYAML returns the definitions as a document that Parse accepts.
func (ds *Definitions) FormatYAML() string { return formatDocument(ds.listAll()...) }

// List returns all definitions except routes, each as a separate document.
func (ds *Definitions) List() []*pb.Definition {
	var list []*pb.Definition
	for _, d := range ds.listSorted() {
		list = append(list, &pb.Definition{Kind: d.kind, Name: d.name, Yaml: formatDocument(d)})
	}
	return list
}

// ListRoutes returns the lookup table, which the caller must not change.
func (ds *Definitions) ListRoutes() []*pb.Route {
	routes := make([]*pb.Route, len(ds.routes))
	for i, r := range ds.routes {
		routes[i] = r.route
	}
	return routes
}

// ListWarnings returns the warnings from parsing the schemas.
func (ds *Definitions) ListWarnings() []string {
	var warnings []string
	for _, d := range ds.listSorted() {
		if d.schema != nil {
			for _, warning := range d.schema.Warnings {
				warnings = append(warnings, d.String()+": "+warning)
			}
		}
	}
	return warnings
}

// formatDocument returns definitions as YAML. They must be grouped by kind.
func formatDocument(definitions ...*definition) string {
	if len(definitions) == 0 {
		return ""
	}
	root := &yaml.Node{Kind: yaml.MappingNode}
	var section *yaml.Node
	for i, d := range definitions {
		if i == 0 || d.kind != definitions[i-1].kind {
			section = &yaml.Node{Kind: yaml.MappingNode}
			root.Content = append(root.Content, newTextNode(FormatKind(d.kind)+"s"), section)
		}
		if d.kind == kindRoute {
			section.Kind = yaml.SequenceNode
		} else {
			section.Content = append(section.Content, newTextNode(d.name))
		}
		section.Content = append(section.Content, d.node)
	}
	// Disable line wrapping, so that each formula and route stays on one line.
	out, err := yaml.Dump(schema.CloneNode(root), yaml.WithV3Defaults(), yaml.WithIndent(2), yaml.WithLineWidth(-1))
	if err != nil {
		panic(err) // unreachable: this package parsed or built every node
	}
	return string(out)
}

func newTextNode(text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
}

// getValue returns the value node of key in mapping, or nil.
func getValue(mapping *yaml.Node, key string) *yaml.Node {
	for pair := range slices.Chunk(mapping.Content, 2) {
		if pair[0].Value == key {
			return pair[1]
		}
	}
	return nil
}

// getText returns the scalar value of key in mapping, or "" if it is absent or null.
func getText(mapping *yaml.Node, key string) string {
	if value := getValue(mapping, key); value != nil && !isNull(value) {
		return value.Value
	}
	return ""
}

func isNull(n *yaml.Node) bool { return n.ShortTag() == "!!null" }
