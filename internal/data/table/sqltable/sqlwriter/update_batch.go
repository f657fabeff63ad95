package sqlwriter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/data/formula"
	"github.com/sluice/sluice/internal/data/table/sqltable"
	"github.com/sluice/sluice/internal/protocol/backoff"
)

const (
	// retryTimeout is how long a batch is retried while it fails with ErrUnavailable.
	retryTimeout  = 5 * time.Minute
	minRetryDelay = 50 * time.Millisecond
	maxRetryDelay = 5 * time.Second
)

// A batchUpdater commits the batches of an Update.
type batchUpdater struct {
	*connection // nil while disconnected
	url         string
	onRetry     func(cause error)
	counts      UpdateCounts
}

func (w *batchUpdater) ensureConnection(ctx context.Context) (err error) {
	if w.connection == nil {
		w.connection, err = openConnection(ctx, w.url)
	}
	return err
}

func (w *batchUpdater) disconnect() {
	if w.connection != nil {
		w.close()
		w.connection = nil
	}
}

// checkStatement runs the UPDATE for a key of NULL, which matches no row, to verify the privileges.
func (w *batchUpdater) checkStatement(ctx context.Context, b *batch) error {
	probeBatch := newBatch(b.table, b.columns, b.keyLength)
	probeBatch.values, probeBatch.rowNumbers = make([]any, len(b.columns)), []int64{0}
	err := w.runTransaction(ctx, probeBatch, false, func() error {
		_, err := w.execUpdate(ctx, probeBatch)
		return cmp.Or(err, errRollback)
	})
	if err != nil {
		return fmt.Errorf("cannot update the table %s: %w", b.table.name, err)
	}
	return nil
}

// commitBatch retries during a failover. It also releases its locks and retries
// when another client holds one of its rows, so that it does not block others meanwhile.
func (w *batchUpdater) commitBatch(ctx context.Context, b *batch) error {
	deadline := time.Now().Add(retryTimeout)
	for retries := (backoff.Exponential{Initial: minRetryDelay, Max: maxRetryDelay}); ; {
		err := w.attemptBatch(ctx, b)
		if !errors.Is(err, ErrUnavailable) || time.Now().After(deadline) {
			return err
		}
		w.disconnect()
		if retries.RetryCount() == 0 && w.onRetry != nil {
			w.onRetry(err)
		}
		if !backoff.Sleep(ctx, retries.NextDelay()) {
			return ctx.Err()
		}
	}
}

// attemptBatch uses one statement. If that fails, it uses one for each row, which either identifies
// the invalid row or succeeds, as it does for two keys that are equal only in the database.
func (w *batchUpdater) attemptBatch(ctx context.Context, b *batch) error {
	if err := w.ensureConnection(ctx); err != nil {
		return err
	}
	err := w.commitStatements(ctx, []*batch{b})
	if err == nil || b.countRows() == 1 || errors.Is(err, ErrUnavailable) || ctx.Err() != nil {
		return err
	}
	rows := make([]*batch, b.countRows())
	for i := range rows {
		rows[i] = b.selectRow(i)
	}
	slices.SortFunc(rows, func(x, y *batch) int { return cmp.Compare(x.rowNumbers[0], y.rowNumbers[0]) })
	return w.commitStatements(ctx, rows)
}

// commitStatements runs an UPDATE for each of batches, in one transaction.
func (w *batchUpdater) commitStatements(ctx context.Context, batches []*batch) error {
	counts := w.counts
	err := w.runTransaction(ctx, batches[0], true, func() error {
		for _, b := range batches {
			if err := w.updateRows(ctx, b, &counts); err != nil {
				return fmt.Errorf("%s: %w", b.describeRows(), err)
			}
		}
		return nil
	})
	if err == nil {
		w.counts = counts
	}
	return err
}

// updateRows fails unless each key either updates one distinct row or matches none.
func (w *batchUpdater) updateRows(ctx context.Context, b *batch, counts *UpdateCounts) (err error) {
	var isMatched []bool
	if b.keyIndex == "" {
		if isMatched, err = w.matchKeys(ctx, b); err != nil {
			return err
		}
	}
	updatedRows, err := w.execUpdate(ctx, b)
	if err == nil && isMatched == nil && updatedRows < int64(b.countRows()) {
		isMatched, err = w.matchKeys(ctx, b)
	}
	if err != nil {
		return err
	}
	matchedRows := int64(b.countRows())
	for i := range isMatched {
		if !isMatched[i] {
			matchedRows--
			counts.MissingKeys++
			counts.FirstMissingRow = cmp.Or(counts.FirstMissingRow, b.rowNumbers[i])
		}
	}
	if updatedRows != matchedRows {
		return fmt.Errorf("the key matches %d rows of the table %s, but the database updated %d; check its triggers and row security policies", matchedRows, b.table.name, updatedRows)
	}
	counts.UpdatedRows += updatedRows
	return nil
}

// matchKeys reports for each of the batch's rows whether the table has its key. It fails if several rows have one.
func (w *batchUpdater) matchKeys(ctx context.Context, b *batch) ([]bool, error) {
	relation, args := w.formatRelation(b)
	query := fmt.Sprintf("SELECT v.row_index, count(*) FROM %s JOIN %s AS t ON %s GROUP BY v.row_index", relation, w.dialect.QuoteTable(b.table.name), w.formatKeyCondition(b))
	isMatched := make([]bool, b.countRows())
	var rowIndex, matchCount, maxMatchCount int
	err := w.queryRows(ctx, query, args, []any{&rowIndex, &matchCount}, func() {
		isMatched[rowIndex-1], maxMatchCount = true, max(maxMatchCount, matchCount)
	})
	if err == nil && maxMatchCount > 1 {
		err = fmt.Errorf("the key (%s) matches %d rows of the table %s; use a key that identifies one row", formula.FormatNames(listColumnNames(b.getKeyColumns())), maxMatchCount, b.table.name)
	}
	return isMatched, err
}

func (w *batchUpdater) execUpdate(ctx context.Context, b *batch) (updatedRows int64, err error) {
	format, qualifier := "UPDATE %[1]s SET %[2]s FROM %[3]s WHERE %[4]s", ""
	target := w.dialect.QuoteTable(b.table.name) + " AS t"
	if w.dialect == sqltable.MySQL { // it locks every row that it scans, so the plan is forced
		format, qualifier = "UPDATE %[3]s STRAIGHT_JOIN %[1]s ON %[4]s SET %[2]s", "t."
		if b.keyIndex != "" {
			target += " FORCE INDEX (" + w.dialect.QuoteIdentifier(b.keyIndex) + ")"
		}
	}
	assignments := joinColumns(b.columns[b.keyLength:], ", ", func(i int, c *column) string {
		return qualifier + w.dialect.QuoteIdentifier(c.name) + " = " + c.formatValue(formatRelationColumn(b.keyLength+i))
	})
	relation, args := w.formatRelation(b)
	return w.execStatement(ctx, fmt.Sprintf(format, target, assignments, relation, w.formatKeyCondition(b)), args...)
}

func (w *batchUpdater) formatKeyCondition(b *batch) string {
	qualifier := "t."
	if w.dialect == sqltable.SQLite && b.keyIndex == "" {
		qualifier = "+t." // makes SQLite build its automatic index on the batch, not on the table
	}
	return joinColumns(b.getKeyColumns(), " AND ", func(i int, c *column) string {
		return qualifier + w.dialect.QuoteIdentifier(c.name) + " = " + fmt.Sprintf(cmp.Or(c.keyFormat, c.valueFormat, "%[1]s"), formatRelationColumn(i))
	})
}
