package flow

import (
	"fmt"
	"slices"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/sluice/sluice/internal/data/formula"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// validate returns ds if every reference resolves, and every route is reachable and compiles.
func (ds *Definitions) validate() (*Definitions, error) {
	if len(ds.routes) > maxRoutes {
		return nil, fmt.Errorf("%d routes exceed the limit of %d", len(ds.routes), maxRoutes)
	}
	var errs []error
	for _, d := range ds.listSorted() {
		for k, node := range d.yieldReferences {
			if ds.byKey[k] == nil {
				errs = append(errs, d.errorf(node, "%w", ds.newNotFoundError(k)))
			}
		}
	}
	isReferenced := map[*definition]bool{}
	compiled := map[[5]string]bool{} // routes with equal steps are compiled once
	for i, d := range ds.routes {
		errs = append(errs, d.checkReachable(ds.routes[:i]))
		r := d.route
		steps := [...]string{r.Flow, r.SourceSchema, r.Mapping, r.TargetSchema, r.Target}
		if compiled[steps] {
			continue
		}
		plan, err := ds.compile(d, "file.ext", time.Time{})
		if errs = append(errs, err); err == nil {
			compiled[steps] = true
			for _, d := range plan.usedDefinitions {
				isReferenced[d] = true
			}
		}
	}
	if err := joinErrors(errs); err != nil {
		return nil, err
	}
	errs = nil
	for _, d := range ds.listSorted() {
		if d.kind == kindMapping && !isReferenced[d] {
			errs = append(errs, d.checkUntypedMapping())
		}
	}
	if err := joinErrors(errs); err != nil {
		return nil, err
	}
	return ds, nil
}

// checkReachable returns an error if an earlier route has d's name or shadows its pattern.
func (d *definition) checkReachable(earlier []*definition) error {
	for _, e := range earlier {
		switch {
		case e.name == d.name:
			return d.errorf(nil, "an earlier route has the same name")
		case !e.pattern.covers(d.pattern):
		case d.pattern.covers(e.pattern):
			return d.errorf(nil, "the pattern can never match, because route %s has the same pattern %q; change or delete one of them", e.name, e.route.Pattern)
		default:
			return d.errorf(nil, "%q can never match, because route %s comes first and its pattern %q matches all the same names; move %s before it (--before %s)",
				d.route.Pattern, e.name, e.route.Pattern, d.name, e.name)
		}
	}
	return nil
}

// checkUntypedMapping checks the formulas of an unused mapping, whose field types are unknown.
func (d *definition) checkUntypedMapping() error {
	var errs []error
	for pair := range slices.Chunk(d.node.Content, 2) {
		if err := formula.Check(pair[1].Value); err != nil {
			errs = append(errs, d.errorf(pair[1], "%s: %w", pair[0].Value, err))
		}
	}
	return joinErrors(errs)
}

var referenceKinds = map[string]pb.DefinitionKind{
	"flow": kindFlow, keySourceSchema: kindSchema, keyMapping: kindMapping, keyTargetSchema: kindSchema, keyTarget: kindTarget,
}

// yieldReferences yields the key and YAML node of each definition that a flow or route references.
func (d *definition) yieldReferences(yield func(definitionKey, *yaml.Node) bool) {
	if d.kind != kindFlow && d.kind != kindRoute {
		return
	}
	nodes := []*yaml.Node{d.node}
	if outputs := getValue(d.node, "outputs"); outputs != nil {
		nodes = append(nodes, outputs.Content...)
	}
	for _, n := range nodes {
		for pair := range slices.Chunk(n.Content, 2) {
			kind, isReference := referenceKinds[pair[0].Value]
			if name := getText(n, pair[0].Value); isReference && name != "" && !yield(definitionKey{kind, name}, pair[1]) {
				return
			}
		}
	}
}
