// Package rowsample estimates how many rows two files share, from a bottom-k sketch of each.
// The result is exact for files of up to MaxHashes distinct rows.
package rowsample

import (
	"math"
	"slices"

	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// MaxHashes is the size limit of a sample.
const MaxHashes = 128

// Add inserts a row's hash into sample if it is among the MaxHashes smallest.
func Add(sample *pb.RowSample, hash uint64) {
	if hash > getUpperBound(sample) {
		return
	}
	if index, isPresent := slices.BinarySearch(sample.Hashes, hash); !isPresent {
		hashes := slices.Insert(sample.Hashes, index, hash)
		sample.Hashes = hashes[:min(len(hashes), MaxHashes)]
	}
}

// getUpperBound returns the value up to which sample has every row hash of its file.
func getUpperBound(sample *pb.RowSample) uint64 {
	if len(sample.Hashes) < MaxHashes {
		return math.MaxUint64
	}
	return sample.Hashes[MaxHashes-1]
}

// countComparable returns how many hashes of a are within the range that b covers, and how many of those b has.
func countComparable(a, b *pb.RowSample) (comparableCount, sharedCount int) {
	for _, hash := range a.Hashes {
		if hash <= getUpperBound(b) {
			comparableCount++
		}
		if _, isShared := slices.BinarySearch(b.Hashes, hash); isShared {
			sharedCount++
		}
	}
	return comparableCount, sharedCount
}

// HasOverlap reports whether at least a tenth of the rows of either file are also in the other.
// The threshold lets unrelated files share a few rows by coincidence.
func HasOverlap(a, b *pb.RowSample) bool {
	countA, sharedCount := countComparable(a, b)
	countB, _ := countComparable(b, a)
	return sharedCount > 0 && 10*sharedCount >= min(countA, countB)
}

// IsCorrection reports whether later has the rows of original, except for
// those that a correction would change: one row plus 5%, and at most half.
func IsCorrection(later, original *pb.RowSample) bool {
	originalCount, sharedCount := countComparable(original, later)
	missingCount := originalCount - sharedCount
	return sharedCount > 0 && missingCount <= min(1+originalCount/20, sharedCount)
}
