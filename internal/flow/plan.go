package flow

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/sluice/sluice/internal/data/formula"
	"github.com/sluice/sluice/internal/data/schema"
	"github.com/sluice/sluice/internal/data/table"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const maxOutputs = 32

// FileSlots are the file.* variables of formulas. Their indexes follow those of the source fields.
var FileSlots = []formula.Slot{
	{Name: "file.name", Type: formula.String},
	{Name: "file.stem", Type: formula.String},
	{Name: "file.row", Type: formula.Integer},
	{Name: "file.line", Type: formula.Integer},
}

// A Plan is a route compiled for one file. It is safe for concurrent use.
type Plan struct {
	File       string    // the base name
	Now        time.Time // the value of now() for the whole run
	Route      string
	MaxRejects int64
	Source     *schema.Schema
	Outputs    []Output
	Sinks      []Sink

	definitions     *Definitions
	sourceName      string
	usedDefinitions []*definition
	requiredColumns []string // the source fields that a formula reads without a default
}

// An Output maps the source rows that meet a condition.
type Output struct {
	Where    *formula.Formula   // nil for every row
	Formulas []*formula.Formula // one for each field of the sink's schema
	Sink     int                // an index into Plan.Sinks; several outputs may share a sink

	where, mapping, schemaName string
}

// A Sink is a target with the schema of its rows.
type Sink struct {
	Target
	Schema *schema.Schema
	Format string // of a file; empty for a table or a queue
}

// ErrNoRoute is wrapped by the error for a name that no route matches.
var ErrNoRoute = errors.New("no route matches")

// Plan compiles the first route that matches a file's name.
func (ds *Definitions) Plan(file string, now time.Time) (*Plan, error) {
	routes := ds.findMatchingRoutes(file)
	if len(routes) == 0 {
		var patterns []string
		for _, r := range ds.routes {
			patterns = append(patterns, r.route.Pattern)
		}
		return nil, fmt.Errorf("%w the name %q (patterns: %s); add a route for it", ErrNoRoute, file, formula.FormatNames(patterns))
	}
	return ds.compile(routes[0], file, now)
}

func (ds *Definitions) findMatchingRoutes(file string) (routes []*definition) {
	name := newLiteralPattern(file)
	for _, r := range ds.routes {
		if r.pattern.covers(name) {
			routes = append(routes, r)
		}
	}
	return routes
}

// FormatDefinitions returns the plan's route and every definition that it references, directly or
// through its flow, as YAML. Steps that the route overrides are included, so Parse accepts the result.
func (p *Plan) FormatDefinitions() string {
	subset := Definitions{byKey: map[definitionKey]*definition{}, routes: p.usedDefinitions[:1]}
	for _, d := range p.usedDefinitions {
		for k := range d.yieldReferences {
			subset.byKey[k] = p.definitions.byKey[k]
		}
	}
	return subset.FormatYAML()
}

// ParsePlan recompiles a plan from the YAML that Plan.FormatDefinitions returned.
func ParsePlan(definitionsYAML, fileName string, now time.Time) (*Plan, error) {
	ds, err := parseDocument("", []byte(definitionsYAML))
	if err != nil {
		return nil, err
	}
	return ds.Plan(fileName, now)
}

// CheckColumns returns an error if columns lacks one that a formula requires. A renamed column would otherwise deliver blanks.
func (p *Plan) CheckColumns(columns []string) error {
	for _, name := range p.Source.Names() {
		if slices.Contains(p.requiredColumns, name) && !slices.Contains(columns, name) {
			return fmt.Errorf("%s has no column %s, which route %s reads (it has %s); if the column may be absent, give it a default with ??",
				p.File, formula.Quote(name), p.Route, formula.FormatNames(columns))
		}
	}
	return nil
}

// A compiler builds one plan and accumulates its errors.
type compiler struct {
	ds          *Definitions
	route, flow *definition
	outputs     []*yaml.Node // the flow's outputs, or one empty node if it lists none
	plan        *Plan
	slots       []formula.Slot
	errs        []error
}

// A step is a YAML value and the definition that contains it.
type step struct {
	owner *definition
	node  *yaml.Node
}

func (s step) errorf(format string, args ...any) error {
	return s.owner.errorf(s.node, format, args...)
}

func (ds *Definitions) compile(route *definition, file string, now time.Time) (*Plan, error) {
	emptyNode := &yaml.Node{}
	c := &compiler{ds: ds, route: route, flow: &definition{node: emptyNode}, outputs: []*yaml.Node{emptyNode}}
	// Whole seconds fit every database column for datetimes without rounding.
	c.plan = &Plan{File: file, Now: now.Truncate(time.Second), Route: route.name, MaxRejects: route.route.MaxRejects, definitions: ds, usedDefinitions: []*definition{route}}
	if route.route.Flow != "" {
		if c.flow = c.resolveReference(kindFlow, step{route, getValue(route.node, "flow")}); c.flow == nil {
			return nil, joinErrors(c.errs)
		}
		if outputs := getValue(c.flow.node, "outputs"); outputs != nil {
			c.outputs = outputs.Content
		}
	}
	if source := c.requireStep(kindSchema, emptyNode, keySourceSchema); source != nil {
		c.plan.Source, c.plan.sourceName = source.schema, source.name
		c.slots = slices.Concat(source.schema.Slots(), FileSlots)
		for _, output := range c.outputs {
			c.compileOutput(output)
		}
	}
	if len(c.errs) > 0 {
		return nil, joinErrors(c.errs)
	}
	return c.plan, nil
}

// findStep returns the value of key for an output. The route's value overrides the flow's,
// except that if some outputs leave key unset, it applies only to those.
func (c *compiler) findStep(output *yaml.Node, key string) (_ step, found bool) {
	isSetByOutput := getText(output, key) != ""
	isUnsetInSomeOutput := slices.ContainsFunc(c.outputs, func(o *yaml.Node) bool { return getText(o, key) == "" })
	switch {
	case getText(c.route.node, key) != "" && (!isSetByOutput || !isUnsetInSomeOutput):
		return step{c.route, getValue(c.route.node, key)}, true
	case isSetByOutput:
		return step{c.flow, getValue(output, key)}, true
	}
	return step{c.flow, getValue(c.flow.node, key)}, getText(c.flow.node, key) != ""
}

func (c *compiler) resolveReference(kind pb.DefinitionKind, s step) *definition {
	k := definitionKey{kind, s.node.Value}
	d := c.ds.byKey[k]
	if d == nil {
		c.errs = append(c.errs, s.errorf("%w", c.ds.newNotFoundError(k)))
		return nil
	}
	c.plan.usedDefinitions = append(c.plan.usedDefinitions, d)
	return d
}

func (c *compiler) requireStep(kind pb.DefinitionKind, output *yaml.Node, key string) *definition {
	s, found := c.findStep(output, key)
	if !found {
		c.errs = append(c.errs, c.route.errorf(nil, "missing %s; set it in the route or in its flow", key))
		return nil
	}
	return c.resolveReference(kind, s)
}

func (c *compiler) compileOutput(n *yaml.Node) {
	targetSchema, target := c.requireStep(kindSchema, n, keyTargetSchema), c.requireStep(kindTarget, n, keyTarget)
	mapping := &definition{node: &yaml.Node{}}
	if s, found := c.findStep(n, keyMapping); found {
		mapping = c.resolveReference(kindMapping, s)
	}
	if targetSchema == nil || target == nil || mapping == nil {
		return
	}
	out := Output{Formulas: c.compileFormulas(mapping, targetSchema), Sink: c.addSink(target, targetSchema), mapping: mapping.name, schemaName: targetSchema.name}
	if s, found := c.findStep(n, keyWhere); found {
		out.where, out.Where = s.node.Value, c.compileFormula(s, keyWhere, s.node.Value, formula.Boolean)
	}
	c.plan.Outputs = append(c.plan.Outputs, out)
}

func (c *compiler) compileFormula(s step, label, source string, result formula.Type) *formula.Formula {
	f, err := formula.CompileAs(source, c.slots, result)
	if err != nil {
		c.errs = append(c.errs, s.errorf("%s: %w (reading schema %s)", label, err, c.plan.sourceName))
		return nil
	}
	c.plan.requiredColumns = append(c.plan.requiredColumns, f.Fields()...)
	return f
}

func (c *compiler) compileFormulas(mapping, targetSchema *definition) (formulas []*formula.Formula) {
	fields := targetSchema.schema.Types()
	for pair := range slices.Chunk(mapping.node.Content, 2) {
		if _, isKnown := fields[pair[0].Value]; !isKnown {
			c.errs = append(c.errs, mapping.errorf(pair[1], "the target %s has %w", targetSchema.definitionKey, formula.NewUnknownFieldError(pair[0].Value, targetSchema.schema.Names())))
		}
	}
	sources := c.plan.Source.Names()
	for _, field := range targetSchema.schema.Fields {
		if n := getValue(mapping.node, field.Name); n != nil {
			formulas = append(formulas, c.compileFormula(step{mapping, n}, field.Name, n.Value, field.Type))
			continue
		}
		index := slices.Index(sources, field.Name)
		if index < 0 {
			index = slices.IndexFunc(sources, func(name string) bool { return strings.EqualFold(name, field.Name) })
		}
		errorLocation := step{owner: c.route}
		if mapping.name != "" {
			errorLocation.owner = mapping
		}
		if index < 0 {
			c.errs = append(c.errs, errorLocation.errorf("no source for field %s of %s: schema %s has no such field; add a formula for it to a mapping (nil leaves it blank)",
				formula.Quote(field.Name), targetSchema.definitionKey, c.plan.sourceName))
			continue
		}
		formulas = append(formulas, c.compileFormula(errorLocation, field.Name+", which is copied by name", "field("+strconv.Quote(sources[index])+")", field.Type))
	}
	return formulas
}

// addSink returns the index of target in the plan's sinks, appending it if it is new.
func (c *compiler) addSink(target, targetSchema *definition) int {
	s := Sink{Target: *target.target, Schema: targetSchema.schema}
	if err := s.resolvePathAndFormat(c.plan); err != nil {
		c.errs = append(c.errs, target.errorf(nil, "with %s, %w", targetSchema.definitionKey, err))
	}
	for i, other := range c.plan.Sinks {
		switch {
		case other.Name == s.Name && other.Schema == s.Schema:
			return i
		case other.Name == s.Name:
			c.errs = append(c.errs, c.route.errorf(nil, "two outputs write to %s with different schemas; give each its own target", target.definitionKey))
		case s.Path != "" && strings.EqualFold(other.Path, s.Path):
			c.errs = append(c.errs, c.route.errorf(nil, "the targets %s and %s write to the same path; give each its own", other.Name, s.Name))
		}
	}
	c.plan.Sinks = append(c.plan.Sinks, s)
	return len(c.plan.Sinks) - 1
}

// resolvePathAndFormat sets a file sink's Path and Format, and checks that the target supports the schema.
func (s *Sink) resolvePathAndFormat(p *Plan) (err error) {
	names := s.Schema.Names()
	for _, field := range s.Key {
		if !slices.Contains(names, field) {
			return fmt.Errorf("the key has %w", formula.NewUnknownFieldError(field, names))
		}
	}
	if s.Path == "" {
		return nil
	}
	s.Format = cmp.Or(table.GetFormatForName(s.Path), s.Schema.Format)
	if s.Format == "" && s.Schema.Fields[0].Width > 0 {
		s.Format = table.Fixed
	}
	if s.Path, err = expandPath(s.Path, p.File, p.Route, p.Now); err != nil {
		return err
	}
	switch encoding := strings.ToLower(s.Schema.Encoding); {
	case s.Format == "":
		return errors.New("the output has no format; end the path in .csv, .tsv, .jsonl, .json or .xlsx, or give the schema a format")
	case encoding != "" && encoding != "utf-8" && encoding != "utf8":
		return fmt.Errorf("the output would be %s, but outputs are written as UTF-8; use a schema with no encoding", s.Schema.Encoding)
	}
	w, err := table.NewCellWriter(io.Discard, s.Format, table.WriteOptions{Schema: s.Schema})
	if err == nil {
		w.Abort()
	}
	return err
}
