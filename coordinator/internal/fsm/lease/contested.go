package lease

import (
	"maps"
	"slices"

	"github.com/sluice/sluice/coordinator/internal/fsm/cause"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
)

// An upload may never commit, so its claims on unique values are provisional: the
// first record to commit gets the value. A row is contested if another upload held its
// value first, or if another job has since taken it. The upload's commit claims those
// values again, and at that point only a committed owner is a conflict.

func (m *Machine) hasProvisionalClaims(j *Job) bool {
	return j.State == Uploading && m.version >= Version2
}

func (m *Machine) addContestedRow(upload *Job, row int64) {
	m.markJobChanged(upload)
	m.kv.Set(upload.encodeContestedRowKey(row), nil)
	upload.ContestedRowCount++
	if upload.ContestedRowCount == 1 || row < upload.FirstContestedRow {
		upload.FirstContestedRow = row
	}
}

// getContestedKeyRange returns the bounds of the keys of an upload's contested rows.
func (j *Job) getContestedKeyRange() (low, high key) {
	return j.encodeContestedRowKey(j.FirstContestedRow), encodeDataPrefix(j.Id, contestedRowKind).getUpperBound()
}

// deferClaim marks a new row of an upload as contested if another upload holds its value, and reports whether it did.
func (m *Machine) deferClaim(j *Job, row int64, record []byte) bool {
	uniqueField := j.Queue.Settings.GetUnique()
	if uniqueField == "" || !m.hasProvisionalClaims(j) || j.Queue.UploadCount == 1 {
		return false
	}
	owner, _ := m.findOwner(j.Queue, GetUniqueValue(record, uniqueField))
	if owner == nil || owner == j || !m.hasProvisionalClaims(owner) {
		return false
	}
	m.addContestedRow(j, row)
	return true
}

// claimContestedRows claims the values of an upload's next contested rows, up to maxStepCost.
func (m *Machine) claimContestedRows(j *Job) {
	reader, cost := m.NewRecordReader(j), 0
	low, high := j.getContestedKeyRange()
	m.scanRange(low, high, func(k key, _ []byte) bool {
		record := reader.readRecord(k.decodeLastNumber(), nil)
		m.kv.Delete(k)
		j.ContestedRowCount--
		j.FirstContestedRow = record.Row + 1
		if err := m.claimUniqueValue(j, record.Row, record.JSON()); err != nil && m.handleUniqueConflict(j, record, err) {
			m.updateIndexes(j, record.Row, record.JSON(), nil)
		}
		cost += record.GetCost()
		return cost < maxStepCost && j.UniqueConflict == ""
	})
}

// handleUniqueConflict handles a row whose unique value has another owner. With skip_bad_rows
// it fails the row and returns true. Otherwise it stores the error for the upload's commit.
func (m *Machine) handleUniqueConflict(j *Job, record Record, conflict error) (isRowFailed bool) {
	switch {
	case j.SkipBadRows:
		m.failBadRow(j, &leasepb.BadRow{Row: record.Row, Error: m.encodeError(conflict), Cause: m.encodeError(cause.New(cause.UniqueConflict))})
	case j.UniqueConflict == "":
		j.UniqueConflict = m.encodeError(cause.New(cause.UniqueConflictAt, record.getLocation(), conflict))
		j.isSpecDirty = true
	}
	return j.SkipBadRows
}

// handleReplacedUploads finds the uploads that began before the newly committed job j and
// whose rows it repeats. They are probably its interrupted attempts. One without skip_bad_rows
// can no longer commit, and is deleted. Any other may only be slow, and gets a shorter idle timeout.
func (m *Machine) handleReplacedUploads(j *Job) {
	if m.version < Version2 || j.Queue.UploadCount == 0 || j.Queue.Settings.GetUnique() == "" {
		return
	}
	for _, id := range slices.Sorted(maps.Keys(m.jobs)) {
		upload := m.jobs[id]
		isEarlierUpload := id < j.Id && upload.Queue == j.Queue && upload.State == Uploading && !upload.Deleted
		if !isEarlierUpload || !m.isReplacedBy(upload, j) {
			continue
		}
		m.markJobChanged(upload)
		if upload.SkipBadRows {
			upload.IsReplaced = true
		} else {
			m.deleteJob(upload)
		}
	}
}

// isReplacedBy reports whether all valid rows of upload are contested, and j owns the first one's value.
// The second condition excludes an upload that only overlaps another uncommitted upload.
func (m *Machine) isReplacedBy(upload, j *Job) bool {
	if upload.ContestedRowCount == 0 || upload.ContestedRowCount != upload.Counts.Waiting {
		return false
	}
	firstRow := key(m.kv.Seek(upload.getContestedKeyRange())).decodeLastNumber()
	value := GetUniqueValue(m.readRecord(upload, firstRow, nil).JSON(), j.Queue.Settings.GetUnique())
	owner, _ := m.findOwner(j.Queue, value)
	return owner == j
}
