package table

import (
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/data/table/cell"
)

// setColumns selects and names the columns, given the header's names.
func (r *CellReader) setColumns(names []string) error {
	// Margins and trailing delimiters create columns with no name and no values.
	isMargin := func(i int) bool {
		return names[i] == "" && !r.NoHeader && !slices.ContainsFunc(r.sample, func(row cell.Row) bool { return i < len(row.Cells) && !row.Cells[i].IsBlank() })
	}
	r.startIndex, r.endIndex, r.headerLength, r.rawIndex = 0, len(names), len(names), -1
	for r.endIndex > 1 && isMargin(r.endIndex-1) {
		r.endIndex--
	}
	for r.startIndex < r.endIndex-1 && isMargin(r.startIndex) {
		r.startIndex++
	}
	hasColumn := func(column string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, column) })
	}
	r.isReport = hasColumn(StatusColumn)
	isRejects := r.isReport && hasColumn(LineColumn) && hasColumn(FieldColumn)
	r.hasEscapedFormulas = r.isReport && r.Format != XLSX
	r.hasJSONValues = r.hasEscapedFormulas && !isRejects
	r.columns = []string{}
	for i := r.startIndex; i < r.endIndex; i++ {
		name := names[i]
		if strings.EqualFold(name, RawColumn) {
			r.rawIndex = i
		}
		if !r.shouldKeepColumn(name) || isRejects && IsRejectColumn(name) && r.ReportColumns != KeepAllColumns {
			continue
		}
		if r.hasEscapedFormulas {
			name = string(unescapeFormula([]byte(name)))
		}
		r.cellIndexes, r.columns = append(r.cellIndexes, i), append(r.columns, name)
	}
	r.cells = make([]cell.Cell, len(r.columns))
	r.isContiguous = r.Format != XLSX && !r.isReport && len(r.cellIndexes) == r.endIndex-r.startIndex
	deduplicateNames(r.columns)
	matchLetterCase(r.columns, r.KnownColumnNames)
	return r.bindSchema()
}

// matchLetterCase gives each of names its letter case in knownNames, unless that would create a duplicate.
func matchLetterCase(names, knownNames []string) {
	byLowerCase := make(map[string]string, len(knownNames))
	for _, name := range knownNames {
		byLowerCase[strings.ToLower(name)] = name
	}
	for i, name := range names {
		if other, ok := byLowerCase[strings.ToLower(name)]; ok && other != name && !slices.Contains(knownNames, name) && !slices.Contains(names, other) {
			names[i] = other
		}
	}
}

// deduplicateNames names blank columns by position, and appends a number to duplicates. A unique name never changes.
func deduplicateNames(names []string) {
	isUsed := make(map[string]bool, len(names))
	for _, name := range names {
		isUsed[name] = true
	}
	isSeen, lastSuffix := make(map[string]bool, len(names)), map[string]int{}
	for i, name := range names {
		if name != "" && !isSeen[name] {
			isSeen[name] = true
			continue
		}
		base, candidate := name, name
		if name == "" {
			base = "column_" + strconv.Itoa(i+1)
			candidate = base
		}
		for n := max(2, lastSuffix[base]); isUsed[candidate]; n++ {
			candidate, lastSuffix[base] = base+"_"+strconv.Itoa(n), n
		}
		names[i], isUsed[candidate] = candidate, true
	}
}
