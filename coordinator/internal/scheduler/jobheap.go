package scheduler

import (
	"cmp"
	"container/heap"
)

// A heapOrder selects the comparison of a jobHeap. A job can be in one heap of each order.
type heapOrder int

const (
	byFairShare heapOrder = iota
	byDueTime
)

// A jobHeap is a heap.Interface that maintains job.heapIndex.
type jobHeap struct {
	order heapOrder
	jobs  []*job
}

// compareFairShare orders jobs by ascending load, and then round-robin.
func compareFairShare(a, b *job) int {
	return cmp.Or(cmp.Compare(a.getLoad(), b.getLoad()), cmp.Compare(a.lastQuantum, b.lastQuantum), cmp.Compare(a.id, b.id))
}

func (h *jobHeap) Len() int { return len(h.jobs) }

func (h *jobHeap) Less(i, k int) bool {
	a, b := h.jobs[i], h.jobs[k]
	if h.order == byDueTime {
		return cmp.Or(cmp.Compare(a.getDueTime(), b.getDueTime()), cmp.Compare(a.id, b.id)) < 0
	}
	return compareFairShare(a, b) < 0
}

func (h *jobHeap) Swap(i, k int) {
	h.jobs[i], h.jobs[k] = h.jobs[k], h.jobs[i]
	h.jobs[i].heapIndex[h.order], h.jobs[k].heapIndex[h.order] = i, k
}

func (h *jobHeap) Push(element any) {
	j := element.(*job)
	j.heapIndex[h.order] = len(h.jobs)
	h.jobs = append(h.jobs, j)
}

func (h *jobHeap) Pop() any {
	j := h.jobs[len(h.jobs)-1]
	j.heapIndex[h.order] = -1
	h.jobs = h.jobs[:len(h.jobs)-1]
	return j
}

func (h *jobHeap) removeJob(j *job) {
	if i := j.heapIndex[h.order]; i >= 0 {
		heap.Remove(h, i)
	}
}
