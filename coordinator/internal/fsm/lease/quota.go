package lease

import (
	"cmp"
	"math"
	"time"

	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// Never is the time of an event that is not scheduled. It is later than any other time.
const Never = math.MaxInt64

const (
	// maxBurstNanos is how much unused time a rate limit accumulates. It lets the rate
	// be reached despite the gaps between commits, with at most 2% extra in any second.
	maxBurstNanos = int64(20 * time.Millisecond)
	// A next start time more than one interval plus maxClockSkewNanos ahead came from a wrong clock, and is ignored.
	maxClockSkewNanos = int64(time.Minute)
)

// A Quota is the number of records that may be leased now.
type Quota struct {
	Count int64
	// If Count is 0, Reason is the limit that was reached, and Until is the wall time at which it ends by itself, or Never.
	Reason pb.WaitReason
	Until  int64
}

// GetQuota returns the quota under the job's own limits. The scheduler plans with it, and grantLease enforces it.
func (j *Job) GetQuota(wall int64, queueSlots int) Quota {
	switch {
	case j.State != Running || j.Deleted:
		return Quota{Reason: j.PauseReason, Until: Never}
	case j.IsPreparing():
		return Quota{Reason: pb.WaitReason_WAIT_REASON_PREPARING, Until: Never}
	case wall < j.HoldUntil:
		return Quota{Reason: pb.WaitReason_WAIT_REASON_HOLD, Until: j.HoldUntil}
	}
	return computeQuota(ResolveCap(j.Settings.MaxActive, queueSlots)-j.Counts.Leased, j.Settings.Rate, j.NextStartAt, wall)
}

// GetQuota returns the quota under the limits that apply to all of the queue's jobs together.
func (q *Queue) GetQuota(wall int64, queueSlots int) Quota {
	return computeQuota(ResolveCap(q.Settings.MaxActive, queueSlots)-q.Counts.Leased, q.Settings.Rate, q.NextStartAt, wall)
}

// ResolveCap returns the number of leased records that maxActive allows.
func ResolveCap(maxActive *pb.Cap, queueSlots int) int64 {
	switch {
	case maxActive.GetCount() > 0:
		return int64(maxActive.Count)
	case maxActive.GetPercent() > 0:
		return max(1, int64(maxActive.Percent*float64(queueSlots))/100)
	}
	return math.MaxInt64
}

// GetStartInterval returns the nanoseconds between two starts under rate, or 0 if it is unlimited.
func GetStartInterval(rate *pb.Rate) int64 {
	if rate.GetCount() <= 0 {
		return 0
	}
	periodNanos := cmp.Or(toNanos(rate.Per), int64(time.Second))
	return (periodNanos + rate.Count - 1) / rate.Count
}

func computeQuota(remainingCap int64, rate *pb.Rate, nextStartAt, wall int64) Quota {
	if remainingCap <= 0 {
		return Quota{Reason: pb.WaitReason_WAIT_REASON_CAP, Until: Never}
	}
	intervalNanos := GetStartInterval(rate)
	if intervalNanos == 0 {
		return Quota{Count: remainingCap}
	}
	startAt := getEffectiveNextStart(nextStartAt, intervalNanos, wall)
	if startAt > wall {
		return Quota{Reason: pb.WaitReason_WAIT_REASON_RATE, Until: startAt}
	}
	return Quota{Count: min(remainingCap, (wall-startAt)/intervalNanos+1)}
}

// getEffectiveNextStart applies maxBurstNanos and maxClockSkewNanos to nextStartAt.
func getEffectiveNextStart(nextStartAt, intervalNanos, wall int64) int64 {
	if nextStartAt == 0 || nextStartAt > wall+intervalNanos+maxClockSkewNanos {
		return wall
	}
	return max(nextStartAt, wall-maxBurstNanos)
}

// advanceNextStart returns the next start time after startCount more starts.
func (m *Machine) advanceNextStart(nextStartAt int64, rate *pb.Rate, startCount int64) int64 {
	intervalNanos := GetStartInterval(rate)
	if intervalNanos == 0 {
		return nextStartAt
	}
	return getEffectiveNextStart(nextStartAt, intervalNanos, m.now.Wall) + startCount*intervalNanos
}

// clampNextStart limits nextStartAt to one interval of newRate from now.
func (m *Machine) clampNextStart(nextStartAt int64, newRate *pb.Rate) int64 {
	return min(nextStartAt, m.now.Wall+GetStartInterval(newRate))
}
