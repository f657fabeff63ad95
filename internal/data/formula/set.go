package formula

// A Set looks up a value in constant time, by the rules of Equal. The zero Set is empty.
type Set struct {
	values []Value
	// Above maxLinearSetSize, these hold the indexes in values of the candidates for a lookup.
	indexesByKey   map[string][]int
	unkeyedIndexes []int // booleans, dates and other values that equal several different strings
}

const maxLinearSetSize = 8

// Add appends v, whose memory must not change afterwards.
func (s *Set) Add(v Value) {
	s.values = append(s.values, v)
	if len(s.values) <= maxLinearSetSize {
		return
	}
	firstUnindexed := len(s.values) - 1
	if s.indexesByKey == nil {
		s.indexesByKey, firstUnindexed = make(map[string][]int), 0
	}
	for i := firstUnindexed; i < len(s.values); i++ {
		if v := s.values[i]; v.typ == String || v.typ == Number {
			key := string(AppendKey(nil, v))
			s.indexesByKey[key] = append(s.indexesByKey[key], i)
		} else {
			s.unkeyedIndexes = append(s.unkeyedIndexes, i)
		}
	}
}

// Has reports whether a value equal to v was added.
func (s *Set) Has(v Value) bool { return s.findIndex(v) >= 0 }

// findIndex returns the index of a value equal to v, or -1.
func (s *Set) findIndex(v Value) int {
	if s.indexesByKey == nil || v.typ != String && v.typ != Number {
		for i := range s.values {
			if Equal(v, s.values[i]) {
				return i
			}
		}
		return -1
	}
	var buf [MaxIndexKeyBytes]byte
	for _, candidates := range [...][]int{s.indexesByKey[string(AppendKey(buf[:0], v))], s.unkeyedIndexes} {
		for _, i := range candidates {
			if Equal(v, s.values[i]) {
				return i
			}
		}
	}
	return -1
}
