package table

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/data/schema"
	"github.com/sluice/sluice/internal/data/table/scan"
	"github.com/sluice/sluice/internal/data/table/xlsx"
)

// Open reads the records of a file, or of standard input if path is "-".
func Open(path string, options Options) (Reader, error) {
	s, err := openSource(path, options)
	if err != nil {
		return nil, err
	}
	return buildReader(s, s.openRecordReader)
}

// NewReader reads the records of r, which it does not close. name appears in messages, and its extension is a hint of
// the format. A workbook is first copied to a private temporary file.
func NewReader(name string, r io.Reader, options Options) (Reader, error) {
	s := newSource(name, r, options)
	return buildReader(s, s.openRecordReader)
}

// OpenCells is like Open, but yields cells instead of JSON. JSON input requires a schema, whose fields become the
// columns.
func OpenCells(path string, options Options) (*CellReader, error) {
	s, err := openSource(path, options)
	if err != nil {
		return nil, err
	}
	return buildReader(s, s.openCellReader)
}

// buildReader resolves the format of s and calls build. On an error it closes s.
func buildReader[R any](s *source, build func() (R, error)) (reader R, err error) {
	if err = s.resolveFormat(); err == nil {
		reader, err = build()
	}
	if len(s.assumptions) > 0 {
		s.warnf("assumed %s", strings.Join(s.assumptions, " "))
	}
	if err != nil {
		_ = s.Close()
		var zero R
		return zero, s.wrapFatalError(err)
	}
	return reader, nil
}

// formatLines is the format of --lines and --null.
const formatLines = "lines"

var errEmpty = errors.New("there is no header and no row: the input is empty")

func (s *source) resolveFormat() error {
	if err := s.validateOptions(); err != nil {
		return err
	}
	if err := s.decompress(); err != nil {
		return err
	}
	head, err := s.peek(s.reader.Size())
	if err != nil {
		return err
	}
	// The schema's format and layout do not apply to a report. A corrected rejects file is CSV even if it has the input's
	// name.
	extensionFormat, isWorkbook := GetFormatForName(s.name), xlsx.HasSignature(head)
	isTextReport := !isWorkbook && hasReportHeader(head)
	if !isTextReport {
		s.applySchemaOptions()
	} else if rejectsHeaderPattern.Match(head) {
		extensionFormat = CSV
	}
	switch {
	case isWorkbook && s.Format == formatLines:
		return errors.New("--lines and --null read text, and this is a workbook or an archive")
	case cmp.Or(s.Format, extensionFormat) == XLSX && len(head) == 0:
		return errEmpty
	case cmp.Or(s.Format, extensionFormat) == XLSX || isWorkbook:
		s.Format = XLSX
		return nil
	}
	s.resolveLayout(isTextReport)
	if err := s.decodeText(); err != nil || s.Format != "" {
		return err
	}
	if markupStartPattern.Match(s.head) {
		return errors.New("this is an HTML or XML page, not a table; save it as .xlsx or CSV")
	}
	s.Format = detectTextFormat(s.head, extensionFormat)
	if s.Format != extensionFormat && len(bytes.TrimSpace(s.head)) > 0 {
		s.recordAssumption(SettingFormat, s.Format)
	}
	return nil
}

func (s *source) validateOptions() (err error) {
	skipRows, footerRows := *cmp.Or(s.SkipRows, new(0)), *cmp.Or(s.FooterRows, new(0))
	switch lines := s.Lines || s.Null; {
	case s.Limit < 0 || s.HeaderRow < 0 || skipRows < 0 || footerRows < 0:
		return errors.New("a line number or a count of rows cannot be negative")
	case footerRows > schema.MaxFooterRows:
		return fmt.Errorf("%s exceeds the limit of %d lines", s.formatSetting(SettingFooterRows, strconv.Itoa(footerRows)), schema.MaxFooterRows)
	case s.NoHeader && s.HeaderRow > 0:
		return fmt.Errorf("set %s or %s, not both", s.formatSetting(SettingNoHeader, ""), s.formatSetting(SettingHeaderRow, strconv.Itoa(s.HeaderRow)))
	case s.HeaderRow > 0 && s.HeaderRow <= skipRows:
		return fmt.Errorf("%s skips the line of %s; both count from the start of the file",
			s.formatSetting(SettingSkipRows, strconv.Itoa(skipRows)), s.formatSetting(SettingHeaderRow, strconv.Itoa(s.HeaderRow)))
	case s.Quote != "" && s.Quote != quoteDouble && s.Quote != quoteNone:
		return fmt.Errorf("%s is not supported; use none or double", s.formatSetting(SettingQuote, quoteValue(s.Quote)))
	case s.Escape != "" && s.Escape != escapeBackslash:
		return fmt.Errorf("%s is not supported; use backslash", s.formatSetting(SettingEscape, quoteValue(s.Escape)))
	case lines && (s.Format != "" || s.Delimiter != "" || s.HeaderRow > 0 || s.Quote != "" || s.Escape != ""):
		return errors.New("--lines and --null read each line as one value; remove --format, --delimiter, --header-row, --quote and --escape")
	}
	if s.Lines || s.Null {
		s.Format = formatLines
	} else if s.Format != "" {
		s.Format, err = parseFormat(s.Format)
	}
	if s.Format == TSV && s.Delimiter == "" && (s.Schema == nil || s.Schema.Delimiter == "") {
		s.Delimiter = "\t"
	}
	return err
}

func (s *source) openRecordReader() (Reader, error) {
	if s.Format == JSON || s.Format == JSONL {
		if s.SkipRows != nil && *s.SkipRows > 0 || s.FooterRows != nil && *s.FooterRows > 0 {
			return nil, fmt.Errorf("%s and %s do not apply to JSON", s.formatSetting(SettingSkipRows, "N"), s.formatSetting(SettingFooterRows, "N"))
		}
		return newJSONReader(s), nil
	}
	cells, err := s.openCellReader()
	if err != nil {
		return nil, err
	}
	return newRecordReader(cells), nil
}

func (s *source) openCellReader() (*CellReader, error) {
	switch s.Format {
	case formatLines:
		lines := scan.NewLines(s.reader)
		if s.Null {
			lines = scan.NewNullLines(s.reader)
		}
		if err := lines.SkipLines(s.skipLineCount); err != nil {
			return nil, err
		}
		return newCellReader(s, s.trimFooter(lines), []string{"line"})
	case XLSX:
		return s.openSheet()
	case Fixed:
		return s.openFixedWidth()
	case JSON, JSONL:
		return s.openJSONCells()
	default:
		return s.openDelimited()
	}
}
