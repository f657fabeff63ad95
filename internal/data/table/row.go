package table

import (
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/data/table/cell"
	"github.com/sluice/sluice/internal/data/table/scan"
)

func isEmpty(row *cell.Row) bool {
	if len(row.Cells) > 0 && row.Cells[0].StartsWithVisibleASCII() {
		return false
	}
	return row.Err == nil && (getTrimmedLength(row.Cells) == 0 || len(row.Raw) == 1 && row.Raw[0] == scan.EOFMarker)
}

// countFilled counts the cells that are not blank.
func countFilled(cells []cell.Cell) (filledCount int) {
	for _, c := range cells {
		if !c.IsBlank() {
			filledCount++
		}
	}
	return filledCount
}

// findFirstFilled returns the index of the first cell that is not blank, or -1.
func findFirstFilled(cells []cell.Cell) int {
	return slices.IndexFunc(cells, func(c cell.Cell) bool { return !c.IsBlank() })
}

// getTrimmedLength returns the number of cells without the trailing blank ones.
func getTrimmedLength(cells []cell.Cell) int {
	length := len(cells)
	for length > 0 && cells[length-1].IsBlank() {
		length--
	}
	return length
}

// getCellTexts returns the text of each cell without surrounding white space.
func getCellTexts(cells []cell.Cell) []string {
	texts := make([]string, len(cells))
	for i, c := range cells {
		texts[i] = strings.TrimSpace(string(c.Text))
	}
	return texts
}

// formatRow returns a row's text. A workbook's row is formatted as CSV.
func formatRow(row *cell.Row) []byte {
	if row.Raw != nil {
		return row.Raw
	}
	return newDelimitedEncoder(",").appendRow(nil, row.Cells)
}
