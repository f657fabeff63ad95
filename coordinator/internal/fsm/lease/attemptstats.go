package lease

import (
	"slices"

	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// pause_on_errors applies to a decaying window of about errorWindowSize
	// outcomes, once there have been minErrorWindowSize.
	errorWindowSize    = 100
	minErrorWindowSize = 20
	maxRecentCauses    = 5
	// fixedPointScale is the value of one outcome in leasepb.RecentOutcomes.
	fixedPointScale = 1000
)

// attemptStats counts the attempts that one release ends in one job.
type attemptStats struct {
	job          *Job // nil if the release selects none of its records
	attemptCount int64
	failures     []failureStats
}

type failureStats struct {
	groupCause  string
	recordCount int64
}

func (s *attemptStats) addOutcome(o *leasepb.Outcome, recordCount int64) {
	if o.Action == pb.Action_ACTION_HAND_BACK || o.Action == actionSuspect {
		return
	}
	s.attemptCount += recordCount
	if o.Error != "" {
		s.failures = append(s.failures, failureStats{o.Cause, recordCount})
	}
}

// distributeHandlerTime divides a release's handlerNanos among its jobs, in proportion to their attempts.
func distributeHandlerTime(handlerNanos int64, statsByPart []attemptStats) {
	var totalAttempts int64
	for _, stats := range statsByPart {
		totalAttempts += stats.attemptCount
	}
	for _, stats := range statsByPart {
		if handlerNanos > 0 && stats.attemptCount > 0 {
			stats.job.HandlerNanos += handlerNanos / totalAttempts * stats.attemptCount
			stats.job.TimedAttempts += stats.attemptCount
		}
	}
}

// updateErrorRate adds stats to its job's recent outcomes, and pauses the job if their error
// rate reaches pause_on_errors. A release is added as a unit, because its outcomes are unordered.
func (m *Machine) updateErrorRate(stats attemptStats) {
	j := stats.job
	thresholdPercent := j.Settings.GetPauseOnErrors()
	if thresholdPercent <= 0 || j.State != Running {
		return
	}
	if j.RecentOutcomes == nil {
		j.RecentOutcomes = new(leasepb.RecentOutcomes)
	}
	recent := j.RecentOutcomes
	recent.Outcomes += stats.attemptCount * fixedPointScale
	for _, failure := range stats.failures {
		recent.Errors += failure.recordCount * fixedPointScale
		m.addRecentCause(recent, failure)
	}
	if maxOutcomes := int64(errorWindowSize * fixedPointScale); recent.Outcomes > maxOutcomes {
		for _, group := range recent.Causes {
			group.Count = group.Count * maxOutcomes / recent.Outcomes
		}
		recent.Errors = recent.Errors * maxOutcomes / recent.Outcomes
		recent.Outcomes = maxOutcomes
	}
	if recent.Outcomes >= minErrorWindowSize*fixedPointScale && float64(recent.Errors*100) >= thresholdPercent*float64(recent.Outcomes) {
		m.pauseJob(j, pb.WaitReason_WAIT_REASON_ERRORS)
	}
}

// addRecentCause keeps recent.Causes sorted by frequency. When it is full, a new cause evicts the least frequent.
func (m *Machine) addRecentCause(recent *leasepb.RecentOutcomes, failure failureStats) {
	normalized := m.normalizeCause(failure.groupCause)
	i := slices.IndexFunc(recent.Causes, func(group *pb.ErrorGroup) bool { return m.normalizeCause(group.Cause) == normalized })
	if i < 0 {
		i = min(len(recent.Causes), maxRecentCauses-1)
		recent.Causes = append(recent.Causes[:i], &pb.ErrorGroup{Cause: failure.groupCause})
	}
	recent.Causes[i].Count += failure.recordCount * fixedPointScale
	sortByDescendingCount(recent.Causes)
}
