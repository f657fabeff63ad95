package lease

import (
	"encoding/binary"
	"math/bits"
	"slices"
)

// A partitioned job leases its rows out of order, so LeasedThroughRow alone cannot tell which are unleased. A paged bitmap
// marks the rows after it that are consumed: leased, done or tracked. A record that succeeds on its first lease
// therefore still needs no Row.

const (
	bitmapPageRows = 4096
	// maxAdvancePages bounds how far one command moves LeasedThroughRow through the bitmap.
	maxAdvancePages = 16
)

func (j *Job) encodeBitmapKey(page int64) key {
	return encodeDataPrefix(j.Id, consumedKind).withNumber(page)
}

// markConsumed sets the bits of rows, which are ascending.
func (m *Machine) markConsumed(j *Job, rows []int64) {
	for len(rows) > 0 {
		page := rows[0] / bitmapPageRows
		bitmap := make([]byte, bitmapPageRows/8)
		copy(bitmap, m.kv.Get(j.encodeBitmapKey(page)))
		end, _ := slices.BinarySearch(rows, (page+1)*bitmapPageRows)
		for _, row := range rows[:end] {
			bitmap[row%bitmapPageRows/8] |= 1 << (row % 8)
		}
		m.kv.Set(j.encodeBitmapKey(page), bitmap)
		rows = rows[end:]
	}
}

// findConsumedRun reports whether a row after LeasedThroughRow is consumed, and returns a row through which its
// successors are the same.
func (s *State) findConsumedRun(j *Job, first int64) (last int64, isConsumed bool) {
	if !j.IsPartitioned {
		return j.Counts.Total, false
	}
	pageStart := first / bitmapPageRows * bitmapPageRows
	bitmap := s.kv.Get(j.encodeBitmapKey(first / bitmapPageRows))
	if len(bitmap) == 0 {
		return pageStart + bitmapPageRows - 1, false
	}
	isConsumed = bitmap[(first-pageStart)/8]&(1<<(first%8)) != 0
	for offset := first - pageStart; offset < bitmapPageRows; offset = (offset/64 + 1) * 64 {
		word := binary.LittleEndian.Uint64(bitmap[offset/64*8:])
		if isConsumed {
			word = ^word
		}
		if word >>= offset % 64; word != 0 {
			return pageStart + offset + int64(bits.TrailingZeros64(word)) - 1, isConsumed
		}
	}
	return pageStart + bitmapPageRows - 1, isConsumed
}

// isUnleased reports whether an untracked row has never been leased.
func (s *State) isUnleased(j *Job, row int64) bool {
	if row <= j.LeasedThroughRow {
		return false
	}
	_, isConsumed := s.findConsumedRun(j, row)
	return !isConsumed
}

// advancePastConsumed moves LeasedThroughRow over the consumed rows that follow it, and deletes the pages before it.
func (m *Machine) advancePastConsumed(j *Job) {
	for range maxAdvancePages {
		if j.TrackedAdmittedCount == 0 {
			break
		}
		last, isConsumed := m.findConsumedRun(j, j.LeasedThroughRow+1)
		if !isConsumed {
			break
		}
		last = min(last, j.AdmittedThroughRow)
		j.LeasedThroughRow, j.TrackedAdmittedCount = last, j.TrackedAdmittedCount-(last-j.LeasedThroughRow)
	}
	for ; j.FirstBitmapPage < j.LeasedThroughRow/bitmapPageRows; j.FirstBitmapPage++ {
		m.kv.Delete(j.encodeBitmapKey(j.FirstBitmapPage))
	}
}
