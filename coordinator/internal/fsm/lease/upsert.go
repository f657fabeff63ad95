package lease

import (
	"bytes"

	"github.com/sluice/sluice/coordinator/internal/fsm/cause"
	"github.com/sluice/sluice/internal/protocol/chunk"
)

// IsMerging reports whether the job is an upsert with rows that are not yet merged into the queue.
func (j *Job) IsMerging() bool { return j.Upsert && j.IsOpen() && j.MergedThroughRow < j.Counts.Total }

// stepUpsert merges an upsert's next rows into the queue. A row with a new unique value
// remains as a record. Any other is merged into the value's owner, and then deleted from j.
func (m *Machine) stepUpsert(j *Job) {
	j.MergedThroughRow = m.processValidRecords(j, j.MergedThroughRow+1, func(row int64, record []byte) {
		if m.claimUniqueValue(j, row, record) == nil {
			return
		}
		owner, ownerRow := m.findOwner(j.Queue, GetUniqueValue(record, j.Queue.Settings.GetUnique()))
		if owner.State == Uploading {
			// Only in version 1. In later versions claimUniqueValue takes the value from an upload.
			m.revokeUploadClaim(owner, ownerRow, record)
			_ = m.claimUniqueValue(j, row, record)
		} else {
			m.mergeBaseFields(owner, ownerRow, record)
			m.deleteRow(m.trackRow(j, row))
		}
	})
}

// revokeUploadClaim frees a unique value that upload owns, and makes its commit fail.
func (m *Machine) revokeUploadClaim(upload *Job, row int64, record []byte) {
	m.markJobChanged(upload)
	m.releaseUniqueValue(upload, row, record)
	upload.UniqueConflict = m.encodeError(cause.New(cause.UniqueValueLostToUpsert))
	upload.isSpecDirty = true
}

// mergeBaseFields merges fields into the base of a record. Its saved fields still override them.
func (m *Machine) mergeBaseFields(j *Job, row int64, fields []byte) {
	stored, _ := m.readTrackedRow(j, row)
	oldRecord := m.readRecord(j, row, stored.Row)
	base := MergeFields(oldRecord.base, fields)
	if len(base) > chunk.MaxItemBytes {
		base = fields
	}
	if bytes.Equal(oldRecord.base, base) {
		return
	}
	m.markJobChanged(j)
	r := m.trackRow(j, row)
	r.Base, r.Line = base, oldRecord.Line
	m.updateIndexes(j, row, oldRecord.JSON(), MergeFields(base, r.Saved))
	m.writeModifiedRow(r)
}
