package scheduler

import (
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/internal/protocol/limits"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// EstimateCompletion returns a job's recent throughput and its estimated completion time, which is zero if it is unknown.
func (s *Scheduler) EstimateCompletion(jobState *lease.Job, wall int64) (recordsPerSecond float64, eta time.Time) {
	j := s.jobs[jobState.Id]
	if j == nil || !jobState.IsOpen() {
		return 0, eta
	}
	recordsPerSecond = j.throughput.getRecordsPerSecond(wall)
	processingSeconds, admissionSeconds := j.estimateProcessingSeconds(jobState, wall), estimateAdmissionSeconds(jobState, wall)
	if totalSeconds := max(processingSeconds, admissionSeconds); totalSeconds == 0 || totalSeconds > limits.MaxDuration.Seconds() {
		return recordsPerSecond, eta
	}
	// Blocks are also admitted outside the job's windows, unless a watermark makes admission wait for processing.
	if j.settings.GetWatermark() > 0 {
		processingSeconds = max(processingSeconds, admissionSeconds)
	}
	startTime := max(wall, jobState.HoldUntil)
	isFullyDelayed := lease.CountUnfinished(jobState.Counts) == jobState.Counts.Delayed
	if readyTime := jobState.GetNextReadyTime(); readyTime != lease.Never && isFullyDelayed {
		startTime = max(startTime, readyTime)
	}
	eta = j.windows.AddOpenDuration(time.Unix(0, startTime), time.Duration(processingSeconds*float64(time.Second)))
	if lastBlockTime := time.Unix(0, wall).Add(time.Duration(admissionSeconds * float64(time.Second))); lastBlockTime.After(eta) {
		eta = j.windows.AddOpenDuration(lastBlockTime, 1)
	}
	return recordsPerSecond, eta
}

// estimateProcessingSeconds returns the time that the job's unfinished records need:
// 0 if it is unknown, and infinity if jobs of a higher priority starve it.
func (j *job) estimateProcessingSeconds(jobState *lease.Job, wall int64) float64 {
	unfinishedCount, queueState := float64(lease.CountUnfinished(jobState.Counts)), jobState.Queue
	getIntervalSeconds := func(rate *pb.Rate) float64 { return time.Duration(lease.GetStartInterval(rate)).Seconds() }
	seconds := unfinishedCount * max(getIntervalSeconds(j.settings.Rate), getIntervalSeconds(queueState.Settings.Rate))
	if jobState.State == lease.Running && jobState.Canary == nil && j.throughput.isReliable(wall) {
		return max(seconds, unfinishedCount/j.throughput.getRecordsPerSecond(wall))
	}
	level, higherLevels := j.queue.levels[j.settings.Priority], j.queue.levels[j.settings.Priority+1:]
	if j.runQueue != nil && j.leasedCount == 0 && slices.ContainsFunc(higherLevels, func(l priorityLevel) bool { return l.countJobs() > 0 }) {
		return math.Inf(1)
	}
	// The jobs of one priority share the queue's capacity equally, so the queue processes this many records before j finishes.
	queueRecordCount := min(unfinishedCount*float64(max(1, level.countJobs())), float64(lease.CountUnfinished(queueState.Counts)))
	seconds = max(seconds, queueRecordCount*getIntervalSeconds(queueState.Settings.Rate))
	if jobState.TimedAttempts > 0 {
		slotCount := j.queue.slotCount
		queueConcurrency := min(int64(max(1, slotCount)), lease.ResolveCap(queueState.Settings.MaxActive, slotCount))
		jobConcurrency := lease.ResolveCap(j.settings.MaxActive, slotCount)
		recordsPerSlot := max(queueRecordCount/float64(queueConcurrency), unfinishedCount/float64(jobConcurrency))
		seconds = max(seconds, recordsPerSlot*time.Duration(jobState.HandlerNanos).Seconds()/float64(jobState.TimedAttempts))
	}
	return seconds
}

// estimateAdmissionSeconds returns the time until the block interval admits a job's last block.
func estimateAdmissionSeconds(jobState *lease.Job, wall int64) float64 {
	if jobState.Counts.Waiting == 0 {
		return 0
	}
	nextBlockDelay := time.Duration(max(0, jobState.GetNextBlockTime()-wall))
	laterBlockCount := (jobState.Counts.Waiting - 1) / int64(jobState.Settings.GetBlockSize())
	return nextBlockDelay.Seconds() + float64(laterBlockCount)*jobState.Settings.BlockInterval.AsDuration().Seconds()
}
