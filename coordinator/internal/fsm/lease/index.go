package lease

import (
	"bytes"
	"iter"
	"slices"

	"github.com/sluice/sluice/internal/data/formula"
)

// An index lists a job's records by the value of a field, regardless of their status.
// Leasing and releasing therefore do not write to it, and leave no tombstones in it.

// GetCompleteIndexes returns the fields whose indexes cover all of the job's records.
func (j *Job) GetCompleteIndexes() []string { return j.Queue.Settings.Indexes[:j.CompleteIndexCount] }

// NeedsIndexing reports whether Step commands have an index to build for the job.
func (j *Job) NeedsIndexing() bool {
	return j.IsOpen() && int(j.CompleteIndexCount) < len(j.Queue.Settings.Indexes)
}

// ScanIndex yields the position and row of each entry in [low, high) of an index. indexNumber refers
// to GetCompleteIndexes. A position is an index key of package formula, followed by the row.
func (s *State) ScanIndex(j *Job, indexNumber int, low, high []byte) iter.Seq2[[]byte, int64] {
	prefix := j.encodeIndexPrefix(indexNumber)
	return func(yield func([]byte, int64) bool) {
		s.scanRange(prefix.withBytes(low), prefix.withBytes(high), func(k key, _ []byte) bool {
			return yield(k[len(prefix):], k.decodeLastNumber())
		})
	}
}

func (j *Job) hasIndexedField(fields []byte) bool {
	return slices.ContainsFunc(j.Queue.Settings.Indexes, func(name string) bool { return getField(fields, name).Exists() })
}

// updateIndexes replaces the index entries of row. oldRecord is nil for a new record, and newRecord for a deleted one.
func (m *Machine) updateIndexes(j *Job, row int64, oldRecord, newRecord []byte) {
	for i, field := range j.Queue.Settings.Indexes {
		var oldKey, newKey key
		if oldRecord != nil {
			oldKey = key(formula.AppendFieldKey(j.encodeIndexPrefix(i), oldRecord, field)).withNumber(row)
		}
		if newRecord != nil {
			newKey = key(formula.AppendFieldKey(j.encodeIndexPrefix(i), newRecord, field)).withNumber(row)
		}
		if oldKey != nil && !bytes.Equal(oldKey, newKey) {
			m.kv.Delete(oldKey)
		}
		if newKey != nil {
			m.kv.Set(newKey, nil)
		}
	}
}

// indexNewRecords claims the unique values of the records from firstRow on, and adds their index entries.
func (m *Machine) indexNewRecords(j *Job, firstRow int64) {
	if len(j.Queue.Settings.Indexes) == 0 {
		return
	}
	for record := range m.ScanRecords(j, firstRow, j.Counts.Total) {
		if record.IsInvalid() {
			continue
		}
		recordJSON := record.JSON()
		if !m.deferClaim(j, record.Row, recordJSON) {
			if err := m.claimUniqueValue(j, record.Row, recordJSON); err != nil && m.handleUniqueConflict(j, record, err) {
				continue
			}
		}
		m.updateIndexes(j, record.Row, nil, recordJSON)
	}
}

// unindexRecord removes the index entries of a deleted record, and frees its unique value.
func (m *Machine) unindexRecord(j *Job, row int64, record []byte) {
	m.updateIndexes(j, row, record, nil)
	m.releaseUniqueValue(j, row, record)
}

// stepIndexBuild continues to build the indexes that were created after the job's records were stored.
func (m *Machine) stepIndexBuild(j *Job) {
	if indexCount := int32(len(j.Queue.Settings.Indexes)); j.TargetIndexCount != indexCount {
		j.TargetIndexCount, j.IndexedThroughRow = indexCount, 0
	}
	j.IndexedThroughRow = m.processValidRecords(j, j.IndexedThroughRow+1, func(row int64, record []byte) {
		m.updateIndexes(j, row, nil, record)
	})
	if j.IndexedThroughRow == j.Counts.Total {
		j.CompleteIndexCount = j.TargetIndexCount
	}
}
