package progress

import (
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/notation"
)

// A Snapshot is an operation's progress at one instant.
type Snapshot struct {
	Completed, Total int64  // in any unit; Total is 0 if unknown
	Text             string // counts, rate and ETA; empty if there is nothing to report yet
}

// NewLinearSnapshot describes an operation that has processed recordCount records since startTime.
// It extrapolates the ETA linearly from completed and total.
func NewLinearSnapshot(label string, recordCount, completed, total int64, startTime time.Time) Snapshot {
	elapsed := time.Since(startTime)
	text := fmt.Sprintf("%s %s, %s", label, notation.Pluralize(recordCount, "record"), notation.FormatSpeed(float64(recordCount)/elapsed.Seconds()))
	if completed > 0 && completed < total {
		text += ", ETA " + notation.FormatETA(time.Duration(float64(elapsed)*float64(total-completed)/float64(completed)))
	}
	return Snapshot{completed, total, text}
}

const minSampleInterval = 2 * time.Second

// A RateMeter estimates the rate of a counter from samples. Its zero value is ready to use.
type RateMeter struct {
	sampleCount int64
	sampleTime  time.Time
	perSecond   float64
}

// Update records count if minSampleInterval has elapsed, and returns the rate between the last two samples.
func (m *RateMeter) Update(count int64, now time.Time) (perSecond float64) {
	if elapsed := now.Sub(m.sampleTime); elapsed >= minSampleInterval {
		if !m.sampleTime.IsZero() {
			m.perSecond = float64(count-m.sampleCount) / elapsed.Seconds()
		}
		m.sampleCount, m.sampleTime = count, now
	}
	return m.perSecond
}
