package scheduler

import (
	"container/heap"
	"iter"

	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// A queue is the scheduler's state for a lease.Queue.
type queue struct {
	name string
	jobs map[uint64]*job
	// levels holds the runnable jobs, indexed by priority.
	levels     [pb.Priority_PRIORITY_HIGH + 1]priorityLevel
	agents     []*Agent
	requests   []*LeaseRequest // in arrival order
	slotCount  int
	cursors    cursorCache
	partitions *partitionSet // nil unless the queue is partitioned
	throughput throughputMeter
	// nextPlanTime is when the queue next needs a plan: immediately after any change, and otherwise possibly never.
	nextPlanTime int64

	pendingDelta pendingDelta
	// sharedCapDelta is the part of pendingDelta that belongs to jobs with a percentage cap.
	sharedCapDelta pendingDelta
	hasPendingStep bool
}

func (s *Scheduler) getOrCreateQueue(name string) *queue {
	if s.queues[name] == nil {
		s.queues[name] = &queue{name: name, jobs: map[uint64]*job{}, cursors: newCursorCache(), nextPlanTime: lease.Never}
	}
	return s.queues[name]
}

// schedulePlan requests a plan for q no later than wall.
func (q *queue) schedulePlan(wall int64) { q.nextPlanTime = min(q.nextPlanTime, wall) }

// markQueueDirty includes q in the next plan.
func (s *Scheduler) markQueueDirty(q *queue, wall int64) { q.schedulePlan(min(wall, s.lastPlanTime)) }

// getQuantum returns the number of records that a job leases before it moves behind the jobs with the same load.
// With thousands of jobs, a quantum of 1 would decompress a chunk for every record.
func (q *queue) getQuantum() int64 { return min(1+int64(len(q.jobs))/512, 16) }

// A priorityLevel has the run queues of one priority. Jobs with a percentage cap
// have their own, so that they can all be skipped while their shared cap is reached.
type priorityLevel struct{ percentCappedJobs, otherJobs jobHeap }

func (l *priorityLevel) countJobs() int { return l.percentCappedJobs.Len() + l.otherJobs.Len() }

// popJob removes and returns the first job in fair-share order, or nil.
func (l *priorityLevel) popJob(includePercentCapped bool) *job {
	runQueue, cappedJobs := &l.otherJobs, &l.percentCappedJobs
	if includePercentCapped && cappedJobs.Len() > 0 && (runQueue.Len() == 0 || compareFairShare(cappedJobs.jobs[0], runQueue.jobs[0]) < 0) {
		runQueue = cappedJobs
	}
	if runQueue.Len() == 0 {
		return nil
	}
	return heap.Pop(runQueue).(*job)
}

// scanRunnableJobs yields the runnable jobs of q by priority, and then in fair-share order.
// A yielded job stays out of its heap until the iteration ends, so the caller may change its load.
func (p *planner) scanRunnableJobs(q *queue) iter.Seq[*job] {
	return func(yield func(*job) bool) {
		var poppedJobs []*job
		defer func() {
			for _, j := range poppedJobs {
				if j.runQueue != nil {
					heap.Push(j.runQueue, j)
				}
			}
		}()
		for priority := len(q.levels) - 1; priority > 0; priority-- {
			for level := &q.levels[priority]; level.countJobs() > 0; {
				j := level.popJob(level.percentCappedJobs.Len() > 0 && p.getRemainingSharedCap(q) > 0)
				if j == nil {
					break
				}
				poppedJobs = append(poppedJobs, j)
				if !yield(j) {
					return
				}
			}
		}
	}
}
