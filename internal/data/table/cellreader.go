package table

import (
	"fmt"
	"io"
	"strings"

	"github.com/sluice/sluice/internal/data/schema"
	"github.com/sluice/sluice/internal/data/table/cell"
	"github.com/sluice/sluice/internal/data/table/xlsx"
)

// A rowSource is the parser of one format. It yields each row unvalidated, then io.EOF.
type rowSource interface {
	Next() (*cell.Row, error)
}

// A CellReader yields rows of one cell for each column. With a schema, the
// columns have its names, but the cells are not converted.
type CellReader struct {
	*source
	rows        rowSource
	sample      []cell.Row // read ahead, and not yet returned
	getProgress func() (done, total int64)

	columns              []string
	fields               []*schema.Field
	cellIndexes          []int // each column's index in the file's rows
	startIndex, endIndex int   // cells outside this range have no name, and must be blank
	headerLength         int
	shortRowLength       int  // if not 0, rows of this length are padded with empty cells
	rawIndex             int  // of a report's RawColumn, or -1
	isReport             bool // the header has StatusColumn
	hasEscapedFormulas   bool // the file is a report in a text format
	hasJSONValues        bool // that report formats values as JSON does, not as its input did
	isSegment            bool // rows yields only the rows of a Segment
	isContiguous         bool // the cells from startIndex to endIndex are the columns, unchanged

	repeatedHeader *headerMatcher // nil if no row is skipped as a header
	summary        summaryDetector
	decimalMarks   []*decimalMarkTracker

	scratch  []byte
	row      *cell.Row // the current row, before column selection
	cells    []cell.Cell
	isRawRow bool // the current row has only the text in RawColumn, so the schema does not apply
}

// newCellReader creates the reader for a format that has no header.
func newCellReader(s *source, rows rowSource, columns []string) (*CellReader, error) {
	r := &CellReader{source: s, rows: rows, getProgress: s.Progress}
	return r, r.setColumns(columns)
}

// Columns returns the names of the cells, which are distinct.
func (r *CellReader) Columns() []string { return r.columns }

// GetFoundColumns returns, after the last row, the names that the input had.
// They differ from Columns only in JSON, which has no header.
func (r *CellReader) GetFoundColumns() []string {
	if j, isJSON := r.rows.(*jsonRowReader); isJSON && j.firstRecord != nil {
		return j.listFoundFields()
	}
	return r.columns
}

// Progress implements Reader.Progress.
func (r *CellReader) Progress() (done, total int64) { return r.getProgress() }

// Next returns the next row that is not empty. The cells are valid until the
// next call. Errors are as for a Reader.
func (r *CellReader) Next() (line int64, cells []cell.Cell, err error) {
	if r.isAtLimit() {
		return 0, nil, io.EOF
	}
	if err := r.readRow(); err != nil {
		return 0, nil, r.wrapFatalError(err)
	}
	r.rowCount++
	row := r.row
	if err := r.validateRow(row); err != nil {
		r.summary.nextLine = row.Line + row.LineBreaks + 1
		return 0, nil, r.Reject(err)
	}
	cells = r.getCells(row)
	if r.summary.isEnabled {
		if kind := r.summary.classifyRow(row, cells); kind != rowRecord {
			if err := r.checkSummaryRow(kind); err != nil {
				return 0, nil, err
			}
			row, cells = r.row, r.getCells(r.row)
		}
	}
	if !r.isContiguous {
		if err := r.decodeCells(row); err != nil {
			return 0, nil, err
		}
	}
	for _, tracker := range r.decimalMarks {
		if err := tracker.checkCell(row.Line, &cells[tracker.columnIndex]); err != nil {
			return 0, nil, r.wrapFatalError(err)
		}
	}
	return row.Line, cells, nil
}

// Reject returns the error that marks the current row as bad.
func (r *CellReader) Reject(cause error) *RowError {
	return r.newRowError(r.row.Line, formatRow(r.row), cause)
}

// readRow sets r.row to the next row that is neither empty nor a repeated header.
func (r *CellReader) readRow() (err error) {
	for {
		if len(r.sample) > 0 {
			r.row, r.sample = &r.sample[0], r.sample[1:]
		} else if r.row, err = r.rows.Next(); err != nil {
			return err
		} else if isEmpty(r.row) && r.Format != JSON && r.Format != JSONL {
			continue
		}
		switch isRepeat, isReordered := r.repeatedHeader.match(r.row.Cells); {
		case isRepeat:
		case isReordered:
			return &cell.FatalError{Line: r.row.Line, Err: fmt.Errorf("the header is repeated with its columns in another order; split the file at this line, or set %s if the row is a record",
				r.formatSetting(SettingKeepAllRows, ""))}
		case r.row.LineBreaks > 0:
			return r.checkMergedRows(r.row)
		default:
			return nil
		}
	}
}

// getCells returns the row's cell for each column, without a copy if possible.
func (r *CellReader) getCells(row *cell.Row) []cell.Cell {
	if r.isContiguous && len(row.Cells) >= r.endIndex {
		return row.Cells[r.startIndex:r.endIndex]
	}
	return r.selectCells(row)
}

// selectCells copies the row's cell for each column to r.cells.
func (r *CellReader) selectCells(row *cell.Row) []cell.Cell {
	for i, cellIndex := range r.cellIndexes {
		switch {
		case cellIndex < len(row.Cells):
			r.cells[i] = row.Cells[cellIndex]
		case r.Format == XLSX:
			r.cells[i] = cell.Cell{}
		default:
			r.cells[i] = cell.Cell{Kind: cell.Text}
		}
	}
	return r.cells
}

// decodeCells resolves a workbook's error cells in r.cells, and reverses a report's encoding of them.
func (r *CellReader) decodeCells(row *cell.Row) error {
	for i := range r.cells {
		c := &r.cells[i]
		if c.Kind == cell.Error {
			if !r.Schema.IsMissingValue(r.fields[i], string(c.Text)) {
				return r.Reject(fmt.Errorf("%s (cell %s) %s", r.columns[i], xlsx.FormatCellName(r.cellIndexes[i], row.Line), c.DescribeError()))
			}
			c.Kind = cell.Text
		}
		if r.hasEscapedFormulas {
			c.Text = unescapeFormula(c.Text)
		}
	}
	hasRawText := r.rawIndex >= 0 && r.rawIndex < len(row.Cells) && !row.Cells[r.rawIndex].IsBlank()
	if r.isRawRow = hasRawText && !r.hasInputValue(); r.isRawRow && r.ReportColumns != KeepAllColumns {
		return r.newRowError(row.Line, unescapeFormula(row.Cells[r.rawIndex].Text), errUncorrectedRow)
	}
	// Cells that a user copied from the raw text have the input's number and date formats.
	if r.hasJSONValues && !hasRawText {
		for i, field := range r.fields {
			r.cells[i] = restoreCellKind(field, r.cells[i])
		}
	}
	return nil
}

// hasInputValue reports whether r.cells has a value outside the sluice_ columns.
func (r *CellReader) hasInputValue() bool {
	for i, c := range r.cells {
		if !c.IsBlank() && !IsReportColumn(r.columns[i]) {
			return true
		}
	}
	return false
}

// validateRow validates the row's text, and checks that every value has a column.
func (r *CellReader) validateRow(row *cell.Row) error {
	if err := r.validateText(row); err != nil {
		return err
	}
	if len(row.Cells) == r.endIndex && r.startIndex == 0 {
		return nil
	}
	length := getTrimmedLength(row.Cells)
	if r.Format != XLSX && (len(row.Cells) < r.endIndex && len(row.Cells) != r.shortRowLength || length > r.headerLength) {
		return fmt.Errorf("the row has %s, but the table has %s: %q; %s",
			formatCount(len(row.Cells), "cell"), formatCount(r.headerLength, "column"), truncateText(row.Raw, 40), r.formatCellCountAdvice(row))
	}
	unnamedIndex := length - 1
	if r.startIndex > 0 && findFirstFilled(row.Cells) < r.startIndex {
		unnamedIndex = findFirstFilled(row.Cells)
	} else if length <= r.endIndex {
		return nil
	}
	return fmt.Errorf("cell %s holds %q, but its column has no name; add one to the header", xlsx.FormatCellName(unnamedIndex, row.Line), truncateText(row.Cells[unnamedIndex].Text, 40))
}

func (r *CellReader) formatCellCountAdvice(row *cell.Row) string {
	switch raw := string(row.Raw); {
	case r.Escape == "" && (strings.Contains(raw, `\"`) || strings.Contains(raw, `\`+r.dialect.Delimiter)):
		return "if a backslash escapes quotes and delimiters, set " + r.formatSetting(SettingEscape, escapeBackslash)
	case r.Quote == "" && row.LineBreaks > 0:
		return "if quotes are ordinary text, set " + r.formatSetting(SettingQuote, quoteNone)
	case len(row.Cells) == 1:
		return fmt.Sprintf("if it is in a footer, set %s to ignore the last N lines; otherwise look for a missing delimiter", r.formatSetting(SettingFooterRows, "N"))
	}
	return fmt.Sprintf("look for a missing or extra delimiter, or set %s or %s", r.formatSetting(SettingHeaderRow, "N"), r.formatSetting(SettingFooterRows, "N"))
}
