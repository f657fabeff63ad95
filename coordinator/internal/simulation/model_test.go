package simulation

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/fsmpb"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/internal/protocol/chunk"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// The model applies the log independently of the state machine's code. It does not predict which records are admitted or
// leased; it validates each choice and computes the resulting state.
type model struct {
	t             *testing.T
	clock, wall   int64
	lastFence     uint64
	version       uint32
	partitioning  partitioning
	queues        map[string]*modelQueue
	jobs          map[uint64]*modelJob
	leases        map[uint64]*modelLease
	storedReplies map[[2]uint64]*fsmpb.Reply
	// The jobs that the present entry changed.
	changedJobs []uint64
	// expiredFences are the leases that have expired.
	expiredFences []uint64
	// The state after the current entry, read only for the progress of a bulk step.
	stateAfter fsm.View
}

type modelQueue struct {
	name                string
	settings            *pb.QueueSettings
	standing            *modelJob
	recordByUniqueValue map[int]*record // by unique value
	keys                map[string]*modelKey
	startTimes          []int64
}

type modelJob struct {
	id       uint64
	queue    *modelQueue
	settings *pb.JobSettings
	records  []*record

	uploading, standing, upsert, merging    bool
	skipBadRows, hasConflict, isReplaced    bool
	paused, cancelled, deleted, wasInWindow bool
	idempotencyKey                          string
	changedAt, holdUntil                    int64
	startTimes                              []int64
	mergedRowCount                          int64 // rows of an upsert
	bulkOperation                           *modelBulk

	// As last compared; the first three are reset when its settings change.
	inFlight, admitted, admittedAt int64
	state                          pb.JobState
}

// fields are those of every record here: a unique key, a category, and what was saved.
type fields struct {
	K int `json:"k"`
	C int `json:"c"`
	S int `json:"s"`
}

func (f fields) String() string {
	return `{"k":` + strconv.Itoa(f.K) + `,"c":` + strconv.Itoa(f.C) + `,"s":` + strconv.Itoa(f.S) + "}"
}

// statusPending stands for waiting, ready and delayed, which the model does not distinguish.
const statusPending = lease.Ready

type record struct {
	job            *modelJob
	row            int64
	base, saved    fields // a saved field is never 0
	status         pb.RecordStatus
	observedStatus pb.RecordStatus
	fence          uint64
	result         string

	failureCount, agentLossCount int32
	dueAt, doneAt                int64
	inBackoff, invalid, deleted  bool
	// An upload's record that must claim its unique value again.
	contested bool
	jitter    int64 // maximum backoff jitter after dueAt
}

func (r *record) getFields() fields {
	return fields{r.base.K, cmp.Or(r.saved.C, r.base.C), cmp.Or(r.saved.S, r.base.S)}
}

func (r *record) String() string {
	return fmt.Sprintf("record %d/%d %v (%v, %d failures, %d losses)", r.job.id, r.row, r.getFields(), r.status, r.failureCount, r.agentLossCount)
}

func newModel(t *testing.T) *model {
	return &model{
		t: t, queues: map[string]*modelQueue{}, jobs: map[uint64]*modelJob{},
		leases: map[uint64]*modelLease{}, storedReplies: map[[2]uint64]*fsmpb.Reply{},
	}
}

func (m *model) require(ok bool, format string, args ...any) {
	if !ok {
		m.t.Fatalf(format, args...)
	}
}

func (m *model) parseFields(text []byte, destination *fields) *fields {
	m.require(len(text) == 0 || json.Unmarshal(text, destination) == nil, "%s is not a record", text)
	return destination
}

func (m *model) applyEntry(entry *fsmpb.Entry, term uint64, replies []*fsmpb.Reply, after fsm.View) {
	if entry.Term == term {
		m.clock += min(entry.ClockAdvanceNanos, int64(time.Second))
	}
	if entry.Wall < m.wall {
		m.rewindWallClock(entry.Wall)
	}
	m.wall, m.changedJobs, m.stateAfter = entry.Wall, nil, after
	for i, command := range entry.Commands {
		reply, call := replies[i], [2]uint64{command.Call.GetSession(), command.Call.GetNumber()}
		m.version = max(m.version, command.GetRaiseVersion())
		if reply.Error.GetReason() == pb.ErrorReason_ERROR_REASON_SESSION_ENDED || command.GetLease() == nil {
			continue
		}
		if first := m.storedReplies[call]; first != nil {
			m.require(proto.Equal(first, reply), "call %v first had the reply %v, and then %v", call, first, reply)
			continue
		}
		if command.Call != nil && fsm.IsFinalReply(command, reply) {
			m.storedReplies[call] = reply
		}
		accepted := m.applyCommand(command.GetLease(), reply.Lease, reply.Error == nil)
		m.require(accepted == (reply.Error == nil), "%v had the reply %v", command, reply)
	}
}

// applyCommand reports whether a command should be accepted. For a few commands it trusts the machine's reply.
func (m *model) applyCommand(command *leasepb.Command, reply *leasepb.Reply, accepted bool) bool {
	switch c := command.Command.(type) {
	case *leasepb.Command_PutQueue:
		if accepted {
			m.putQueue(c.PutQueue)
		}
	case *leasepb.Command_Begin:
		if accepted {
			j := m.newJob(reply.Job, m.getQueue(c.Begin.Queue), c.Begin.Settings)
			j.uploading, j.upsert, j.skipBadRows = true, c.Begin.Upsert, c.Begin.SkipBadRows
		}
	case *leasepb.Command_Append:
		return m.applyAppend(c.Append)
	case *leasepb.Command_Commit:
		return m.applyCommit(c.Commit, reply)
	case *leasepb.Command_Add:
		return m.applyAdd(c.Add)
	case *leasepb.Command_Control:
		return m.applyControl(c.Control)
	case *leasepb.Command_Edit:
		return m.applyEdit(c.Edit)
	case *leasepb.Command_Step:
		m.applyStep(m.getJobForUpdate(c.Step))
	case *leasepb.Command_Grant:
		m.applyGrant(c.Grant, reply)
	case *leasepb.Command_Renew:
		return m.applyRenew(c.Renew, reply)
	case *leasepb.Command_Release:
		return m.applyRelease(c.Release)
	case *leasepb.Command_Expire:
		m.expireLeases(c.Expire.Fences)
	case *leasepb.Command_Reclaim:
		m.reclaimLeases(c.Reclaim.Fences)
	}
	return accepted
}

// getJobForUpdate returns a job that is about to change, or nil.
func (m *model) getJobForUpdate(id uint64) *modelJob {
	if j := m.jobs[id]; j != nil && !j.deleted {
		m.changedJobs = append(m.changedJobs, id)
		return j
	}
	return nil
}

func (m *model) getQueue(name string) *modelQueue {
	if m.queues[name] == nil {
		m.queues[name] = &modelQueue{name: name, settings: &pb.QueueSettings{Defaults: new(pb.JobSettings)}, recordByUniqueValue: map[int]*record{}, keys: map[string]*modelKey{}}
	}
	return m.queues[name]
}

// overlayFields replaces the fields that from sets.
func overlayFields(to, from proto.Message) {
	for field, value := range from.ProtoReflect().Range {
		to.ProtoReflect().Set(field, value)
	}
}

func (m *model) putQueue(c *leasepb.PutQueue) {
	q := m.getQueue(c.Name)
	defaults, old := q.settings.Defaults, proto.CloneOf(q.settings)
	overlayFields(q.settings, c.Settings)
	q.updateKeyLimits(old, c.Settings)
	overlayFields(defaults, c.Settings.Defaults)
	if q.settings.Defaults = defaults; c.Settings.Rate != nil {
		q.startTimes = nil
	}
	if q.standing != nil {
		m.getJobForUpdate(q.standing.id).updateSettings(c.Settings.Defaults)
	}
}

func (j *modelJob) updateSettings(settings *pb.JobSettings) {
	if overlayFields(j.settings, settings); settings.GetRate() != nil {
		j.startTimes = nil
	}
	j.inFlight, j.admitted, j.admittedAt = int64(len(j.records)), int64(len(j.records)), 0
}

func (m *model) newJob(id uint64, q *modelQueue, settings *pb.JobSettings) *modelJob {
	m.require(id == uint64(len(m.jobs)+1), "job %d follows job %d", id, len(m.jobs))
	m.jobs[id] = &modelJob{id: id, queue: q, changedAt: m.wall, settings: parseText[pb.JobSettings](`attempts:3 backoff{seconds:1} max_backoff{seconds:600} block_size:500`)}
	overlayFields(m.jobs[id].settings, q.settings.Defaults)
	overlayFields(m.jobs[id].settings, settings)
	return m.getJobForUpdate(id)
}

func (j *modelJob) appendRecord(f fields) *record {
	j.records = append(j.records, &record{job: j, row: int64(len(j.records) + 1), base: f, status: statusPending})
	return j.records[len(j.records)-1]
}

func (r *record) isHidden() bool {
	return r.deleted || r.status == lease.Done && r.job.settings.Track == pb.Track_TRACK_NONE
}

func (q *modelQueue) getOwner(k int) *record {
	if r := q.recordByUniqueValue[k]; r != nil && q.settings.GetUnique() != "" && !r.isHidden() && !r.job.deleted && !r.job.cancelled {
		return r
	}
	return nil
}

// claimUniqueValue makes the record the owner of its unique value if no other record owns it.
func (m *model) claimUniqueValue(r *record) bool {
	owner := r.job.queue.getOwner(r.base.K)
	if owner != nil && (owner.job == r.job || !m.isProvisional(owner)) {
		return false
	}
	if r.job.queue.recordByUniqueValue[r.base.K] = r; owner != nil {
		owner.contested = true
	}
	return true
}

func (m *model) isProvisional(owner *record) bool { return m.version >= 2 && owner.job.uploading }

func (m *model) claimForUpload(r *record) {
	if j := r.job; !m.claimUniqueValue(r) && j.skipBadRows {
		r.invalid, r.status = true, lease.Failed
	} else if j.queue.recordByUniqueValue[r.base.K] != r {
		j.hasConflict = true
	}
}

func (m *model) applyAppend(c *leasepb.Append) bool {
	j := m.getJobForUpdate(c.Job)
	if j == nil || !j.uploading || c.FirstRow > int64(len(j.records)+1) {
		return false
	}
	if j.changedAt, j.isReplaced = m.wall, false; c.FirstRow <= int64(len(j.records)) {
		return true
	}
	items, err := chunk.Decode(c.Chunk)
	m.require(err == nil, "%v", err)
	for i := range items.Len() {
		r := j.appendRecord(*m.parseFields(items.At(i), new(fields)))
		r.invalid = slices.ContainsFunc(c.BadRows, func(badRow *leasepb.BadRow) bool { return badRow.Row == r.row })
		switch owner := j.queue.getOwner(r.base.K); {
		case r.invalid:
			r.status = lease.Failed
		case j.upsert:
		case owner != nil && owner.job != j && m.isProvisional(owner):
			r.contested = true
		default:
			m.claimForUpload(r)
		}
	}
	return true
}

func (m *model) applyCommit(c *leasepb.Commit, reply *leasepb.Reply) bool {
	j := m.getJobForUpdate(c.Job)
	if j == nil || !j.uploading {
		return j != nil
	}
	for _, earlier := range m.jobs {
		if key := c.Request.IdempotencyKey; key != "" && earlier.idempotencyKey == key && earlier.queue == j.queue && !earlier.deleted {
			m.require(reply.Job == earlier.id && reply.Repeated, "key %s is job %d's, but the reply is %v", key, earlier.id, reply)
			j.deleted = true
			return true
		}
	}
	if j.hasConflict || c.Request.Rows != int64(len(j.records)) {
		return false
	}
	for _, r := range j.records {
		if !r.contested {
			continue
		}
		if j.hasConflict || reply.Incomplete && m.getLargeJob(j) != nil && r.row >= m.getLargeJob(j).FirstContestedRow {
			break
		}
		r.contested = false
		m.claimForUpload(r)
	}
	isIncomplete := j.hasConflict || slices.ContainsFunc(j.records, func(r *record) bool { return r.contested })
	if m.require(reply.Incomplete == isIncomplete, "the commit of job %d has the reply %v", j.id, reply); isIncomplete {
		return true
	}
	j.uploading, j.merging, j.idempotencyKey = false, j.upsert && len(j.records) > 0, c.Request.IdempotencyKey
	m.submitToKeys(j.records...)
	for _, earlier := range m.jobs {
		if earlier.id < j.id && earlier.queue == j.queue && earlier.uploading && earlier.isReplacedBy(j) && m.getJobForUpdate(earlier.id) != nil {
			earlier.deleted, earlier.isReplaced = !earlier.skipBadRows, true
		}
	}
	return true
}

// isReplacedBy reports whether an upload has lost every unique value, and its first one to later.
func (j *modelJob) isReplacedBy(later *modelJob) bool {
	first := slices.IndexFunc(j.records, func(r *record) bool { return r.contested })
	if first < 0 || slices.ContainsFunc(j.records, func(r *record) bool { return !r.contested && !r.invalid }) {
		return false
	}
	owner := j.queue.getOwner(j.records[first].base.K)
	return owner != nil && owner.job == later
}

// reserveUniqueValue reports whether records violate no unique field, and adds their values to reserved.
func (m *model) reserveUniqueValue(queue string, text []byte, reserved map[string]bool) bool {
	q, k := m.getQueue(queue), m.parseFields(text, new(fields)).K
	name := fmt.Sprint(queue, k)
	isAvailable := q.settings.GetUnique() == "" || (q.getOwner(k) == nil || m.isProvisional(q.getOwner(k))) && !reserved[name]
	reserved[name] = true
	return isAvailable
}

func (m *model) applyAdd(c *leasepb.Add) bool {
	reserved := map[string]bool{}
	accepted := slices.DeleteFunc(slices.Clone(c.Records), func(text []byte) bool { return !m.reserveUniqueValue(c.Queue, text, reserved) })
	if len(accepted) < len(c.Records) && !c.Independently {
		return false
	}
	for _, text := range accepted {
		m.addRecord(c.Queue, text, c.Delay)
	}
	return true
}

func (m *model) addRecord(queue string, text []byte, delay int64) {
	q := m.getQueue(queue)
	if q.standing == nil {
		q.standing = m.newJob(uint64(len(m.jobs)+1), q, nil)
		q.standing.standing = true
		q.standing.settings.Retain = cmp.Or(q.standing.settings.Retain, parseText[pb.JobSettings](`retain{seconds:604800}`).Retain)
	}
	r := m.getJobForUpdate(q.standing.id).appendRecord(*m.parseFields(text, new(fields)))
	m.submitToKeys(r)
	if m.claimUniqueValue(r); delay > 0 {
		r.dueAt = m.wall + delay
	}
}

func (r *record) isUnfinished() bool { return r.status == statusPending || r.status == lease.Leased }

func (j *modelJob) isFinished() bool {
	return !j.uploading && !j.cancelled && !j.standing && !j.merging && (j.bulkOperation == nil || j.bulkOperation.wasFinished) &&
		!slices.ContainsFunc(j.records, (*record).isUnfinished)
}

func (m *model) applyControl(c *leasepb.Control) bool {
	j := m.getJobForUpdate(c.Job)
	switch {
	case j == nil:
		return false
	case c.Verb == leasepb.Control_VERB_UPDATE:
		j.updateSettings(c.Settings)
	case c.Verb == leasepb.Control_VERB_DELETE:
		if !c.Force && !j.uploading && slices.ContainsFunc(j.records, (*record).isUnfinished) {
			return false
		}
		m.cancelJob(j)
		j.deleted = true
	case j.uploading && c.Verb == leasepb.Control_VERB_CANCEL && c.Blocks == nil && m.version >= 2:
		j.deleted = true
	case j.cancelled:
		return c.Verb == leasepb.Control_VERB_CANCEL
	case j.uploading || j.isFinished() && c.Verb != leasepb.Control_VERB_RETRY:
		return false
	case c.Verb == leasepb.Control_VERB_PAUSE:
		j.paused = true
	case c.Verb == leasepb.Control_VERB_RESUME:
		j.paused, j.holdUntil = false, 0
	case c.Verb == leasepb.Control_VERB_CANCEL && c.Blocks == nil:
		m.cancelJob(j)
	default:
		return !j.merging && j.bulkOperation == nil && m.startBulk(j, c)
	}
	return true
}

func (m *model) cancelJob(j *modelJob) {
	for _, r := range j.records {
		r.markCancelled()
	}
	if j.cancelled, j.bulkOperation = true, nil; j.queue.standing == j {
		j.queue.standing = nil
	}
}

func (r *record) markCancelled() {
	if r.isUnfinished() {
		r.status, r.fence = lease.Cancelled, 0
	}
}

func (m *model) resetForRetry(r *record) {
	m.unblockKey(r)
	r.job.paused = r.job.paused && !r.job.isFinished()
	if r.job.state = lease.Running; r.job.bulkOperation != nil {
		r.job.bulkOperation.wasFinished = false
	}
	r.status, r.failureCount, r.agentLossCount, r.dueAt, r.inBackoff, r.jitter = statusPending, 0, 0, m.wall, false, 0
}

func (m *model) applyEdit(c *leasepb.Edit) bool {
	j := m.getJobForUpdate(c.Job)
	if j == nil || j.uploading || j.cancelled || j.isPreparing() || c.Row > int64(len(j.records)) {
		return false
	}
	switch r := j.records[c.Row-1]; {
	case r.isHidden() || r.status == lease.Leased:
		return false
	case c.Verb == leasepb.Edit_VERB_DELETE:
		r.status, r.deleted = lease.Done, true
	case c.Verb == leasepb.Edit_VERB_RETRY:
		if r.invalid || r.status == lease.Done || r.status == statusPending && r.observedStatus != lease.Delayed {
			return false
		}
		m.resetForRetry(r)
	case r.invalid:
		if !m.reserveUniqueValue(j.queue.name, c.Fields, map[string]bool{}) {
			return false
		}
		r.base, r.invalid = *m.parseFields(c.Fields, new(fields)), false
		m.claimUniqueValue(r)
	default:
		m.parseFields(c.Fields, &r.saved)
	}
	return true
}
