package lease

import (
	"crypto/sha256"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/coordinator/internal/fsm/cause"
)

// Each unique value of a queue maps to its owner, the record that claimed it. A value is
// free if its owner's job is deleted or cancelled, so neither operation has to visit the
// records. It is also free if its owner is done in a job with track none.

// reservations are the unique values and new queues of the records that the current command has already accepted.
type reservations struct {
	values map[queueValue]bool
	queues map[string]bool
}

type queueValue struct{ queue, value string }

func (r *reservations) addValue(queue, value string) {
	if r.values == nil {
		r.values = map[queueValue]bool{}
	}
	r.values[queueValue{queue, value}] = true
}

// removeValue releases the unique value of record. q may be nil.
func (r *reservations) removeValue(q *Queue, record []byte) {
	if q != nil {
		delete(r.values, queueValue{q.Name, GetUniqueValue(record, q.Settings.GetUnique())})
	}
}

func (r *reservations) addQueue(name string) {
	if r.queues == nil {
		r.queues = map[string]bool{}
	}
	r.queues[name] = true
}

// GetUniqueValue returns the text of uniqueField in record, or "" if it is missing or null.
// A number equals the string of its digits, as a CSV cell would hold them.
func GetUniqueValue(record []byte, uniqueField string) string {
	switch value := getField(record, uniqueField); value.Type {
	case gjson.Null:
		return ""
	case gjson.String:
		return value.Str
	default:
		return value.Raw
	}
}

func computeDigest(value string) []byte {
	sum := sha256.Sum256([]byte(value))
	return sum[:16]
}

// readOwner returns the record that a key under uniqueValuePrefix maps to, or zeros if the key does not exist.
func (s *State) readOwner(valueKey key) (jobID uint64, row int64) {
	owner := s.kv.Get(valueKey)
	if owner == nil {
		return 0, 0
	}
	signedJobID, row := key(owner).decodeLastPair()
	return uint64(signedJobID), row
}

// findOwner returns the job and row of the record that owns value, or a nil job if value is free.
func (s *State) findOwner(q *Queue, value string) (*Job, int64) {
	jobID, row := s.readOwner(encodeUniqueValueKey(q.Name, computeDigest(value)))
	if jobID == 0 {
		return nil, 0
	}
	j, err := s.GetJob(jobID)
	if err != nil || j.State == JobCancelled {
		return nil, 0
	}
	if j.isTrackNone() {
		for r := range s.ScanRowRanges(j, row, row) {
			if r.Deleted {
				return nil, 0
			}
		}
	}
	return j, row
}

// reserveUniqueValue adds the unique value of record to reserved, or returns an error if it is not free. q may be nil.
func (m *Machine) reserveUniqueValue(q *Queue, record []byte, reserved *reservations) error {
	if q == nil || q.Settings.GetUnique() == "" {
		return nil
	}
	uniqueField := q.Settings.GetUnique()
	value := GetUniqueValue(record, uniqueField)
	if reserved.values[queueValue{q.Name, value}] {
		return cause.New(cause.UniqueValueRepeated, uniqueField, value, q.Name)
	}
	if owner, ownerRow := m.findOwner(q, value); owner != nil && !m.hasProvisionalClaims(owner) {
		return newUniqueConflictError(value, owner, ownerRow)
	}
	reserved.addValue(q.Name, value)
	return nil
}

func newUniqueConflictError(value string, owner *Job, ownerRow int64) error {
	uniqueField := owner.Queue.Settings.GetUnique()
	if owner.State == Uploading {
		return cause.New(cause.UniqueValueInUpload, uniqueField, value, ownerRow, owner.Id, owner.QueueName)
	}
	return cause.New(cause.UniqueValueTaken, uniqueField, value, owner.Id, ownerRow)
}

// claimUniqueValue makes a record the owner of its unique value, unless a
// committed record or an earlier row of the same upload owns it.
func (m *Machine) claimUniqueValue(j *Job, row int64, record []byte) error {
	uniqueField := j.Queue.Settings.GetUnique()
	if uniqueField == "" {
		return nil
	}
	value := GetUniqueValue(record, uniqueField)
	switch owner, ownerRow := m.findOwner(j.Queue, value); {
	case owner == nil:
	case owner == j && j.State == Uploading:
		return cause.New(cause.UniqueValueRepeatsRow, uniqueField, value, m.readRecord(j, ownerRow, nil).getLocation(), j.QueueName)
	case m.hasProvisionalClaims(owner):
		m.addContestedRow(owner, ownerRow)
	default:
		return newUniqueConflictError(value, owner, ownerRow)
	}
	digest := computeDigest(value)
	m.kv.Set(encodeUniqueValueKey(j.QueueName, digest), key(nil).withID(j.Id).withNumber(row))
	m.kv.Set(j.encodeUniqueClaimKey(digest), nil)
	return nil
}

// releaseUniqueValue frees the unique value of a record, if that record owns it.
func (m *Machine) releaseUniqueValue(j *Job, row int64, record []byte) {
	uniqueField := j.Queue.Settings.GetUnique()
	if uniqueField == "" {
		return
	}
	digest := computeDigest(GetUniqueValue(record, uniqueField))
	valueKey := encodeUniqueValueKey(j.QueueName, digest)
	if ownerID, ownerRow := m.readOwner(valueKey); ownerID == j.Id {
		if ownerRow != row {
			return // another record of j owns the value, so j's claim remains
		}
		m.kv.Delete(valueKey)
	}
	m.kv.Delete(j.encodeUniqueClaimKey(digest))
}
