package sqlwriter

import (
	"encoding/json/jsontext"
	"fmt"
	"hash/maphash"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// A hashMultiset is a multiset of hashes in 12 bytes for each element.
type hashMultiset struct {
	sortedHashes  []uint64
	removedCounts []uint32 // at the first index of each hash
}

// newHashMultiset takes ownership of hashes.
func newHashMultiset(hashes []uint64) hashMultiset {
	slices.Sort(hashes)
	return hashMultiset{hashes, make([]uint32, len(hashes))}
}

// remove removes one occurrence of hash, and reports whether there was one.
func (s hashMultiset) remove(hash uint64) bool {
	firstIndex, isFound := slices.BinarySearch(s.sortedHashes, hash)
	if !isFound {
		return false
	}
	if nextIndex := firstIndex + int(s.removedCounts[firstIndex]); nextIndex == len(s.sortedHashes) || s.sortedHashes[nextIndex] != hash {
		return false
	}
	s.removedCounts[firstIndex]++
	return true
}

// A rowHasher computes the same hash for a record's values and for those read back from its row.
type rowHasher struct {
	columns []*column
	hash    maphash.Hash
}

func (h *rowHasher) hashValues(values []gjson.Result) uint64 {
	h.hash.Reset()
	for i, c := range h.columns {
		if c.isOpaque {
			continue
		}
		parameter, err := c.bindValue(values[i])
		text, isText := parameter.(string)
		switch {
		case err != nil:
			text = values[i].Raw
		case parameter == 0.0 || text == "-0": // SQLite and MariaDB drop the sign
			text = "0"
		case isText:
			text = c.normalizeParameter(text)
		default:
			text = fmt.Sprint("\x00", parameter)
		}
		maphash.WriteComparable(&h.hash, len(text))
		_, _ = h.hash.WriteString(text)
	}
	return h.hash.Sum64()
}

// normalizeParameter removes the formatting differences that the column does not preserve.
func (c *column) normalizeParameter(text string) string {
	if c.isJSON {
		if json := jsontext.Value(text); json.Canonicalize(jsontext.CanonicalizeRawInts(false)) == nil {
			return string(json)
		}
	}
	return strings.TrimRight(text, " ") // CHAR pads
}
