package lease

import (
	"github.com/sluice/sluice/coordinator/internal/fsm/cause"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/internal/protocol/chunk"
)

// editRecord updates, retries or deletes one record that is not leased.
func (m *Machine) editRecord(c *leasepb.Edit) error {
	j, err := m.getJobForUpdate(c.Job)
	if err != nil {
		return err
	}
	record, err := m.GetRecord(j, c.Row)
	switch {
	case err != nil:
		return err
	case j.State == Uploading || j.State == JobCancelled:
		return j.newWrongStateError()
	case j.IsPreparing():
		return cause.New(cause.JobPreparing, j.Id)
	case record.Status == Leased:
		return cause.New(cause.RecordLeased, j.Id, c.Row)
	}
	switch c.Verb {
	case leasepb.Edit_VERB_UPDATE:
		if record.IsInvalid() {
			err = m.replaceInvalidRecord(j, record, c.Fields, c.Key.GetKey())
		} else {
			err = m.updateRecord(j, c.Row, c.Fields)
		}
	case leasepb.Edit_VERB_RETRY:
		if record.IsInvalid() {
			return cause.New(cause.RecordUnreadable, j.Id, c.Row)
		}
		if record.Status != Failed && record.Status != Delayed && record.Status != Cancelled {
			return cause.New(cause.RecordNotRetryable, j.Id, c.Row)
		}
		m.resetForRetry(m.trackRow(j, c.Row))
	case leasepb.Edit_VERB_DELETE:
		m.deleteRow(m.trackRow(j, c.Row))
		if m.version >= Version2 {
			m.eraseRecordData(j, c.Row)
		}
	}
	m.updateJobState(j)
	return err
}

// replaceInvalidRecord replaces all fields of a record that has no unique value or index entry yet.
func (m *Machine) replaceInvalidRecord(j *Job, record Record, fields []byte, partitionKey string) error {
	if err := m.claimUniqueValue(j, record.Row, fields); err != nil {
		return err
	}
	r := m.trackRow(j, record.Row)
	r.Invalid, r.Base, r.Line = false, fields, record.Line
	r.PartitionKey = partitionKey
	m.updateIndexes(j, r.rowNumber, nil, fields)
	m.writeRow(r)
	return nil
}

func (m *Machine) updateRecord(j *Job, row int64, fields []byte) error {
	if err := m.checkSavedFields(j, row, fields); err != nil {
		return err
	}
	r := m.trackRow(j, row)
	m.saveFields(r, fields)
	m.writeModifiedRow(r)
	return nil
}

// writeModifiedRow stores a row whose fields have changed. A ready row gets a new sequence
// number, so that filters evaluate it again and a match on its old fields is invalid.
func (m *Machine) writeModifiedRow(r trackedRow) {
	if r.Status == Ready {
		m.enqueueRow(r, r.ReadyQueue)
	}
	m.writeRow(r)
}

// checkSavedFields returns an error if saving fields in a record would exceed the size limit or change its unique value or partition key.
func (m *Machine) checkSavedFields(j *Job, row int64, fields []byte) error {
	if len(fields) == 0 {
		return nil
	}
	r, _ := m.readTrackedRow(j, row)
	if len(r.Saved)+len(fields) > chunk.MaxItemBytes && len(MergeFields(r.Saved, fields)) > chunk.MaxItemBytes {
		return cause.New(cause.SavedFieldsTooLarge, j.Id, row)
	}
	if uniqueField := j.Queue.Settings.GetUnique(); uniqueField != "" && getField(fields, uniqueField).Exists() {
		if GetUniqueValue(fields, uniqueField) != GetUniqueValue(m.readRecord(j, row, r.Row).JSON(), uniqueField) {
			return cause.New(cause.UniqueFieldChanged, uniqueField, j.QueueName)
		}
	}
	return m.checkKeyFieldsUnchanged(r, fields)
}

// saveFields merges fields into the saved fields of r, and updates its index entries.
func (m *Machine) saveFields(r trackedRow, fields []byte) {
	if len(fields) == 0 {
		return
	}
	if r.job.hasIndexedField(fields) {
		oldRecord := m.readRecord(r.job, r.rowNumber, r.Row).JSON()
		m.updateIndexes(r.job, r.rowNumber, oldRecord, MergeFields(oldRecord, fields))
	}
	r.Saved = MergeFields(r.Saved, fields)
}
