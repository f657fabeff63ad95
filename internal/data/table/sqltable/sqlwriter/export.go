package sqlwriter

import (
	"context"
	"errors"
	"iter"

	"github.com/sluice/sluice/internal/data/table/sqltable"
)

// exportTableComment marks a table that an Export created, and which later exports may therefore alter.
const exportTableComment = "Created by sluice job results"

// An Export writes a job's records to a table, each with its status, result and error. It creates the table if it is missing.
type Export struct {
	URL   string
	Table string // NAME or SCHEMA.NAME, in its exact letter case
	// Key lists the fields by which rows are upserted, which leaves the input columns of an existing row unchanged.
	// Without a key, each job appends its rows, and a later export of the same job brings them up to date.
	Key      []string
	JobUID   string   // identifies the job among all clusters
	Statuses []string // those by which the records were selected; empty for all
	Sources  []Source
}

// ExportCounts counts the records and rows of an Export.
type ExportCounts struct {
	Records     int64
	DeletedRows int64 // outdated rows of the job that no record replaced
	WrittenRows int64 // the other records were in the table already, or a later one has the same key
}

// Write exports records in one transaction. With no records it creates no table, because they define the columns.
func (e Export) Write(ctx context.Context, records iter.Seq2[Record, error]) (counts ExportCounts, err error) {
	spooled, err := spoolRecords(records, e)
	if err != nil {
		return counts, err
	}
	defer spooled.close()
	if spooled.recordCount == 0 && len(e.Key) > 0 {
		return counts, nil
	}
	if err := spooled.fieldCollector.checkKey(e.Key); err != nil {
		return counts, err
	}
	err = runInserter(ctx, e.URL, func(w *inserter) error {
		for {
			counts, err = e.writeRecords(ctx, w, spooled)
			if !errors.Is(err, errConcurrentExport) {
				return err
			}
		}
	})
	return counts, err
}

var errConcurrentExport = errors.New("a concurrent export of the job committed first")

// An exportPlan holds the changes that bring a table up to date.
type exportPlan struct {
	filter rowFilter
	// prepare, unless it is nil, runs in the transaction before any row is inserted.
	prepare     func() error
	deletedRows int64 // for ExportCounts
}

func (e Export) writeRecords(ctx context.Context, w *inserter, spooled *recordSpool) (ExportCounts, error) {
	counts := ExportCounts{Records: spooled.recordCount}
	table, err := e.prepareTable(ctx, w.connection, spooled)
	if table == nil || err != nil {
		return counts, err
	}
	layout, err := spooled.fieldCollector.matchColumns(w.connection, table, e)
	if err != nil {
		return counts, err
	}
	if err := w.setColumns(table, layout.columns, layout.keyLength, layout.getUpdatedColumns()); err != nil {
		return counts, err
	}
	var plan exportPlan
	planner := exportPlanner{e, w.connection, table, spooled, layout}
	switch {
	case len(e.Key) > 0:
		plan.filter, err = spooled.keys.buildFilter(spooled)
	case layout.isKeyedByRecord:
		plan, err = planner.planByRecord(ctx)
	case spooled.recordCount > 0:
		plan, err = planner.planByContent(ctx)
	}
	if err != nil {
		return counts, err
	}
	counts.DeletedRows = plan.deletedRows
	err = w.runTransaction(ctx, w.batch, false, func() error {
		if plan.prepare != nil {
			if err := plan.prepare(); err != nil {
				return err
			}
		}
		for record, err := range spooled.readRecords {
			if err != nil {
				return err
			}
			if values := layout.extractValues(record); plan.filter(record, values) {
				if err := w.addRow(ctx, record.Row, values); err != nil {
					return err
				}
				counts.WrittenRows++
			}
		}
		if counts.WrittenRows+counts.DeletedRows == 0 {
			return errRollback
		}
		return w.flushBatch(ctx)
	})
	return counts, err
}

// prepareTable creates or migrates the table. It returns nil if the table is missing and there are no records.
func (e Export) prepareTable(ctx context.Context, c *connection, spooled *recordSpool) (*tableInfo, error) {
	name := sqltable.ParseTableName(e.Table)
	if spooled.recordCount == 0 {
		return c.describeTable(ctx, c, name)
	}
	definitions := spooled.fieldCollector.defineColumns(c, e.Key)
	table, err := c.ensureTable(ctx, name, definitions, exportTableComment)
	switch {
	case err != nil:
		return nil, err
	case table.isExportTable:
		return spooled.fieldCollector.migrateTable(ctx, c, table, definitions)
	}
	return table, e.checkNotSource(ctx, c, table)
}
