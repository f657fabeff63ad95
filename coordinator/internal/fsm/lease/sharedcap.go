package lease

import pb "github.com/sluice/sluice/proto/sluice/v1"

// sharedCap aggregates the open jobs of a queue whose max_active is a percentage.
// Together they hold at most the largest of their percentages, so that the
// remaining slots stay free however many such jobs there are. It is derived state.
type sharedCap struct {
	jobCountByPercent map[float64]int
	maxPercent        float64
	leasedCount       int64
}

// updateSharedCap must follow any change to the job's state or max_active.
func (j *Job) updateSharedCap() {
	var newPercent float64
	if j.IsOpen() {
		newPercent = j.Settings.MaxActive.GetPercent()
	}
	oldPercent := j.sharedCapPercent
	if newPercent == oldPercent {
		return
	}
	j.sharedCapPercent = newPercent
	shared := &j.Queue.sharedCap
	if oldPercent > 0 {
		shared.leasedCount -= j.Counts.Leased
		if shared.jobCountByPercent[oldPercent]--; shared.jobCountByPercent[oldPercent] == 0 {
			delete(shared.jobCountByPercent, oldPercent)
		}
	}
	if newPercent > 0 {
		if shared.jobCountByPercent == nil {
			shared.jobCountByPercent = map[float64]int{}
		}
		shared.leasedCount += j.Counts.Leased
		shared.jobCountByPercent[newPercent]++
	}
	shared.maxPercent = 0
	for percent := range shared.jobCountByPercent {
		shared.maxPercent = max(shared.maxPercent, percent)
	}
}

// GetSharedCap returns the number of leased records that the queue's jobs with a
// percentage cap may hold together, and the number that they hold.
func (q *Queue) GetSharedCap(queueSlots int) (limit, leasedCount int64) {
	return ResolveCap(&pb.Cap{Percent: q.sharedCap.maxPercent}, queueSlots), q.sharedCap.leasedCount
}
