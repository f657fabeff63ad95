package lease

import "github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"

// A QueueHead is the in-memory form of a leasepb.QueueHead. A Job embeds
// it by value, so that testing for an empty queue causes no CPU cache miss.
type QueueHead struct{ Count, SortKey, Row int64 }

// addEntry counts a new entry, and lowers the head's bound to it if necessary.
func (h *QueueHead) addEntry(sortKey, row int64) {
	if h.Count == 0 || sortKey < h.SortKey || sortKey == h.SortKey && row < h.Row {
		h.SortKey, h.Row = sortKey, row
	}
	h.Count++
}

// encodeQueueHeads omits trailing empty queues, which in most jobs is all of them.
func encodeQueueHeads(heads []QueueHead) (stored []*leasepb.QueueHead) {
	for len(heads) > 0 && heads[len(heads)-1].Count == 0 {
		heads = heads[:len(heads)-1]
	}
	for _, head := range heads {
		if head.Count == 0 {
			head = QueueHead{} // equal to that of a replica which has reloaded the job
		}
		stored = append(stored, &leasepb.QueueHead{Count: head.Count, SortKey: head.SortKey, Row: head.Row})
	}
	return stored
}

func loadQueueHeads(heads []QueueHead, stored []*leasepb.QueueHead) {
	for i, head := range stored {
		heads[i] = QueueHead{head.Count, head.SortKey, head.Row}
	}
}
