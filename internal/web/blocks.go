package web

import (
	"fmt"

	"github.com/sluice/sluice/internal/notation"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// maxBlockCells bounds the size of a job's block map. With more blocks, each cell represents several.
const maxBlockCells = 400

// A blockCell is one square of the block map.
type blockCell struct {
	Status, Title string
	HasFailures   bool
}

func newBlockCell(block *pb.Block) blockCell {
	counts := block.Counts
	cell := blockCell{Title: fmt.Sprintf("%s from row %d: %s", notation.Pluralize(counts.Total, "record"), block.FirstRow, notation.FormatCounts(counts)), HasFailures: counts.Failed > 0}
	switch {
	case counts.Leased > 0:
		cell.Status = "leased"
	case counts.Ready > 0:
		cell.Status = "ready"
	case counts.Waiting > 0:
		cell.Status = "waiting"
	case counts.Delayed > 0:
		cell.Status = "delayed"
	case counts.Failed > counts.Done+counts.Cancelled:
		cell.Status = "failed"
	case counts.Cancelled > 0:
		cell.Status = "cancelled"
	default:
		cell.Status = "done"
	}
	return cell
}

// buildBlocksFragment is requested separately from the job's page, because its cost grows with the number of failed and
// delayed records.
func buildBlocksFragment(rc *requestContext) (page, error) {
	job, err := rc.Job(rc.r.PathValue("id")).Status(rc.ctx)
	if err != nil {
		return page{}, err
	}
	data := struct {
		*pb.Job
		Cells         []blockCell
		BlocksPerCell int64
	}{Job: job}
	blockSize := int64(job.Settings.GetBlockSize())
	data.BlocksPerCell = max(job.Counts.GetTotal()-1, 0)/(blockSize*maxBlockCells) + 1
	response, err := rc.Jobs().ListBlocks(rc.r.Context(), &pb.ListBlocksRequest{Id: job.Id, BlockSize: blockSize * data.BlocksPerCell})
	for _, block := range response.GetBlocks() {
		data.Cells = append(data.Cells, newBlockCell(block))
	}
	return page{templateName: "blocks", Data: data}, err
}
