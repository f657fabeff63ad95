package lease

import (
	"bytes"

	"github.com/sluice/sluice/coordinator/internal/fsm/cause"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// controlJob updates, pauses, resumes, cancels, retries or deletes a job. It modifies only the job's
// own keys and its live leases. Step commands do any work that grows with the number of records.
func (m *Machine) controlJob(c *leasepb.Control) error {
	j, err := m.getJobForUpdate(c.Job)
	if err != nil {
		return err
	}
	isJobCancellation := c.Verb == leasepb.Control_VERB_CANCEL && c.Blocks == nil
	switch {
	case c.Verb == leasepb.Control_VERB_DELETE:
		if unfinishedCount := CountUnfinished(j.Counts); unfinishedCount > 0 && j.IsOpen() && !c.Force {
			return cause.New(cause.JobUnfinished, j.Id, unfinishedCount)
		}
		m.deleteJob(j)
	case j.State == Uploading && isJobCancellation && m.version >= Version2:
		m.deleteJob(j) // an upload becomes a job atomically, so a partial one is discarded
	case c.Verb == leasepb.Control_VERB_UPDATE:
		if err := checkAdmissionSettings(j.QueueName, j.Queue.Settings, c.Settings); err != nil {
			return err
		}
		m.updateJobSettings(j, c.Settings)
	case j.State == JobCancelled && c.Verb == leasepb.Control_VERB_CANCEL:
	case j.State == Uploading || j.State == JobCancelled || j.State == Finished && c.Verb != leasepb.Control_VERB_RETRY:
		return j.newWrongStateError()
	case c.Verb == leasepb.Control_VERB_PAUSE:
		m.pauseJob(j, pb.WaitReason_WAIT_REASON_PAUSED)
	case c.Verb == leasepb.Control_VERB_RESUME:
		m.resumeJob(j)
	case isJobCancellation:
		m.cancelJob(j)
	default:
		return m.startBulkOperation(j, c)
	}
	return nil
}

// newWrongStateError returns the error for a command that requires an open job.
func (j *Job) newWrongStateError() error {
	codeByState := map[pb.JobState]cause.Code{Uploading: cause.JobUploading, Finished: cause.JobFinished, JobCancelled: cause.JobCancelled}
	return cause.New(codeByState[j.State], j.Id)
}

func (m *Machine) pauseJob(j *Job, reason pb.WaitReason) {
	j.State, j.PauseReason = Paused, reason
	m.events.HaltedJobs = append(m.events.HaltedJobs, j.Id)
}

func (m *Machine) resumeJob(j *Job) {
	j.State = Running
	j.PauseReason, j.HoldUntil, j.RecentOutcomes = 0, 0, nil
	m.updateJobState(j)
}

// cancelJob ends a job without rewriting its rows. Readers use getEffectiveStatus.
func (m *Machine) cancelJob(j *Job) {
	// An untracked row that is in no lease would otherwise have the implicit status Done.
	m.writeMessage(encodeDataPrefix(j.Id, revokedRowsKind), &leasepb.Part{Untracked: m.revokeRows(j, 1, endOfRows)})
	j.clearLeasedRows()
	for status := Waiting; status <= Delayed; status++ {
		j.moveCounts(status, Cancelled, *GetStatusCounter(j.Counts, status))
	}
	j.State, j.ChangedAt = JobCancelled, m.now.Wall
	j.PauseReason, j.BulkOperation, j.Canary = 0, nil, nil
	j.updateSharedCap()
	if j.Standing {
		j.Queue.StandingJob = 0
	}
}

// deleteJob hides a job immediately. stepPurge then deletes its data.
func (m *Machine) deleteJob(j *Job) {
	q := j.Queue
	if j.IsOpen() {
		m.cancelJob(j)
	}
	if j.State == Uploading {
		q.UploadCount--
	} else {
		addCounts(q.Counts, j.Counts, -1)
	}
	q.JobCount--
	m.kv.Delete(encodeQueueJobKey(q.Name, j.Id))
	for _, k := range []key{encodeIdempotencyKey(q.Name, j.IdempotencyKey), encodeContentKey(q.Name, j.ContentKey)} {
		if m.findJobByKey(k) == j {
			m.kv.Delete(k)
		}
	}
	j.Deleted = true
	if q.Provisional && q.JobCount == 0 {
		m.deleteEmptyQueue(q.Name)
	}
}

// stepPurge releases the next unique values of a deleted job. After the last one it deletes all of the job's data.
func (m *Machine) stepPurge(j *Job) {
	prefix, claimCount := encodeDataPrefix(j.Id, uniqueClaimKind), 0
	m.scanRange(prefix.withBytes(j.PurgeCursor), prefix.getUpperBound(), func(k key, _ []byte) bool {
		j.PurgeCursor = bytes.Clone(k[len(prefix):])
		valueKey := encodeUniqueValueKey(j.QueueName, j.PurgeCursor)
		if ownerID, _ := m.readOwner(valueKey); ownerID == j.Id {
			m.kv.Delete(valueKey)
		}
		claimCount++
		return claimCount < maxStepCost
	})
	if claimCount < maxStepCost {
		m.deletePrefix(key(jobDataPrefix).withID(j.Id))
		m.events.FreedBytes += j.Bytes
		j.isPurged = true
	}
}
