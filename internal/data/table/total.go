package table

import (
	"bytes"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/data/table/cell"
)

// maxSummedCells bounds the leading cells whose columns are summed. Later rows are
// parsed in parallel segments, in which the sums of the rows above are unknown.
const maxSummedCells = 100_000

// A labelKind ranks the evidence that a cell's text labels a total.
type labelKind uint8

const (
	labelNone        labelKind = iota
	labelPhrase                // starts or ends with a label: "Oslo Total", but also "Total Recall"
	labelAmbiguous             // can also be a value: "Total", "sum"
	labelUnambiguous           // "Subtotal"
)

const (
	minLabelBytes  = 3
	maxLabelBytes  = 16
	prefixHashBits = 13
)

// totalLabels has keys in lower case. labelPrefixes is a fast filter: it has the hashPrefix of each label in each letter case.
var totalLabels, labelPrefixes = func() (labels map[string]labelKind, prefixes [1 << prefixHashBits]bool) {
	labels = map[string]labelKind{}
	for kind, list := range map[labelKind]string{
		labelAmbiguous: "total,totals,sum,summe,gesamt,insgesamt,totale,totaal,totalt,summa,suma,somme,razem,celkem,toplam,yhteensä,итого,всего",
		labelUnambiguous: "subtotal,subtotals,sub-total,sub total,grand total,gesamtsumme,gesamtergebnis,zwischensumme,sous-total," +
			"total général,total general,subtotale,subtotaal,eindtotaal,totalsumma,delsum,合計,合计,小計,小计,総計,总计",
	} {
		for label := range strings.SplitSeq(list, ",") {
			labels[label] = kind
			_, initialBytes := utf8.DecodeRuneInString(label)
			for _, variant := range []string{label, strings.ToUpper(label), strings.ToUpper(label[:initialBytes]) + label[initialBytes:]} {
				prefixes[hashPrefix([]byte(variant))] = true
			}
		}
	}
	return labels, prefixes
}()

// hashPrefix hashes the first minLabelBytes of text, ignoring ASCII letter case.
func hashPrefix(text []byte) uint32 {
	const lowerCaseBits, goldenRatio = 0x202020, 0x9E3779B1
	return (uint32(text[0]) | uint32(text[1])<<8 | uint32(text[2])<<16 | lowerCaseBits) * goldenRatio >> (32 - prefixHashBits)
}

func hasLabelPrefix(text []byte) bool {
	return len(text) >= minLabelBytes && labelPrefixes[hashPrefix(text)]
}

// A totalDetector recognises total rows by their labels, and by numbers that equal the sums of the rows above.
type totalDetector struct {
	summedCellCount int
	numbers         []float64 // of the current row; NaN for a cell that is not a number
	grandSums       columnSums
	groupSums       columnSums // of the rows since the previous total
	// hasLabelledTotal means that a summed row was a labelled total. A label alone then identifies the others.
	hasLabelledTotal bool
}

type columnSums struct {
	sums     []float64
	rowCount int
}

func newTotalDetector(columnCount int) totalDetector {
	return totalDetector{
		numbers:   make([]float64, columnCount),
		grandSums: columnSums{sums: make([]float64, columnCount)},
		groupSums: columnSums{sums: make([]float64, columnCount)},
	}
}

func (d *totalDetector) isSumming() bool { return d.summedCellCount < maxSummedCells }

// canSkipRow is a fast test that a row with no missing value is not a total.
func (d *totalDetector) canSkipRow(cells []cell.Cell) bool {
	return !d.isSumming() && !d.hasLabelledTotal && !hasLabelPrefix(cells[0].Text)
}

// classifyRow returns rowRecord, rowTotalIfLast or rowTotal, and updates the sums.
// isSparse means that the row is blank in a column that the sampled records fill.
func (d *totalDetector) classifyRow(cells []cell.Cell, isSparse bool) (kind rowKind) {
	if !d.isSumming() {
		label, labelIndex := findLabel(cells, isSparse || d.hasLabelledTotal)
		return d.classifyByLabel(cells, label, labelIndex, isSparse)
	}
	for i := range cells {
		d.numbers[i] = parseAmount(cells[i].Text)
	}
	switch label, labelIndex := findLabel(cells, isSparse || d.hasLabelledTotal || d.hasSum(1, false)); {
	case label != labelNone:
		if kind = rowTotal; !d.hasSum(labelIndex+1, false) {
			kind = d.classifyByLabel(cells, label, labelIndex, isSparse)
		}
		d.hasLabelledTotal = d.hasLabelledTotal || kind == rowTotal
	case isSparse && d.isUnlabelledTotal(cells):
		kind = rowTotal
	}
	if d.summedCellCount += len(cells); kind == rowTotal {
		clear(d.groupSums.sums)
		d.groupSums.rowCount = 0
	} else {
		d.grandSums.addRow(d.numbers)
		d.groupSums.addRow(d.numbers)
	}
	return kind
}

// classifyByLabel classifies a row whose numbers are not known to be sums. It can still be
// a total: one that is out of date, precedes its rows, or follows the summed cells.
func (d *totalDetector) classifyByLabel(cells []cell.Cell, label labelKind, labelIndex int, isSparse bool) rowKind {
	if label == labelNone {
		return rowRecord
	}
	rest, isSumming := cells[labelIndex+1:], d.isSumming()
	hasNumber, hasText := slices.ContainsFunc(cells, hasDigit), slices.ContainsFunc(rest, isWordCell)
	var isTotal, isTotalIfLast bool
	switch {
	case hasNumber && (label == labelUnambiguous || d.hasLabelledTotal):
		isTotal = true
	case labelIndex != findFirstFilled(cells):
	case !hasNumber: // formulas that were exported without their results
		isTotalIfLast = label != labelPhrase && isSparse && !hasText
	case label == labelPhrase:
		isTotal = !isSumming && isSparse && len(rest) > 0 && rest[0].IsBlank()
		isTotalIfLast = !isSumming && !hasText
	default:
		// In lower case, the label is more likely an entry of a word list.
		isLowerCase := bytes.ContainsFunc(cells[labelIndex].Text[:1], unicode.IsLower)
		isTotal = isSparse || !hasText && !isLowerCase && (!isSumming || d.grandSums.rowCount == 0)
		isTotalIfLast = !hasText || !isSumming
	}
	switch {
	case isTotal:
		return rowTotal
	case isTotalIfLast:
		return rowTotalIfLast
	}
	return rowRecord
}

// isUnlabelledTotal reports whether each number after the first column is a sum of several rows.
// Small and round numbers do not count, because they often equal a sum by coincidence, as in 1, 2, 3.
func (d *totalDetector) isUnlabelledTotal(cells []cell.Cell) bool {
	minDigitCount := 3
	if cells[0].IsBlank() {
		minDigitCount = 2
	}
	return d.groupSums.rowCount != 1 && d.hasSum(1, true) &&
		slices.ContainsFunc(d.numbers[1:], func(number float64) bool { return countSignificantDigits(number) >= minDigitCount })
}

// hasSum reports whether the current row has the grand sums or the group's sums; see columnSums.matchRow.
func (d *totalDetector) hasSum(firstIndex int, requiresAll bool) bool {
	return d.grandSums.matchRow(d.numbers, firstIndex, requiresAll) || d.groupSums.matchRow(d.numbers, firstIndex, requiresAll)
}

// matchRow reports whether a number from firstIndex on is not 0 and equals its column's sum. If requiresAll
// is set, no other number may differ. So too for the sums of one row, because records often share a value.
func (s *columnSums) matchRow(numbers []float64, firstIndex int, requiresAll bool) (hasMatch bool) {
	const relativeTolerance = 1e-11
	for i := firstIndex; i < len(numbers); i++ {
		switch difference := math.Abs(numbers[i] - s.sums[i]); {
		case difference < relativeTolerance*math.Abs(numbers[i]):
			hasMatch = true
		case difference > 0 && (requiresAll || s.rowCount == 1):
			return false
		}
	}
	return hasMatch
}

func (s *columnSums) addRow(numbers []float64) {
	s.rowCount++
	for i, number := range numbers {
		if !math.IsNaN(number) {
			s.sums[i] += number
		}
	}
}

// findLabel returns the strongest label among cells, or in the first cell alone unless searchesAll is set.
func findLabel(cells []cell.Cell, searchesAll bool) (kind labelKind, labelIndex int) {
	if !searchesAll {
		cells = cells[:1]
	}
	for i, c := range cells {
		if cellKind := classifyLabel(c.Text); cellKind > kind {
			kind, labelIndex = cellKind, i
		}
	}
	return kind, labelIndex
}

// classifyLabel ignores a suffix, as in "Total (EUR)" and "Total: 3.50".
func classifyLabel(text []byte) labelKind {
	for i, b := range text {
		if b == ':' || b == '(' {
			text = text[:i]
			break
		}
	}
	text = bytes.TrimSpace(text)
	if kind := lookUpLabel(text); kind != labelNone {
		return kind
	}
	firstSpace, lastSpace := bytes.IndexByte(text, ' '), bytes.LastIndexByte(text, ' ')
	if firstSpace < 0 {
		return labelNone
	}
	return min(labelPhrase, max(lookUpLabel(text[:firstSpace]), lookUpLabel(text[lastSpace+1:])))
}

func lookUpLabel(text []byte) labelKind {
	if len(text) > maxLabelBytes || !hasLabelPrefix(text) {
		return labelNone
	}
	var buffer [maxLabelBytes]byte
	lower := buffer[:0]
	for _, r := range string(text) {
		lower = utf8.AppendRune(lower, unicode.ToLower(r))
	}
	return totalLabels[string(lower)]
}

// parseAmount returns the value of a number with any grouping and currency symbol, or NaN. 1,234 and 1.234 are read as in English.
func parseAmount(text []byte) float64 {
	var mantissa uint64
	var lastMark, previousMark byte
	sign, digitCount, fractionDigitCount := 1.0, 0, 0
	for _, b := range text {
		switch {
		case b >= '0' && b <= '9':
			mantissa = 10*mantissa + uint64(b-'0')
			digitCount++
			fractionDigitCount++
		case b == '.' || b == ',':
			previousMark, lastMark, fractionDigitCount = lastMark, b, 0
		case (b == '-' || b == '(') && digitCount == 0:
			sign = -1
		case b == '-' || b == '/' || b == ':' || b >= 'A' && b <= 'z':
			return math.NaN()
		}
	}
	const maxDigitCount = 19 // of a uint64
	if digitCount == 0 || digitCount > maxDigitCount {
		return math.NaN()
	}
	if isGrouping := lastMark == previousMark || lastMark == ',' && previousMark == 0 && fractionDigitCount == 3; isGrouping {
		fractionDigitCount = 0
	}
	return sign * float64(mantissa) / math.Pow10(fractionDigitCount)
}

func countSignificantDigits(number float64) int {
	if math.IsNaN(number) {
		return 0
	}
	mantissa, _, _ := strings.Cut(strconv.FormatFloat(math.Abs(number), 'e', -1, 64), "e")
	return len(strings.Replace(mantissa, ".", "", 1))
}

// isWordCell reports whether c has letters and no digits, unlike "2 items" and "-".
func isWordCell(c cell.Cell) bool {
	return !hasDigit(c) && bytes.ContainsFunc(c.Text, unicode.IsLetter)
}

func hasDigit(c cell.Cell) bool { return bytes.ContainsAny(c.Text, "0123456789") }
