package table

import (
	"bytes"
	"errors"
	"io"
	"iter"
	"regexp"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/data/table/cell"
)

// The columns that a report adds, and that readers therefore ignore.
const (
	RawColumn    = reportPrefix + "raw" // a bad row's text; only in a report that has such a row
	StatusColumn = reportPrefix + "status"
	ResultColumn = reportPrefix + "result" // and sluice_result.FIELD for each field of an object
	ErrorColumn  = reportPrefix + "error"

	// A flow's rejects file is a report that also has these columns, and whose cells have the input's original text.
	LineColumn  = reportPrefix + "line"
	FieldColumn = reportPrefix + "field"

	reportPrefix = "sluice_"
)

// maxResultColumns bounds the columns that results may add. A result that needs more, such as an object keyed by ids,
// is written as JSON to ResultColumn.
const maxResultColumns = 1000

var errUncorrectedRow = errors.New("the row is still only the text in " + RawColumn + "; copy its values into the other columns")

// getReportRank returns the sort key of a report's column, which is 0 for input columns.
func getReportRank(column string) int {
	if len(column) < len(reportPrefix) || !strings.EqualFold(column[:len(reportPrefix)], reportPrefix) {
		return 0
	}
	switch column = strings.ToLower(column); {
	case column == RawColumn:
		return 1
	case column == StatusColumn:
		return 2
	case column == ResultColumn, strings.HasPrefix(column, ResultColumn+"."):
		return 3
	case column == ErrorColumn:
		return 4
	}
	return 0
}

// IsReportColumn reports whether a report adds a column of this name.
func IsReportColumn(name string) bool { return getReportRank(name) > 0 }

// shouldKeepColumn reports whether s.ReportColumns includes a column in the records. It warns at the first outcome
// column that it excludes.
func (s *source) shouldKeepColumn(name string) bool {
	switch {
	case !IsReportColumn(name) || s.ReportColumns == KeepAllColumns:
		return true
	case strings.EqualFold(name, RawColumn):
		return false
	case s.ReportColumns == DropReportColumns && !s.hasWarnedOfReport:
		s.hasWarnedOfReport = true
		s.warnf("%s, %s and %s are a report's own, and are left out of the records; to keep one, use %s", StatusColumn, ResultColumn, ErrorColumn,
			joinAlternatives(s.formatSetting(SettingKeepReportColumns, ""), "another name"))
	}
	return s.ReportColumns == KeepOutcomeColumns
}

// IsRejectColumn reports whether a file of rejects adds a column of this name to those of a report.
func IsRejectColumn(name string) bool {
	return strings.EqualFold(name, LineColumn) || strings.EqualFold(name, FieldColumn)
}

// reportHeaderPattern matches StatusColumn on the first line, or a complete report header below a title.
var reportHeaderPattern = regexp.MustCompile(`\A.*` + StatusColumn + `|` + StatusColumn + `\W{1,4}` + ResultColumn)

// rejectsHeaderPattern matches the first column of a flow's rejects file, after any byte-order mark or quote.
var rejectsHeaderPattern = regexp.MustCompile(`\A\W{0,2}` + LineColumn)

func hasReportHeader(text []byte) bool {
	return bytes.Contains(text, []byte(StatusColumn)) && reportHeaderPattern.Match(text)
}

// escapeFieldName returns the report column for a record's field. It prefixes a name that collides with a
// sluice_ column, which only records submitted without a file can have.
func escapeFieldName(field string) string {
	const prefix = "record."
	unprefixed := field
	for strings.HasPrefix(unprefixed, prefix) {
		unprefixed = unprefixed[len(prefix):]
	}
	if getReportRank(unprefixed) > 1 {
		return prefix + field
	}
	return field
}

// A Report is the table of a job's outcomes: each record's fields, then its
// status, result and error. Reading one back gives the records alone.
type Report struct {
	tableWriter       *spoolingWriter // nil for JSON and JSON Lines
	jsonWriter        *jsonWriter     // nil for the other formats
	record            []byte
	resultColumnCount int
	leaves            []member
}

// NewReport starts a report in any format but fixed width.
func NewReport(w io.Writer, format string, options WriteOptions) (*Report, error) {
	format, err := parseFormat(format)
	switch {
	case err != nil:
		return nil, err
	case format == Fixed:
		return nil, errors.New("a report cannot be fixed width; use csv, tsv, jsonl or xlsx")
	case format == JSON || format == JSONL:
		return &Report{jsonWriter: newJSONWriter(w, format)}, nil
	}
	var columns []string
	for _, name := range options.Columns {
		columns = append(columns, escapeFieldName(name))
	}
	options.Columns = append(columns, StatusColumn, ResultColumn, ErrorColumn) //nolint:gocritic // the caller's slice must not be modified
	options.Schema = nil
	table, err := newSpoolingWriter(w, format, options)
	if err != nil {
		return nil, err
	}
	table.getRank = getReportRank
	return &Report{tableWriter: table}, nil
}

// Write adds one record. result is any JSON value, or empty if there is none.
func (r *Report) Write(record []byte, status string, result []byte, errText string) error {
	result, errText = bytes.TrimSpace(result), strings.ToValidUTF8(errText, "\uFFFD")
	if r.jsonWriter != nil {
		r.record = appendOutcome(r.record[:0], record, status, result, errText)
		return r.jsonWriter.Write(r.record)
	}
	for m := range iterateMembers(record) {
		r.tableWriter.addCell(escapeFieldName(m.name), m.cell)
	}
	r.tableWriter.addCell(StatusColumn, newTextCell(status))
	if len(result) > 0 && !r.addResultFields(result) {
		r.tableWriter.addCell(ResultColumn, convertJSONToCell(gjson.ParseBytes(result), result))
	}
	if errText != "" {
		r.tableWriter.addCell(ErrorColumn, newTextCell(errText))
	}
	return r.tableWriter.endRow()
}

// addResultFields adds a cell for each field of result. It returns false if result is not an object or would exceed
// maxResultColumns.
func (r *Report) addResultFields(result []byte) bool {
	if result[0] != '{' {
		return false
	}
	r.leaves = flattenObject(r.leaves[:0], ResultColumn, result, 1)
	newColumnCount := 0
	for _, m := range r.leaves {
		if _, exists := r.tableWriter.columns.indexByName[m.name]; !exists {
			newColumnCount++
		}
	}
	if r.resultColumnCount+newColumnCount > maxResultColumns {
		return false
	}
	r.resultColumnCount += newColumnCount
	for _, m := range r.leaves {
		r.tableWriter.addCell(m.name, m.cell)
	}
	return true
}

// flattenObject appends the leaves of object, named by their paths. An array is a leaf. A key with a dot is quoted, so
// that names are unique.
func flattenObject(leaves []member, path string, object []byte, depth int) []member {
	const maxDepth = 8
	initialLength := len(leaves)
	for m := range iterateMembers(object) {
		if strings.ContainsAny(m.name, `."`) {
			m.name = strconv.Quote(m.name)
		}
		if m.name = path + "." + m.name; m.json[0] == '{' && depth < maxDepth {
			leaves = flattenObject(leaves, m.name, m.json, depth+1)
		} else {
			leaves = append(leaves, m)
		}
	}
	if len(leaves) == initialLength {
		leaves = append(leaves, member{name: path, cell: cell.Cell{Kind: cell.JSON, Text: object}})
	}
	return leaves
}

// appendOutcome appends a row of a report as one JSON object.
func appendOutcome(dst, record []byte, status string, result []byte, errText string) []byte {
	dst = append(dst, '{')
	for m := range iterateMembers(record) {
		dst = append(appendKey(dst, escapeFieldName(m.name)), m.json...)
	}
	dst = cell.AppendString(appendKey(dst, StatusColumn), []byte(status))
	if len(result) > 0 {
		dst = append(appendKey(dst, ResultColumn), result...)
	}
	if errText != "" {
		dst = cell.AppendString(appendKey(dst, ErrorColumn), []byte(errText))
	}
	return append(dst, '}')
}

// Close completes the report. It does not close the underlying writer.
func (r *Report) Close() error {
	if r.jsonWriter != nil {
		return r.jsonWriter.Close()
	}
	return r.tableWriter.Close()
}

// Abort releases temporary files without completing the report.
func (r *Report) Abort() {
	if r.tableWriter != nil {
		r.tableWriter.Abort()
	}
}

// NameInputColumn returns the column in which a report stores a field of a record.
func NameInputColumn(field string) string { return escapeFieldName(field) }

// FlattenResult yields the column name and the JSON value of each field of a result, as
// a report has them. It yields nothing for a result that is not an object.
func FlattenResult(result []byte) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		if len(result) == 0 || result[0] != '{' {
			return
		}
		for _, leaf := range flattenObject(nil, ResultColumn, result, 1) {
			if leaf.name != ResultColumn && !yield(leaf.name, leaf.json) {
				return
			}
		}
	}
}
