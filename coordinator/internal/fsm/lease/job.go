package lease

import (
	"iter"
	"maps"

	"github.com/sluice/sluice/coordinator/internal/fsm/cause"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// The states of a job.
const (
	Uploading    = pb.JobState_JOB_STATE_UPLOADING
	Running      = pb.JobState_JOB_STATE_RUNNING
	Paused       = pb.JobState_JOB_STATE_PAUSED
	Finished     = pb.JobState_JOB_STATE_FINISHED
	JobCancelled = pb.JobState_JOB_STATE_CANCELLED
)

// A Job stores the status of most of its records implicitly, in three row numbers:
//
//	1 .. DeletedThroughRow   done, and deleted by retention
//	  .. LeasedThroughRow    leased if a live lease contains the row, and otherwise done
//	  .. AdmittedThroughRow  ready
//	  .. Counts.Total        waiting for admission
//
// A record that is leased once, in order, and succeeds therefore needs no write of
// its own. Any other record becomes tracked: it gets a leasepb.Row on disk, which
// overrides the implicit status. Tracked ready rows are listed in the job's ready
// queues, and delayed rows in its timers.
//
// A partitioned job also leases untracked rows after LeasedThroughRow. It marks them in a bitmap, and counts them in
// TrackedAdmittedCount.
type Job struct {
	*leasepb.JobSpec
	*leasepb.JobProgress
	// Queue is nil for a deleted job whose queue no longer exists.
	Queue       *Queue
	ReadyQueues [leasepb.ReadyQueue_READY_QUEUE_ISOLATED + 1]QueueHead
	Timers      [leasepb.Timer_TIMER_RETAIN + 1]QueueHead

	partsByFence    map[uint64]*leasepb.Part // its part of each live lease
	isChanged       bool                     // it is in Machine.changedJobs
	isProgressDirty bool
	isSpecDirty     bool
	hasActiveKey    bool // it has a key under activeJobPrefix
	isPurged        bool
	leasedBacklogs  map[int64]*backlog // the backlog of each leased row
	// sharedCapPercent is the percentage with which it is counted in its queue's sharedCap, or 0.
	sharedCapPercent float64
}

// GetJob returns a job that is not deleted. It loads an inactive job from disk.
func (s *State) GetJob(id uint64) (*Job, error) {
	j := s.jobs[id]
	if j == nil {
		j = s.loadJob(id)
	}
	if j == nil || j.Deleted {
		return nil, cause.New(cause.JobNotFound, id)
	}
	return j, nil
}

// GetActiveJob returns a job that is open or has pending background work, or else nil.
func (s *State) GetActiveJob(id uint64) *Job { return s.jobs[id] }

// ListActiveJobs yields the active jobs in unspecified order.
func (s *State) ListActiveJobs() iter.Seq[*Job] { return maps.Values(s.jobs) }

// ListJobIDs yields the job ids below beforeID, newest first. An empty queue selects all queues.
func (s *State) ListJobIDs(queue string, beforeID uint64) iter.Seq[uint64] {
	prefix := key(jobSpecPrefix)
	if queue != "" {
		prefix = key(queueJobPrefix).withString(queue)
	}
	return func(yield func(uint64) bool) {
		s.scanRange(prefix.withID(^(beforeID - 1)), prefix.getUpperBound(), func(k key, _ []byte) bool {
			return yield(^k.decodeLastID())
		})
	}
}

// IsOpen reports whether the job is running or paused, and so can still lease records.
func (j *Job) IsOpen() bool { return !j.Deleted && (j.State == Running || j.State == Paused) }

// IsPreparing reports whether an upsert or a block cancellation must finish before any record is leased.
func (j *Job) IsPreparing() bool { return j.IsMerging() || j.BulkOperation.GetCancel() }

func (j *Job) isInactive() bool {
	return j.isPurged || !j.IsOpen() && j.GetNextStepTime() == Never
}

func (j *Job) countUntrackedReady() int64 {
	return j.AdmittedThroughRow - j.LeasedThroughRow - j.TrackedAdmittedCount
}

func (m *Machine) createJob(q *Queue, spec *leasepb.JobSpec, state pb.JobState) *Job {
	m.counters.LastJob++
	spec.Id, spec.QueueName, spec.CreatedAt = m.counters.LastJob, q.Name, m.now.Wall
	spec.UidPrefix = formatUIDPrefix(m.counters.Cluster, spec.Id)
	spec.IsPartitioned, spec.IsOrdered = q.IsPartitioned(), q.Settings.GetOrdered()
	j := &Job{JobSpec: spec, Queue: q, isSpecDirty: true, JobProgress: &leasepb.JobProgress{
		State: state, Counts: new(pb.Counts), ChangedAt: m.now.Wall,
	}}
	if !spec.Upsert {
		j.CompleteIndexCount = int32(len(q.Settings.Indexes))
	}
	q.JobCount++
	m.kv.Set(encodeQueueJobKey(q.Name, j.Id), nil)
	m.markJobChanged(j)
	return j
}

func (s *State) loadJob(id uint64) *Job {
	j := &Job{JobSpec: new(leasepb.JobSpec), JobProgress: new(leasepb.JobProgress)}
	if !s.readMessage(encodeJobSpecKey(id), j.JobSpec) {
		return nil
	}
	s.readMessage(encodeJobProgressKey(id), j.JobProgress)
	loadQueueHeads(j.ReadyQueues[:], j.StoredReadyQueues)
	loadQueueHeads(j.Timers[:], j.StoredTimers)
	j.Queue = s.queues[j.QueueName]
	j.hasActiveKey = !j.isInactive()
	return j
}

// getJobForUpdate is GetJob followed by markJobChanged.
func (m *Machine) getJobForUpdate(id uint64) (*Job, error) {
	j, err := m.GetJob(id)
	if err == nil {
		m.markJobChanged(j)
	}
	return j, err
}

// markJobChanged must precede any change to a job or to its queue's counts.
func (m *Machine) markJobChanged(j *Job) {
	if !j.isChanged {
		j.isChanged, m.jobs[j.Id] = true, j
		m.changedJobs = append(m.changedJobs, j)
	}
	if !j.Deleted {
		m.dirtyQueues[j.QueueName] = j.Queue
	}
	if n := len(m.events.ChangedJobs); n == 0 || m.events.ChangedJobs[n-1] != j.Id {
		m.events.ChangedJobs = append(m.events.ChangedJobs, j.Id)
	}
}

// flushJob writes a job, and evicts it if it is inactive.
func (m *Machine) flushJob(j *Job) {
	if j.isPurged {
		m.kv.Delete(encodeJobSpecKey(j.Id))
		m.kv.Delete(encodeJobProgressKey(j.Id))
	} else {
		if j.isSpecDirty {
			m.writeMessage(encodeJobSpecKey(j.Id), j.JobSpec)
		}
		j.StoredReadyQueues, j.StoredTimers = encodeQueueHeads(j.ReadyQueues[:]), encodeQueueHeads(j.Timers[:])
		m.writeMessage(encodeJobProgressKey(j.Id), j.JobProgress)
	}
	j.isProgressDirty, j.isSpecDirty = false, false
	if j.isInactive() {
		m.kv.Delete(encodeActiveJobKey(j.Id))
		delete(m.jobs, j.Id)
	} else if !j.hasActiveKey {
		m.kv.Set(encodeActiveJobKey(j.Id), nil)
		j.hasActiveKey = true
	}
}

// updateJobState must follow every change to a job's records. It admits the records
// that the throttle allows, and detects the end of the canary or of the job.
func (m *Machine) updateJobState(j *Job) {
	defer j.updateSharedCap()
	if !j.IsOpen() {
		return
	}
	m.admitRecords(j)
	if j.Counts.Waiting == 0 {
		// Any later rows bypassed block admission, as delayed ones do. Retention must still reach them.
		j.AdmittedThroughRow = j.Counts.Total
		j.TrackedAdmittedCount += j.TrackedWaitingCount
		j.TrackedWaitingCount = 0
	}
	if j.countUntrackedReady() == 0 {
		j.LeasedThroughRow, j.TrackedAdmittedCount = j.AdmittedThroughRow, 0
	}
	if j.IsPartitioned {
		m.advancePastConsumed(j)
	}
	switch {
	case j.IsPreparing() || j.BulkOperation != nil:
	case CountUnfinished(j.Counts) == 0 && !j.Standing:
		j.State, j.ChangedAt = Finished, m.now.Wall
		j.PauseReason, j.Canary = 0, nil
	case j.Canary != nil && j.Canary.NextSample == j.Canary.Size && j.CountInFlight() == 0:
		j.Canary = nil
		m.pauseJob(j, pb.WaitReason_WAIT_REASON_CANARY)
	}
}
