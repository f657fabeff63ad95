package table

import (
	"bytes"
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/data/table/cell"
	"github.com/sluice/sluice/internal/data/table/scan"
)

// candidateDelimiters are in order of precedence, which breaks ties: unlike tabs and semicolons, commas also occur in
// names and numbers.
const candidateDelimiters = "\t;,|"

// The values of Options.Quote and Options.Escape.
const (
	quoteDouble     = "double"
	quoteNone       = "none"
	escapeBackslash = "backslash"
)

var delimiterNames = map[string]string{
	"tab": "\t", `\t`: "\t", "comma": ",", "semicolon": ";", "bar": "|", "pipe": "|", "space": " ",
}

// parseDialect parses the value of Options.Delimiter, which may be empty.
func parseDialect(delimiter, format string) (scan.Dialect, error) {
	if delimiter == "" && format == TSV {
		delimiter = "\t"
	}
	delimiter = cmp.Or(delimiterNames[strings.ToLower(delimiter)], delimiter, ",")
	if strings.ContainsAny(delimiter, "\"\r\n") || !utf8.ValidString(delimiter) {
		return scan.Dialect{}, fmt.Errorf("%q cannot be a delimiter; use a character such as ; or the word tab", delimiter)
	}
	if trimmed, isSpaced := strings.CutSuffix(delimiter, " "); isSpaced && trimmed != "" {
		return scan.Dialect{Delimiter: trimmed, Spaced: true}, nil
	}
	return scan.Dialect{Delimiter: delimiter}, nil
}

func formatDelimiter(d scan.Dialect) string {
	switch {
	case d.Spaced:
		return d.Delimiter + " "
	case d.Delimiter == "\t":
		return "tab"
	}
	return d.Delimiter
}

// sepLinePattern matches the first line by which a file declares its delimiter to Excel.
var sepLinePattern = regexp.MustCompile(`^"?(?i:sep)=([^"\r\n])"?[,;\t ]*(\r|\n|$)`)

func (s *source) openDelimited() (*CellReader, error) {
	defaultDialect, err := parseDialect(s.Delimiter, s.Format)
	if err != nil {
		return nil, err
	}
	defaultDialect.NoQuotes, defaultDialect.BackslashEscapes = s.Quote == quoteNone, s.Escape == escapeBackslash
	s.dialect = defaultDialect
	if sep := sepLinePattern.FindSubmatch(s.head); sep != nil {
		s.skipLineCount = max(s.skipLineCount, 1)
		if s.Delimiter == "" {
			s.dialect.Delimiter = string(sep[1])
		}
	} else if s.Delimiter == "" {
		if s.dialect, err = s.detectDialect(defaultDialect); err != nil {
			return nil, err
		}
	}
	if s.dialect != defaultDialect {
		s.recordAssumption(SettingDelimiter, formatDelimiter(s.dialect))
	}
	scanner := scan.NewDelimited(s.reader, s.dialect)
	if err := scanner.SkipLines(s.skipLineCount); err != nil {
		return nil, err
	}
	return s.readHeader(scanner, 0)
}

// A dialectScore measures how well a delimiter fits the start of a file.
type dialectScore struct {
	dialect         scan.Dialect
	namedFieldCount int     // the schema's fields that the header names
	fitRatio        float64 // of the rows that are as wide as the header
	columnCount     int
	headerLine      int64
}

// detectDialect selects the delimiter under which the most rows are as wide as the header.
func (s *source) detectDialect(defaultDialect scan.Dialect) (scan.Dialect, error) {
	var scores []dialectScore
	for delimiter := range strings.SplitSeq(candidateDelimiters, "") {
		dialect := defaultDialect
		if dialect.Delimiter = delimiter; !bytes.Contains(s.head, []byte(delimiter)) {
			continue
		}
		if score := s.scoreDialect(dialect); score.columnCount > 1 {
			scores = append(scores, score)
		}
	}
	if len(scores) == 0 {
		return defaultDialect, nil
	}
	compareScores := func(a, b dialectScore) int {
		return cmp.Or(cmp.Compare(a.namedFieldCount, b.namedFieldCount), cmp.Compare(a.fitRatio, b.fitRatio))
	}
	if first := scores[0]; s.Format == TSV && first.dialect.Delimiter == "\t" {
		return first.dialect, nil
	}
	best := slices.MaxFunc(scores, compareScores)
	for _, other := range scores {
		if compareScores(other, best) == 0 && other.columnCount > best.columnCount && best.dialect.Delimiter != "\t" {
			return best.dialect, &cell.FatalError{Line: best.headerLine, Err: fmt.Errorf("the delimiter is ambiguous; set %s for %d columns, or %s for %d",
				s.formatSetting(SettingDelimiter, quoteValue(formatDelimiter(best.dialect))), best.columnCount,
				s.formatSetting(SettingDelimiter, quoteValue(formatDelimiter(other.dialect))), other.columnCount)}
		}
	}
	return best.dialect, nil
}

// scoreDialect returns a score with no columns if the dialect does not fit at all.
func (s *source) scoreDialect(dialect scan.Dialect) (score dialectScore) {
	scanner := scan.NewDelimited(bytes.NewReader(s.head), dialect)
	_ = scanner.SkipLines(s.skipLineCount) // reading from memory cannot fail
	rows, _ := readSample(scanner, int64(s.HeaderRow))
	if len(rows) == 0 {
		return score
	}
	headerIndex, _ := s.findHeader(rows) // readHeader reports an ambiguous header
	header, fitCount := rows[headerIndex].Cells, 0
	if slices.ContainsFunc(header, hasQuoteAfterDelimiter) {
		return score
	}
	shortRowLength := getUniformLength(rows[headerIndex+1:])
	for _, row := range rows[headerIndex:] {
		if (len(row.Cells) >= getTrimmedLength(header) || shortRowLength > 1) && getTrimmedLength(row.Cells) <= len(header) {
			fitCount++
		}
	}
	dialect.Spaced = dialect.Delimiter != "\t" && hasSpaceAfterDelimiters(header)
	// A title counts against a delimiter, but less than a ragged row does.
	score = dialectScore{dialect, 0, float64(fitCount) / (float64(len(rows)) - float64(headerIndex)/2), len(header), rows[headerIndex].Line}
	if s.Schema != nil {
		score.namedFieldCount = s.Schema.CountNamedFields(getCellTexts(header))
	}
	return score
}

var quoteAfterDelimiterPattern = regexp.MustCompile(`[` + candidateDelimiters + `]"`)

// hasQuoteAfterDelimiter reports whether a quoted cell starts inside c, as happens when a row is split at the wrong delimiter.
func hasQuoteAfterDelimiter(c cell.Cell) bool { return quoteAfterDelimiterPattern.Match(c.Text) }

func hasSpaceAfterDelimiters(cells []cell.Cell) bool {
	length := getTrimmedLength(cells)
	return length > 1 && !slices.ContainsFunc(cells[1:length], func(c cell.Cell) bool { return !bytes.HasPrefix(c.Text, []byte(" ")) })
}

// checkMergedRows returns a *cell.FatalError if each line of a multi-line row would be a complete record were
// quotes ordinary text: a quote that starts one cell and a quote that ends another then merge several records.
func (r *CellReader) checkMergedRows(row *cell.Row) error {
	if r.Quote != "" || r.isReport || row.Err != nil || r.headerLength < 2 {
		return nil
	}
	delimiter := []byte(r.dialect.Delimiter)
	var lines [][][]byte
	for line := range bytes.FieldsFuncSeq(row.Raw, func(r rune) bool { return r == '\r' || r == '\n' }) {
		if bytes.Count(line, delimiter)+1 != r.headerLength {
			return nil
		}
		lines = append(lines, bytes.Split(line, delimiter))
	}
	// Text often has commas, so their count is no evidence without a column of one value class.
	isMerged := r.dialect.Delimiter == "\t" && r.headerLength > 2
	for column := 0; column < r.headerLength && !isMerged; column++ {
		class := classifyCell(cell.Cell{Text: lines[0][column]})
		isMerged = class > classText && !slices.ContainsFunc(lines[1:], func(line [][]byte) bool { return classifyCell(cell.Cell{Text: line[column]}) != class })
	}
	if !isMerged || len(lines) < 2 {
		return nil
	}
	return &cell.FatalError{Line: row.Line, Err: fmt.Errorf("a quoted cell spans lines %d to %d, each of which looks like a record; set %s if quotes are ordinary text, or %s if the cell has line breaks",
		row.Line, row.Line+row.LineBreaks, r.formatSetting(SettingQuote, quoteNone), r.formatSetting(SettingQuote, quoteDouble))}
}
