package table

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/data/table/cell"
	"github.com/sluice/sluice/internal/data/table/spool"
	"github.com/sluice/sluice/internal/data/table/xlsx"
)

// maxSpooledWorkbookBytes bounds a workbook that arrives as a stream.
const maxSpooledWorkbookBytes = 2 << 30

// maxCoverSheetRows is the maximum row count of a single-column sheet that is classified as a cover sheet.
const maxCoverSheetRows = 10

func (s *source) openSheet() (*CellReader, error) {
	workbook, err := s.openWorkbook()
	if err != nil {
		return nil, err
	}
	sheet, otherNames, err := s.selectSheet(workbook.Sheets)
	if err != nil {
		return nil, err
	}
	if s.Sheet == "" && len(otherNames) > 0 {
		s.recordAssumption(SettingSheet, sheet.Name)
		s.warnf("other sheets were not read: %s", formatList(otherNames))
	}
	rows, err := workbook.Rows(sheet)
	if err != nil {
		return nil, err
	}
	s.closers = append(s.closers, rows)
	isSheetAssumed := s.Sheet == "" && len(otherNames) > 0
	sheetRows := &sheetReader{rows: rows}
	if isSheetAssumed {
		sheetRows.fullErr = fmt.Errorf("the sheet %q is full, so its table may continue in the others (%s); read each with %s",
			sheet.Name, formatList(otherNames), s.formatSetting(SettingSheet, "NAME"))
	}
	if sheetRows.peekedRow, err = rows.Next(); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	s.resolveLayout(sheetRows.peekedRow != nil && slices.Contains(getCellTexts(sheetRows.peekedRow.Cells), StatusColumn))
	r, err := s.readHeader(sheetRows, s.skipLineCount+1)
	switch {
	case errors.Is(err, errEmpty):
		return nil, fmt.Errorf("the sheet %q is empty; choose another with %s", sheet.Name, s.formatSetting(SettingSheet, "NAME"))
	case err != nil && isSheetAssumed:
		return nil, fmt.Errorf("%w; if the table is not in the sheet %q, set %s", err, sheet.Name, s.formatSetting(SettingSheet, "NAME"))
	case err != nil:
		return nil, err
	}
	hasLargerSheet := slices.ContainsFunc(workbook.Sheets, func(other xlsx.Sheet) bool { return !other.Hidden && other.Size > sheet.Size })
	if isSheetAssumed && hasLargerSheet && len(r.columns) == 1 && len(r.sample) <= maxCoverSheetRows && s.Schema == nil && !s.NoHeader && !s.hasExpectedName(r.columns) {
		return nil, fmt.Errorf("the first sheet, %q, looks like a cover sheet; choose it or another (%s) with %s", sheet.Name, formatList(otherNames), s.formatSetting(SettingSheet, "NAME"))
	}
	r.getProgress = rows.Progress
	return r, nil
}

// A sheetReader yields a row that was read ahead, and then the rest of the sheet.
type sheetReader struct {
	rows      *xlsx.Rows
	peekedRow *cell.Row
	fullErr   error // if not nil, it replaces io.EOF at the end of a full sheet
}

func (r *sheetReader) Next() (*cell.Row, error) {
	if row := r.peekedRow; row != nil {
		r.peekedRow = nil
		return row, nil
	}
	row, err := r.rows.Next()
	if r.fullErr != nil && errors.Is(err, io.EOF) && r.rows.IsFull() {
		return nil, r.fullErr
	}
	return row, err
}

func (s *source) openWorkbook() (*xlsx.Workbook, error) {
	if s.file != nil {
		return xlsx.Open(s.file, s.sizeBytes)
	}
	spoolFile, err := spool.New()
	if err != nil {
		return nil, err
	}
	s.closers = append(s.closers, spoolFile)
	size, err := io.Copy(spoolFile, io.LimitReader(s.reader, maxSpooledWorkbookBytes+1))
	if err != nil {
		return nil, err
	}
	if size > maxSpooledWorkbookBytes {
		return nil, fmt.Errorf("the workbook is larger than the limit of %d GiB for a stream", maxSpooledWorkbookBytes>>30)
	}
	return xlsx.Open(spoolFile, size)
}

// selectSheet returns the sheet that s.Sheet names or indexes, or else the first visible one.
func (s *source) selectSheet(sheets []xlsx.Sheet) (_ xlsx.Sheet, otherNames []string, _ error) {
	var names []string
	for _, sheet := range sheets {
		names = append(names, sheet.Name)
	}
	index := slices.IndexFunc(names, func(name string) bool { return strings.EqualFold(strings.TrimSpace(name), strings.TrimSpace(s.Sheet)) })
	if s.Sheet == "" {
		index = slices.IndexFunc(sheets, func(sheet xlsx.Sheet) bool { return !sheet.Hidden })
	} else if n, err := strconv.Atoi(s.Sheet); index < 0 && err == nil && n <= len(sheets) {
		index = n - 1
	}
	switch {
	case index >= 0:
		return sheets[index], slices.Delete(names, index, index+1), nil
	case s.Sheet == "":
		return xlsx.Sheet{}, nil, fmt.Errorf("every sheet is hidden; choose one with %s (it has %s)", s.formatSetting(SettingSheet, "NAME"), formatList(names))
	}
	return xlsx.Sheet{}, nil, fmt.Errorf("no sheet %q (it has %s)", s.Sheet, formatList(names))
}
