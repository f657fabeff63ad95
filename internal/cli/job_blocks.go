package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/notation"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

type blockJSON struct {
	Block    int64 `json:"block"`
	FirstRow int64 `json:"first_row"`
	LastRow  int64 `json:"last_row"`
	countsJSON
}

func newJobBlocksCommand() *cobra.Command {
	return newJobSubcommand("blocks", "Show the progress of each block of a job", func(cmd *cobra.Command, apiClient *client.Client, id string) error {
		list := newListPrinter(cmd, "BLOCK", "ROWS", "RECORDS")
		err := forEachPage(func(token string) (string, error) {
			page, err := apiClient.Jobs().ListBlocks(cmd.Context(), &pb.ListBlocksRequest{Id: id, PageToken: token})
			for _, block := range page.GetBlocks() {
				view := blockJSON{block.Number, block.FirstRow, block.FirstRow + block.Counts.GetTotal() - 1, newCountsJSON(block.Counts)}
				rowRange := fmt.Sprintf("%d-%d", view.FirstRow, view.LastRow)
				if err := list.printItem(view, fmt.Sprint(block.Number), rowRange, notation.FormatCounts(block.Counts)); err != nil {
					return "", err
				}
			}
			return page.GetNextPageToken(), err
		})
		if err != nil {
			return err
		}
		return list.close("No blocks.")
	})
}
