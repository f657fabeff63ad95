package lease

import (
	"time"

	"github.com/sluice/sluice/coordinator/internal/fsm/cause"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// An upload that receives no rows for uploadIdleTimeout is deleted.
	uploadIdleTimeout = 10 * time.Minute
	// replacedUploadIdleTimeout applies instead once a later job has committed the upload's rows.
	replacedUploadIdleTimeout = 2 * time.Minute
)

// NewUploadNotFoundError returns the error for an upload that no longer exists.
func NewUploadNotFoundError(jobID uint64) error {
	return cause.New(cause.UploadNotFound, jobID)
}

func (m *Machine) beginUpload(c *pb.BeginUploadRequest, reply *leasepb.Reply) error {
	if err := m.checkQueueLimit(c.Queue); err != nil {
		return err
	}
	isNewQueue := m.queues[c.Queue] == nil
	if c.Upsert && (isNewQueue || m.queues[c.Queue].Settings.GetUnique() == "") {
		return cause.New(cause.NoUniqueField, c.Queue)
	}
	if err := checkPartitionedUpload(m.queues[c.Queue], c); err != nil {
		return err
	}
	q := m.getOrCreateQueue(c.Queue)
	q.UploadCount++
	q.Provisional = q.Provisional || isNewQueue
	j := m.createJob(q, &leasepb.JobSpec{
		Settings: resolveJobSettings(q, c.Settings), Upsert: c.Upsert, SkipBadRows: c.SkipBadRows, ChunkBytes: int32(q.getTargetChunkBytes()),
	}, Uploading)
	reply.Job, reply.Created = j.Id, isNewQueue
	return nil
}

// appendChunk stores an upload's next chunk. It ignores a chunk that is already stored.
func (m *Machine) appendChunk(c *leasepb.Append, reply *leasepb.Reply) error {
	j, err := m.getJobForUpdate(c.Job)
	switch {
	case err != nil:
		return NewUploadNotFoundError(c.Job)
	case j.State != Uploading:
		return cause.New(cause.UploadCommitted, c.Job)
	case c.FirstRow > j.Counts.Total+1:
		return cause.New(cause.UploadRowGap, c.Job, j.Counts.Total+1, c.FirstRow)
	case c.FirstRow == j.Counts.Total+1:
		m.storeRecordChunk(j, c.Chunk)
		if j.IsPartitioned {
			m.storePartitionKeys(j, c.PartitionKeys)
		}
		for _, badRow := range c.BadRows {
			m.failBadRow(j, badRow)
		}
		if !j.Upsert {
			m.indexNewRecords(j, c.FirstRow)
		}
	}
	j.ChangedAt, j.IsReplaced = m.now.Wall, false
	reply.Row = j.Counts.Total
	return nil
}

func (m *Machine) failBadRow(j *Job, badRow *leasepb.BadRow) {
	r := m.trackRow(j, badRow.Row)
	r.Invalid, r.Error = true, badRow.Error
	m.failRow(r, badRow.Cause)
	m.writeRow(r)
}

// commitUpload turns an upload into a job, unless it duplicates an earlier job.
// If it sets reply.Incomplete, the leader must propose the command again.
func (m *Machine) commitUpload(c *leasepb.Commit, reply *leasepb.Reply) error {
	j, err := m.getJobForUpdate(c.Job)
	if err != nil {
		return NewUploadNotFoundError(c.Job)
	}
	reply.Job = j.Id
	if j.State != Uploading {
		return nil
	}
	request := c.Request
	switch original := m.findOriginalJob(j, request); {
	case original != nil:
		m.deleteJob(j)
		reply.Job, reply.Repeated = original.Id, true
		return nil
	case request.Rows != j.Counts.Total:
		return cause.New(cause.UploadRowCount, j.Id, j.Counts.Total, request.Rows)
	case j.UniqueConflict != "":
		return &apierror.Error{Reason: apierror.AlreadyExists, Message: j.UniqueConflict}
	case j.ContestedRowCount > 0:
		m.claimContestedRows(j)
		if reply.Incomplete = j.ContestedRowCount > 0 || j.UniqueConflict != ""; reply.Incomplete {
			return nil
		}
	}

	j.IdempotencyKey, j.ContentKey = request.IdempotencyKey, request.ContentKey
	if j.IdempotencyKey != "" {
		m.kv.Set(encodeIdempotencyKey(j.QueueName, j.IdempotencyKey), key(nil).withID(j.Id))
	}
	if j.ContentKey != "" {
		m.kv.Set(encodeContentKey(j.QueueName, j.ContentKey), key(nil).withID(j.Id))
	}
	j.Columns, j.Sources, j.isSpecDirty = request.Columns, request.Sources, true
	j.State = Running
	j.Queue.UploadCount--
	j.Queue.Provisional = false
	addCounts(j.Queue.Counts, j.Counts, 1)
	if j.IsOrdered {
		m.assignCommitOrder(j)
	}
	j.startCanary()
	m.updateJobState(j)
	m.handleReplacedUploads(j)
	return nil
}

// findOriginalJob returns the job that upload duplicates, or nil: one with the same idempotency key, or an open
// one with the same content key. An upsert ignores the content key, because it creates no duplicate
// records and they may have changed since the same content was last merged.
func (s *State) findOriginalJob(upload *Job, request *pb.CommitUploadRequest) *Job {
	if j := s.findJobByKey(encodeIdempotencyKey(upload.QueueName, request.IdempotencyKey)); j != nil {
		return j
	}
	if j := s.findJobByKey(encodeContentKey(upload.QueueName, request.ContentKey)); j != nil && j.IsOpen() && !upload.Upsert {
		return j
	}
	return nil
}

// findJobByKey returns the job whose id is the value of k, or nil.
func (s *State) findJobByKey(k key) *Job {
	value := s.kv.Get(k)
	if value == nil {
		return nil
	}
	j, _ := s.GetJob(key(value).decodeLastID())
	return j
}
