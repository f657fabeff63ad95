package flow

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// ignoredNamePattern matches hidden files, Office lock files, and the temporary names of incomplete transfers.
var ignoredNamePattern = regexp.MustCompile(`(?i)^[.~]|~$|\.(tmp|temp|part|partial|filepart|crdownload|download|swp|lock)$|^(thumbs\.db|desktop\.ini)$`)

// IsIgnoredName reports whether a watcher skips files with this base name, whatever the routes are.
func IsIgnoredName(name string) bool { return ignoredNamePattern.MatchString(name) }

// Match explains which route a watcher would select for a file.
func (ds *Definitions) Match(path string, now time.Time) (*pb.MatchRouteResponse, error) {
	file := filepath.Base(path)
	if path != "" && IsIgnoredName(file) {
		return &pb.MatchRouteResponse{Reason: fmt.Sprintf("the watcher ignores %q, because %q marks a hidden, temporary or system file; rename the file to have it processed",
			file, ignoredNamePattern.FindString(file))}, nil
	}
	routes := ds.findMatchingRoutes(file)
	plan, err := ds.Plan(file, now)
	if len(routes) == 0 {
		return &pb.MatchRouteResponse{Reason: err.Error()}, nil
	} else if err != nil {
		return nil, err
	}
	selected := routes[0]
	match := &pb.MatchRouteResponse{Route: selected.route, SourceSchema: plan.sourceName}
	match.Reason = fmt.Sprintf("%q matches its pattern %q, and no earlier route's (row %d of %d)",
		file, selected.route.Pattern, 1+ds.findRouteIndex(selected.name), len(ds.routes))
	if escaped := escapeUnderscores(selected.pattern); !escaped.Match(file) {
		match.Reason += `; it matches only because _ matches any character (\_ is an underscore)`
	}
	for _, r := range routes[1:] {
		match.AlsoMatching = append(match.AlsoMatching, r.name)
	}
	for _, o := range plan.Outputs {
		sink := &plan.Sinks[o.Sink]
		match.Outputs = append(match.Outputs, &pb.RouteOutput{
			Where: o.where, Mapping: o.mapping, TargetSchema: o.schemaName, Target: sink.Name, Place: sink.FormatLocation(),
		})
	}
	return match, nil
}

func escapeUnderscores(p Pattern) Pattern {
	p = slices.Clone(p)
	for i, r := range p {
		if r == anyCharacter {
			p[i] = '_'
		}
	}
	return p
}
