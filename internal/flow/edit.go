package flow

import (
	"bytes"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/internal/data/formula"
	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// Apply adds or replaces the definitions in a document. With prune, it also deletes all others.
func (ds *Definitions) Apply(file string, text []byte, prune bool) (*Definitions, error) {
	next, err := parseDocument(file, text)
	if err != nil {
		return nil, err
	}
	if prune && len(next.listAll()) == 0 { // a failed export leaves an empty file
		return nil, fmt.Errorf("%s has no definitions, so --prune would delete them all; to do that, delete each by name", file)
	}
	if !prune {
		for k, d := range ds.byKey {
			if next.byKey[k] == nil {
				next.byKey[k] = d
			}
		}
		next.routes = mergeRoutes(ds.routes, next.routes)
	}
	return next.validate()
}

// mergeRoutes puts the updated routes, in their own order, at the indexes that they had in old.
// A new route precedes the next updated route that exists in old, or else is appended.
func mergeRoutes(old, updated []*definition) (merged []*definition) {
	oldByKey, updatedByKey := indexByKey(old), indexByKey(updated)
	for _, r := range old {
		if updatedByKey[r.definitionKey] == nil {
			merged = append(merged, r)
			continue
		}
		count := 1 + slices.IndexFunc(updated, func(g *definition) bool { return oldByKey[g.definitionKey] != nil })
		merged, updated = append(merged, updated[:count]...), updated[count:]
	}
	return append(merged, updated...)
}

func indexByKey(list []*definition) map[definitionKey]*definition {
	byKey := make(map[definitionKey]*definition, len(list))
	for _, d := range list {
		byKey[d.definitionKey] = d
	}
	return byKey
}

// AddRoute inserts r before the route named before, or appends it if before is "".
func (ds *Definitions) AddRoute(r *pb.Route, before string) (*Definitions, error) {
	if ds.findRouteIndex(r.GetName()) >= 0 {
		return nil, apierror.AlreadyExists.Errorf("route %s already exists; update it, or choose another name", r.GetName())
	}
	return ds.insertRoute(r, before, len(ds.routes))
}

// UpdateRoute replaces the route with r's name. Unless before is "", it moves r before that route.
func (ds *Definitions) UpdateRoute(r *pb.Route, before string) (*Definitions, error) {
	index := ds.findRouteIndex(r.GetName())
	if index < 0 {
		return nil, apierror.NotFound.Errorf("%v", ds.newNotFoundError(definitionKey{kindRoute, r.GetName()}))
	}
	remaining := Definitions{ds.byKey, slices.Delete(slices.Clone(ds.routes), index, index+1)}
	if before == r.GetName() {
		before = ""
	}
	return remaining.insertRoute(r, before, index)
}

func (ds *Definitions) insertRoute(r *pb.Route, before string, index int) (*Definitions, error) {
	d, err := newRoute(r)
	if err != nil {
		return nil, err
	}
	if before != "" {
		if index = ds.findRouteIndex(before); index < 0 {
			return nil, apierror.NotFound.Errorf("%v", ds.newNotFoundError(definitionKey{kindRoute, before}))
		}
	}
	return (&Definitions{ds.byKey, slices.Insert(slices.Clone(ds.routes), index, d)}).validate()
}

// Delete removes a definition that no other definition references.
func (ds *Definitions) Delete(kind pb.DefinitionKind, name string) (*Definitions, error) {
	deletedKey := definitionKey{kind, name}
	if indexByKey(ds.listAll())[deletedKey] == nil {
		return nil, apierror.NotFound.Errorf("%v", ds.newNotFoundError(deletedKey))
	}
	var dependents []string
	for _, d := range ds.listAll() {
		for k := range d.yieldReferences {
			if k == deletedKey {
				dependents = append(dependents, d.String())
				break
			}
		}
	}
	if len(dependents) > 0 {
		return nil, apierror.WrongState.Errorf("%s is in use by %s; change or delete those first", deletedKey, formula.FormatNames(dependents))
	}
	next := &Definitions{maps.Clone(ds.byKey), slices.DeleteFunc(slices.Clone(ds.routes), func(r *definition) bool { return r.definitionKey == deletedKey })}
	delete(next.byKey, deletedKey)
	return next, nil
}

// Diff lists the changes from earlier to ds, ignoring comments and formatting.
func (ds *Definitions) Diff(earlier *Definitions) (changes []*pb.DefinitionChange) {
	addChange := func(d *definition, action string) {
		changes = append(changes, &pb.DefinitionChange{Kind: d.kind, Name: d.name, Action: action})
	}
	oldByKey, newByKey := indexByKey(earlier.listAll()), indexByKey(ds.listAll())
	oldOrder := slices.DeleteFunc(slices.Clone(earlier.routes), func(r *definition) bool { return newByKey[r.definitionKey] == nil })
	for _, d := range ds.listAll() {
		old, isMoved := oldByKey[d.definitionKey], false
		if old != nil && d.kind == kindRoute {
			index := slices.Index(oldOrder, old)
			isMoved, oldOrder = index > 0, slices.Delete(oldOrder, index, index+1)
		}
		switch {
		case old == nil:
			addChange(d, "added")
		case !d.isEqual(old):
			addChange(d, "changed")
		case isMoved:
			addChange(d, "moved")
		}
	}
	for _, d := range earlier.listAll() {
		if newByKey[d.definitionKey] == nil {
			addChange(d, "deleted")
		}
	}
	return changes
}

func (d *definition) isEqual(other *definition) bool {
	switch {
	case d == other:
		return true
	case d.kind == kindSchema:
		return bytes.Equal(d.schema.JSON(), other.schema.JSON())
	case d.kind == kindRoute:
		return proto.Equal(d.route, other.route)
	}
	return formatDocument(d) == formatDocument(other)
}

// Serialize returns the definitions as YAML, and an error if that exceeds MaxBytes or cannot be parsed.
func (ds *Definitions) Serialize() ([]byte, error) {
	text := []byte(ds.FormatYAML())
	_, err := parseDocument("", text)
	return text, err
}
