package cli

import (
	"io"

	"github.com/spf13/cobra"

	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func newExportCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "export",
		Short:   "Print the cluster's definitions in the format that apply reads",
		Example: "  sluice export > flows.yaml",
		Args:    requireArgs(),
		RunE: withFlowService(func(cmd *cobra.Command, _ []string, flows pb.FlowServiceClient) error {
			response, err := flows.GetDefinitions(cmd.Context(), &pb.GetDefinitionsRequest{})
			if err != nil {
				return err
			}
			if isJSONOutput(cmd) {
				return printJSON(cmd, map[string]any{"version": response.Version, "yaml": response.Yaml})
			}
			_, err = io.WriteString(getStdout(cmd), response.Yaml)
			return err
		}),
	}
}
