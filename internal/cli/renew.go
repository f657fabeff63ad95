package cli

import (
	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/protocol/chunk"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func newRenewCommand() *cobra.Command {
	var (
		duration leaseDuration
		recordID string
	)
	cmd := &cobra.Command{
		Use:     "renew LEASE",
		Short:   "Extend a lease, and optionally save fields",
		Example: `  sluice renew "$lease" --for 5m --save '{"page":12}'`,
		Args:    requireArgs("LEASE"),
		RunE: withClient(func(cmd *cobra.Command, apiClient *client.Client, args []string) error {
			if cmd.Flags().Changed("record") && !cmd.Flags().Changed("save") {
				return newUsageError(cmd, "--record needs --save; a lease is renewed for all its records")
			}
			request := &pb.RenewRequest{Lease: args[0], Duration: duration.convertToProto()}
			fields, err := readJSONFlag(cmd, "save", chunk.CheckRecord)
			if err != nil {
				return err
			}
			if fields != "" {
				request.Saves = []*pb.Save{{RecordId: recordID, Fields: fields}}
			}
			if _, err := apiClient.Leases().Renew(cmd.Context(), request); err != nil || !isJSONOutput(cmd) {
				return err
			}
			return printJSON(cmd, map[string]string{"lease": args[0]})
		}),
	}
	flags := cmd.Flags()
	flags.Var(&duration, "for", "lease duration from now (default the previous duration)")
	flags.String("save", "", "merge this `JSON` object into the leased records; it persists even if the lease expires")
	flags.StringVar(&recordID, "record", "", "save only to the record with this `ID`")
	return cmd
}
