package window

import (
	"math"
	"time"
)

const (
	// maxMergeDuration bounds how far Next merges open intervals in each direction.
	maxMergeDuration = 8 * day
	// maxExactDuration is how far After sums individual intervals before it extrapolates.
	maxExactDuration = 364 * day
)

// Set is open while any of its windows is. An empty Set is always open.
type Set []Window

// ParseSet parses each text, in UTC unless it names a zone.
func ParseSet(texts []string) (Set, error) {
	var set Set
	for _, text := range texts {
		w, err := Parse(text, time.UTC)
		if err != nil {
			return nil, err
		}
		set = append(set, w)
	}
	return set, nil
}

// FindOpenInterval returns the open interval [openTime, closeTime) that contains now, or else the next one. Windows
// that overlap or adjoin are merged; an unbounded interval is truncated to about eight days in each
// direction.
func (s Set) FindOpenInterval(now time.Time) (openTime, closeTime time.Time) {
	if len(s) == 0 {
		return now.Add(-maxMergeDuration), now.Add(maxMergeDuration)
	}
	openTime, closeTime = s.findFirstInterval(now)
	for limit := openTime.Add(maxMergeDuration); closeTime.Before(limit); {
		nextOpenTime, nextCloseTime := s.findFirstInterval(closeTime)
		if nextOpenTime.After(closeTime) {
			break
		}
		closeTime = nextCloseTime
	}
	for limit := now.Add(-maxMergeDuration); openTime.After(limit); {
		previousOpenTime, _ := s.findFirstInterval(openTime.Add(-time.Nanosecond))
		if !previousOpenTime.Before(openTime) {
			break
		}
		openTime = previousOpenTime
	}
	return openTime, closeTime
}

// findFirstInterval returns the earliest interval of any single window that closes after t.
func (s Set) findFirstInterval(t time.Time) (openTime, closeTime time.Time) {
	for i, w := range s {
		if nextOpenTime, nextCloseTime := w.findNextInterval(t); i == 0 || nextOpenTime.Before(openTime) {
			openTime, closeTime = nextOpenTime, nextCloseTime
		}
	}
	return openTime, closeTime
}

// AddOpenDuration returns the time at which the set will have been open for openDuration, starting at now. Beyond one
// year the result is extrapolated from that year, and it saturates at 292 years.
func (s Set) AddOpenDuration(now time.Time, openDuration time.Duration) time.Time {
	if len(s) == 0 || openDuration <= 0 {
		return now.Add(max(openDuration, 0))
	}
	cursor, remainingDuration := now, openDuration
	for cursor.Sub(now) < maxExactDuration {
		openTime, closeTime := s.findFirstInterval(cursor)
		if openTime.After(cursor) {
			cursor = openTime
		}
		if remainingDuration <= closeTime.Sub(cursor) {
			return cursor.Add(remainingDuration)
		}
		cursor, remainingDuration = closeTime, remainingDuration-closeTime.Sub(cursor)
	}
	extrapolatedNanos := float64(cursor.Sub(now)) * float64(openDuration) / float64(openDuration-remainingDuration)
	if extrapolatedNanos >= math.MaxInt64 {
		return now.Add(math.MaxInt64)
	}
	return now.Add(time.Duration(extrapolatedNanos))
}
