package lease

import pb "github.com/sluice/sluice/proto/sluice/v1"

// The statuses of a record.
const (
	Waiting   = pb.RecordStatus_RECORD_STATUS_WAITING
	Ready     = pb.RecordStatus_RECORD_STATUS_READY
	Leased    = pb.RecordStatus_RECORD_STATUS_LEASED
	Delayed   = pb.RecordStatus_RECORD_STATUS_DELAYED
	Done      = pb.RecordStatus_RECORD_STATUS_DONE
	Failed    = pb.RecordStatus_RECORD_STATUS_FAILED
	Cancelled = pb.RecordStatus_RECORD_STATUS_CANCELLED
)

// CountUnfinished returns the number of records in counts that are not done, failed or cancelled.
func CountUnfinished(counts *pb.Counts) int64 {
	return counts.Waiting + counts.Ready + counts.Leased + counts.Delayed
}

// GetStatusCounter returns a pointer to the field of counts for status.
func GetStatusCounter(counts *pb.Counts, status pb.RecordStatus) *int64 {
	return [...]*int64{
		Waiting: &counts.Waiting, Ready: &counts.Ready, Leased: &counts.Leased, Delayed: &counts.Delayed,
		Done: &counts.Done, Failed: &counts.Failed, Cancelled: &counts.Cancelled,
	}[status]
}

// addCounts adds delta to total if sign is 1, and subtracts it if sign is -1.
func addCounts(total, delta *pb.Counts, sign int64) {
	total.Total += sign * delta.Total
	for status := Waiting; status <= Cancelled; status++ {
		*GetStatusCounter(total, status) += sign * *GetStatusCounter(delta, status)
	}
}

// moveCounts records a status change of recordCount records. Every status change
// calls it, which keeps the counts of the job, its queue and its shared cap consistent.
func (j *Job) moveCounts(from, to pb.RecordStatus, recordCount int64) {
	*GetStatusCounter(j.Counts, from) -= recordCount
	*GetStatusCounter(j.Counts, to) += recordCount
	if j.sharedCapPercent > 0 && from == Leased {
		j.Queue.sharedCap.leasedCount -= recordCount
	}
	if j.sharedCapPercent > 0 && to == Leased {
		j.Queue.sharedCap.leasedCount += recordCount
	}
	if j.State != Uploading {
		*GetStatusCounter(j.Queue.Counts, from) -= recordCount
		*GetStatusCounter(j.Queue.Counts, to) += recordCount
	}
}
