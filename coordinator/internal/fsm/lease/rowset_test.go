package lease

import (
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestRowSetMatchesMap(t *testing.T) {
	const maxRow = 40
	rapid.Check(t, func(t *rapid.T) {
		var rows RowSet
		model := map[int64]bool{}
		for range rapid.IntRange(1, 20).Draw(t, "operationCount") {
			firstRow := rapid.Int64Range(1, maxRow).Draw(t, "first")
			endRow := rapid.Int64Range(firstRow+1, maxRow+1).Draw(t, "end")
			expected := slices.DeleteFunc(slices.Sorted(maps.Keys(model)), func(row int64) bool { return row < firstRow || row >= endRow })
			if actual := rows.Intersect(firstRow, endRow); !slices.Equal(slices.Collect(actual.All()), expected) {
				t.Fatalf("%v.Intersect(%d, %d) = %v", rows, firstRow, endRow, actual)
			}
			if rapid.Bool().Draw(t, "isInsert") {
				rows = rows.With(firstRow, endRow)
				for row := firstRow; row < endRow; row++ {
					model[row] = true
				}
			} else {
				rows = rows.Without(firstRow, endRow)
				maps.DeleteFunc(model, func(row int64, _ bool) bool { return row >= firstRow && row < endRow })
			}
			for row := range int64(maxRow + 2) {
				if rows.Contains(row) != model[row] {
					t.Fatalf("%v.Contains(%d) = %v", rows, row, !model[row])
				}
			}
			// A duplicate boundary would be an empty run, or two adjacent runs that were not coalesced.
			if rows.Len() != int64(len(model)) || !slices.IsSorted(rows) || len(slices.Compact(slices.Clone(rows))) != len(rows) {
				t.Fatalf("%v is not the canonical form of %d rows", rows, len(model))
			}
		}
	})
}
