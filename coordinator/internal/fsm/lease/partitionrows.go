package lease

import (
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/internal/data/formula"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// This file keeps the backlogs of a partitioned job consistent with the statuses of its rows.
// An invalid row has the empty key, and belongs to no backlog.

// storePartitionKeys stores a chunk with the keys of a job's last rows, and adds those rows to their backlogs.
func (m *Machine) storePartitionKeys(j *Job, data []byte) {
	m.kv.Set(encodeChunkKey(j.Id, keyChunkKind, j.Counts.Total), data)
	keys := decodeChunk(data)
	for i := range keys.Len() {
		if len(keys.At(i)) > 0 {
			b := m.getBacklogForUpdate(j, formula.BorrowString(keys.At(i)))
			m.pushUntrackedRow(b, j.Counts.Total-int64(keys.Len()-1-i))
			b.UnfinishedCount++
			m.reportPartitionChange(j, b)
		}
	}
}

// readPartitionKey returns the key that was stored with a row's chunk, or "" if retention deleted that.
func (s *State) readPartitionKey(j *Job, row int64) string {
	c := s.findChunk(j.Id, keyChunkKind, row)
	if c == nil {
		return ""
	}
	partitionKey, _ := c.At(row)
	return string(partitionKey)
}

// loadPartitionKey copies the key into a tracked row, which may outlive its chunk, and reports whether it has one.
func (m *Machine) loadPartitionKey(r trackedRow) bool {
	if !r.job.IsPartitioned || r.Status == Done {
		return false
	}
	if b := r.job.leasedBacklogs[r.rowNumber]; b != nil {
		r.PartitionKey = b.partitionKey
	} else if r.PartitionKey == "" {
		r.PartitionKey = m.readPartitionKey(r.job, r.rowNumber)
	}
	return r.PartitionKey != ""
}

// consumeUntrackedRow removes a row that becomes tracked from the untracked rows of its job and its backlog.
func (m *Machine) consumeUntrackedRow(r trackedRow) {
	m.markConsumed(r.job, []int64{r.rowNumber})
	if m.loadPartitionKey(r) {
		m.removeUntrackedRow(m.getBacklogForUpdate(r.job, r.PartitionKey), r.rowNumber)
	}
}

// queueInBacklog adds a tracked row to its backlog if its status requires that.
func (m *Machine) queueInBacklog(r trackedRow) {
	if m.loadPartitionKey(r) && r.BacklogPosition == nil {
		if r.BacklogPosition = getBacklogPosition(r); r.BacklogPosition != nil {
			m.queueTrackedRow(m.getBacklogForUpdate(r.job, r.PartitionKey), r.BacklogPosition)
		}
	}
}

// moveTrackedInBacklog accounts for a tracked row that is about to get a new status.
func (m *Machine) moveTrackedInBacklog(r trackedRow, status pb.RecordStatus) {
	if !m.loadPartitionKey(r) {
		return
	}
	b := m.getBacklogForUpdate(r.job, r.PartitionKey)
	if r.BacklogPosition != nil {
		m.unqueueTrackedRow(b, r.BacklogPosition)
		r.BacklogPosition = nil
	}
	switch j := r.job; {
	case b.BlockingRow == r.rowNumber:
		m.clearBlocker(j, b)
	case r.Status == Leased && status == Failed && j.IsOrdered && !j.Queue.Settings.GetContinueAfterFailure():
		m.setBlocker(j, b, r.rowNumber)
	}
	m.moveInBacklog(r.job, b, r.rowNumber, r.Status, status)
	if status == Done {
		r.PartitionKey = ""
	}
}

// finishUntrackedInBacklogs accounts for leased rows that are done without becoming tracked.
func (m *Machine) finishUntrackedInBacklogs(j *Job, rows RowSet) {
	for row := range rows.All() {
		b := j.leasedBacklogs[row]
		m.markBacklogDirty(b)
		m.moveInBacklog(j, b, row, Leased, Done)
		if j.Standing && row > j.LeasedThroughRow {
			j.LastOutOfOrderRow = max(j.LastOutOfOrderRow, row)
		}
	}
}

// moveInBacklog updates the counts for one row's change of status, and deletes a backlog that is no longer needed.
func (m *Machine) moveInBacklog(j *Job, b *backlog, row int64, from, to pb.RecordStatus) {
	b.addToCounts(from, -1)
	b.addToCounts(to, 1)
	if from == Leased {
		j.removeLeasedRow(row, b)
	}
	if to == Leased {
		j.addLeasedRow(row, b)
	} else {
		m.reportPartitionChange(j, b)
	}
	if b.UnfinishedCount == 0 && b.BlockingRow == 0 {
		m.deleteBacklog(j, b)
	}
}

func (b *backlog) addToCounts(status pb.RecordStatus, n int64) {
	if status < Done {
		b.UnfinishedCount += n
	}
	if status == Delayed {
		b.DelayedCount += n
	}
}

func (m *Machine) reportPartitionChange(j *Job, b *backlog) {
	if j.State != Uploading {
		m.events.ChangedPartitions = append(m.events.ChangedPartitions, b.partition.PartitionID)
	}
}

func (j *Job) addLeasedRow(row int64, b *backlog) {
	if j.leasedBacklogs == nil {
		j.leasedBacklogs = map[int64]*backlog{}
	}
	j.leasedBacklogs[row] = b
	b.partition.LeasedCount++
}

func (j *Job) removeLeasedRow(row int64, b *backlog) {
	delete(j.leasedBacklogs, row)
	b.partition.LeasedCount--
}

// loadLeasedRows rebuilds the leased counts of the partitions from a stored lease.
func (m *Machine) loadLeasedRows(l *leasepb.Lease) {
	for _, part := range l.Parts {
		j := m.jobs[part.Job]
		if !j.IsPartitioned {
			continue
		}
		for _, row := range listRows(part) {
			r, _ := m.readTrackedRow(j, row)
			m.loadPartitionKey(r)
			j.addLeasedRow(row, m.getBacklogForUpdate(j, r.PartitionKey))
		}
	}
}

// clearLeasedRows accounts for the end of all of a job's leases.
func (j *Job) clearLeasedRows() {
	for row, b := range j.leasedBacklogs {
		j.removeLeasedRow(row, b)
	}
}

// HasAbandonedBacklogs reports whether a cancelled or deleted job is still listed in partitions.
func (j *Job) HasAbandonedBacklogs() bool {
	return j.BacklogCount > 0 && (j.Deleted || j.State == JobCancelled)
}

// deleteAbandonedBacklogs removes a job from one step's worth of its partitions.
func (m *Machine) deleteAbandonedBacklogs(j *Job) {
	visitedCount := 0
	for partitionKey := range m.ScanBacklogKeys(j, j.DeletedThroughKey) {
		b := m.getBacklogForUpdate(j, partitionKey)
		if b.BlockingRow != 0 {
			m.clearBlocker(j, b)
		}
		m.reportPartitionChange(j, b)
		m.deleteBacklog(j, b)
		j.DeletedThroughKey = partitionKey
		if visitedCount++; visitedCount == maxStepCost {
			return
		}
	}
}
