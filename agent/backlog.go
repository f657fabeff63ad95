package agent

import (
	"cmp"
	"slices"
)

// A recordRange is the records of a lease part with indexes in [start, end).
type recordRange struct {
	part       *leasePart
	start, end int
}

func (r recordRange) len() int { return r.end - r.start }

func (r recordRange) buildRecords() []Record {
	records := make([]Record, r.len())
	run := r.part.findRun(r.start)
	for i := range records {
		if r.start+i == run.end {
			run = r.part.findRun(run.end)
		}
		records[i] = Record{run, r.start + i}
	}
	return records
}

// backlog is the queue of records that have not started, ordered by priority and then by grant order.
type backlog struct {
	ranges      []recordRange
	recordCount int
}

func (b *backlog) insertRange(r recordRange) {
	index, _ := slices.BinarySearchFunc(b.ranges, r, func(x, y recordRange) int {
		return cmp.Or(cmp.Compare(y.part.priority, x.part.priority), compareGrantOrder(x.part, y.part), x.start-y.start)
	})
	b.ranges = slices.Insert(b.ranges, index, r)
	b.recordCount += r.len()
}

// popFront removes up to maxCount records of one part from the front.
func (b *backlog) popFront(maxCount int) recordRange {
	first := &b.ranges[0]
	removed := recordRange{first.part, first.start, min(first.start+maxCount, first.end)}
	if first.start = removed.end; first.len() == 0 {
		*first = recordRange{}
		b.ranges = b.ranges[1:]
	}
	b.recordCount -= removed.len()
	return removed
}

// popBack removes up to maxCount records of one part from the back.
func (b *backlog) popBack(maxCount int) recordRange {
	last := &b.ranges[len(b.ranges)-1]
	removed := recordRange{last.part, max(last.end-maxCount, last.start), last.end}
	if last.end = removed.start; last.len() == 0 {
		*last = recordRange{}
		b.ranges = b.ranges[:len(b.ranges)-1]
	}
	b.recordCount -= removed.len()
	return removed
}

// removeRevoked removes and returns the records of revoked parts.
func (b *backlog) removeRevoked() (removed []recordRange) {
	b.ranges = slices.DeleteFunc(b.ranges, func(r recordRange) bool {
		if r.part.isRevoked {
			removed = append(removed, r)
			b.recordCount -= r.len()
		}
		return r.part.isRevoked
	})
	return removed
}
