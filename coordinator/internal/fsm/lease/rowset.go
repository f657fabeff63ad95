package lease

import (
	"iter"
	"slices"
)

// A RowSet is a set of row numbers, stored as the sorted boundaries of its runs: the first
// row of each run, and then the row after its last. It converts to a repeated protobuf field without copying.
type RowSet []int64

// Len returns the number of rows.
func (r RowSet) Len() (rowCount int64) {
	for firstRow, endRow := range r.Runs() {
		rowCount += endRow - firstRow
	}
	return rowCount
}

// Contains reports whether row is in the set.
func (r RowSet) Contains(row int64) bool { return r.countBoundariesThrough(row)%2 == 1 }

// Runs yields the half-open range of each run.
func (r RowSet) Runs() iter.Seq2[int64, int64] {
	return func(yield func(firstRow, endRow int64) bool) {
		for i := 0; i < len(r); i += 2 {
			if !yield(r[i], r[i+1]) {
				return
			}
		}
	}
}

// All yields every row in ascending order.
func (r RowSet) All() iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for firstRow, endRow := range r.Runs() {
			for row := firstRow; row < endRow; row++ {
				if !yield(row) {
					return
				}
			}
		}
	}
}

// Intersect returns a new set of the rows that are in [firstRow, endRow).
func (r RowSet) Intersect(firstRow, endRow int64) (intersection RowSet) {
	for i := r.countBoundariesThrough(firstRow) &^ 1; i < len(r) && r[i] < endRow; i += 2 {
		intersection = append(intersection, max(r[i], firstRow), min(r[i+1], endRow))
	}
	return intersection
}

// With adds the non-empty range [firstRow, endRow). Like append, it may modify r.
func (r RowSet) With(firstRow, endRow int64) RowSet { return r.setRange(firstRow, endRow, true) }

// Without removes the non-empty range [firstRow, endRow). Like append, it may modify r.
func (r RowSet) Without(firstRow, endRow int64) RowSet { return r.setRange(firstRow, endRow, false) }

// withSet is With for every run of other.
func (r RowSet) withSet(other RowSet) RowSet {
	for firstRow, endRow := range other.Runs() {
		r = r.With(firstRow, endRow)
	}
	return r
}

// setRange removes the boundaries in [firstRow, endRow], and inserts one at
// each end where the membership of the adjacent row differs from isMember.
func (r RowSet) setRange(firstRow, endRow int64, isMember bool) RowSet {
	low, high := r.countBoundariesThrough(firstRow-1), r.countBoundariesThrough(endRow)
	boundaries := make([]int64, 0, 2)
	if (low%2 == 1) != isMember {
		boundaries = append(boundaries, firstRow)
	}
	if (high%2 == 1) != isMember {
		boundaries = append(boundaries, endRow)
	}
	return slices.Replace(r, low, high, boundaries...)
}

// countBoundariesThrough returns the number of boundaries at or before row, which is odd if row is in the set.
func (r RowSet) countBoundariesThrough(row int64) int {
	i, _ := slices.BinarySearch(r, row+1)
	return i
}
