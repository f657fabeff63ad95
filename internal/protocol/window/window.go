// Package window computes the times of the week at which a job's records may start. It reads no clock:
// callers pass the time.
//
// A window that ends at an earlier time of day than it starts runs overnight, and belongs to the day on
// which it starts.
//
// A boundary is the first instant at which the zone's wall clock shows that time or a later one. When
// daylight saving time skips from 02:00 to 03:00, a boundary at 02:30 is at the transition, and a window
// entirely inside the skipped hour stays closed. When an hour repeats, the boundary is at the first 02:30.
// So no window opens or closes twice.
package window

import (
	"time"
	_ "time/tzdata" // hosts without a zone database must agree with the others
)

const day = 24 * time.Hour

// A Window is a time range on some days of the week, in one zone. Create one with Parse.
type Window struct {
	days       weekdays
	start, end time.Duration // wall-clock offsets from the starting day's midnight
	zone       *time.Location
}

// findNextInterval returns the first interval of the window that closes after t.
func (w Window) findNextInterval(t time.Time) (openTime, closeTime time.Time) {
	y, m, d := t.In(w.zone).Date()
	for date := time.Date(y, m, d-1, 0, 0, 0, 0, time.UTC); ; date = date.Add(day) {
		if !w.days.contains(date.Weekday()) {
			continue
		}
		if closeTime = w.resolveWallTime(date.Add(w.end)); !closeTime.After(t) {
			continue
		}
		if openTime = w.resolveWallTime(date.Add(w.start)); openTime.Before(closeTime) {
			return openTime, closeTime
		}
	}
}

// resolveWallTime returns the first instant at which the zone's clock shows wallTime (expressed as UTC) or
// later. time.Date does not specify which side of a transition it chooses.
func (w Window) resolveWallTime(wallTime time.Time) time.Time {
	periodStart := wallTime.Add(-day).In(w.zone) // no zone is a day ahead of UTC
	for {
		_, offsetSeconds := periodStart.Zone()
		instant := wallTime.Add(-time.Duration(offsetSeconds) * time.Second)
		if instant.Before(periodStart) {
			return periodStart.UTC()
		}
		_, transitionTime := periodStart.ZoneBounds()
		// ZoneBounds can end a leap year one day early, where there is no transition.
		if !transitionTime.After(periodStart) || instant.Before(transitionTime) {
			return instant
		}
		periodStart = transitionTime
	}
}
