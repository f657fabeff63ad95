// Package table reads and writes files of records as streams.
//
// Reading has three layers. A parser (packages scan and xlsx) splits a file into rows of cells. A CellReader detects
// the header, names the columns and validates each row. A Reader converts the rows to JSON records. Writing reverses
// this: a Writer converts records to cells for a CellWriter.
package table

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/data/schema"
	"github.com/sluice/sluice/internal/data/table/cell"
)

// Limits on a record.
const (
	MaxRecordBytes = cell.MaxRowBytes
	MaxDepth       = 100
)

// The formats, as --format and a schema name them.
const (
	CSV   = "csv"
	TSV   = "tsv"
	JSONL = "jsonl"
	JSON  = "json"
	XLSX  = "xlsx"
	Fixed = "fixed"
)

// Options configure reading. The zero value detects the settings from the file's name and content. An option that is
// set overrides the schema's.
type Options struct {
	Format           string
	Delimiter        string         // the text between cells, or its name; ", " also drops the spaces after each comma
	Quote            string         // "none", or "double" to accept a multi-line cell whose lines look like records
	Escape           string         // "backslash", or empty
	Encoding         string         // a WHATWG label; a byte-order mark overrides it
	Sheet            string         // a name or a 1-based index
	Lines            bool           // each line is the record {"line": TEXT}
	Null             bool           // as Lines, for lines that end in NUL
	NoHeader         bool           // columns get the schema's names, or column_1 and so on
	HeaderRow        int            // the 1-based line number of the header
	SkipRows         *int           // the number of lines to ignore at the start
	FooterRows       *int           // the number of lines to ignore at the end, counted from the last non-empty one
	KeepAllRows      bool           // totals, notes, units and repeated headers are records
	Schema           *schema.Schema // converts and validates the columns that it names; others are unchanged
	Limit            int64          // the maximum number of rows to read, valid or not; 0 means no limit
	KnownColumnNames []string       // names whose letter case matching columns adopt, such as a previous file's

	// ExpectedColumns are names that the caller will look up. A first row that has one is the header even if it looks like a record.
	ExpectedColumns []string
	ReportColumns   ReportColumnMode

	// DisplayName replaces the file's path in messages and as the hint of its format.
	DisplayName string
	// FormatSetting formats the settings in messages. The default is FormatFlag.
	FormatSetting SettingFormatter
	// OnWarning receives each warning, such as the settings that were detected.
	OnWarning func(string)
}

// A ReportColumnMode selects which of the sluice_ columns of a report a reader yields.
type ReportColumnMode uint8

// The modes. In the first two, a row that has only the text in RawColumn is malformed.
const (
	DropReportColumns  ReportColumnMode = iota
	KeepOutcomeColumns                  // status, result and error
	KeepAllColumns
)

// A Reader yields the records of a table.
type Reader interface {
	// Columns returns the fields of every record, in order. It is nil when
	// the format has no header.
	Columns() []string
	// Next returns io.EOF after the last row, and a *RowError for a malformed row, after which reading can continue. Any
	// other error is fatal.
	Next() (Row, error)
	// Progress counts bytes or rows; total is 0 when unknown. It may be
	// called from any goroutine.
	Progress() (done, total int64)
	Close() error
}

// A Row is one record and its line number in the source.
type Row struct {
	Line int64
	// JSON is one compact object in valid UTF-8, within MaxRecordBytes and
	// MaxDepth. It is valid until the reader's next call.
	JSON []byte
}

// A RowError describes a malformed row.
type RowError struct {
	File string
	Line int64
	Raw  string // the row's text, truncated to maxRawBytes
	Err  error
}

func (e *RowError) Error() string { return fmt.Sprintf("%s:%d: %v", e.File, e.Line, e.Err) }

func (e *RowError) Unwrap() error { return e.Err }

// maxRawBytes keeps a bad row's record within MaxRecordBytes even if every byte needs an escape.
const maxRawBytes = MaxRecordBytes / 8

// Record returns the record that represents the row in a job: {"sluice_raw": TEXT}.
func (e *RowError) Record() []byte {
	text := strings.ToValidUTF8(truncateText(e.Raw, maxRawBytes), "\uFFFD")
	return append(cell.AppendString([]byte(`{"`+RawColumn+`":`), []byte(text)), '}')
}

// truncateText truncates text to at most maxBytes at a character boundary, and appends an ellipsis.
func truncateText[T string | []byte](text T, maxBytes int) string {
	if len(text) <= maxBytes {
		return string(text)
	}
	for offset := 1; offset < utf8.UTFMax && !utf8.RuneStart(text[maxBytes]); offset++ {
		maxBytes--
	}
	return string(text[:maxBytes]) + "…"
}

// formatList joins names for a message, and truncates a long list.
func formatList(names []string) string {
	return truncateText(strings.Join(names, ", "), 400)
}

func formatCount(count int, noun string) string {
	if count != 1 {
		noun += "s"
	}
	return strconv.Itoa(count) + " " + noun
}
