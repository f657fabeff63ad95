package cli

import (
	"iter"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/cli/progress"
	"github.com/sluice/sluice/internal/data/table"
	"github.com/sluice/sluice/internal/jobfile"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// reportFlags write records and their outcomes to a table file.
type reportFlags struct {
	path string
	raw  bool
}

func (f *reportFlags) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&f.path, "output", "o", "", "write the input's columns with status, result and error to a .csv, .tsv, .jsonl or .xlsx `FILE`")
	cmd.Flags().BoolVar(&f.raw, "raw", false, "in CSV and TSV, do not escape cells that a spreadsheet would evaluate as formulas")
}

// checkPath rejects a report path that is one of inputs or cannot be created.
func (f *reportFlags) checkPath(inputs []string) error {
	if err := checkOutputPath(f.path, inputs...); err != nil {
		return err
	}
	file, err := table.CreateReport(f.path, table.WriteOptions{})
	if err == nil {
		file.Abort()
	}
	return err
}

// writeReport writes the file atomically and returns the record count.
func (f *reportFlags) writeReport(display *progress.Display, job *pb.Job, records iter.Seq2[*pb.Record, error]) (int64, error) {
	file, err := table.CreateReport(f.path, table.WriteOptions{Columns: job.Columns, Raw: f.raw})
	if err != nil {
		return 0, err
	}
	defer file.Abort()

	var writtenCount, lastRow atomic.Int64
	start := time.Now()
	defer display.Start(func() progress.Snapshot {
		return progress.NewLinearSnapshot("Writing", writtenCount.Load(), lastRow.Load(), job.Counts.GetTotal(), start)
	})()
	writeRecord := jobfile.NewRecordWriter(file)
	for record, err := range records {
		if err != nil {
			return 0, err
		}
		if err := writeRecord(record); err != nil {
			return 0, err
		}
		writtenCount.Add(1)
		lastRow.Store(record.Row)
	}
	return writtenCount.Load(), file.Commit()
}
