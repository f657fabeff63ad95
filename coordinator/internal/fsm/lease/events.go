package lease

// Events are the effects of commands that their replies do not report.
type Events struct {
	// ChangedJobs may contain duplicates.
	ChangedJobs []uint64
	// HaltedJobs were paused, put on hold or given new limits, so agents must return their prefetched records.
	HaltedJobs  []uint64
	EndedLeases []EndedLease
	// ChangedPartitions may be able to start a record. It may contain duplicates, and omits the keys of a new job.
	ChangedPartitions []PartitionID
	// FreedBytes estimates the size of the deleted data.
	FreedBytes int64
}

// Append adds the events of later commands.
func (e *Events) Append(later Events) {
	e.ChangedJobs = append(e.ChangedJobs, later.ChangedJobs...)
	e.HaltedJobs = append(e.HaltedJobs, later.HaltedJobs...)
	e.EndedLeases = append(e.EndedLeases, later.EndedLeases...)
	e.ChangedPartitions = append(e.ChangedPartitions, later.ChangedPartitions...)
	e.FreedBytes += later.FreedBytes
}

// An EndedLease is a lease that expired or was cancelled.
type EndedLease struct {
	Agent string
	Fence uint64
	// Job is nonzero if only that job's part of the lease has ended.
	Job uint64
}

// TakeEvents returns and clears the events since the previous call.
func (m *Machine) TakeEvents() Events {
	events := m.events
	m.events = Events{}
	return events
}
