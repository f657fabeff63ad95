package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/cli/terminal"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

type errorGroupJSON struct {
	Group      string `json:"group"`
	Count      int64  `json:"count"`
	Cause      string `json:"cause"`
	Example    string `json:"example"`
	ExampleRow int64  `json:"example_row"`
}

func newJobErrorsCommand() *cobra.Command {
	return newJobSubcommand("errors", "Group a job's failed records by cause, most frequent first", func(cmd *cobra.Command, apiClient *client.Client, id string) error {
		response, err := apiClient.Jobs().ListErrors(cmd.Context(), &pb.ListErrorsRequest{Id: id})
		if err != nil {
			return err
		}
		list := newListPrinter(cmd, "GROUP", "COUNT", "ROW", "EXAMPLE")
		for _, group := range response.Groups {
			view := errorGroupJSON{group.Id, group.Count, group.Cause, group.Example, group.ExampleRow}
			if err := list.printItem(view, group.Id, group.Count, fmt.Sprint(group.ExampleRow), formatErrorLine(group.Example)); err != nil {
				return err
			}
		}
		emptyMessage := "No failed records."
		if len(response.Groups) == 0 {
			job, err := apiClient.Job(id).Status(cmd.Context())
			if err != nil {
				return err
			}
			if job.Reason == pb.WaitReason_WAIT_REASON_ERRORS {
				emptyMessage = fmt.Sprintf("No record has exhausted its attempts yet, but job %s is paused: %s; resume it with `sluice job resume %[1]s`.", job.Id, terminal.FormatLine(job.ReasonDetail, 0))
			}
		}
		return list.close(emptyMessage)
	})
}
