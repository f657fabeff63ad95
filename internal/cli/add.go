package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/protocol/chunk"
	"github.com/sluice/sluice/internal/protocol/ids"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func newAddCommand() *cobra.Command {
	var delay durationValue
	cmd := &cobra.Command{
		Use:   "add QUEUE JSON",
		Short: "Add one record to a queue, and print its id",
		Example: `  sluice add people '{"name":"Ana","city":"Oslo"}'
  sluice add reminders - --delay 1h < reminder.json`,
		Args:              requireArgs("QUEUE", "JSON"),
		ValidArgsFunction: completeQueue,
		RunE: withClient(func(cmd *cobra.Command, apiClient *client.Client, args []string) error {
			record, err := readJSONArgument(cmd, "the record", args[1], chunk.CheckRecord)
			if err != nil {
				return err
			}
			request := &pb.AddRecordsRequest{Queue: args[0], Records: []string{record}, Delay: delay.convertToProto()}
			response, err := apiClient.Records().AddRecords(cmd.Context(), request)
			if err != nil {
				return classifyUniqueViolation(err)
			}
			id := ids.FormatRecord(response.JobId, response.FirstRow)
			if isJSONOutput(cmd) {
				return printJSON(cmd, map[string]string{"id": id})
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), id)
			return err
		}),
	}
	cmd.Flags().Var(&delay, "delay", "delay before the record can be leased")
	return cmd
}
