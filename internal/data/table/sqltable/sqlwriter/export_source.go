package sqlwriter

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/sluice/sluice/internal/data/table"
	"github.com/sluice/sluice/internal/data/table/blockdir"
	"github.com/sluice/sluice/internal/data/table/sqltable"
	"github.com/sluice/sluice/internal/notation"
)

// ErrSourceTable means that the job was or may have been read from an Export's table, where the export would insert deleted rows again.
var ErrSourceTable = errors.New("an export would insert deleted rows again")

// A Source is a file, table, view or query from which a job was read.
type Source struct {
	Name     string
	Database string // from sqltable.GetDatabaseName; empty for a file, or if it is unknown
}

// checkNotSource returns ErrSourceTable if a source names target. A query, a view and a block file do not
// identify their tables, so for those it returns ErrSourceTable if target has a row that no export wrote.
func (e Export) checkNotSource(ctx context.Context, c *connection, target *tableInfo) error {
	databaseName, err := sqltable.GetDatabaseName(ctx, e.URL)
	if err != nil {
		return err
	}
	canBeSource := false
	var relationSources []Source
	var relationNames []string
	for _, source := range e.Sources {
		switch {
		case source.Name == sqltable.QuerySourceName && c.dialect == sqltable.MySQL: // its queries can read other databases
			canBeSource = true
		case source.Database != "" && source.Database != databaseName:
		case source.Name == sqltable.QuerySourceName, blockdir.IsBlockFile(source.Name):
			canBeSource = true
		default:
			relationSources, relationNames = append(relationSources, source), append(relationNames, source.Name)
		}
	}
	tableByName, err := sqltable.FindTables(ctx, e.URL, relationNames)
	if err != nil {
		return err
	}
	for _, source := range relationSources {
		sourceTable, exists := tableByName[source.Name]
		if sourceTable == target.name && source.Database != "" {
			return fmt.Errorf("the job was read from the table %s, where %w", target.name, ErrSourceTable)
		}
		canBeSource = canBeSource || exists
	}
	if !canBeSource {
		return nil
	}
	condition := "LIMIT 1"
	statusColumns, missingErr := c.findColumns(target, []string{table.StatusColumn})
	if missingErr == nil {
		condition = fmt.Sprintf("WHERE %[1]s IS NULL OR %[1]s NOT IN ('%[2]s') LIMIT 1",
			c.formatStatusText(statusColumns[0]), strings.Join(notation.RecordStatuses.ListNames(), "', '"))
	}
	hasOtherRow, err := c.hasRow(ctx, target, condition)
	if hasOtherRow {
		return fmt.Errorf("the table %s has rows that no export wrote, so the job may have been read from it, and %w", target.name, ErrSourceTable)
	}
	return err
}

// formatStatusText returns SQL for the text of a status column, which a user may have declared as an enum.
func (c *connection) formatStatusText(statusColumn *column) string {
	if c.dialect == sqltable.Postgres {
		return c.dialect.QuoteIdentifier(statusColumn.name) + "::text"
	}
	return c.dialect.QuoteIdentifier(statusColumn.name)
}
