package simulation

import (
	"bytes"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/internal/data/formula"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// compareChangedJobs checks the leases, the queues, and each job that the machine or the model changed.
func (m *model) compareChangedJobs(v fsm.View, changed []uint64) {
	m.require(v.Clock == m.clock, "the cluster clock is %d, not %d", v.Clock, m.clock)
	for _, id := range slices.Compact(slices.Sorted(slices.Values(append(m.changedJobs, changed...)))) {
		j := m.jobs[id]
		m.require(j != nil, "job %d was never created", id)
		actual, err := v.GetJob(id)
		if m.require(j.deleted == (err != nil), "job %d: deleted is %v, but reading it gives %v", id, j.deleted, err); err == nil {
			m.compareState(j, actual)
			m.compareRecords(v, j, actual)
		}
	}
	live := 0
	for l := range v.ListLeases() {
		expected := m.getLease(l.Fence)
		m.require(expected != nil && expected.deadline == l.Deadline && len(expected.listLeasedRecords(nil)) == int(lease.CountRecords(l)), "lease %v should be %+v", l, expected)
		live++
	}
	maps.DeleteFunc(m.leases, func(_ uint64, l *modelLease) bool { return len(l.listLeasedRecords(nil)) == 0 })
	m.require(live == len(m.leases), "there are %d leases, not %d", live, len(m.leases))
	for q := range v.ListQueues() {
		m.compareQueue(q)
		m.compareKeys(v, q)
	}
}

func (m *model) compareAllJobs(v fsm.View) {
	m.compareChangedJobs(v, slices.Collect(maps.Keys(m.jobs)))
	for actual := range v.ListActiveJobs() {
		if j := m.jobs[actual.Id]; !j.deleted {
			m.compareIndexes(v, j, actual)
		}
	}
}

// compareIndexes requires that a finished index has each record once, under its present value.
func (m *model) compareIndexes(v fsm.View, j *modelJob, actual *lease.Job) {
	for i, name := range actual.GetCompleteIndexes() {
		entries := make([]int, len(j.records))
		for position, row := range v.ScanIndex(actual, i, nil, []byte{0xff}) {
			r := j.records[row-1]
			if entries[row-1]++; !r.isHidden() && !bytes.HasPrefix(position, formula.AppendFieldKey(nil, []byte(r.getFields().String()), name)) {
				m.t.Fatalf("the index of %s has %v at %q", name, r, position)
			}
		}
		for at, r := range j.records {
			if entries[at] != 1 && !r.isHidden() && !r.invalid {
				m.t.Fatalf("the index of %s has %v %d times", name, r, entries[at])
			}
		}
	}
}

func (m *model) compareQueue(q *lease.Queue) {
	counts, jobs := new(pb.Counts), int64(0)
	for _, j := range m.jobs {
		if j.queue.name != q.Name || j.deleted {
			continue
		}
		if jobs++; !j.uploading {
			for _, r := range j.records {
				counts.Total++
				*lease.GetStatusCounter(counts, r.observedStatus)++
			}
		}
	}
	m.require(jobs == q.JobCount && proto.Equal(counts, q.Counts), "queue %s has %v, but its %d jobs have %v", q.Name, q.QueueProgress, jobs, counts)
}

func (m *model) compareState(j *modelJob, actual *lease.Job) {
	expected := lease.Running
	switch {
	case j.uploading:
		expected = lease.Uploading
	case j.cancelled:
		expected = lease.JobCancelled
	case j.isFinished():
		expected, j.paused = lease.Finished, false
	case j.paused, actual.PauseReason == pb.WaitReason_WAIT_REASON_CANARY, actual.PauseReason == pb.WaitReason_WAIT_REASON_ERRORS:
		expected = lease.Paused
	}
	m.require(actual.State == expected, "job %d is %v, not %v: %v", j.id, actual.State, expected, actual.JobProgress)
	if expected == lease.Finished || expected == lease.JobCancelled {
		m.require(expected == j.state || actual.ChangedAt == m.wall, "job %d ended at %d, not %d", j.id, actual.ChangedAt, m.wall)
		j.changedAt = actual.ChangedAt
	}
	j.state = expected
}

func (m *model) compareRecords(v fsm.View, j *modelJob, actual *lease.Job) {
	counts, reader := new(pb.Counts), v.NewRecordReader(actual)
	var inFlight, failed int64
	for s := range v.ScanRowRanges(actual, 1, actual.Counts.Total) {
		m.require(s.First == counts.Total+1 && s.Last <= int64(len(j.records)), "job %d of %d rows has %v after row %d", j.id, len(j.records), s, counts.Total)
		counts.Total = s.Last
		*lease.GetStatusCounter(counts, s.Status) += s.Last - s.First + 1
		for _, r := range j.records[s.First-1 : s.Last] {
			m.compareStatus(r, s)
			if r.observedStatus == lease.Ready || r.observedStatus == lease.Leased || r.observedStatus == lease.Delayed && r.inBackoff {
				inFlight++
			}
		}
		for actual := range reader.Read(s) {
			r := j.records[actual.Row-1]
			if string(actual.JSON()) != r.getFields().String() || string(actual.Result) != r.result || actual.Tracked.GetFailureCount() != r.failureCount {
				m.t.Fatalf("%v with result %q is stored as %s with result %q and %v", r, r.result, actual.JSON(), actual.Result, actual.Tracked)
			}
		}
	}
	m.require(int(counts.Total) == len(j.records) && proto.Equal(counts, actual.Counts), "job %d counts %v, but its records are %v", j.id, actual.Counts, counts)
	for _, group := range v.ListErrorGroups(actual) {
		failed += group.Count
	}
	m.require(failed == counts.Failed, "job %d has %d failed records in groups, of %d", j.id, failed, counts.Failed)
	m.compareThrottle(j, actual, inFlight)
}

func (m *model) compareStatus(r *record, s lease.RowRange) {
	if retention := r.job.settings.Retain.AsDuration(); s.Deleted && r.status == lease.Done && r.job.standing && retention > 0 && m.wall >= r.doneAt+int64(retention) {
		r.deleted = true
	}
	status := s.Status
	if status == lease.Waiting || status == lease.Delayed {
		status = statusPending
	}
	isReadyEarly := s.Status == lease.Ready && r.observedStatus != lease.Ready && m.wall < r.dueAt
	if status != r.status || s.Deleted != r.isHidden() || isReadyEarly {
		m.t.Fatalf("%v, due at %d, hidden=%v, is stored at %d as %+v", r, r.dueAt, r.isHidden(), m.wall, s)
	}
	r.observedStatus = s.Status
}

// compareThrottle checks the watermark and the block interval, from one entry to the next.
func (m *model) compareThrottle(j *modelJob, actual *lease.Job, inFlight int64) {
	size, watermark := int64(j.settings.GetBlockSize()), int64(j.settings.GetWatermark())
	m.require(watermark == 0 || inFlight <= max(j.inFlight, watermark-1+size), "job %d has %d in flight under %v", j.id, inFlight, j.settings)
	if interval := int64(j.settings.BlockInterval.AsDuration()); interval > 0 && actual.AdmittedThroughRow > j.admitted && actual.Counts.Waiting > 0 && !j.standing {
		// Blocks whose records had all finished before their admission use no interval.
		newlyAdmitted := slices.DeleteFunc(slices.Clone(j.records[j.admitted:actual.AdmittedThroughRow]), func(r *record) bool { return r.observedStatus >= lease.Done })
		m.require(int64(len(newlyAdmitted)) <= size && m.wall-j.admittedAt >= interval, "job %d went from row %d to %d under %v", j.id, j.admitted, actual.AdmittedThroughRow, j.settings)
		if len(newlyAdmitted) > 0 {
			j.admittedAt = m.wall
		}
	}
	j.inFlight, j.admitted = inFlight, actual.AdmittedThroughRow
}

const nightlyWindow = `windows{windows:"22:00-22:01 UTC"}`

// isOutsideWindows supports only daily UTC windows that end before midnight.
func (j *modelJob) isOutsideWindows(wall int64) bool {
	windows := j.settings.Windows.GetWindows()
	return len(windows) > 0 && !slices.ContainsFunc(windows, func(window string) bool {
		openTime, closeTime, _ := strings.Cut(strings.TrimSuffix(window, " UTC"), "-")
		now := time.Unix(0, wall).UTC().Format("15:04")
		return openTime <= now && now < closeTime
	})
}

// recordOpenWindows runs before a commit, because a grant may use the windows that a command in the same commit
// replaces.
func (w *world) recordOpenWindows() {
	if w.model != nil {
		for _, j := range w.model.jobs {
			j.wasInWindow = !j.isOutsideWindows(w.wall)
		}
	}
}

// checkGrantedRecord checks a delivered record's content, and the rules that only the scheduler enforces.
func (w *world) checkGrantedRecord(c claim, text string, filter condition) {
	if w.model == nil {
		return
	}
	r := w.model.jobs[c.job].records[c.row-1]
	w.model.require(r.fence == c.fence && text == r.getFields().String(), "%v was delivered as %s in lease %d", r, text, c.fence)
	w.model.require(filter.matches == nil || filter.matches(r.getFields()), "%v does not match %s", r, filter.text)
	w.model.require(r.job.wasInWindow || !r.job.isOutsideWindows(w.wall), "%v starts outside its window", r)
}

// listLeasable returns the records that a holder could be given, with those that were due by a time.
func (w *world) listLeasable(queue string, filter condition, dueBy int64) (records []*record) {
	if w.model == nil {
		return nil
	}
	v := w.getView()
	slots := int(w.scheduler.GetQueueLoad(v.State, queue, w.wall).Slots)
	for _, j := range w.model.jobs {
		actual := v.GetActiveJob(j.id)
		if j.queue.name != queue || j.deleted || actual == nil || j.isOutsideWindows(w.wall) || actual.GetQuota(w.wall, slots).Count == 0 || actual.Queue.GetQuota(w.wall, slots).Count == 0 {
			continue
		}
		if limit, leased := actual.Queue.GetSharedCap(slots); j.settings.MaxActive.GetPercent() > 0 && leased >= limit {
			continue
		}
		for _, r := range j.records {
			isDue := r.observedStatus == lease.Delayed && r.dueAt+r.jitter <= min(dueBy, w.wall) && (r.inBackoff || j.settings.GetWatermark() == 0)
			if (r.observedStatus == lease.Ready || isDue) && (filter.matches == nil || filter.matches(r.getFields())) && w.isKeyRunnable(r) {
				records = append(records, r)
			}
		}
	}
	return records
}

// checkNoStarvation runs when the leader is idle. An agent may be kept from a
// record that it failed, so only agents without a failure, and with a filter or partition keys, are checked.
func (w *world) checkNoStarvation() {
	if w.holdBackgroundTasks {
		return
	}
	for _, c := range w.leaseCalls {
		if !c.request.Waits {
			w.t.Fatalf("a call of Lease for %q has no result", c.filter.text)
		}
		if records := w.listLeasable(c.request.Queue, c.filter, w.wall); len(records) > 0 {
			w.t.Fatalf("a caller waits for %q, although there is %v", c.filter.text, records[0])
		}
	}
	for _, a := range w.agents {
		if a.stream != nil && (a.filter.text != "" || w.partitioning.formula != "") && !a.hasFailed && !a.hasExpiredLease && a.demand > 0 && w.getView().GetAgentLeases(a.id).CountRecords() == 0 {
			if records := w.listLeasable(a.queue, a.filter, w.wall); len(records) > 0 {
				w.t.Fatalf("%s is idle with %q, although there is %v", a.id, a.filter.text, records[0])
			}
		}
	}
}

// checkRetention runs when everything has ended and every retention is over.
func (w *world) checkRetention() {
	for id, j := range w.model.jobs {
		actual, err := w.getView().GetJob(id)
		if err != nil || j.cancelled {
			continue
		}
		if j.settings.Track == pb.Track_TRACK_NONE || j.standing && j.settings.Retain.AsDuration() > 0 {
			w.model.require(actual.DeletedThroughRow == actual.Counts.Total, "job %d is not deleted to its end: %v", id, actual.JobProgress)
		}
		for queue := range leasepb.ReadyQueue_name {
			for range w.getView().ScanReadyQueue(actual, leasepb.ReadyQueue(queue), 0) {
				w.t.Fatalf("job %d has a record left in ready queue %d", id, queue)
			}
		}
	}
}
