package cli

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func newRouteCommand() *cobra.Command {
	return newParentCommand("route", "List, edit and test the routes that select each file's steps",
		newRouteListCommand(), newRouteAddCommand(), newRouteUpdateCommand(), newRouteDeleteCommand(), newRouteMatchCommand())
}

func convertRouteToJSON(route *pb.Route) map[string]any {
	return map[string]any{
		"name": route.Name, "pattern": route.Pattern, "flow": route.Flow, "source_schema": route.SourceSchema, "mapping": route.Mapping,
		"target_schema": route.TargetSchema, "target": route.Target, "max_rejects": route.MaxRejects,
	}
}

func newRouteListCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List the routes in order; the first match applies",
		Args:  requireArgs(),
		RunE: withFlowService(func(cmd *cobra.Command, _ []string, flows pb.FlowServiceClient) error {
			response, err := flows.GetDefinitions(cmd.Context(), &pb.GetDefinitionsRequest{})
			if err != nil {
				return err
			}
			list := newListPrinter(cmd, "NAME", "PATTERN", "FLOW", "SOURCE SCHEMA", "MAPPING", "TARGET SCHEMA", "TARGET", "MAX REJECTS")
			for _, route := range response.Routes {
				var cells []any
				for _, text := range []string{route.Name, route.Pattern, route.Flow, route.SourceSchema, route.Mapping, route.TargetSchema, route.Target} {
					cells = append(cells, cmp.Or(text, "-"))
				}
				if err := list.printItem(convertRouteToJSON(route), append(cells, route.MaxRejects)...); err != nil {
					return err
				}
			}
			return list.close("There are no routes. Add some with sluice apply.")
		}),
	}
}

type routeFlag struct {
	name, usage string
	field       *string
}

func listRouteFlags(route *pb.Route) []routeFlag {
	return []routeFlag{
		{"pattern", "a case-insensitive SQL LIKE `PATTERN` for the file name: % matches any text, _ any character", &route.Pattern},
		{"flow", "the `FLOW` that supplies the steps that the route omits", &route.Flow},
		{"source-schema", "the `SCHEMA` of the file", &route.SourceSchema},
		{"mapping", "the `MAPPING` (default: copy fields by name)", &route.Mapping},
		{"target-schema", "the `SCHEMA` of the output", &route.TargetSchema},
		{"target", "the `TARGET` that receives the output", &route.Target},
	}
}

func addRouteFlags(cmd *cobra.Command, route *pb.Route, before *string) {
	for _, flag := range listRouteFlags(route) {
		cmd.Flags().StringVar(flag.field, flag.name, "", flag.usage)
	}
	cmd.Flags().Int64Var(&route.MaxRejects, "max-rejects", 0, "fail a file, delivering no rows, if it has more than `N` rejected rows")
	cmd.Flags().StringVar(before, "before", "", "insert the route before the route with this `NAME`")
}

func newRouteAddCommand() *cobra.Command {
	request := &pb.AddRouteRequest{Route: new(pb.Route)}
	cmd := &cobra.Command{
		Use:     "add NAME --pattern PATTERN",
		Short:   "Add a route, by default at the end",
		Example: "  sluice route add dental --pattern 'dental%.xlsx' --flow standard --source-schema dental --mapping dental-to-common",
		Args:    requireArgs("NAME"),
		RunE: withFlowService(func(cmd *cobra.Command, args []string, flows pb.FlowServiceClient) error {
			request.Route.Name = args[0]
			response, err := flows.AddRoute(cmd.Context(), request)
			return printRouteChange(cmd, args[0], "added", response.GetVersion(), err)
		}),
	}
	addRouteFlags(cmd, request.Route, &request.Before)
	return cmd
}

func newRouteUpdateCommand() *cobra.Command {
	request := &pb.UpdateRouteRequest{Route: new(pb.Route)}
	cmd := &cobra.Command{
		Use:   "update NAME",
		Short: "Change or move a route; an empty step reverts to the flow's",
		Args:  requireArgs("NAME"),
		RunE: withFlowService(func(cmd *cobra.Command, args []string, flows pb.FlowServiceClient) error {
			current, err := flows.GetDefinitions(cmd.Context(), &pb.GetDefinitionsRequest{})
			if err != nil {
				return err
			}
			index := slices.IndexFunc(current.Routes, func(route *pb.Route) bool { return route.Name == args[0] })
			if index < 0 {
				return apierror.NotFound.Errorf("no route %q; see `sluice route list`", args[0])
			}
			existingRoute := current.Routes[index]
			for i, flag := range listRouteFlags(request.Route) {
				if !cmd.Flags().Changed(flag.name) {
					*flag.field = *listRouteFlags(existingRoute)[i].field
				}
			}
			if !cmd.Flags().Changed("max-rejects") {
				request.Route.MaxRejects = existingRoute.MaxRejects
			}
			request.Route.Name, request.Version = existingRoute.Name, &current.Version
			response, err := flows.UpdateRoute(cmd.Context(), request)
			return printRouteChange(cmd, args[0], "changed", response.GetVersion(), err)
		}),
	}
	addRouteFlags(cmd, request.Route, &request.Before)
	return cmd
}

func newRouteDeleteCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "delete NAME",
		Short: "Delete a route",
		Args:  requireArgs("NAME"),
		RunE: withFlowService(func(cmd *cobra.Command, args []string, flows pb.FlowServiceClient) error {
			return deleteDefinition(cmd, flows, pb.DefinitionKind_DEFINITION_KIND_ROUTE, args[0])
		}),
	}
}

func printRouteChange(cmd *cobra.Command, name, action string, version uint64, err error) error {
	if err != nil {
		return err
	}
	change := &pb.DefinitionChange{Kind: pb.DefinitionKind_DEFINITION_KIND_ROUTE, Name: name, Action: action}
	return printChanges(cmd, &pb.ApplyDefinitionsResponse{Version: version, Changes: []*pb.DefinitionChange{change}}, false)
}

func newRouteMatchCommand() *cobra.Command {
	var definitionsPath string
	cmd := &cobra.Command{
		Use:     "match FILENAME",
		Short:   "Show which route matches a file name, and why",
		Example: "  sluice route match Claims_January.csv",
		Args:    requireArgs("FILENAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if definitionsPath != "" {
				definitions, err := loadDefinitions(cmd, definitionsPath)
				if err != nil {
					return err
				}
				match, err := definitions.Match(args[0], time.Now())
				return printMatch(cmd, match, err)
			}
			return withFlowService(func(cmd *cobra.Command, args []string, flows pb.FlowServiceClient) error {
				match, err := flows.MatchRoute(cmd.Context(), &pb.MatchRouteRequest{FileName: filepath.Base(args[0])})
				return printMatch(cmd, match, err)
			})(cmd, args)
		},
	}
	cmd.Flags().StringVar(&definitionsPath, "defs", "", "use this definitions `FILE` instead of a cluster")
	return cmd
}

func printMatch(cmd *cobra.Command, match *pb.MatchRouteResponse, err error) error {
	if err != nil {
		return err
	} else if match.Route == nil {
		return errors.New(match.Reason)
	}
	var text strings.Builder
	fmt.Fprintf(&text, "route %s: %s\n  read with schema %s\n", match.Route.Name, match.Reason, match.SourceSchema)
	outputs := []map[string]string{}
	for _, output := range match.Outputs {
		outputs = append(outputs, map[string]string{"where": output.Where, "mapping": output.Mapping, "target_schema": output.TargetSchema, "target": output.Target, "place": output.Place})
		fmt.Fprintf(&text, "  mapping %s -> schema %s -> target %s (%s)", cmp.Or(output.Mapping, "by name"), output.TargetSchema, output.Target, output.Place)
		if output.Where != "" {
			fmt.Fprint(&text, " where ", output.Where)
		}
		fmt.Fprintln(&text)
	}
	if len(match.AlsoMatching) > 0 {
		fmt.Fprintln(&text, "  later routes that also match:", strings.Join(match.AlsoMatching, ", "))
	}
	if isJSONOutput(cmd) {
		object := convertRouteToJSON(match.Route)
		object["reason"], object["source_schema"], object["outputs"] = match.Reason, match.SourceSchema, outputs
		object["also_matching"] = append([]string{}, match.AlsoMatching...)
		return printJSON(cmd, object)
	}
	_, err = fmt.Fprint(getStdout(cmd), text.String())
	return err
}
