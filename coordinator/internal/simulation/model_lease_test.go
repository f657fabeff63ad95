package simulation

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/internal/protocol/chunk"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

type modelLease struct {
	fence              uint64
	deadline, duration int64
	agent              string
	isolated           bool
	granted            []*record
}

// listLeasedRecords returns the records that a lease still holds and an outcome names.
func (l *modelLease) listLeasedRecords(o *leasepb.Outcome) (leasedRecords []*record) {
	for _, r := range l.granted {
		if r.fence == l.fence && (o.GetJob() == 0 || r.job.id == o.Job && r.row >= o.FirstRow && r.row < o.FirstRow+o.Count) {
			leasedRecords = append(leasedRecords, r)
		}
	}
	return leasedRecords
}

// getLease returns a lease that holds records, or nil.
func (m *model) getLease(fence uint64) *modelLease {
	if l := m.leases[fence]; l != nil && len(l.listLeasedRecords(nil)) > 0 {
		return l
	}
	delete(m.leases, fence)
	return nil
}

func (m *model) applyGrant(c *leasepb.Grant, reply *leasepb.Reply) {
	if reply.Fence == 0 {
		return
	}
	m.require(reply.Fence > m.lastFence, "fence %d follows %d", reply.Fence, m.lastFence)
	l := &modelLease{fence: reply.Fence, deadline: m.clock + c.Duration, duration: c.Duration, agent: c.Agent, isolated: c.Isolated}
	for _, other := range m.leases {
		queueLeasedCount := c.Agent != "" && other.agent == c.Agent && len(other.listLeasedRecords(nil)) > 0
		m.require(!queueLeasedCount || !c.Isolated && !other.isolated, "%s would run a record alone beside others", c.Agent)
	}
	m.lastFence, m.leases[l.fence] = l.fence, l
	for _, run := range reply.Runs {
		j := m.getJobForUpdate(run.Job)
		m.require(j != nil && !j.uploading && !j.paused && !j.isPreparing() && m.wall >= j.holdUntil, "job %d may start nothing", run.Job)
		for _, r := range j.records[run.FirstRow-1:][:run.Count] {
			m.require(r.status == statusPending, "%v was leased", r)
			m.require(r.observedStatus == lease.Ready || m.wall >= r.dueAt, "%v was leased %v early", r, time.Duration(r.dueAt-m.wall))
			m.require(run.Attempt == r.failureCount+1, "%v is on attempt %d", r, run.Attempt)
			m.require(c.Agent == "" || c.Isolated == (r.agentLossCount > 1), "%v was leased with alone=%v", r, c.Isolated)
			m.startWithKey(r)
			r.status, r.fence, r.dueAt, r.inBackoff, l.granted = lease.Leased, l.fence, 0, false, append(l.granted, r)
			j.startTimes, j.queue.startTimes = m.recordStart(j.startTimes, j.settings.Rate), m.recordStart(j.queue.startTimes, j.queue.settings.Rate)
		}
		jobLeasedCount, queueLeasedCount := m.countLeased(j)
		m.require(jobLeasedCount <= resolveCap(j.settings.MaxActive, c.QueueSlots), "job %d has %d leased under %v", j.id, jobLeasedCount, j.settings.MaxActive)
		m.checkSharedCap(j, c.QueueSlots)
		m.require(queueLeasedCount <= resolveCap(j.queue.settings.MaxActive, c.QueueSlots), "its queue has %d leased under %v", queueLeasedCount, j.queue.settings.MaxActive)
	}
	m.require(len(l.granted) <= int(c.Count) && (!c.Isolated || len(l.granted) == 1), "%v leased %d records", c, len(l.granted))
}

// countLeased counts the leased records of a job and of its queue.
func (m *model) countLeased(j *modelJob) (jobLeasedCount, queueLeasedCount int) {
	for _, l := range m.leases {
		for _, r := range l.listLeasedRecords(nil) {
			if r.job == j {
				jobLeasedCount++
			}
			if r.job.queue == j.queue {
				queueLeasedCount++
			}
		}
	}
	return jobLeasedCount, queueLeasedCount
}

// checkSharedCap requires that a queue's jobs with a percentage cap hold at most the largest of their percentages.
func (m *model) checkSharedCap(granted *modelJob, slots int32) {
	if m.version < 2 || granted.settings.MaxActive.GetPercent() == 0 {
		return
	}
	var leasedCount, largestCap int
	for _, j := range m.jobs {
		if j.queue == granted.queue && j.settings.MaxActive.GetPercent() > 0 && !j.uploading && !j.cancelled && !j.deleted && !j.isFinished() {
			jobLeasedCount, _ := m.countLeased(j)
			leasedCount, largestCap = leasedCount+jobLeasedCount, max(largestCap, resolveCap(j.settings.MaxActive, slots))
		}
	}
	m.require(leasedCount <= largestCap, "the jobs with a percentage cap hold %d records, expected at most %d", leasedCount, largestCap)
}

func resolveCap(c *pb.Cap, slots int32) int {
	if c.GetPercent() > 0 {
		return max(1, int(c.Percent)*int(slots)/100)
	}
	return int(cmp.Or(c.GetCount(), 1<<30))
}

// recordStart appends a start time, and requires that each interval ending at it has at most rate * (interval + 20 ms) +
// 1 starts.
func (m *model) recordStart(starts []int64, rate *pb.Rate) []int64 {
	if rate.GetCount() == 0 {
		return nil
	}
	per := int64(cmp.Or(rate.Per.AsDuration(), time.Second))
	for i, at := range starts {
		span := min(m.wall-at, int64(time.Hour)) + int64(20*time.Millisecond)
		m.require(int64(len(starts)-i)*per <= span*rate.Count, "%d starts in %v under %v", len(starts)-i+1, time.Duration(m.wall-at), rate)
	}
	return append(starts, m.wall)
}

// rewindWallClock handles a backward jump of the wall clock.
func (m *model) rewindWallClock(wall int64) {
	for _, j := range m.jobs {
		j.startTimes, j.queue.startTimes, j.admittedAt = nil, nil, 0
		for _, key := range j.queue.keys {
			key.startTimes = nil
		}
		for _, r := range j.records {
			r.doneAt = min(r.doneAt, wall)
		}
	}
}

func (m *model) applyRenew(c *leasepb.Renew, reply *leasepb.Reply) bool {
	for _, fence := range c.Fences {
		l := m.getLease(fence)
		ended := l == nil || m.clock >= l.deadline
		m.require(ended == slices.Contains(reply.EndedFences, fence), "lease %d: ended is %v, but the reply is %v", fence, ended, reply)
		if ended {
			continue
		}
		if !l.containsAllRows(c.Saves) {
			return false
		}
		for _, save := range c.Saves {
			for _, r := range l.listLeasedRecords(save) {
				m.getJobForUpdate(r.job.id)
				m.parseFields(save.Save, &r.saved)
			}
		}
		l.duration = cmp.Or(c.Duration, l.duration)
		l.deadline = m.clock + l.duration
	}
	return true
}

func (l *modelLease) containsAllRows(outcomes []*leasepb.Outcome) bool {
	return !slices.ContainsFunc(outcomes, func(o *leasepb.Outcome) bool { return o.Job != 0 && len(l.listLeasedRecords(o)) != int(o.Count) })
}

func (m *model) applyRelease(c *leasepb.Release) bool {
	l := m.getLease(c.Fence)
	if l == nil || m.clock >= l.deadline || !c.Independent && !l.containsAllRows(c.Outcomes) {
		return false
	}
	outcomes, reserved := slices.Clone(c.Outcomes), map[string]bool{}
	var emits []*pb.Emit
	for i, o := range outcomes {
		if len(l.listLeasedRecords(o)) == 0 {
			continue
		}
		if !slices.ContainsFunc(o.Emit, func(e *pb.Emit) bool { return !m.reserveUniqueValue(e.Queue, []byte(e.Record), reserved) }) {
			emits = append(emits, o.Emit...)
		} else if outcomes[i] = (&leasepb.Outcome{Job: o.Job, FirstRow: o.FirstRow, Count: o.Count, Action: pb.Action_ACTION_FAIL}); !c.Independent {
			return false
		}
	}
	for _, o := range outcomes {
		for _, r := range l.listLeasedRecords(o) {
			m.applyOutcome(r, o)
		}
	}
	slices.SortStableFunc(emits, func(a, b *pb.Emit) int { return cmp.Compare(a.Queue, b.Queue) })
	for _, emit := range emits {
		m.addRecord(emit.Queue, []byte(emit.Record), 0)
	}
	return true
}

func (m *model) applyOutcome(r *record, o *leasepb.Outcome) {
	j := m.getJobForUpdate(r.job.id)
	m.parseFields(o.Save, &r.saved)
	r.status, r.observedStatus, r.fence, r.jitter = statusPending, 0, 0, 0
	if key := m.getKey(r); o.Hold > 0 && key != nil && !o.HoldJob {
		key.holdUntil = max(key.holdUntil, m.wall+o.Hold)
	} else if o.Hold > 0 {
		j.holdUntil = max(j.holdUntil, m.wall+o.Hold)
	}
	switch o.Action {
	case pb.Action_ACTION_DONE, pb.Action_ACTION_DELETE:
		r.status, r.agentLossCount, r.doneAt, r.result = lease.Done, 0, m.wall, string(o.Result)
		if items, err := chunk.Decode(o.Results); err == nil {
			r.result = string(items.At(int(r.row - o.FirstRow)))
		}
		r.deleted = o.Action == pb.Action_ACTION_DELETE || r.isHidden()
	case pb.Action_ACTION_RELEASE:
		if r.failureCount, r.agentLossCount = 0, 0; o.GetDelay() > 0 {
			r.dueAt = m.wall + *o.Delay
		}
	case pb.Action_ACTION_RETRY, pb.Action_ACTION_FAIL:
		r.failureCount, r.agentLossCount = r.failureCount+1, 0
		wait := int64(min(j.settings.Backoff.AsDuration()<<min(r.failureCount-1, 20), j.settings.MaxBackoff.AsDuration()))
		if o.Delay != nil {
			wait = *o.Delay
		} else if m.version >= 2 && wait > int64(j.settings.MaxBackoff.AsDuration())/5*4 {
			wait = int64(j.settings.MaxBackoff.AsDuration()) / 5 * 4
		}
		if attempts := j.settings.GetAttempts(); o.Action == pb.Action_ACTION_FAIL || attempts > 0 && r.failureCount >= attempts {
			r.status = lease.Failed
			m.blockKey(r)
		} else if wait > 0 {
			r.dueAt, r.inBackoff = m.wall+wait, true
			if o.Delay == nil && m.version >= 2 {
				r.jitter = wait / 4
			}
		}
	}
}

// expire counts an attempt only for a record that was leased by a Lease call or in isolation.
func (m *model) expireLeases(fences []uint64) {
	for _, fence := range fences {
		if l := m.getLease(fence); l != nil && m.clock >= l.deadline {
			m.expiredFences = append(m.expiredFences, fence)
			for _, r := range l.listLeasedRecords(nil) {
				previousLossCount := r.agentLossCount
				if l.agent == "" || l.isolated {
					m.applyOutcome(r, &leasepb.Outcome{Action: pb.Action_ACTION_RETRY, Delay: new(int64)})
				} else {
					m.applyOutcome(r, handBack(claim{}))
					previousLossCount++
				}
				r.agentLossCount = previousLossCount
			}
		}
	}
}

func (m *model) reclaimLeases(fences []uint64) {
	for _, fence := range fences {
		if l := m.getLease(fence); l != nil {
			for _, r := range l.listLeasedRecords(nil) {
				m.applyOutcome(r, handBack(claim{}))
			}
		}
	}
}
