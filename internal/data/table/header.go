package table

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/data/fieldpath"
	"github.com/sluice/sluice/internal/data/table/cell"
)

// This file applies one rule: a row is skipped as a title, or taken as the header,
// only if it cannot be a record. Otherwise reading stops and names the settings.

// maxTitleRows is the number of non-empty rows that may precede a detected header.
const maxTitleRows = 30

var commentPattern = regexp.MustCompile(`^\s*(#.*\s\S|//)`)

// findHeader returns the index of the header in sample, which is not empty.
// If the header is ambiguous, it returns the most likely index and an error.
func (s *source) findHeader(sample []cell.Row) (headerIndex int, _ error) {
	if s.NoHeader || s.HeaderRow > 0 {
		return 0, nil
	}
	headerIndex, isNamed := s.findNamedHeader(sample)
	if isNamed && headerIndex == 0 {
		return 0, nil
	}
	p, isCertain := newProfile(sample), true
	if !isNamed {
		headerIndex, isCertain = p.findHeaderCandidate()
	}
	header := &sample[headerIndex]
	for i := range headerIndex {
		if row := &sample[i]; !isCertain || !s.isTitle(p, i, headerIndex, isNamed) {
			return headerIndex, &cell.FatalError{Line: row.Line, Err: fmt.Errorf(
				"%q may be a title, the header or a record; set %s to skip the lines above line %d, or %s if line %d is the header; move any record below the header",
				truncateText(formatRow(row), 60), s.formatHeaderRow(header), header.Line, s.formatHeaderRow(&sample[0]), sample[0].Line)}
		}
	}
	if !isNamed && p.compareRow(headerIndex, headerIndex+1).isRecord && !s.hasExpectedName(getCellTexts(header.Cells)) {
		return headerIndex, &cell.FatalError{Line: header.Line, Err: fmt.Errorf(
			"%q looks like a record, not like column names; set %s if the file has no header, or %s if this is the header",
			truncateText(formatRow(header), 60), joinAlternatives(s.formatSetting(SettingNoHeader, ""), s.formatSetting(SettingLines, "")), s.formatHeaderRow(header))}
	}
	return headerIndex, nil
}

func (s *source) formatHeaderRow(row *cell.Row) string {
	return s.formatSetting(SettingHeaderRow, strconv.FormatInt(row.Line, 10))
}

// findNamedHeader returns the first row that names the most fields of the schema.
func (s *source) findNamedHeader(sample []cell.Row) (headerIndex int, found bool) {
	if s.Schema == nil {
		return 0, false
	}
	maxMatchCount := 0
	for i, row := range sample[:min(len(sample), maxTitleRows+1)] {
		// A single match below the first row may be a value that equals a name.
		if matchCount := s.Schema.CountNamedFields(getCellTexts(row.Cells)); matchCount > maxMatchCount && (i == 0 || matchCount >= min(2, len(s.Schema.Fields))) {
			headerIndex, maxMatchCount = i, matchCount
		}
	}
	return headerIndex, maxMatchCount > 0
}

// hasExpectedName reports whether names include one of ExpectedColumns, or are the header of a report.
func (s *source) hasExpectedName(names []string) bool {
	return slices.Contains(names, StatusColumn) || slices.ContainsFunc(s.ExpectedColumns, func(name string) bool {
		_, _, err := fieldpath.MatchPath(names, name)
		return err == nil
	})
}

// findHeaderCandidate returns the first row, unless a later row that is not a record starts
// a table. isCertain is false if only the number of its cells distinguishes that row.
func (p *profile) findHeaderCandidate() (headerIndex int, isCertain bool) {
	isCertain, maxWidthAbove := true, 0
	for i := 1; i < min(len(p.rows), maxTitleRows+1) && p.rows[i-1].Err == nil; i++ {
		previous, row, body := &p.rows[i-1], &p.rows[i], p.rows[i+1:]
		if !isComment(previous) {
			maxWidthAbove = max(maxWidthAbove, countFilled(previous.Cells))
		}
		shape, width := p.compareRow(i, i+1), countFilled(row.Cells)
		if width == 0 || shape.isRecord || isComment(row) || isMajority(body, func(r cell.Row) bool { return countFilled(r.Cells) > width }) ||
			slices.Equal(getCellTexts(row.Cells), getCellTexts(p.rows[headerIndex].Cells)) {
			continue
		}
		hasNames, isAdjacent := shape.nameCount > 0, i == headerIndex+1
		followsGap := hasGap(previous, row) && (len(body) == 0 || !hasGap(row, &body[0]))
		isWider := width > maxWidthAbove && (hasNames || len(body) == 0 && followsGap || isMajority(body, func(r cell.Row) bool {
			return countFilled(r.Cells) > maxWidthAbove || len(r.Cells) > len(previous.Cells)
		}))
		headerNameCount := p.commonNameCounts[headerIndex]
		switch {
		case shape.commonNameCount == 0 && headerNameCount > 1 && 2*headerNameCount > width:
			// A record with words in place of values, as in Ana,absent,absent.
		case isWider && hasNames && !followsGap && p.canBePartialHeader(i-1, shape):
			headerIndex, isCertain = i, false
		case isWider && (hasNames || followsGap || maxWidthAbove == 0),
			hasNames && followsGap && !p.compareRow(i-1, i+1).isRecord,
			hasNames && isAdjacent && len(row.Cells) < getTrimmedLength(previous.Cells),
			shape.nameCount > 1 && (followsGap || isAdjacent),
			isAdjacent && p.isSecondHeaderRow(i, shape):
			headerIndex, isCertain = i, true
		case isWider && maxWidthAbove == 1 && findFirstFilled(p.rows[0].Cells) <= findFirstFilled(row.Cells),
			i == 1 && followsGap && isPhrase(previous.Cells):
			headerIndex, isCertain = i, false
		}
	}
	return headerIndex, isCertain
}

// isSecondHeaderRow reports whether the row at rowIndex, whose shape is given, has more
// evidence of being the header than the row above, which then names groups of columns.
func (p *profile) isSecondHeaderRow(rowIndex int, shape rowShape) bool {
	if slices.ContainsFunc(p.commonNameCounts[rowIndex+1:], func(count int) bool { return count >= shape.commonNameCount }) {
		return false // the records are column names, as in a data dictionary
	}
	countAbove := p.commonNameCounts[rowIndex-1]
	return shape.nameCount > 0 && shape.commonNameCount >= max(1, countAbove) || shape.commonNameCount > 1 && countAbove == 0
}

// canBePartialHeader reports whether the row at rowIndex may be a header with blank names,
// in which case the wider row after it, whose shape is given, is a record such as Ana,absent.
func (p *profile) canBePartialHeader(rowIndex int, next rowShape) bool {
	row := &p.rows[rowIndex]
	isPadded := row.Raw == nil || len(row.Cells) >= getTrimmedLength(p.rows[rowIndex+1].Cells) // a sheet has no padding
	if !isPadded || isComment(row) || next.commonNameCount > 0 {
		return false
	}
	return p.commonNameCounts[rowIndex] > 0 || next.nameCount == 1 && !isPhrase(row.Cells)
}

// isTitle reports whether the row at rowIndex, above the header, can be neither a record nor the header.
func (s *source) isTitle(p *profile, rowIndex, headerIndex int, isHeaderNamed bool) bool {
	row, header := &p.rows[rowIndex], &p.rows[headerIndex]
	width, headerWidth := countFilled(row.Cells), countFilled(header.Cells)
	isSeparate := hasGap(&p.rows[headerIndex-1], header) || s.Format != XLSX && len(row.Cells) < getTrimmedLength(header.Cells)
	switch {
	case isComment(row) && width != headerWidth, isSeparate && 2*width <= headerWidth:
		return true
	case p.compareRow(rowIndex, headerIndex+1).isRecord || isHeaderNamed && s.isValidRecord(row, header):
		return false
	case width < headerWidth:
		return isHeaderNamed || isSeparate || 2*width <= headerWidth
	}
	return isHeaderNamed && isSeparate || width == 1 && (isComment(row) || isPhrase(row.Cells) && p.compareRow(headerIndex, headerIndex+1).nameCount > 0)
}

// isValidRecord reports whether row would be a valid record under header.
func (s *source) isValidRecord(row, header *cell.Row) bool {
	fields, err := s.Schema.Bind(getCellTexts(header.Cells))
	if err != nil || s.Format != XLSX && len(row.Cells) < getTrimmedLength(header.Cells) {
		return false
	}
	for i, f := range fields {
		var c cell.Cell
		if i < len(row.Cells) {
			c = row.Cells[i]
		}
		if f == nil {
			continue
		}
		if c.Kind == cell.Text {
			_, err = f.Parse(c.Text)
		} else {
			_, err = f.ParseJSON(c.AppendJSON(nil))
		}
		if err != nil {
			return false
		}
	}
	return true
}

func isComment(row *cell.Row) bool {
	return len(row.Cells) > 0 && commentPattern.Match(row.Cells[0].Text)
}

// isPhrase reports whether exactly one cell is filled, with more than one word.
func isPhrase(cells []cell.Cell) bool {
	return countFilled(cells) == 1 && len(strings.Fields(string(cells[findFirstFilled(cells)].Text))) > 1
}

// hasGap reports whether empty rows separate two rows.
func hasGap(previousRow, nextRow *cell.Row) bool {
	return nextRow.Line > previousRow.Line+previousRow.LineBreaks+1
}

func isMajority(rows []cell.Row, predicate func(cell.Row) bool) bool {
	return 2*len(slices.DeleteFunc(slices.Clone(rows), predicate)) < len(rows)
}
