package cli

import (
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/cli/progress"
	"github.com/sluice/sluice/internal/data/table/sqltable/sqlwriter"
	"github.com/sluice/sluice/internal/notation"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// updateFlags write results to existing rows of a table, in `job results` and `run`.
type updateFlags struct {
	database                *databaseFlags
	table                   string
	keyColumns, assignments []string

	update sqlwriter.Update // set by resolveUpdate
}

func (f *updateFlags) addFlags(cmd *cobra.Command, db *databaseFlags) {
	f.database = db
	flags := cmd.Flags()
	flags.StringVar(&f.table, "update", "", "write the results of done records to the existing rows of this `TABLE` in --db")
	flags.StringSliceVar(&f.keyColumns, "key", nil, "the `COLUMNS` that identify a record's row in the table")
	flags.StringArrayVar(&f.assignments, "set", nil, "with --update, set a `COLUMN=FORMULA` over the record's fields and result (repeatable)")
}

// resolveUpdate validates the flags for a job with settings. It does not connect to the database.
func (f *updateFlags) resolveUpdate(cmd *cobra.Command, settings *pb.JobSettings) error {
	switch {
	case f.table == "":
		return newUsageError(cmd, "--key and --set need --update TABLE")
	case len(f.keyColumns) == 0:
		return newUsageError(cmd, "--update needs --key COLUMN to find each record's row")
	case len(f.assignments) == 0:
		return newUsageError(cmd, "--update needs at least one --set COLUMN=FORMULA, such as --set score=result")
	case settings.GetTrack() == pb.Track_TRACK_NONE:
		return newUsageError(cmd, "--track none keeps no results for --update")
	}
	url, err := f.database.resolveURL()
	f.update = sqlwriter.Update{URL: url, Table: f.table, Key: f.keyColumns, OnRetry: func(cause error) { printMessagef(cmd, "Retrying: %v", cause) }}
	for _, assignment := range f.assignments {
		column, formula, hasFormula := strings.Cut(assignment, "=")
		if column = strings.TrimSpace(column); !hasFormula || column == "" {
			return newUsageError(cmd, "--set takes COLUMN=FORMULA, such as score=result.score; got %q", assignment)
		}
		f.update.Assignments = append(f.update.Assignments, sqlwriter.Assignment{Column: column, Formula: formula})
	}
	return err
}

// applyResults updates the table from records, which must all be done, and prints the counts.
func (f *updateFlags) applyResults(cmd *cobra.Command, display *progress.Display, job *pb.Job, records iter.Seq2[*pb.Record, error]) error {
	f.update.Now = time.Now()
	converted, stopProgress := convertRecords(display, "Updating", job, records)
	counts, err := f.update.Apply(cmd.Context(), converted)
	stopProgress()
	updatedRows := notation.Pluralize(counts.UpdatedRows, "row")
	if err != nil {
		if counts.UpdatedRows > 0 {
			printMessagef(cmd, "Updated %s of %s before stopping. The update is safe to repeat.", updatedRows, f.table)
		}
		return err
	}
	firstMissing := ""
	if counts.MissingKeys > 0 {
		firstMissing = fmt.Sprintf(", first that of the job's row %d", counts.FirstMissingRow)
	}
	summary := map[string]any{"table": f.table, "updated": counts.UpdatedRows, "not_found": counts.MissingKeys}
	return printConfirmation(cmd, summary, "Updated %s of %s; %s not found%s.", updatedRows, f.table, notation.Pluralize(counts.MissingKeys, "key"), firstMissing)
}
