package localrun

import (
	"bufio"
	"context"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/notation"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// An OutputPrinter prints records in input order, each once it and all earlier rows have finished.
type OutputPrinter struct {
	Output *bufio.Writer
	// AppendRecord appends the text for a finished or blocked record, which may be empty, to dst.
	AppendRecord func(dst []byte, record *pb.Record) []byte
	// DoneCount is the number of done records printed so far.
	DoneCount int64

	printedThroughRow int64
	lineBuffer        []byte
}

// printFinishedRows prints the finished rows that follow printedThroughRow, up to the first unfinished row.
func (p *OutputPrinter) printFinishedRows(ctx context.Context, job *client.Job, status *pb.Job) error {
	// The count of finished records is an upper bound on the finished prefix.
	lastRow := notation.CountFinished(status.Counts)
	if lastRow <= p.printedThroughRow {
		return nil
	}
	for record, err := range job.Results(ctx, client.Partial(), client.Rows(p.printedThroughRow+1, lastRow)) {
		if err != nil {
			return err
		}
		if record.Status < pb.RecordStatus_RECORD_STATUS_DONE {
			lastRow = record.Row - 1
			break
		}
		if err := p.printRecord(record); err != nil {
			return err
		}
	}
	p.printedThroughRow = lastRow
	return p.Output.Flush()
}

// printRemainingRows prints every row of a blocked job that follows printedThroughRow.
func (p *OutputPrinter) printRemainingRows(ctx context.Context, job *client.Job) error {
	for record, err := range ReadFinalResults(ctx, job, client.Rows(p.printedThroughRow+1, 0)) {
		if err == nil {
			err = p.printRecord(record)
		}
		if err != nil {
			return err
		}
	}
	return p.Output.Flush()
}

func (p *OutputPrinter) printRecord(record *pb.Record) error {
	if record.Status == pb.RecordStatus_RECORD_STATUS_DONE {
		p.DoneCount++
	}
	p.lineBuffer = p.AppendRecord(p.lineBuffer[:0], record)
	_, err := p.Output.Write(p.lineBuffer)
	return err
}
