package lease

import "github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"

// delayRow sets r to Delayed for delayNanos.
func (m *Machine) delayRow(r trackedRow, timer leasepb.Timer, delayNanos int64) {
	m.setRowStatus(r, Delayed)
	m.setTimer(r, timer, m.now.Wall+delayNanos)
}

func (m *Machine) setTimer(r trackedRow, timer leasepb.Timer, dueAt int64) {
	r.Timer, r.Timestamp = timer, dueAt
	r.job.Timers[timer].addEntry(dueAt, r.rowNumber)
	m.kv.Set(r.encodeTimerKey(), nil)
}

func (r trackedRow) encodeTimerKey() key {
	return r.job.encodeTimerPrefix(r.Timer).withNumber(r.Timestamp).withNumber(r.rowNumber)
}

// getNextDueTime returns a lower bound on the due times of the rows in timer, or Never if it has none.
func (j *Job) getNextDueTime(timer leasepb.Timer) int64 {
	if head := j.Timers[timer]; head.Count > 0 {
		return head.SortKey
	}
	return Never
}

// processDueRows calls process, which must remove the row from timer, for up to maxRows
// rows that are due by dueBy. It stops early at maxStepCost, and returns the cost of those rows.
func (m *Machine) processDueRows(j *Job, timer leasepb.Timer, dueBy, maxRows int64, process func(trackedRow)) (cost int64) {
	if j.getNextDueTime(timer) > dueBy {
		return 0
	}
	head, prefix := &j.Timers[timer], j.encodeTimerPrefix(timer)
	var rowCount int64
	m.scanRange(prefix.withNumber(head.SortKey).withNumber(head.Row), prefix.getUpperBound(), func(k key, _ []byte) bool {
		head.SortKey, head.Row = k.decodeLastPair()
		if rowCount >= maxRows || cost >= maxStepCost || head.SortKey > dueBy {
			return false
		}
		r, _ := m.readTrackedRow(j, head.Row)
		rowCount++
		cost += int64(m.getRewriteCost(r))
		process(r)
		return true
	})
	return cost
}

// enqueueDueRows moves up to maxRows due rows from timer to readyQueue.
func (m *Machine) enqueueDueRows(j *Job, timer leasepb.Timer, readyQueue leasepb.ReadyQueue, maxRows int64) (cost int64) {
	return m.processDueRows(j, timer, m.now.Wall, maxRows, func(r trackedRow) {
		m.enqueueRow(r, readyQueue)
		m.writeRow(r)
	})
}
