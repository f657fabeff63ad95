package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/flow"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func newApplyCommand() *cobra.Command {
	request := new(pb.ApplyDefinitionsRequest)
	var deleteArgument string
	cmd := &cobra.Command{
		Use:   "apply FILE",
		Short: "Add or replace schemas, mappings, targets, flows and routes",
		Long: `Add or replace schemas, mappings, targets, flows and routes.

FILE is validated together with the cluster's current definitions, and all
changes are committed atomically. A run in progress keeps the definitions that
it started with.`,
		Example: "  sluice apply flows.yaml --dry-run\n  sluice apply --delete mapping/old-claims",
		Args: func(cmd *cobra.Command, args []string) error {
			if deleteArgument == "" {
				return requireArgs("FILE")(cmd, args)
			} else if len(args) > 0 || request.DryRun || request.Prune {
				return newUsageError(cmd, "--delete takes no FILE, --dry-run or --prune")
			}
			return nil
		},
		RunE: withFlowService(func(cmd *cobra.Command, args []string, flows pb.FlowServiceClient) error {
			if deleteArgument != "" {
				kindName, name, _ := strings.Cut(deleteArgument, "/")
				kind := pb.DefinitionKind_value["DEFINITION_KIND_"+strings.ToUpper(strings.TrimSuffix(kindName, "s"))]
				if kind == 0 || name == "" {
					return newUsageError(cmd, "--delete takes KIND/NAME, where KIND is schema, mapping, target, flow or route")
				}
				return deleteDefinition(cmd, flows, pb.DefinitionKind(kind), name)
			}
			text, err := flow.ReadFile(args[0])
			if err != nil {
				return err
			}
			request.Yaml, request.FileName = string(text), args[0]
			response, err := flows.ApplyDefinitions(cmd.Context(), request)
			if err != nil {
				return err
			}
			return printChanges(cmd, response, request.DryRun)
		}),
	}
	cmd.Flags().BoolVar(&request.DryRun, "dry-run", false, "validate the file and print the changes without applying them")
	cmd.Flags().BoolVar(&request.Prune, "prune", false, "also delete every definition that is not in the file")
	cmd.Flags().StringVar(&deleteArgument, "delete", "", "instead of applying a file, delete the one definition `KIND/NAME`")
	return cmd
}

func deleteDefinition(cmd *cobra.Command, flows pb.FlowServiceClient, kind pb.DefinitionKind, name string) error {
	response, err := flows.DeleteDefinition(cmd.Context(), &pb.DeleteDefinitionRequest{Kind: kind, Name: name})
	if err != nil {
		return err
	}
	change := &pb.DefinitionChange{Kind: kind, Name: name, Action: "deleted"}
	return printChanges(cmd, &pb.ApplyDefinitionsResponse{Version: response.Version, Changes: []*pb.DefinitionChange{change}}, false)
}

// withFlowService adapts run, which needs the cluster's flow service, to a cobra RunE.
func withFlowService(run func(*cobra.Command, []string, pb.FlowServiceClient) error) func(*cobra.Command, []string) error {
	return withClient(func(cmd *cobra.Command, apiClient *client.Client, args []string) error {
		return run(cmd, args, apiClient.Flows())
	})
}

func printChanges(cmd *cobra.Command, response *pb.ApplyDefinitionsResponse, dryRun bool) error {
	changes := []map[string]string{}
	for _, change := range response.Changes {
		changes = append(changes, map[string]string{"kind": flow.FormatKind(change.Kind), "name": change.Name, "action": change.Action})
		if !isJSONOutput(cmd) {
			fmt.Fprintln(getStdout(cmd), change.Action, flow.FormatKind(change.Kind), change.Name)
		}
	}
	switch {
	case isJSONOutput(cmd):
		return printJSON(cmd, map[string]any{"version": response.Version, "changes": changes, "dry_run": dryRun})
	case len(changes) == 0:
		printMessagef(cmd, "Nothing to change.")
	case dryRun:
		printMessagef(cmd, "This was a dry run: nothing was changed.")
	default:
		printMessagef(cmd, "The definitions are now at version %d.", response.Version)
	}
	return nil
}
