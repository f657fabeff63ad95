package scheduler

import (
	"container/heap"

	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/internal/protocol/limits"
	"github.com/sluice/sluice/internal/protocol/window"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// A job is the scheduler's state for an active lease.Job. It is in a run queue while it is
// runnable (it has records that may be leased), and in Scheduler.timers while it waits for a time.
type job struct {
	id       uint64
	queue    *queue
	runQueue *jobHeap // nil unless it is runnable
	// heapIndex is its index in the heap of each heapOrder, or -1.
	heapIndex [2]int

	leasedCount int64
	// lastQuantum is Scheduler.quantumSequence when its last quantum ended, and quantumUsage counts the records granted since.
	lastQuantum  uint64
	quantumUsage int64
	pendingDelta pendingDelta
	isChanged    bool // it is in planner.changedJobs

	nextStepTime int64
	blockedUntil int64

	settings *pb.JobSettings
	windows  window.Set
	// The wall times of the current or next window.
	windowStart, windowEnd int64

	// recordBytesHint is raised when a lease exceeds the message size, and decays with each grant.
	recordBytesHint int64
	throughput      throughputMeter

	// In a partitioned queue: its scan, and the set and settings for which that was scheduled.
	scan            keyScan
	scannedSet      *partitionSet
	scannedSettings *pb.JobSettings
}

// getLoad returns the number of records that will be leased after the commands planned so far.
func (j *job) getLoad() int64 { return j.leasedCount + j.pendingDelta.getLeasedChange() }

func (j *job) getDueTime() int64 { return min(j.nextStepTime, j.blockedUntil) }

func (j *job) hasPercentCap() bool { return j.settings.MaxActive.GetPercent() > 0 }

// refreshJob updates the job with an id from state, and marks its queue dirty.
func (s *Scheduler) refreshJob(state *lease.State, id uint64, wall int64) {
	j, jobState := s.jobs[id], state.GetActiveJob(id)
	if j == nil && jobState == nil {
		return
	}
	if j == nil {
		j = &job{id: id, queue: s.getOrCreateQueue(jobState.QueueName), heapIndex: [2]int{-1, -1}}
		s.jobs[id], j.queue.jobs[id] = j, j
	}
	s.markQueueDirty(j.queue, wall)
	j.removeFromRunQueue()
	s.timers.removeJob(j)
	if queueState, err := state.GetQueue(j.queue.name); err == nil {
		j.queue.throughput.addSample(wall, queueState.Counts)
	}
	if jobState == nil {
		delete(s.jobs, id)
		delete(j.queue.jobs, id)
		j.queue.cursors.removeJob(id)
		return
	}
	if j.settings != jobState.Settings {
		// The leader validated the windows before it proposed them.
		j.windows, _ = window.ParseSet(jobState.Settings.Windows.GetWindows())
		j.settings, j.windowEnd = jobState.Settings, 0
	}
	if jobState.IsOpen() {
		s.refreshPartitions(j, jobState)
	}
	if jobState.State == lease.Paused {
		j.throughput = throughputMeter{} // the pause must not count as low throughput
	}
	j.throughput.addSample(wall, jobState.Counts)
	j.leasedCount, j.blockedUntil = jobState.Counts.Leased, lease.Never
	// An overdue step is due as of now, so that one job's long background work cannot starve the others.
	j.nextStepTime = max(jobState.GetNextStepTime(), s.lastPlanTime)
	if jobState.IsOpen() && jobState.Counts.Ready > 0 {
		if quota := j.getQuota(jobState, wall); quota.Count > 0 {
			j.addToRunQueue()
		} else {
			j.blockedUntil = quota.Until
		}
	}
	if j.getDueTime() != lease.Never {
		heap.Push(&s.timers, j)
	}
}

// addToRunQueue makes j runnable, or corrects its position if it already is.
func (j *job) addToRunQueue() {
	j.removeFromRunQueue()
	level := &j.queue.levels[j.settings.Priority]
	j.runQueue = &level.otherJobs
	if j.hasPercentCap() {
		j.runQueue = &level.percentCappedJobs
	}
	heap.Push(j.runQueue, j)
}

func (j *job) removeFromRunQueue() {
	if j.runQueue != nil {
		j.runQueue.removeJob(j)
		j.runQueue = nil
	}
}

// estimateRecordCapacity returns how many of the job's records fit in maxBytes, and at least 1.
// maxBytes must be a multiple of maxLeaseBytes.
func (j *job) estimateRecordCapacity(jobState *lease.Job, maxBytes int64) int64 {
	recordBytes := max(1, j.recordBytesHint, jobState.Bytes/max(1, jobState.Counts.Total))
	return max(1, min(maxBytes/recordBytes, maxBytes/maxLeaseBytes*limits.MaxLeaseRecords))
}

// SetRecordSizeHint records that a job's next records have about recordBytes each, which exceeds its average.
func (s *Scheduler) SetRecordSizeHint(jobID uint64, recordBytes int64) {
	if j := s.jobs[jobID]; j != nil {
		j.recordBytesHint = recordBytes
	}
}
