package sqlwriter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/tidwall/gjson"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/data/fieldpath"
	"github.com/sluice/sluice/internal/data/formula"
	"github.com/sluice/sluice/internal/data/table/sqltable"
)

const (
	// resultField is the name by which a formula reads a record's result.
	resultField = "result"
	// maxUnindexedMySQLRows limits a MySQL table whose key has no unique index. There,
	// each batch compares every one of its keys with every row, and locks all of them.
	maxUnindexedMySQLRows = 5000
)

// An Assignment sets a column to a formula over a record's fields and its result.
type Assignment struct{ Column, Formula string }

// An Update sets columns of the existing rows that have the keys of some records. It runs only
// UPDATE, in one transaction for each batch, and no formula reads the table, so it can be repeated.
type Update struct {
	URL         string
	Table       string   // as sqltable.Options.Table
	Key         []string // each names a column and a record's field
	Assignments []Assignment
	Now         time.Time // for now(), which drops fractions of a second so that any column can hold it
	// OnRetry, unless it is nil, is called from another goroutine when a batch first fails with ErrUnavailable.
	OnRetry func(cause error)
}

// UpdateCounts counts the rows that an Update has committed.
type UpdateCounts struct {
	UpdatedRows     int64
	MissingKeys     int64 // of records that match no row
	FirstMissingRow int64 // the Row of the first such record
}

// Check returns the errors that do not depend on the records, and changes nothing.
func (u Update) Check(ctx context.Context) error {
	_, err := u.Apply(ctx, func(func(Record, error) bool) {})
	return err
}

// CheckFields fails if records with only these fields could not be applied.
func (u Update) CheckFields(fieldNames []string) error {
	expressions, err := u.compileFormulas()
	if err != nil {
		return err
	}
	for _, name := range u.Key {
		if _, err := fieldpath.Match(fieldNames, name); err != nil {
			return fmt.Errorf("the key is not in the input: %w", formula.NewUnknownFieldError(name, fieldNames))
		}
	}
	for i, expression := range expressions {
		for _, name := range expression.Fields() {
			if name != resultField && !slices.Contains(fieldNames, name) {
				return fmt.Errorf("the formula for the column %q: %w", u.Assignments[i].Column, formula.NewUnknownFieldError(name, append(slices.Clip(fieldNames), resultField)))
			}
		}
	}
	return nil
}

// Apply updates the rows of records, in order; the last record of a key wins. It stops at the first record
// that cannot be written, and keeps the batches before that record's, which the counts then describe.
func (u Update) Apply(ctx context.Context, records iter.Seq2[Record, error]) (UpdateCounts, error) {
	expressions, err := u.compileFormulas()
	if err != nil {
		return UpdateCounts{}, err
	}
	w := &batchUpdater{url: u.URL, onRetry: u.OnRetry}
	defer w.disconnect()
	b, err := u.prepareBatch(ctx, w)
	if err != nil {
		return UpdateCounts{}, err
	}
	evaluator := rowEvaluator{Update: u, expressions: expressions, row: formula.Row{Now: u.Now.Truncate(time.Second)}}
	// One batch is filled while the previous one commits. SQLite has a single
	// write lock, so there other writers can acquire it while a batch is filled.
	isPipelined, spareBatch := w.dialect != sqltable.SQLite, newBatch(b.table, b.columns, b.keyLength)
	var commits errgroup.Group
	startCommit := func() error {
		if err := commits.Wait(); err != nil || b.countRows() == 0 {
			return err
		}
		fullBatch := b
		b, spareBatch = spareBatch, fullBatch
		b.reset()
		commits.Go(func() error { return w.commitBatch(ctx, fullBatch) })
		if isPipelined {
			return nil
		}
		return commits.Wait()
	}
	for record, readErr := range records {
		if err = readErr; err == nil {
			err = evaluator.addRecord(b, record)
		}
		if err == nil && b.isFull() {
			err = startCommit()
		}
		if err != nil {
			break
		}
	}
	if err == nil {
		err = startCommit()
	}
	err = cmp.Or(commits.Wait(), err)
	return w.counts, err
}

func (u Update) compileFormulas() (expressions []*formula.Expression, err error) {
	if len(u.Key) == 0 || len(u.Assignments) == 0 {
		return nil, errors.New("an update needs a key and at least one assignment")
	}
	for _, assignment := range u.Assignments {
		expression, err := formula.CompileExpression(assignment.Formula)
		if err != nil {
			return nil, fmt.Errorf("the formula for the column %q: %w", assignment.Column, err)
		}
		expressions = append(expressions, expression)
	}
	return expressions, nil
}

// prepareBatch connects w, and returns an empty batch for a table that it can update.
func (u Update) prepareBatch(ctx context.Context, w *batchUpdater) (*batch, error) {
	tableName, err := sqltable.FindTable(ctx, u.URL, u.Table)
	if err != nil {
		return nil, err
	}
	if err := w.ensureConnection(ctx); err != nil {
		return nil, err
	}
	table, err := w.describeTable(ctx, w.connection, tableName)
	if err != nil {
		return nil, err
	} else if table == nil {
		return nil, fmt.Errorf("this user cannot see the columns of the table %s", tableName)
	}
	columnNames := slices.Clone(u.Key)
	for _, assignment := range u.Assignments {
		if slices.Contains(columnNames, assignment.Column) {
			return nil, fmt.Errorf("the column %q is set twice, or is part of the key", assignment.Column)
		}
		columnNames = append(columnNames, assignment.Column)
	}
	columns, err := w.findColumns(table, columnNames)
	if err != nil {
		return nil, err
	}
	b := newBatch(table, columns, len(u.Key))
	if b.keyIndex == "" && w.dialect == sqltable.MySQL {
		if isLarge, err := w.hasRow(ctx, table, fmt.Sprint("LIMIT 1 OFFSET ", maxUnindexedMySQLRows)); err != nil {
			return nil, err
		} else if isLarge {
			return nil, fmt.Errorf("the table %s has more than %d rows and no unique index on the key (%s), so each batch would lock all of it; create one",
				table.name, maxUnindexedMySQLRows, formula.FormatNames(u.Key))
		}
	}
	return b, w.checkStatement(ctx, b)
}

// A rowEvaluator computes the key and the assigned values of each record.
type rowEvaluator struct {
	Update
	expressions []*formula.Expression
	row         formula.Row

	fieldNames  []string
	fieldValues []gjson.Result
	values      []gjson.Result
	json        []byte
}

func (e *rowEvaluator) addRecord(b *batch, record Record) error {
	e.fieldNames, e.fieldValues, e.values = e.fieldNames[:0], e.fieldValues[:0], e.values[:0]
	for name, value := range iterateMembers(record.JSON) {
		e.fieldNames, e.fieldValues = append(e.fieldNames, name), append(e.fieldValues, value)
	}
	for _, name := range e.Key {
		index, err := fieldpath.Match(e.fieldNames, name)
		if err != nil {
			return fmt.Errorf("row %d: the key is not in the record: %w", record.Row, formula.NewUnknownFieldError(name, e.fieldNames))
		}
		e.values = append(e.values, e.fieldValues[index])
	}
	result := record.parseResult()
	getField := func(name string) gjson.Result {
		if name == resultField {
			return result
		}
		if index := slices.Index(e.fieldNames, name); index >= 0 {
			return e.fieldValues[index]
		}
		return gjson.Result{}
	}
	e.row.Reset()
	for i, expression := range e.expressions {
		// Copying the raw JSON preserves what a formula's value cannot represent: -0 and sqltable.JSONNull.
		if name, isCopy := expression.GetCopiedField(); isCopy && getField(name).Exists() {
			e.values = append(e.values, getField(name))
			continue
		}
		value, err := expression.Eval(&e.row, getField)
		if err != nil {
			return fmt.Errorf("row %d: the formula for the column %q: %w", record.Row, e.Assignments[i].Column, err)
		}
		e.json = value.AppendJSON(e.json[:0])
		e.values = append(e.values, gjson.Parse(string(e.json)))
	}
	return b.addRow(record.Row, e.values)
}
