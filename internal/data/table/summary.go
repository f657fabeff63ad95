package table

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"

	"github.com/sluice/sluice/internal/data/table/cell"
)

var unitPattern = regexp.MustCompile(`^(\D{1,12}|\W*\pL+[23]\W*)$`)

// A rowKind says whether a row below the header is a record.
type rowKind uint8

const (
	rowRecord      rowKind = iota
	rowTotalIfLast         // a total if an empty line or the end of the file follows it; otherwise a record
	rowTotal
	rowNote
)

// A summaryDetector recognises the rows of a table that describe its records: totals, and notes below the table.
type summaryDetector struct {
	isEnabled bool
	// denseColumns are the indexes of the columns that every sampled record fills.
	denseColumns []int
	totals       totalDetector
	nextLine     int64 // the line after the previous row
	isInNote     bool  // the previous row was a note
}

func newSummaryDetector(columnCount int, firstLine int64) summaryDetector {
	d := summaryDetector{isEnabled: true, totals: newTotalDetector(columnCount), nextLine: firstLine}
	for i := range columnCount {
		d.denseColumns = append(d.denseColumns, i)
	}
	return d
}

// canSplit reports whether the next rows can be classified without the state that the rows before them leave.
func (d *summaryDetector) canSplit() bool {
	return !d.isEnabled || !d.isInNote && !d.totals.isSumming()
}

// enableSummaryDetection initialises r.summary from the sample, and marks a first row of units as malformed.
func (r *CellReader) enableSummaryDetection() {
	if r.KeepAllRows || r.isReport || len(r.columns) < 2 || len(r.sample) == 0 {
		return
	}
	if r.hasUnitsRow() {
		r.sample[0].Err = fmt.Errorf("%q looks like a row of units; delete it, or set %s if it is a record",
			truncateText(formatRow(&r.sample[0]), 40), r.formatSetting(SettingKeepAllRows, ""))
	}
	r.summary = newSummaryDetector(len(r.columns), r.sample[0].Line)
	sampleDetector := newSummaryDetector(len(r.columns), r.sample[0].Line)
	for i := range r.sample {
		row := &r.sample[i]
		if cells := r.selectCells(row); sampleDetector.classifyRow(row, cells) == rowRecord && row.Err == nil && len(row.Cells) > 1 {
			r.summary.denseColumns = slices.DeleteFunc(r.summary.denseColumns, func(column int) bool { return cells[column].IsBlank() })
		}
	}
}

// checkSummaryRow returns a *RowError if the current row, of the given kind, is not a record. It may replace r.row with a copy.
func (r *CellReader) checkSummaryRow(kind rowKind) error {
	if kind == rowTotalIfLast {
		isLast, err := r.peekTableEnd()
		if err != nil {
			return r.wrapFatalError(err)
		} else if !isLast {
			return nil
		}
	}
	noun := "total"
	if kind == rowNote {
		noun = "note"
	}
	return r.Reject(fmt.Errorf("%q looks like a %s; delete it, set %s to ignore the last N lines, or set %s if it is a record",
		truncateText(formatRow(r.row), 40), noun, r.formatSetting(SettingFooterRows, "N"), r.formatSetting(SettingKeepAllRows, "")))
}

// peekTableEnd reports whether an empty line or the end of the file follows the current row.
// It may read ahead, which invalidates the row source's previous row, so it replaces r.row with a copy.
func (r *CellReader) peekTableEnd() (bool, error) {
	if r.isSegment {
		return false, nil // a segment ends before the last row of a table
	}
	if len(r.sample) == 0 {
		r.row = new(r.row.Clone())
		next, err := r.rows.Next()
		if errors.Is(err, io.EOF) || err == nil && isEmpty(next) {
			return true, nil
		} else if err != nil {
			return false, err
		}
		r.sample = []cell.Row{next.Clone()}
	}
	return hasGap(r.row, &r.sample[0]), nil
}

// hasUnitsRow reports whether the first row has only short texts such as kg or $, all in numeric columns.
func (r *CellReader) hasUnitsRow() bool {
	first, body := &r.sample[0], r.sample[1:]
	hasUnit := false
	for column, c := range first.Cells {
		isNumeric := func(row cell.Row) bool { return column < len(row.Cells) && numberPattern.Match(row.Cells[column].Text) }
		if c.IsBlank() {
			continue
		}
		if !unitPattern.Match(c.Text) || !isMajority(body, isNumeric) {
			return false
		}
		hasUnit = hasUnit || classifyCell(c) != classBlank || string(c.Text) == "-" && countFilled(first.Cells) < len(first.Cells)
	}
	return hasUnit && first.Err == nil && r.Format != Fixed
}

// classifyRow returns the kind of each row in turn. cells are the row's cells for the reader's columns.
func (d *summaryDetector) classifyRow(row *cell.Row, cells []cell.Cell) rowKind {
	followsGap := row.Line > d.nextLine || d.isInNote
	d.nextLine, d.isInNote = row.Line+row.LineBreaks+1, false
	isSparse := false
	for _, column := range d.denseColumns {
		if len(cells[column].Text) == 0 {
			isSparse = true
			break
		}
	}
	if !isSparse && d.totals.canSkipRow(cells) {
		return rowRecord
	}
	if kind := d.totals.classifyRow(cells, isSparse); kind != rowRecord {
		return kind
	}
	if d.isInNote = isSparse && followsGap && isPhrase(cells); d.isInNote {
		return rowNote
	}
	return rowRecord
}
