package fsm

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/internal/protocol/chunk"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// isStored reports whether any value contains text, after decompression if the value is a chunk.
func (h *harness) isStored(text string) (isStored bool) {
	h.Commit()
	h.store.Scan([]byte{0}, []byte{0xff}, func(_, value []byte) bool {
		if items, err := chunk.Decode(value); err == nil {
			value = nil
			for i := range items.Len() {
				value = append(value, items.At(i)...)
			}
		}
		isStored = bytes.Contains(value, []byte(text))
		return !isStored
	})
	return isStored
}

func (h *harness) deleteRecord(jobID uint64, row int64) {
	h.applyCommand(&leasepb.Edit{Job: jobID, Row: row, Verb: leasepb.Edit_VERB_DELETE})
}

func (h *harness) formatRecords(jobID uint64) (records []string) {
	job := h.findJob(jobID)
	for record := range h.leases.ScanRecords(job, 1, job.Counts.Total) {
		records = append(records, fmt.Sprintf("%d line %d %s %s", record.Row, record.Line, record.JSON(), record.Result))
	}
	return records
}

// buildItems returns three items that are large enough for their chunk to be compressed.
func buildItems(prefix string) (items []string) {
	for row := 1; row <= 3; row++ {
		items = append(items, fmt.Sprintf(`{"%s-%d":%q}`, prefix, row, strings.Repeat("x", 200)))
	}
	return items
}

func TestDeleteRecordErasesRecordAndResult(t *testing.T) {
	h := newHarness(t, lease.Version2)
	jobID := h.submitJob(nil, buildItems("record")...)
	h.releaseLease(h.grantLease(jobID, 3), &leasepb.Outcome{
		Job: jobID, FirstRow: 1, Count: 3, Action: pb.Action_ACTION_DONE, Results: buildChunk(buildItems("result")...),
	})
	expected := h.formatRecords(jobID)[2:] // this also fills the chunk cache
	if !h.isStored("record-2") || !h.isStored("result-2") {
		t.Fatal("row 2 is not in the store before its deletion")
	}
	// The second deletion would restore row 2 if it read the chunks from before the first.
	h.deleteRecord(jobID, 2)
	h.deleteRecord(jobID, 1)
	for _, text := range []string{"record-1", "result-1", "record-2", "result-2"} {
		if h.isStored(text) {
			t.Errorf("%s is still in the store", text)
		}
	}
	if records := h.formatRecords(jobID); !slices.Equal(records, expected) {
		t.Errorf("got records %q, expected %q", records, expected)
	}
	if h.TakeFreedBytes() == 0 {
		t.Error("no freed bytes were reported, so no purge would follow")
	}
}

func TestDeleteRecordErasesErrorExample(t *testing.T) {
	h := newHarness(t, lease.Version2)
	jobID := h.submitJob(nil, buildItems("record")...)
	newFailure := func(row int64) *leasepb.Outcome {
		return &leasepb.Outcome{Job: jobID, FirstRow: row, Count: 1, Action: pb.Action_ACTION_FAIL, Error: fmt.Sprint("unknown user-", row), Cause: "unknown #"}
	}
	h.releaseLease(h.grantLease(jobID, 2), newFailure(1), newFailure(2))
	h.deleteRecord(jobID, 1)
	if groups := h.leases.ListErrorGroups(h.findJob(jobID)); h.isStored("user-1") || len(groups) != 1 || groups[0].Count != 1 {
		t.Errorf("got groups %v, expected one with one record and without the error of row 1", groups)
	}
}

// A cached chunk can outlive its key. Rewriting it would make replicas diverge.
func TestDeleteRecordDoesNotRestoreExpiredChunk(t *testing.T) {
	h := newHarness(t, lease.Version2)
	h.applyCommand(&leasepb.PutQueue{Name: testQueue, Create: true, Settings: &pb.QueueSettings{Defaults: &pb.JobSettings{Retain: durationpb.New(time.Minute)}}})
	jobID := h.applyCommand(&leasepb.Add{Queue: testQueue, Records: [][]byte{[]byte(`{"done":1}`), []byte(`{"failed":2}`)}}).Job
	h.releaseLease(h.grantLease(jobID, 2),
		&leasepb.Outcome{Job: jobID, FirstRow: 1, Count: 1, Action: pb.Action_ACTION_DONE},
		&leasepb.Outcome{Job: jobID, FirstRow: 2, Count: 1, Action: pb.Action_ACTION_FAIL, Error: "error"})
	for range 2 {
		h.advanceTime(time.Minute)
		h.stepJob(jobID)
	}
	h.deleteRecord(jobID, 2)
	if h.isStored(`"done"`) || h.isStored(`"failed"`) {
		t.Error("a deleted record is in the store")
	}
}
