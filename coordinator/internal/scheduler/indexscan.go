package scheduler

import (
	"bytes"
	"slices"

	"github.com/sluice/sluice/internal/data/formula"
)

const (
	// A cursor uses an index only if its backlog exceeds minIndexBacklog records.
	minIndexBacklog = 64
	// indexPrefetchCount entries are read per seek, because a seek costs as much as dozens of entries.
	indexPrefetchCount = 32
)

// An indexScan evaluates a filter on the records in some ranges of an index, and replaces a cursor's scan of its backlog.
type indexScan struct {
	indexNumber     int
	remainingRanges []formula.KeyRange
	prefetchedRows  []int64
	visitedCount    int64
	// endPosition is the cursor's position once the scan is complete.
	endPosition scanPosition
}

// scanIndex continues the cursor's index scan. It starts one if that is likely to be cheaper than scanning the backlog.
func (s *search) scanIndex() (isComplete bool) {
	if s.indexScan == nil && s.estimateBacklog() > max(minIndexBacklog, s.indexScanCost) {
		s.indexScan = s.planIndexScan()
	}
	scan := s.indexScan
	if scan == nil {
		return true
	}
	for len(scan.prefetchedRows) > 0 || len(scan.remainingRanges) > 0 {
		switch {
		case !s.canContinue():
			return false
		case len(scan.prefetchedRows) == 0:
			s.prefetchIndexEntries(scan)
		default:
			scan.visitedCount++
			s.evaluateRow(scan.prefetchedRows[0])
			scan.prefetchedRows = scan.prefetchedRows[1:]
		}
	}
	s.scanPosition, s.indexScanCost, s.indexScan = scan.endPosition, scan.visitedCount, nil
	return true
}

func (s *search) prefetchIndexEntries(scan *indexScan) {
	keyRange := &scan.remainingRanges[0]
	for position, row := range s.state.ScanIndex(s.job, scan.indexNumber, keyRange.Low, keyRange.High) {
		if len(scan.prefetchedRows) == indexPrefetchCount {
			keyRange.Low = bytes.Clone(position)
			return
		}
		scan.prefetchedRows = append(scan.prefetchedRows, row)
	}
	scan.remainingRanges = scan.remainingRanges[1:]
}

// estimateBacklog returns about how many records the cursor must still evaluate without an index.
func (s *search) estimateBacklog() int64 {
	backlog := s.job.AdmittedThroughRow - max(s.lastRow, s.job.LeasedThroughRow)
	for readyQueue, sequenceNumber := range s.lastSequenceNumbers {
		backlog += min(s.job.ReadyQueues[readyQueue].Count, int64(s.job.LastSequenceNumber-sequenceNumber))
	}
	return backlog
}

// planIndexScan returns a scan of the most selective index for the filter, or nil if the filter constrains no indexed field.
func (s *search) planIndexScan() (best *indexScan) {
	endPosition := scanPosition{lastRow: s.job.AdmittedThroughRow}
	for i := range endPosition.lastSequenceNumbers {
		endPosition.lastSequenceNumbers[i] = s.job.LastSequenceNumber
	}
	bestSelectivity := -1
	for indexNumber, field := range s.job.GetCompleteIndexes() {
		ranges, isConstrained := s.filter.RangesAt(field, s.now)
		if selectivity := estimateSelectivity(ranges); isConstrained && selectivity > bestSelectivity {
			best = &indexScan{indexNumber: indexNumber, remainingRanges: slices.Clone(ranges), endPosition: endPosition}
			bestSelectivity = selectivity
		}
	}
	return best
}

// estimateSelectivity returns the shortest common prefix, in bytes, of the bounds of any of ranges. An equality has a long one.
func estimateSelectivity(ranges []formula.KeyRange) int {
	minPrefixLength := 1 << 10
	for _, r := range ranges {
		prefixLength := 0
		for prefixLength < min(len(r.Low), len(r.High)) && r.Low[prefixLength] == r.High[prefixLength] {
			prefixLength++
		}
		minPrefixLength = min(minPrefixLength, prefixLength)
	}
	return minPrefixLength
}
