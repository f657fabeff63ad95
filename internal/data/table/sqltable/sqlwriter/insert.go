package sqlwriter

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/data/formula"
	"github.com/sluice/sluice/internal/data/table/sqltable"
)

// An inserter inserts or upserts the rows of one transaction.
type inserter struct {
	*connection
	batch          *batch
	updatedColumns []*column // the columns that an upsert updates in an existing row
	// firstUnbatchedRow and all later rows get a statement each, so that an error identifies its row.
	firstUnbatchedRow int64
}

// A rejectedBatchError means that the database rejected one of several rows, from firstRow on.
type rejectedBatchError struct{ firstRow int64 }

func (e *rejectedBatchError) Error() string {
	return fmt.Sprintf("the database rejected the rows from %d", e.firstRow)
}

// runInserter calls attempt with an inserter on a new connection. It retries once after a transient
// error, which also detects an unacknowledged commit, and again to identify a rejected row.
func runInserter(ctx context.Context, url string, attempt func(*inserter) error) error {
	firstUnbatchedRow, hasRetried := int64(math.MaxInt64), false
	for {
		c, err := openConnection(ctx, url)
		if err != nil {
			return err
		}
		err = attempt(&inserter{connection: c, firstUnbatchedRow: firstUnbatchedRow})
		c.close()
		if rejected, ok := errors.AsType[*rejectedBatchError](err); ok {
			firstUnbatchedRow = rejected.firstRow
		} else if errors.Is(err, ErrUnavailable) && !hasRetried {
			hasRetried = true
		} else {
			return err
		}
	}
}

// setColumns sets the columns of addRow's values. The first keyLength of them are the key of an upsert.
func (w *inserter) setColumns(table *tableInfo, columns []*column, keyLength int, updatedColumns []*column) error {
	w.batch, w.updatedColumns = newBatch(table, columns, keyLength), updatedColumns
	if len(table.uniqueIndexes[w.batch.keyIndex]) != keyLength {
		return fmt.Errorf("the table %s has no primary key or unique index on exactly the key (%s); create one, or use another key",
			table.name, formula.FormatNames(listColumnNames(columns[:keyLength])))
	}
	return nil
}

func (w *inserter) addRow(ctx context.Context, rowNumber int64, values []gjson.Result) error {
	if rowNumber >= w.firstUnbatchedRow || w.batch.isFull() {
		if err := w.flushBatch(ctx); err != nil {
			return err
		}
	}
	if err := w.batch.addRow(rowNumber, values); err != nil {
		return fmt.Errorf("nothing was written to the table %s: %w", w.batch.table.name, err)
	}
	return nil
}

func (w *inserter) flushBatch(ctx context.Context) error {
	b := w.batch
	if b.countRows() == 0 {
		return nil
	}
	defer b.reset()
	statement, args := w.formatInsert(b, w.updatedColumns)
	_, err := w.execStatement(ctx, statement, args...)
	switch {
	case err == nil || !w.isPermanent(err):
		return err
	case b.countRows() > 1:
		return &rejectedBatchError{b.firstRow}
	case b.keyLength > 0 && errors.Is(err, mySQLOtherKeyError):
		err = errors.New("it collides in a unique index with a row that has a different key")
	}
	return fmt.Errorf("nothing was written to the table %s: the database rejected %s: %w", b.table.name, b.describeRows(), err)
}

func formatInsertInto(dialect sqltable.Dialect, b *batch) string {
	return "INSERT INTO " + dialect.QuoteTable(b.table.name) + " (" + dialect.QuoteIdentifiers(listColumnNames(b.columns)) + ") "
}

// formatOnConflict returns the upsert clause of PostgreSQL and SQLite, or "" if the batch has no key.
func formatOnConflict(dialect sqltable.Dialect, b *batch, updatedColumns []*column) string {
	if b.keyLength == 0 {
		return ""
	}
	clause := " ON CONFLICT (" + dialect.QuoteIdentifiers(listColumnNames(b.getKeyColumns())) + ") DO "
	if len(updatedColumns) == 0 {
		return clause + "NOTHING"
	}
	return clause + "UPDATE SET " + joinColumns(updatedColumns, ", ", func(_ int, c *column) string {
		return fmt.Sprintf("%[1]s = excluded.%[1]s", dialect.QuoteIdentifier(c.name))
	})
}
