package table

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/sluice/sluice/internal/data/table/cell"
)

// Bounds on the sample of first rows, from which the delimiter, header and columns are detected.
const (
	maxSampleRows     = 200
	maxSampleBytes    = 4 << 20
	cellOverheadBytes = 32
)

// readSample copies the first non-empty rows that start at or after firstLine.
func readSample(rows rowSource, firstLine int64) ([]cell.Row, error) {
	var sample []cell.Row
	for size := 0; len(sample) < maxSampleRows && size < maxSampleBytes; {
		row, err := rows.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		if row.Line < firstLine || isEmpty(row) {
			continue
		}
		sample = append(sample, row.Clone())
		size += len(row.Raw)
		for _, c := range row.Cells {
			size += cellOverheadBytes + len(c.Text)
		}
	}
	return sample, nil
}

// readHeader creates the reader for a format that can have a header. Rows above firstLine are skipped.
func (s *source) readHeader(rows rowSource, firstLine int64) (*CellReader, error) {
	rows = s.trimFooter(rows)
	sample, err := readSample(rows, max(firstLine, int64(s.HeaderRow)))
	switch {
	case err != nil:
		return nil, err
	case s.HeaderRow > 0 && (len(sample) == 0 || sample[0].Line != int64(s.HeaderRow)):
		return nil, fmt.Errorf("%s is set, but no row with text starts on that line", s.formatSetting(SettingHeaderRow, strconv.Itoa(s.HeaderRow)))
	case len(sample) == 0:
		return nil, errEmpty
	case bytes.HasPrefix(sample[0].Raw, []byte("```")) && s.HeaderRow == 0:
		return nil, &cell.FatalError{Line: sample[0].Line, Err: fmt.Errorf("the table is inside a Markdown code fence; remove the fence, or set %s %s",
			s.formatSetting(SettingSkipRows, strconv.FormatInt(sample[0].Line, 10)), s.formatSetting(SettingFooterRows, "1"))}
	}
	r := &CellReader{source: s, rows: rows, sample: sample, getProgress: s.Progress}
	var names []string
	if s.NoHeader {
		names, err = r.getPositionalNames()
	} else {
		names, err = r.consumeHeader()
	}
	if err != nil {
		return nil, err
	}
	if s.Format == XLSX { // a sheet's header ends at its last name
		for _, row := range r.sample {
			names = append(names, make([]string, max(0, getTrimmedLength(row.Cells)-len(names)))...)
		}
	}
	if err := r.setColumns(names); err != nil {
		return nil, err
	}
	r.enableSummaryDetection()
	return r, nil
}

// getPositionalNames returns the schema's names, or empty ones, for a table without a header.
func (r *CellReader) getPositionalNames() ([]string, error) {
	if r.Schema != nil {
		if len(r.Schema.Fields) > 1 {
			r.setRepeatedHeader(r.Schema.Names())
		}
		return r.Schema.Names(), nil
	}
	index := slices.IndexFunc(r.sample, func(row cell.Row) bool { return row.Err == nil })
	if index < 0 {
		return nil, &cell.FatalError{Line: r.sample[0].Line, Err: r.validateText(&r.sample[0])}
	}
	return make([]string, len(r.sample[index].Cells)), nil
}

// consumeHeader removes the header and any titles from the sample, and returns the header's names.
func (r *CellReader) consumeHeader() (names []string, _ error) {
	headerIndex, ambiguity := r.findHeader(r.sample)
	header := &r.sample[headerIndex]
	if bytes.IndexByte(header.Raw, 0) >= 0 {
		return nil, fmt.Errorf("the header holds NUL bytes; if the file is text, set its encoding or separator, as in %s",
			joinAlternatives(r.formatSetting(SettingEncoding, "utf-16le"), r.formatSetting(SettingNull, "")))
	}
	if err := r.validateText(header); err != nil {
		return nil, &cell.FatalError{Line: header.Line, Err: err}
	} else if ambiguity != nil {
		return nil, ambiguity
	}
	for _, c := range header.Cells {
		if c.Kind == cell.Error {
			return nil, &cell.FatalError{Line: header.Line, Err: fmt.Errorf("the header %s", c.DescribeError())}
		}
	}
	names = getCellTexts(header.Cells)
	if headerIndex > 0 {
		r.recordAssumption(SettingHeaderRow, strconv.FormatInt(header.Line, 10))
		r.warnf("skipped %s above the header, starting with %q", formatCount(headerIndex, "row"), truncateText(formatRow(&r.sample[0]), 60))
	} else if len(names) == 1 && GetFormatForName(r.name) == "" && r.HeaderRow == 0 && r.Schema == nil {
		r.warnf("took %q as the header; if it is a record, set %s", truncateText(names[0], 60),
			joinAlternatives(r.formatSetting(SettingNoHeader, ""), r.formatSetting(SettingLines, "")))
	}
	// In a single column of text, a record can equal the header.
	canRepeat := countFilled(header.Cells) > 1 || newProfile(r.sample).compareRow(headerIndex, headerIndex+1).nameCount > 0
	if r.sample = r.sample[headerIndex+1:]; canRepeat {
		r.setRepeatedHeader(names)
	}
	if r.Format == XLSX {
		return names, nil
	}
	switch length := getUniformLength(r.sample); {
	case length > len(names) && !slices.ContainsFunc(r.sample, func(row cell.Row) bool { return getTrimmedLength(row.Cells) <= len(names) }):
		return nil, &cell.FatalError{Line: header.Line, Err: fmt.Errorf(
			"the header has %s, but the rows below it have %d; add the missing names, correct %s, or set %s %s to read the rows without this header",
			formatCount(len(names), "cell"), length, r.formatSetting(SettingDelimiter, "TEXT"),
			r.formatSetting(SettingNoHeader, ""), r.formatSetting(SettingSkipRows, strconv.FormatInt(header.Line+header.LineBreaks, 10)))}
	case length == 1 && slices.ContainsFunc(r.sample, func(row cell.Row) bool { return bytes.ContainsAny(row.Raw, candidateDelimiters) }):
		// The rows use another delimiter than the header.
	case length < len(names) && !r.dialect.Spaced: // a sentence with commas can be a title
		r.shortRowLength = length
	}
	return names, nil
}

// getUniformLength returns the number of cells in every row, or 0 if it varies or there are fewer than two rows.
func getUniformLength(rows []cell.Row) int {
	if len(rows) < 2 || slices.ContainsFunc(rows, func(row cell.Row) bool { return len(row.Cells) != len(rows[0].Cells) }) {
		return 0
	}
	return len(rows[0].Cells)
}
