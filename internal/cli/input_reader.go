package cli

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/cli/progress"
	"github.com/sluice/sluice/internal/data/table"
	"github.com/sluice/sluice/internal/jobfile"
)

// A rowSink consumes the rows of an input.
type rowSink interface {
	// startSource precedes the rows of each file or table. columns is nil if it has no header.
	startSource(name string, columns []string) error
	writeRow(table.Row) error
	// writeBadRow is called only with --skip-bad-rows.
	writeBadRow(*table.RowError) error
}

// An uploadSink is the rowSink that uploads a job.
type uploadSink struct{ *jobfile.Uploader }

func (s uploadSink) startSource(name string, _ []string) error {
	s.Source(name)
	return nil
}

func (s uploadSink) writeRow(row table.Row) error             { return s.WriteRow(row) }
func (s uploadSink) writeBadRow(rowErr *table.RowError) error { return s.WriteBadRow(rowErr) }

// readRows writes every row to sink. It returns when cmd's context is cancelled,
// even if a read is blocked, and never calls sink after it returns.
func (f *inputFlags) readRows(cmd *cobra.Command, display *progress.Display, sink rowSink) (err error) {
	reader := &inputReader{cmd: cmd, input: f, sink: sink, startTime: time.Now()}
	if f.where != "" {
		if reader.filter, err = newInputFilter(f.where, f.read.keepReportColumns); err != nil {
			return err
		}
		f.read.options.ReportColumns = table.KeepOutcomeColumns
	}
	defer display.Start(reader.getProgress)()

	readResult := make(chan error, 1)
	go func() { readResult <- reader.readAllSources() }()
	select {
	case err := <-readResult:
		// Ctrl-C also terminates the upstream process of a pipeline, which causes an EOF.
		return cmp.Or(cmd.Context().Err(), err)
	case <-cmd.Context().Done():
		reader.mu.Lock()
		defer reader.mu.Unlock()
		reader.isCancelled = true
		return cmd.Context().Err()
	}
}

// An inputReader is the state of one readRows call.
type inputReader struct {
	cmd       *cobra.Command
	input     *inputFlags
	sink      rowSink
	filter    *inputFilter // nil without --where
	startTime time.Time

	mu          sync.Mutex // guards the fields below and every call to sink
	isCancelled bool
	source      table.Reader
	sourceIndex int
	rowCount    int64
}

// callLocked runs call with r.mu held, unless readRows was cancelled.
func (r *inputReader) callLocked(call func() error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.isCancelled {
		return context.Canceled
	}
	return call()
}

func (r *inputReader) readAllSources() error {
	for index := range r.input.names {
		if err := r.readSource(index); err != nil {
			return err
		}
	}
	if r.filter == nil {
		return nil
	}
	return checkFieldsFound(r.filter.fields)
}

func (r *inputReader) readSource(index int) error {
	source, label, err := r.input.openSource(r.cmd, index)
	if err != nil {
		return err
	}
	defer source.Close()
	if r.filter != nil {
		if source, err = r.filter.wrapReader(label, source); err != nil {
			return err
		}
	}
	err = r.callLocked(func() error {
		r.source, r.sourceIndex = source, index
		r.input.addColumns(source.Columns())
		return r.sink.startSource(label, source.Columns())
	})
	if err != nil {
		return err
	}
	return r.input.read.forEachRow(source, r.writeRow, r.writeBadRow)
}

func (r *inputReader) writeRow(row table.Row) error {
	return r.callLocked(func() error {
		r.rowCount++
		return r.sink.writeRow(row)
	})
}

func (r *inputReader) writeBadRow(rowErr *table.RowError) error {
	return r.callLocked(func() error {
		r.rowCount++
		return r.sink.writeBadRow(rowErr)
	})
}

// getProgress weights all sources equally.
func (r *inputReader) getProgress() progress.Snapshot {
	const unitsPerSource = 1000
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.rowCount == 0 {
		return progress.Snapshot{}
	}
	var completedUnits, totalUnits int64
	if position, size := r.source.Progress(); size != 0 {
		completedUnits = int64(r.sourceIndex)*unitsPerSource + position*unitsPerSource/size
		totalUnits = int64(len(r.input.names)) * unitsPerSource
	}
	return progress.NewLinearSnapshot("Reading", r.rowCount, completedUnits, totalUnits, r.startTime)
}
