package table

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/data/table/cell"
)

// A valueClass is the kind of value that a cell's text looks like.
type valueClass uint8

const (
	classBlank valueClass = iota // also placeholders such as n/a
	classText
	// A column name is very unlikely to be in one of these classes.
	classDate
	classNumber
	classEmail
	classURL
	classHash
	classPhone
	// A column name can be in one of these: user.id, 2nd, q1.
	classFileName
	classBoolean
	classAddress
	classRelativePath
	classCode
)

var (
	numberPattern   = regexp.MustCompile(`^[-+−(\p{Sc} ]*[.,]?\d[\d.,'\p{Zs}]*([eE][-+]?\d+)?[-)%\p{Sc}\p{Zs}]*$`)
	numberedPattern = regexp.MustCompile(`^\pL[\pL_ .-]*\d+\pL?$`)
	digitsPattern   = regexp.MustCompile(`\d+`)
)

// classPatterns are tried in order.
var classPatterns = []struct {
	class   valueClass
	pattern *regexp.Regexp
}{
	{classBlank, regexp.MustCompile(`^(?i:#?n/?a|null|none|nan|unknown|-+|\?|)$`)},
	{classDate, regexp.MustCompile(`^(\d+([-/:]|\.\d+\.)\d[-+\d.,:/TZAPMapm\p{Zs}]*|(\d\d?\W{0,2})?(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W{1,2}\d[\d\W]*)$`)},
	{classNumber, numberPattern},
	{classPhone, regexp.MustCompile(`^\+?[\d(][\d ().-]{5,}\d{2}$`)},
	{classEmail, regexp.MustCompile(`^[^\s@]+@[^\s@]+\.\pL+$`)},
	{classURL, regexp.MustCompile(`^([a-z][a-z\d+]*://|www\.|(~|\.\.?|[A-Za-z]:)?[/\\][^\s/])`)},
	{classHash, regexp.MustCompile(`^[\da-fA-F-]{16,}$`)},
	{classFileName, regexp.MustCompile(`\S\.([a-z][a-z\d]{0,6}|[A-Z][A-Z\d]{1,3})$`)},
	{classBoolean, regexp.MustCompile(`^(?i:true|false|yes|no)$`)},
	{classAddress, regexp.MustCompile(`^\d+\pL?,? \pL`)},
	{classRelativePath, regexp.MustCompile(`^[^\s/]+/\S+$`)},
	// A word with a digit, words and a number, or letters in random case.
	{classCode, regexp.MustCompile(`^(\S*\d\S*|\pL[\pL .]* \d+\pL?|[A-Z]*([a-z]{1,3}[A-Z]+){3,}[a-z]{0,3})$`)},
}

// Bounds on the cells that are classified.
const (
	maxProfileRows    = maxTitleRows + 50
	maxProfileColumns = 100
	maxProfileBytes   = 200 // of one cell
)

func classifyCell(c cell.Cell) valueClass {
	text := bytes.TrimSpace(c.Text)
	for _, candidate := range classPatterns {
		if c.Kind != cell.Error && candidate.pattern.Match(text[:min(len(text), maxProfileBytes)]) {
			return candidate.class
		}
	}
	return classText
}

// A profile is the first non-empty rows of a file, with the class of each cell.
type profile struct {
	rows             []cell.Row
	classes          [][]valueClass
	commonNameCounts []int
}

func newProfile(sample []cell.Row) *profile {
	p := &profile{rows: sample[:min(len(sample), maxProfileRows)]}
	for _, row := range p.rows {
		classes := make([]valueClass, min(len(row.Cells), maxProfileColumns))
		commonNameCount := 0
		for i := range classes {
			classes[i] = classifyCell(row.Cells[i])
			if len(p.classes) <= maxTitleRows && isCommonName(row.Cells[i]) {
				commonNameCount++
			}
		}
		p.classes, p.commonNameCounts = append(p.classes, classes), append(p.commonNameCounts, commonNameCount)
	}
	return p
}

// A rowShape is the result of comparing a row with the columns of a table.
type rowShape struct {
	isRecord        bool // it has values of the same classes as the columns
	nameCount       int  // of its cells that are unlike the values in their columns
	commonNameCount int  // of its cells that are common column names, such as id
}

// columnStats counts the cells below one cell that are not blank.
type columnStats struct {
	filledCount, textCount int
	classCount             int // of the same class as that cell
	templateCount          int // of those, with the same letters, file extension or first directory
}

// compareRow compares the row at rowIndex with the rows from bodyIndex on, excluding copies of it.
func (p *profile) compareRow(rowIndex, bodyIndex int) (shape rowShape) {
	cells, classes := p.rows[rowIndex].Cells, p.classes[rowIndex]
	var body []int
	for i := bodyIndex; i < len(p.rows); i++ {
		if !slices.EqualFunc(cells, p.rows[i].Cells, func(a, b cell.Cell) bool { return bytes.Equal(a.Text, b.Text) }) {
			body = append(body, i)
		}
	}
	shape.commonNameCount = p.commonNameCounts[rowIndex]
	areNumbersNames := hasNumericNames(cells, classes, shape.commonNameCount > 0)
	// A weak match is a class that names can also have. A template match is a stronger kind of weak match.
	weakMatchCount, templateMatchCount := 0, 0
	for column, class := range classes {
		stats := p.computeColumnStats(rowIndex, column, body, areNumbersNames)
		isValueColumn := stats.filledCount > 0 && 4*stats.textCount <= stats.filledCount
		switch isStrong := class > classText && class < classFileName && (class != classNumber || !areNumbersNames); {
		case class == classBlank:
			if isValueColumn && (!cells[column].IsBlank() || !cells[0].IsBlank() && column < getTrimmedLength(cells)) {
				weakMatchCount++
			}
		case class == classPhone && isValueColumn, isStrong && (stats.classCount > 0 || stats.filledCount == 0):
			shape.isRecord = true
		case stats.templateCount > 0 && 2*stats.templateCount >= stats.filledCount:
			templateMatchCount++
		case 2*stats.classCount > stats.filledCount,
			class != classText && len(body) == 0 && len(cells) == 1 && !numberedNamePattern.Match(cells[column].Text):
			weakMatchCount++
		case isValueColumn && (class == classText || class >= classFileName || class == classNumber && areNumbersNames):
			shape.nameCount++
		}
	}
	switch {
	case shape.isRecord:
	case shape.commonNameCount > 0:
		shape.isRecord = templateMatchCount > shape.nameCount
	default:
		shape.isRecord = weakMatchCount > shape.nameCount || templateMatchCount > 0 && templateMatchCount+weakMatchCount >= shape.nameCount
	}
	return shape
}

// computeColumnStats compares the cell at rowIndex and column with that column in the body rows.
func (p *profile) computeColumnStats(rowIndex, column int, body []int, areNumbersNames bool) (stats columnStats) {
	cells, class := p.rows[rowIndex].Cells, p.classes[rowIndex][column]
	text := cells[column].Text
	template := getTemplate(text, class)
	isNumberedName := class == classCode && numberedNamePattern.Match(text)
	isInSeries := isNumberedName && slices.ContainsFunc(cells[:len(p.classes[rowIndex])], func(c cell.Cell) bool {
		return !bytes.Equal(c.Text, text) && getTemplate(c.Text, class) == template
	})
	for _, i := range body {
		if column >= len(p.classes[i]) || p.classes[i][column] == classBlank {
			continue
		}
		otherClass, otherText := p.classes[i][column], p.rows[i].Cells[column].Text
		if stats.filledCount++; otherClass == classText {
			stats.textCount++
		}
		switch {
		case otherClass != class || class == classText:
		case class >= classFileName && getTemplate(otherText, class) == template:
			stats.classCount++
			stats.templateCount++
		case isInSeries, // col1, col2
			isNumberedName && (!numberedPattern.Match(text) || !numberedPattern.Match(otherText)),
			class == classFileName && !extensionPattern.MatchString(template),
			class == classCode && len(otherText) > 4*len(text), // h3, over a long id
			class == classCode && bytes.Contains(text, []byte(" ")) != bytes.Contains(otherText, []byte(" ")),
			class == classNumber && areNumbersNames && !haveSameNumberFormat(text, otherText):
		default:
			stats.classCount++
		}
	}
	return stats
}

// getTemplate returns the part of text that values of one kind share: the extension of a file name,
// the first directory of a path, or the text around the digits of a code. It is empty for other classes.
func getTemplate(text []byte, class valueClass) string {
	switch class {
	case classFileName:
		text = text[bytes.LastIndexByte(text, '.')+1:]
	case classRelativePath:
		text, _, _ = bytes.Cut(text, []byte("/"))
	case classCode:
		text = digitsPattern.ReplaceAll(text, nil)
	default:
		return ""
	}
	return strings.ToLower(string(text))
}

// haveSameNumberFormat reports whether both numbers are percentages, or both have four characters like a year.
func haveSameNumberFormat(a, b []byte) bool {
	const yearLength = 4
	isPercent := bytes.HasSuffix(a, []byte("%"))
	return isPercent == bytes.HasSuffix(b, []byte("%")) && (isPercent || len(a) == yearLength && len(b) == yearLength)
}
