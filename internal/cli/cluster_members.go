package cli

import (
	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/notation"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func newClusterRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "remove NODE",
		Short: "Remove a coordinator from the cluster",
		Long: `Remove a coordinator, identified by its address or id, from the cluster.

The request is rejected if the remaining nodes would have no healthy majority.
The coordinator can rejoin only with an empty data directory.`,
		Example: `  sluice cluster remove d:7420`,
		Args:    requireArgs("NODE"),
		RunE: withClient(func(cmd *cobra.Command, apiClient *client.Client, args []string) error {
			if _, err := apiClient.Cluster().RemoveNode(cmd.Context(), &pb.RemoveNodeRequest{Node: args[0]}); err != nil {
				return err
			}
			return printConfirmation(cmd, map[string]string{"removed": args[0]}, "Removed %s. Stop it, and remove it from the other coordinators' --peers.", args[0])
		}),
	}
}

func newClusterDrainCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "drain AGENT",
		Short: "Drain an agent: it finishes its running records and exits",
		Long: `Drain an agent: it finishes its running records, releases its prefetched
records, and exits with status 0.

AGENT is an id or a name. A name drains every agent with that name.`,
		Example: `  sluice cluster drain worker7:4122`,
		Args:    requireArgs("AGENT"),
		RunE: withClient(func(cmd *cobra.Command, apiClient *client.Client, args []string) error {
			response, err := apiClient.Cluster().DrainAgent(cmd.Context(), &pb.DrainAgentRequest{Agent: args[0]})
			if err != nil {
				return err
			}
			return printConfirmation(cmd, map[string][]string{"draining": response.Ids}, "Draining %s.", notation.Pluralize(len(response.Ids), "agent"))
		}),
	}
}
