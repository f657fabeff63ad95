package table

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/data/table/cell"
)

// A headerMatcher recognises the header when it recurs, as in concatenated files and paged exports.
type headerMatcher struct {
	names, sortedNames []string // without trailing empty names
	probeIndex         int      // of the first name that is not empty
	// lengthsByInitial has, for each first byte, a bit for the length modulo 64 of each name. It is a fast filter.
	lengthsByInitial [256]uint64
	// searchTexts occur in the raw text of every line that matches, longest first.
	searchTexts [][]byte
}

const byteOrderMark = "\uFEFF"

// setRepeatedHeader makes the reader skip the rows that equal names, and removes them from the sample.
func (r *CellReader) setRepeatedHeader(names []string) {
	if r.KeepAllRows {
		return
	}
	m := &headerMatcher{names: trimEmptyNames(slices.Clone(names))}
	m.sortedNames = slices.Sorted(slices.Values(m.names))
	m.probeIndex = slices.IndexFunc(m.names, func(name string) bool { return name != "" })
	for _, name := range m.names {
		if name != "" {
			m.lengthsByInitial[name[0]] |= 0b11 << (len(name) % 64) // with or without a trailing space
			unescaped, _, _ := strings.Cut(name, `"`)
			m.searchTexts = append(m.searchTexts, []byte(unescaped))
		}
	}
	m.lengthsByInitial[' '], m.lengthsByInitial[byteOrderMark[0]] = ^uint64(0), ^uint64(0)
	slices.SortFunc(m.searchTexts, func(a, b []byte) int { return cmp.Compare(len(b), len(a)) })
	r.repeatedHeader = m
	r.sample = slices.DeleteFunc(r.sample, func(row cell.Row) bool {
		isRepeat, _ := m.match(row.Cells)
		return isRepeat
	})
}

// match reports whether cells are the header's names in the same order, or in another order. m may be nil.
func (m *headerMatcher) match(cells []cell.Cell) (isRepeat, isReordered bool) {
	if m == nil || len(cells) < len(m.names) {
		return false, false
	}
	if probe := cells[m.probeIndex].Text; len(probe) == 0 || m.lengthsByInitial[probe[0]]>>(len(probe)%64)&1 == 0 {
		return false, false
	}
	if _, found := slices.BinarySearch(m.sortedNames, trimName(string(cells[m.probeIndex].Text))); !found {
		return false, false
	}
	names := getCellTexts(cells)
	names[0] = trimName(names[0])
	if names = trimEmptyNames(names); slices.Equal(names, m.names) {
		return true, false
	}
	slices.Sort(names)
	return false, slices.Equal(names, m.sortedNames)
}

// trimName removes white space, and the byte-order mark of a concatenated file with any quotes that follow it.
func trimName(name string) string {
	if rest, found := strings.CutPrefix(name, byteOrderMark); found {
		name = strings.Trim(rest, `"`)
	}
	return strings.TrimSpace(name)
}

func trimEmptyNames(names []string) []string {
	for len(names) > 0 && names[len(names)-1] == "" {
		names = names[:len(names)-1]
	}
	return names
}
