package sqlwriter

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/data/formula"
	"github.com/sluice/sluice/internal/data/table/sqltable"
)

// doneStatus is the only final status. A row that has it is never deleted, because its record may no longer exist.
const doneStatus = "done"

// An exportPlanner compares a table with the records of an Export that has no key.
type exportPlanner struct {
	Export
	*connection
	table   *tableInfo
	spooled *recordSpool
	layout  *rowLayout
}

// getComparedColumns omits the result fields, which repeat the result.
func (p exportPlanner) getComparedColumns() []*column {
	return p.layout.columns[:p.layout.statusIndex+len(outcomeColumns)]
}

// scanTable calls visit with the compared columns of each row. The values are valid during the call.
func (p exportPlanner) scanTable(ctx context.Context, visit func(values []gjson.Result)) error {
	var values []gjson.Result
	return sqltable.ScanColumns(ctx, p.URL, p.table.name, listColumnNames(p.getComparedColumns()), func(row []byte) {
		values = values[:0]
		for _, value := range iterateMembers(formula.BorrowString(row)) {
			values = append(values, value)
		}
		visit(values)
	})
}

// planByRecord upserts the records whose rows are missing or differ. It deletes the job's rows that
// have an exported status other than doneStatus but no record, because that record's status has changed.
func (p exportPlanner) planByRecord(ctx context.Context) (plan exportPlan, _ error) {
	jobCondition := fmt.Sprintf("WHERE %s = %s", p.dialect.QuoteIdentifier(p.layout.columns[0].name), p.formatPlaceholder())
	if wasExported, err := p.hasRow(ctx, p.table, jobCondition+" LIMIT 1", p.JobUID); err != nil || !wasExported {
		return exportPlan{filter: acceptAllRows}, err
	}
	hasher := rowHasher{columns: p.getComparedColumns()}
	var rowNumbers []int64
	var hashes []uint64
	for record, err := range p.spooled.readRecords {
		if err != nil {
			return plan, err
		}
		rowNumbers, hashes = append(rowNumbers, record.Row), append(hashes, hasher.hashValues(p.layout.extractValues(record)))
	}
	isCurrent := make([]bool, len(rowNumbers))
	var staleRowNumbers []int64
	err := p.scanTable(ctx, func(values []gjson.Result) {
		if values[0].Str != p.JobUID {
			return
		}
		rowNumber, status := values[1].Int(), values[p.layout.statusIndex].Str
		if index, hasRecord := slices.BinarySearch(rowNumbers, rowNumber); hasRecord {
			isCurrent[index] = hashes[index] == hasher.hashValues(values)
		} else if status != doneStatus && (len(p.Statuses) == 0 || slices.Contains(p.Statuses, status)) {
			staleRowNumbers = append(staleRowNumbers, rowNumber)
		}
	})
	plan.deletedRows = int64(len(staleRowNumbers))
	plan.prepare = func() error { return p.deleteRows(ctx, jobCondition, staleRowNumbers) }
	plan.filter = func(record *Record, _ []gjson.Result) bool {
		index, _ := slices.BinarySearch(rowNumbers, record.Row)
		return !isCurrent[index]
	}
	return plan, err
}

func (p exportPlanner) formatPlaceholder() string {
	if p.dialect == sqltable.Postgres {
		return "$1"
	}
	return "?"
}

func (p exportPlanner) deleteRows(ctx context.Context, jobCondition string, rowNumbers []int64) error {
	for chunk := range slices.Chunk(rowNumbers, maxBatchRows) {
		literals := make([]string, len(chunk))
		for i, rowNumber := range chunk {
			literals[i] = strconv.FormatInt(rowNumber, 10)
		}
		statement := fmt.Sprintf("DELETE FROM %s %s AND %s IN (%s)",
			p.dialect.QuoteTable(p.table.name), jobCondition, p.dialect.QuoteIdentifier(p.layout.columns[1].name), strings.Join(literals, ","))
		if _, err := p.execStatement(ctx, statement, p.JobUID); err != nil {
			return err
		}
	}
	return nil
}

// planByContent plans for a table whose rows do not identify their records. The ledger numbers a job's exports to the
// table. The plan claims the next number, and fails if another export claimed it after the table was scanned.
func (p exportPlanner) planByContent(ctx context.Context) (plan exportPlan, _ error) {
	ledger, err := p.openLedger(ctx, p.table.name)
	if err != nil {
		return plan, err
	}
	wasExported, err := ledger.hasID(ctx, p.spooled.contentID)
	var id string
	for number, isClaimed := 0, true; isClaimed && err == nil; number++ {
		id = fmt.Sprintf("export/%x/%d", sha256.Sum256([]byte(p.JobUID+"\n"+p.table.name.String())), number)
		isClaimed, err = ledger.hasID(ctx, id)
		wasExported = wasExported || isClaimed
	}
	plan.filter = acceptAllRows
	hasStaleRows := false
	if err == nil && wasExported {
		plan.filter, hasStaleRows, err = p.compareContent(ctx)
	}
	plan.prepare = func() error {
		isNew, err := ledger.claimID(ctx, id)
		if err == nil && !isNew {
			return errConcurrentExport
		}
		if err == nil && hasStaleRows {
			status := p.formatStatusText(p.layout.columns[p.layout.statusIndex])
			_, err = p.execStatement(ctx, fmt.Sprintf("DELETE FROM %s WHERE %s <> '%s'", p.dialect.QuoteTable(p.table.name), status, doneStatus))
		}
		return err
	}
	return plan, err
}

// compareContent returns a filter of the records that the table lacks, where each row counts for one record.
//
// A row is stale if it is not done and has the inputs of such a record. SQL cannot address one row of a
// table that has no key, so if hasStaleRows is set, the filter assumes that all rows that are not done get
// deleted. That is an error if the export would not replace one of them, which may belong to another job.
func (p exportPlanner) compareContent(ctx context.Context) (_ rowFilter, hasStaleRows bool, _ error) {
	statusIndex := p.layout.statusIndex
	fullHasher, inputHasher := rowHasher{columns: p.getComparedColumns()}, rowHasher{columns: p.layout.columns[:statusIndex]}
	var hashes []uint64
	for record, err := range p.spooled.readRecords {
		if err != nil {
			return nil, false, err
		}
		hashes = append(hashes, fullHasher.hashValues(p.layout.extractValues(record)))
	}
	unmatchedRecords := newHashMultiset(hashes)
	var unmatchedInputs []uint64 // of the rows that are not done
	err := p.scanTable(ctx, func(values []gjson.Result) {
		if status := values[statusIndex]; !unmatchedRecords.remove(fullHasher.hashValues(values)) && status.Type == gjson.String && status.Str != doneStatus {
			unmatchedInputs = append(unmatchedInputs, inputHasher.hashValues(values))
		}
	})
	if err != nil {
		return nil, false, err
	}
	unmatchedRows, staleRowCount := newHashMultiset(unmatchedInputs), 0
	isMissing := make([]bool, 0, len(hashes))
	for record, err := range p.spooled.readRecords {
		if err != nil {
			return nil, false, err
		}
		values := p.layout.extractValues(record)
		isMissing = append(isMissing, unmatchedRecords.remove(fullHasher.hashValues(values)))
		if isMissing[len(isMissing)-1] && unmatchedRows.remove(inputHasher.hashValues(values)) {
			staleRowCount++
		}
	}
	if staleRowCount > 0 && staleRowCount < len(unmatchedInputs) {
		return nil, false, fmt.Errorf("the table %s has outdated rows of this job (%d), which cannot be distinguished from its other rows that are not done; "+
			"delete the outdated rows, use --key, or export to a new table", p.table.name, staleRowCount)
	}
	recordIndex := -1
	return func(record *Record, _ []gjson.Result) bool {
		recordIndex++
		return isMissing[recordIndex] || staleRowCount > 0 && record.Status != doneStatus
	}, staleRowCount > 0, nil
}
