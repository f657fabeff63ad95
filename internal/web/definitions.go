package web

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/jobfile"
	"github.com/sluice/sluice/internal/notation"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

var definitionKinds = notation.NewEnum[pb.DefinitionKind]()

// A definitionSection lists the definitions of one kind.
type definitionSection struct {
	Kind               pb.DefinitionKind
	Title, Description string
	Names              []string
	exampleYAML        string
}

var definitionSections = []definitionSection{
	{Kind: pb.DefinitionKind_DEFINITION_KIND_SCHEMA, Title: "Schemas", Description: "The fields of a file.", exampleYAML: `schemas:
  my-schema:
    fields:
      - {name: id, type: string, constraints: {required: true}}
      - {name: amount, type: number}
`},
	{Kind: pb.DefinitionKind_DEFINITION_KIND_MAPPING, Title: "Mappings", Description: "Formulas for each field.", exampleYAML: `mappings:
  my-mapping:
    id: upper(id)
    amount: round(amount, 2)
`},
	{Kind: pb.DefinitionKind_DEFINITION_KIND_TARGET, Title: "Targets", Description: "Where output goes.", exampleYAML: `targets:
  my-target:
    path: "{{file.stem}}.tsv"
`},
	{Kind: pb.DefinitionKind_DEFINITION_KIND_FLOW, Title: "Flows", Description: "Steps that routes share.", exampleYAML: `flows:
  my-flow:
    target_schema: my-schema
    target: my-target
`},
}

type definitionSet struct{ *pb.GetDefinitionsResponse }

func (rc *requestContext) getDefinitions() (definitionSet, error) {
	response, err := rc.Flows().GetDefinitions(rc.ctx, &pb.GetDefinitionsRequest{})
	return definitionSet{response}, err
}

func (definitions definitionSet) listNames(kind pb.DefinitionKind) (names []string) {
	for _, definition := range definitions.GetDefinitions() {
		if definition.Kind == kind {
			names = append(names, definition.Name)
		}
	}
	return names
}

// findDefinition returns a definition's YAML and content digest, or empty strings if it does not exist. For a route,
// yaml is empty.
func (definitions definitionSet) findDefinition(kind pb.DefinitionKind, name string) (yaml, digest string) {
	if index := definitions.findRouteIndex(name); kind == pb.DefinitionKind_DEFINITION_KIND_ROUTE && index >= 0 {
		return "", computeRouteDigest(definitions.Routes[index])
	}
	for _, definition := range definitions.Definitions {
		if definition.Kind == kind && definition.Name == name {
			return definition.Yaml, jobfile.ComputeDigest(definition.Yaml)
		}
	}
	return "", ""
}

// getDefinitionsIfUnchanged returns the current definitions, or ErrConflict if the named one no longer has the form's
// digest. So only concurrent edits of the same definition conflict.
func (rc *requestContext) getDefinitionsIfUnchanged(kind pb.DefinitionKind, name string) (definitionSet, error) {
	definitions, err := rc.getDefinitions()
	if err != nil {
		return definitions, err
	}
	switch _, digest := definitions.findDefinition(kind, name); digest {
	case rc.getParameter("digest"):
		return definitions, nil
	case "":
		return definitions, client.ErrConflict.Errorf("edit conflict: %s %s was deleted after you opened it, so nothing was changed", formatEnum(kind), name)
	default:
		return definitions, client.ErrConflict.Errorf(
			"edit conflict: %s %s was modified after you opened it, so nothing was changed; open the current version in another tab and apply your change there",
			formatEnum(kind), name)
	}
}

func buildDefinitionsPage(rc *requestContext) (page, error) {
	definitions, err := rc.getDefinitions()
	var sections []definitionSection
	for _, section := range definitionSections {
		section.Names = definitions.listNames(section.Kind)
		sections = append(sections, section)
	}
	return page{"definitions", "Definitions", "/definitions", sections}, err
}

func buildDefinitionPage(rc *requestContext) (page, error) {
	kind, kindErr := definitionKinds.Parse(rc.getParameter("kind"))
	definitions, err := rc.getDefinitions()
	if err := cmp.Or(kindErr, err); err != nil {
		return page{}, err
	}
	data := struct{ Kind, Name, YAML, Digest string }{Kind: formatEnum(kind), Name: rc.getParameter("name")}
	data.YAML, data.Digest = definitions.findDefinition(kind, data.Name)
	for _, section := range definitionSections {
		if section.Kind == kind && data.Name == "" {
			data.YAML = section.exampleYAML
		}
	}
	if data.YAML == "" {
		return page{}, client.ErrNotFound.Errorf("%s %q not found", data.Kind, data.Name)
	}
	title := "New " + data.Kind
	if data.Name != "" {
		title = strings.ToUpper(data.Kind[:1]) + data.Kind[1:] + " " + data.Name
	}
	return page{"definition", title, "/definitions", data}, nil
}

// saveDefinition applies a YAML document that may add any definitions, but may replace only the one that was opened.
func saveDefinition(rc *requestContext) (actionResult, error) {
	kind, err := definitionKinds.Parse(rc.getParameter("kind"))
	if err != nil {
		return actionResult{}, err
	}
	name := rc.getParameter("name")
	definitions, err := rc.getDefinitionsIfUnchanged(kind, name)
	if err != nil {
		return actionResult{}, err
	}
	request := &pb.ApplyDefinitionsRequest{Yaml: rc.getParameter("yaml"), FileName: "editor", Version: &definitions.Version, DryRun: true}
	dryRun, err := rc.Flows().ApplyDefinitions(rc.ctx, request)
	if errors.Is(err, client.ErrInvalidRequest) {
		return actionResult{}, errors.New(strings.NewReplacer("editor: ", "", "editor:", "line ").Replace(err.Error()))
	} else if err != nil {
		return actionResult{}, err
	}
	var changes []string
	for _, change := range dryRun.Changes {
		if change.Action != "added" && (change.Kind != kind || change.Name != name) {
			return actionResult{}, client.ErrConflict.Errorf("%s %s already exists, so nothing was changed; choose another name, or open that one to edit it", formatEnum(change.Kind), change.Name)
		}
		changes = append(changes, fmt.Sprintf("%s %s %s", change.Action, formatEnum(change.Kind), change.Name))
	}
	request.DryRun = false
	_, err = rc.Flows().ApplyDefinitions(rc.ctx, request)
	return actionResult{NextURL: "/definitions", Notice: "Saved: " + truncateText(200, cmp.Or(strings.Join(changes, ", "), "no changes")) + "."}, err
}

func deleteDefinition(rc *requestContext) (actionResult, error) {
	kind, err := definitionKinds.Parse(rc.getParameter("kind"))
	if err != nil {
		return actionResult{}, err
	}
	name := rc.getParameter("name")
	definitions, err := rc.getDefinitionsIfUnchanged(kind, name)
	if err != nil {
		return actionResult{}, err
	}
	result := actionResult{NextURL: "/definitions", Notice: fmt.Sprintf("Deleted %s %s.", formatEnum(kind), name)}
	if kind == pb.DefinitionKind_DEFINITION_KIND_ROUTE {
		result.NextURL = "/routes"
	}
	_, err = rc.Flows().DeleteDefinition(rc.ctx, &pb.DeleteDefinitionRequest{Kind: kind, Name: name, Version: &definitions.Version})
	return result, err
}
