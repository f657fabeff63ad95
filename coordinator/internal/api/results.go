package api

import (
	"cmp"
	"context"
	"math"
	"strconv"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/cause"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/validation"
	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func (s *jobService) ReadResults(request *pb.ReadResultsRequest, stream pb.JobService_ReadResultsServer) error {
	ctx := stream.Context()
	jobID, err := s.readJob(ctx, request.Id, func(_ fsm.View, job *lease.Job) error {
		if job.State == lease.Uploading {
			return cause.New(cause.JobUploading, job.Id)
		}
		if unfinishedCount := lease.CountUnfinished(job.Counts); unfinishedCount > 0 && !request.Partial {
			return apierror.WrongState.Errorf("job %d has %d unfinished records; wait for it with `sluice job wait %[1]d`, or use --partial", job.Id, unfinishedCount)
		}
		return nil
	})
	if err != nil {
		return err
	}
	cursor := recordCursor{jobID: jobID, nextRow: request.FirstRow, lastRow: cmp.Or(request.LastRow, math.MaxInt64), statuses: request.Statuses}
	for page, err := range cursor.readPages(ctx, s.state) {
		if err == nil && len(page) > 0 {
			err = stream.Send(&pb.ReadResultsResponse{Records: convertRecordsToProto(jobID, page)})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *jobService) ListErrors(ctx context.Context, request *pb.ListErrorsRequest) (*pb.ListErrorsResponse, error) {
	response := new(pb.ListErrorsResponse)
	_, err := s.readJob(ctx, request.Id, func(v fsm.View, job *lease.Job) error {
		response.Groups = v.ListErrorGroups(job)
		return nil
	})
	for _, group := range response.Groups {
		group.Cause, group.Example = cliHints.Format(group.Cause), cliHints.Format(group.Example)
	}
	return response, err
}

func (s *jobService) ListBlocks(ctx context.Context, request *pb.ListBlocksRequest) (*pb.ListBlocksResponse, error) {
	firstBlock, err := parseNumericPageToken(request.PageToken, 1)
	if err := cmp.Or(err, validation.CheckRange("block_size", request.BlockSize, 0, 1<<40)); err != nil {
		return nil, err
	}
	var blockSize, rowCount int64
	jobID, err := s.readJob(ctx, request.Id, func(_ fsm.View, job *lease.Job) error {
		blockSize, rowCount = cmp.Or(request.BlockSize, int64(job.Settings.GetBlockSize())), job.Counts.Total
		return nil
	})
	if err != nil {
		return nil, err
	}
	response := new(pb.ListBlocksResponse)
	blockCount := (rowCount + blockSize - 1) / blockSize
	lastBlock := min(blockCount, firstBlock+int64(clampPageSize(request.PageSize, 1000, 10_000))-1)
	for number := firstBlock; number <= lastBlock; number++ {
		response.Blocks = append(response.Blocks, &pb.Block{Number: number, FirstRow: (number-1)*blockSize + 1, Counts: new(pb.Counts)})
	}
	if lastBlock < blockCount {
		response.NextPageToken = strconv.FormatInt(lastBlock+1, 10)
	}
	if len(response.Blocks) == 0 {
		return response, nil
	}
	return response, s.countBlockRecords(ctx, jobID, response.Blocks, blockSize, min(rowCount, lastBlock*blockSize))
}

// countBlockRecords fills in the counts of consecutive blocks that end at lastRow.
func (s *jobService) countBlockRecords(ctx context.Context, jobID uint64, blocks []*pb.Block, blockSize, lastRow int64) (err error) {
	for nextRow := blocks[0].FirstRow; nextRow <= lastRow && err == nil; {
		err = s.state.ReadJob(jobID, func(v fsm.View, job *lease.Job) error {
			work := 0
			for rows := range v.ScanRowRanges(job, nextRow, lastRow) {
				for nextRow <= rows.Last {
					block := blocks[(nextRow-blocks[0].FirstRow)/blockSize]
					count := min(rows.Last+1, block.FirstRow+blockSize) - nextRow
					*lease.GetStatusCounter(block.Counts, rows.Status) += count
					block.Counts.Total, nextRow = block.Counts.Total+count, nextRow+count
				}
				if work += rows.GetCost(); work >= maxPageRows {
					break
				}
			}
			return ctx.Err()
		})
	}
	return err
}
