package scheduler

import (
	"time"

	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	samplePeriodNanos = int64(5 * time.Second)
	// minReliableRecords is the fewest finished records from which a rate is extrapolated.
	minReliableRecords = 10
)

// A throughputMeter measures the rate at which records finish, over a sliding window of one to two sample periods.
type throughputMeter struct{ windowStart, periodStart, latest throughputSample }

type throughputSample struct{ wall, finishedCount int64 }

func (m *throughputMeter) addSample(wall int64, counts *pb.Counts) {
	sample := throughputSample{wall, counts.Done + counts.Failed}
	switch {
	case m.latest.wall == 0 || sample.finishedCount < m.latest.finishedCount || sample.finishedCount == m.windowStart.finishedCount:
		m.windowStart, m.periodStart = sample, sample
	case wall-m.latest.wall > 2*samplePeriodNanos:
		m.windowStart, m.periodStart = m.latest, sample
	case wall-m.periodStart.wall > samplePeriodNanos:
		m.windowStart, m.periodStart = m.periodStart, sample
	}
	m.latest = sample
}

func (m *throughputMeter) countFinished() int64 {
	return m.latest.finishedCount - m.windowStart.finishedCount
}

func (m *throughputMeter) getRecordsPerSecond(wall int64) float64 {
	if wall <= m.windowStart.wall || wall-m.latest.wall > 2*samplePeriodNanos {
		return 0
	}
	return float64(m.countFinished()) / time.Duration(wall-m.windowStart.wall).Seconds()
}

// isReliable reports whether enough records finished recently for the rate to be extrapolated.
func (m *throughputMeter) isReliable(wall int64) bool {
	return m.countFinished() >= minReliableRecords && wall-m.latest.wall < samplePeriodNanos
}
