// Package target delivers a file's mapped rows in two phases. Stage.Write stages them
// where consumers cannot see them. Stage.Deliver then commits one target, and is idempotent across crashes.
package target

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/data/table"
	"github.com/sluice/sluice/internal/data/table/cell"
	"github.com/sluice/sluice/internal/flow"
	"github.com/sluice/sluice/internal/flow/history"
	"github.com/sluice/sluice/internal/flow/mapping"
)

// A Stage holds the rows of one attempt at a file until they are delivered.
type Stage struct {
	Plan            *flow.Plan
	OutputDirectory string // the root of file targets
	WorkDirectory   string // owned by the caller; holds the rejects and the rows of tables and queues
	AttemptID       string // part of the name of each staging directory
}

// StageResult is the outcome of mapping and staging a file.
type StageResult struct {
	RowCount, RejectedCount int64
	SinkRowCounts           []int64          // indexed by sink
	Rejects                 []mapping.Reject // the first history.MaxRejects, without their records
	Warnings                []string
}

// CheckRejectLimit returns an error if more rows were rejected than plan allows.
func (s *StageResult) CheckRejectLimit(plan *flow.Plan) error {
	if s.RejectedCount <= plan.MaxRejects {
		return nil
	}
	return fmt.Errorf("%d of %d rows were rejected and route %s allows %d (max_rejects), so nothing was delivered; the first is %s:%d: %s",
		s.RejectedCount, s.RowCount, plan.Route, plan.MaxRejects, plan.File, s.Rejects[0].Line, s.Rejects[0].Cause)
}

// GetRejectsPath returns the file to which Write writes rejected rows.
func (s *Stage) GetRejectsPath() string { return filepath.Join(s.WorkDirectory, "rejects.csv") }

// getRowsPath returns the file that holds a sink's staged rows.
func (s *Stage) getRowsPath(sinkIndex int) string {
	if s.Plan.Sinks[sinkIndex].Path == "" {
		return filepath.Join(s.WorkDirectory, "rows-"+strconv.Itoa(sinkIndex)+".jsonl")
	}
	return filepath.Join(s.getStagingDirectory(sinkIndex), "staged")
}

// Write maps the file at source, and durably stages the rows of each sink for which isPending is true.
func (s *Stage) Write(ctx context.Context, source string, run mapping.Runner, isPending func(*flow.Sink) bool) (*StageResult, error) {
	reader, err := mapping.Open(s.Plan, source)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	w := &stageWriter{Stage: s, columns: reader.Columns, files: make([]*rowFile, len(s.Plan.Sinks))}
	w.SinkRowCounts = make([]int64, len(w.files))
	defer w.abort()
	for i := range w.files {
		if isPending(&s.Plan.Sinks[i]) {
			if w.files[i], err = s.createSinkFile(i); err != nil {
				return nil, err
			}
		}
	}
	if err := run(ctx, s.Plan, reader, w.writeBatch); err != nil {
		return nil, err
	}
	w.Warnings = reader.Warnings
	return &w.StageResult, w.commit()
}

func (s *Stage) createSinkFile(i int) (*rowFile, error) {
	sink := &s.Plan.Sinks[i]
	if sink.Path != "" {
		if err := s.createStagingDirectory(i); err != nil {
			return nil, err
		}
	}
	return createRowFile(s.getRowsPath(i), sink)
}

// RemoveStagingDirectories removes the staging directories of every attempt whose id starts with prefix.
func (s *Stage) RemoveStagingDirectories(prefix string) {
	for i, sink := range s.Plan.Sinks {
		if sink.Path == "" {
			continue
		}
		parent := filepath.Dir(s.getStagingDirectory(i))
		directory, err := os.Open(parent)
		if err != nil {
			continue
		}
		names, _ := directory.Readdirnames(0) // best effort: a remaining directory is hidden and unused
		_ = directory.Close()
		for _, name := range names {
			if strings.HasPrefix(name, hiddenPrefix+prefix) {
				_ = os.RemoveAll(filepath.Join(parent, name))
			}
		}
	}
}

type stageWriter struct {
	*Stage
	StageResult
	columns []string
	files   []*rowFile // nil for a sink that is not pending
	rejects *table.ReportFile
}

func (w *stageWriter) writeBatch(m *mapping.Mapped) error {
	w.RowCount += m.RowCount
	for i := range m.Rejects {
		if err := w.writeReject(&m.Rejects[i]); err != nil {
			return err
		}
	}
	if w.RejectedCount > w.Plan.MaxRejects {
		return nil // nothing will be delivered; mapping continues only to list every rejected row
	}
	for i, rows := range m.Sinks {
		if w.files[i] == nil {
			continue
		}
		if err := w.files[i].writeRows(rows); err != nil {
			return fmt.Errorf("target %s: %w", w.Plan.Sinks[i].Name, err)
		}
		w.SinkRowCounts[i] += m.SinkRowCounts[i]
	}
	return nil
}

// writeReject appends a row to the rejects report, which escapes spreadsheet formulas and can be read back as input.
func (w *stageWriter) writeReject(r *mapping.Reject) (err error) {
	if w.RejectedCount++; w.RejectedCount <= history.MaxRejects {
		w.Rejects = append(w.Rejects, mapping.Reject{Line: r.Line, Field: r.Field, Cause: r.Cause})
	}
	if w.rejects == nil {
		columns := slices.DeleteFunc(slices.Clone(w.columns), table.IsRejectColumn)
		options := table.WriteOptions{Columns: append([]string{table.LineColumn, table.FieldColumn}, columns...)}
		if w.rejects, err = table.CreateReport(w.GetRejectsPath(), options); err != nil {
			return err
		}
	}
	record := fmt.Appendf(append(r.Record[:len(r.Record)-1:len(r.Record)-1], ','), `%q:%d,%q:`, table.LineColumn, r.Line, table.FieldColumn)
	return w.rejects.Write(append(cell.AppendString(record, []byte(r.Field)), '}'), "rejected", nil, r.Cause)
}

func (w *stageWriter) commit() error {
	if w.rejects != nil {
		if err := w.rejects.Commit(); err != nil {
			return err
		}
	}
	for _, file := range w.files {
		if file != nil && w.RejectedCount <= w.Plan.MaxRejects {
			if err := file.commit(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *stageWriter) abort() {
	if w.rejects != nil {
		w.rejects.Abort()
	}
	for _, file := range w.files {
		if file != nil {
			file.abort()
		}
	}
}
