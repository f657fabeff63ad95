package web

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/jobfile"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// A stepSelector is a <select> element of the route form.
type stepSelector struct {
	Name, Label, EmptyLabel, Value string
	Choices                        []string
}

func computeRouteDigest(route *pb.Route) string {
	return jobfile.ComputeDigest(route.Name, route.Pattern, route.Flow, route.SourceSchema, route.Mapping, route.TargetSchema, route.Target, route.MaxRejects)
}

func (definitions definitionSet) findRouteIndex(name string) int {
	return slices.IndexFunc(definitions.Routes, func(route *pb.Route) bool { return route.Name == name })
}

func buildRoutesPage(rc *requestContext) (page, error) {
	definitions, err := rc.getDefinitions()
	return page{"routes", "Routes", "/routes", definitions}, err
}

func buildRoutePage(rc *requestContext) (page, error) {
	definitions, err := rc.getDefinitions()
	if err := cmp.Or(err, rc.requirePermission(getPermissions(rc.token).CanEditFlows, "change routes")); err != nil {
		return page{}, err
	}
	route, title, digest := new(pb.Route), "New route", ""
	if name := rc.getParameter("name"); name != "" {
		index := definitions.findRouteIndex(name)
		if index < 0 {
			return page{}, client.ErrNotFound.Errorf("route %q not found", name)
		}
		route, title, digest = definitions.Routes[index], "Route "+name, computeRouteDigest(definitions.Routes[index])
	}
	const inheritedLabel = "(the flow's)"
	schemas := definitions.listNames(pb.DefinitionKind_DEFINITION_KIND_SCHEMA)
	return page{"route", title, "/routes", struct {
		*pb.Route
		Digest string
		Routes []*pb.Route
		Steps  []stepSelector
	}{route, digest, definitions.Routes, []stepSelector{
		{"flow", "Flow", "(none)", route.Flow, definitions.listNames(pb.DefinitionKind_DEFINITION_KIND_FLOW)},
		{"source_schema", "Source schema", inheritedLabel, route.SourceSchema, schemas},
		{"mapping", "Mapping", "(the flow's, if any)", route.Mapping, definitions.listNames(pb.DefinitionKind_DEFINITION_KIND_MAPPING)},
		{"target_schema", "Target schema", inheritedLabel, route.TargetSchema, schemas},
		{"target", "Target", inheritedLabel, route.Target, definitions.listNames(pb.DefinitionKind_DEFINITION_KIND_TARGET)},
	}}}, nil
}

func saveRoute(rc *requestContext) (actionResult, error) {
	route := &pb.Route{
		Name: strings.TrimSpace(rc.getParameter("name")), Pattern: strings.TrimSpace(rc.getParameter("pattern")), Flow: rc.getParameter("flow"),
		SourceSchema: rc.getParameter("source_schema"), Mapping: rc.getParameter("mapping"), TargetSchema: rc.getParameter("target_schema"), Target: rc.getParameter("target"),
	}
	var err error
	if route.MaxRejects, err = strconv.ParseInt(cmp.Or(rc.getParameter("max_rejects"), "0"), 10, 64); err != nil {
		return actionResult{}, fmt.Errorf("“Bad rows allowed” must be an integer, not %q", rc.getParameter("max_rejects"))
	}
	result := actionResult{NextURL: "/routes", Notice: "Route " + route.Name + " is saved."}
	if rc.getParameter("digest") == "" {
		_, err = rc.Flows().AddRoute(rc.ctx, &pb.AddRouteRequest{Route: route, Before: rc.getParameter("before")})
		return result, err
	}
	definitions, err := rc.getDefinitionsIfUnchanged(pb.DefinitionKind_DEFINITION_KIND_ROUTE, route.Name)
	if err == nil {
		_, err = rc.Flows().UpdateRoute(rc.ctx, &pb.UpdateRouteRequest{Route: route, Before: rc.getParameter("before"), Version: &definitions.Version})
	}
	return result, err
}

// moveRoute swaps a route with the adjacent one, if the definitions still have the version that the user saw.
func moveRoute(rc *requestContext) (actionResult, error) {
	definitions, err := rc.getDefinitions()
	if err != nil {
		return actionResult{}, err
	}
	if rc.getParameter("version") != strconv.FormatUint(definitions.Version, 10) {
		return actionResult{}, client.ErrConflict.Errorf("edit conflict: the definitions were modified after this page loaded; check the order and retry")
	}
	lowerIndex := definitions.findRouteIndex(rc.getParameter("name"))
	if lowerIndex >= 0 && rc.getParameter("to") == "down" {
		lowerIndex++
	}
	if lowerIndex < 1 || lowerIndex == len(definitions.Routes) {
		return actionResult{}, nil
	}
	_, err = rc.Flows().UpdateRoute(rc.ctx, &pb.UpdateRouteRequest{Route: definitions.Routes[lowerIndex], Before: definitions.Routes[lowerIndex-1].Name, Version: &definitions.Version})
	return actionResult{}, err
}

func buildMatchFragment(rc *requestContext) (page, error) {
	match, err := rc.Flows().MatchRoute(rc.ctx, &pb.MatchRouteRequest{FileName: rc.getParameter("file")})
	if errors.Is(err, client.ErrInvalidRequest) {
		match, err = &pb.MatchRouteResponse{Reason: err.Error()}, nil
	}
	return page{templateName: "match", Data: match}, err
}
