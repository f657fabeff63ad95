package cli

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/cli/progress"
	"github.com/sluice/sluice/internal/data/table/sqltable/sqlwriter"
	"github.com/sluice/sluice/internal/notation"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// resultTableFlags are the flags of `job results` that write to a database: --table or --update.
type resultTableFlags struct {
	database    databaseFlags
	exportTable string
	update      updateFlags       // --key also applies to --table
	statuses    []pb.RecordStatus // from --status; empty for all
}

func (f *resultTableFlags) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.database.url, "db", "", "write to the database at this `URL`: postgres://..., mysql://... or sqlite:PATH")
	flags.StringVar(&f.database.urlVariable, "db-env", "", "as --db, with the URL in this environment `VARIABLE`, where other users cannot see it")
	flags.StringVar(&f.exportTable, "table", "", "write the input's columns with status, result and error to a separate table of this `NAME`, in one transaction")
	f.update.addFlags(cmd, &f.database)
	cmd.MarkFlagsMutuallyExclusive("table", "update")
	cmd.MarkFlagsMutuallyExclusive("status", "update")
	for _, name := range resultTableFlagNames {
		cmd.MarkFlagsMutuallyExclusive("output", name)
	}
}

var resultTableFlagNames = []string{"db", "db-env", "table", "update", "key", "set"}

// isSet reports whether any flag selects a database as the destination.
func (f *resultTableFlags) isSet(cmd *cobra.Command) bool {
	return slices.ContainsFunc(resultTableFlagNames, cmd.Flags().Changed)
}

func (f *resultTableFlags) writeResults(cmd *cobra.Command, job *pb.Job, records iter.Seq2[*pb.Record, error]) error {
	switch {
	case f.exportTable != "" && len(f.update.assignments) == 0:
		return f.exportResults(cmd, job, records)
	case f.update.table == "" && len(f.update.assignments) == 0:
		return newUsageError(cmd, "missing --update TABLE or --table NAME")
	}
	if err := f.update.resolveUpdate(cmd, job.Settings); err != nil {
		return err
	}
	return f.update.applyResults(cmd, attachDisplay(cmd), job, records)
}

func (f *resultTableFlags) exportResults(cmd *cobra.Command, job *pb.Job, records iter.Seq2[*pb.Record, error]) error {
	url, err := f.database.resolveURL()
	if err != nil {
		return err
	}
	export := sqlwriter.Export{URL: url, Table: f.exportTable, Key: f.update.keyColumns, JobUID: job.UidPrefix}
	for _, source := range job.Sources {
		export.Sources = append(export.Sources, sqlwriter.Source{Name: source.Name, Database: source.Database})
	}
	for _, status := range f.statuses {
		export.Statuses = append(export.Statuses, notation.RecordStatuses[status])
	}
	converted, stopProgress := convertRecords(attachDisplay(cmd), "Exporting", job, records)
	counts, err := export.Write(cmd.Context(), converted)
	stopProgress()
	if errors.Is(err, sqlwriter.ErrSourceTable) {
		return fmt.Errorf("%w. Export to a new table, or set this one's columns with:\n  %s", err, f.formatUpdateCommand(job))
	} else if err != nil {
		return err
	}
	isRepeat := counts.Records > 0 && counts.WrittenRows == 0 && counts.DeletedRows == 0
	summary := map[string]any{"table": f.exportTable, "records": counts.Records, "written": counts.WrittenRows, "deleted": counts.DeletedRows, "repeated": isRepeat}
	switch {
	case isRepeat:
		return printConfirmation(cmd, summary, "The table %s already contains these results, so nothing was written.", f.exportTable)
	case counts.DeletedRows > 0:
		return printConfirmation(cmd, summary, "Wrote %s to the table %s, and deleted %s of this job.",
			notation.Pluralize(counts.WrittenRows, "record"), f.exportTable, notation.Pluralize(counts.DeletedRows, "outdated row"))
	case counts.WrittenRows == counts.Records:
		return printConfirmation(cmd, summary, "Wrote %s to the table %s.", notation.Pluralize(counts.Records, "record"), f.exportTable)
	case len(export.Key) > 0:
		return printConfirmation(cmd, summary, "Wrote %s to the table %s, and skipped %s whose key a later record repeats.",
			notation.Pluralize(counts.WrittenRows, "record"), f.exportTable, notation.Pluralize(counts.Records-counts.WrittenRows, "record"))
	}
	return printConfirmation(cmd, summary, "Wrote %s to the table %s, which already contained %s.",
		notation.Pluralize(counts.WrittenRows, "record"), f.exportTable, notation.Pluralize(counts.Records-counts.WrittenRows, "other"))
}

// formatUpdateCommand never includes the URL, which may contain a password.
func (f *resultTableFlags) formatUpdateCommand(job *pb.Job) string {
	database := "--db URL"
	if f.database.urlVariable != "" {
		database = "--db-env " + f.database.urlVariable
	}
	key := cmp.Or(strings.Join(f.update.keyColumns, ","), "COLUMN")
	return fmt.Sprintf("sluice job results %s %s --update %s --key %s --set COLUMN=result", job.Id, database, shellescape.Quote(f.exportTable), shellescape.Quote(key))
}

// convertRecords adapts job's records for package sqlwriter, and displays progress until stopProgress is called.
func convertRecords(display *progress.Display, verb string, job *pb.Job, records iter.Seq2[*pb.Record, error]) (_ iter.Seq2[sqlwriter.Record, error], stopProgress func()) {
	var recordCount, lastRow atomic.Int64
	start := time.Now()
	stopProgress = display.Start(func() progress.Snapshot {
		return progress.NewLinearSnapshot(verb, recordCount.Load(), lastRow.Load(), job.Counts.GetTotal(), start)
	})
	return func(yield func(sqlwriter.Record, error) bool) {
		for stored, err := range records {
			recordCount.Add(1)
			lastRow.Store(stored.GetRow())
			record := sqlwriter.Record{Row: stored.GetRow(), JSON: stored.GetRecord(), Result: stored.GetResult(), Status: notation.RecordStatuses[stored.GetStatus()], Error: stored.GetError()}
			if !yield(record, err) {
				return
			}
		}
	}, stopProgress
}
