package lease

import (
	"iter"

	"github.com/sluice/sluice/coordinator/internal/fsm/cause"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// bytesPerCostUnit is the record size that adds 1 to its cost.
const bytesPerCostUnit = 2 << 10

// A Record is a snapshot of one record. It may be retained.
type Record struct {
	Row, Line int64
	Status    pb.RecordStatus
	Result    []byte
	// Tracked is nil for an untracked record.
	Tracked *leasepb.Row

	base []byte
}

// JSON returns the record merged with its saved fields.
func (r Record) JSON() []byte { return MergeFields(r.base, r.Tracked.GetSaved()) }

// Size returns the total bytes of the record, its saved fields, its result and its error.
func (r Record) Size() int {
	return len(r.base) + len(r.Tracked.GetSaved()) + len(r.Result) + len(r.Tracked.GetError())
}

// IsInvalid reports whether the row could not be parsed, or violated the schema or the unique field.
func (r Record) IsInvalid() bool { return r.Tracked.GetInvalid() }

// GetCost returns the cost of processing the record, relative to that of a small record.
func (r Record) GetCost() int { return 1 + r.Size()/bytesPerCostUnit }

// getLocation returns the record's position in its source, as a parameter of an error.
func (r Record) getLocation() error {
	if r.Line > 0 {
		return cause.New(cause.AtLine, r.Line)
	}
	return cause.New(cause.AtRow, r.Row)
}

// A RecordReader reads the records of one job, and caches the current chunks between calls.
type RecordReader struct {
	state                    *State
	job                      *Job
	recordChunk, resultChunk *Chunk
	isPastLastResult         bool
}

// NewRecordReader returns a reader for the records of j.
func (s *State) NewRecordReader(j *Job) *RecordReader { return &RecordReader{state: s, job: j} }

// Read yields the records of rows, unless they are deleted. Successive calls must pass ranges in ascending order.
func (r *RecordReader) Read(rows RowRange) iter.Seq[Record] {
	return func(yield func(Record) bool) {
		for row := rows.First; row <= rows.Last && !rows.Deleted; row++ {
			record := r.readRecord(row, rows.Tracked)
			record.Status = rows.Status
			if rows.Tracked == nil && rows.Status == Done {
				record.Result = r.readResult(row)
			}
			if !yield(record) {
				return
			}
		}
	}
}

// GetReadyRecord returns the record of row if it is ready. It is faster than State.GetRecord.
func (r *RecordReader) GetReadyRecord(row int64) (record Record, isReady bool) {
	j := r.job
	stored, isTracked := r.state.readTrackedRow(j, row)
	switch {
	case isTracked && stored.Status == Ready:
		return r.readRecord(row, stored.Row), true
	case !isTracked && row > j.LeasedThroughRow && row <= j.AdmittedThroughRow:
		return r.readRecord(row, nil), true
	}
	return Record{}, false
}

// readRecord reads the fields of an existing record. tracked is its Row, or nil.
func (r *RecordReader) readRecord(row int64, tracked *leasepb.Row) Record {
	record := Record{
		Row: row, Tracked: tracked, Status: tracked.GetStatus(),
		Result: tracked.GetResult(), base: tracked.GetBase(), Line: tracked.GetLine(),
	}
	if len(record.base) == 0 {
		if r.recordChunk == nil || row < r.recordChunk.First || row > r.recordChunk.Last {
			r.recordChunk = r.state.GetChunk(r.job.Id, row)
		}
		record.base, record.Line = r.recordChunk.At(row)
	}
	return record
}

func (r *RecordReader) readResult(row int64) (result []byte) {
	if !r.isPastLastResult && (r.resultChunk == nil || row > r.resultChunk.Last) {
		r.resultChunk = r.state.seekChunk(r.job.Id, resultChunkKind, row)
		r.isPastLastResult = r.resultChunk == nil
	}
	if r.resultChunk != nil && row >= r.resultChunk.First {
		result, _ = r.resultChunk.At(row)
	}
	return result
}

// ScanRecords yields the records from firstRow to lastRow that are not deleted.
func (s *State) ScanRecords(j *Job, firstRow, lastRow int64) iter.Seq[Record] {
	return func(yield func(Record) bool) {
		reader := s.NewRecordReader(j)
		for rows := range s.ScanRowRanges(j, firstRow, lastRow) {
			for record := range reader.Read(rows) {
				if !yield(record) {
					return
				}
			}
		}
	}
}

// GetRecord returns the record of row, or an error if it is deleted or does not exist.
func (s *State) GetRecord(j *Job, row int64) (Record, error) {
	for record := range s.ScanRecords(j, row, row) {
		return record, nil
	}
	if row <= j.Counts.Total {
		return Record{}, cause.New(cause.RecordDeleted, j.Id, row)
	}
	return Record{}, cause.New(cause.RecordNotFound, j.Id, row, j.Counts.Total)
}

// readRecord is RecordReader.readRecord for a single record.
func (s *State) readRecord(j *Job, row int64, tracked *leasepb.Row) Record {
	return s.NewRecordReader(j).readRecord(row, tracked)
}
