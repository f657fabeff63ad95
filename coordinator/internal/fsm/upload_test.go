package fsm

import (
	"testing"
	"time"

	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func newHarnessWithUniqueQueue(t *testing.T) *harness {
	h := newHarness(t, lease.Version2)
	h.applyCommand(&leasepb.PutQueue{Name: testQueue, Create: true, Settings: &pb.QueueSettings{Unique: new("k")}})
	return h
}

// isUploadRetainedAfter reports whether an upload still exists after some more time without rows.
func (h *harness) isUploadRetainedAfter(uploadID uint64, idleTime time.Duration) bool {
	h.advanceTime(idleTime)
	h.stepJob(uploadID)
	return h.findJob(uploadID) != nil
}

func TestSlowUploadFailsOnlyOverlappingRows(t *testing.T) {
	h := newHarnessWithUniqueQueue(t)
	uploadID := h.beginUpload(&pb.BeginUploadRequest{SkipBadRows: true}, `{"k":1}`, `{"k":2}`)
	h.submitJob(nil, `{"k":1}`, `{"k":2}`)
	if !h.isUploadRetainedAfter(uploadID, time.Minute) {
		t.Fatal("the upload was deleted when another job committed its rows")
	}
	h.appendRecords(uploadID, `{"k":3}`)
	if !h.isUploadRetainedAfter(uploadID, 9*time.Minute) {
		t.Fatal("the upload did not regain the full idle timeout after it sent more rows")
	}
	h.commitUpload(uploadID)
	if counts := h.findJob(uploadID).Counts; counts.Failed != 2 || counts.Ready != 1 {
		t.Errorf("got %v, expected 2 failed and 1 ready", counts)
	}
}

func TestReplacedUploadIsDeleted(t *testing.T) {
	h := newHarnessWithUniqueQueue(t)
	strictID := h.beginUpload(&pb.BeginUploadRequest{}, `{"k":1}`)
	skippingID := h.beginUpload(&pb.BeginUploadRequest{SkipBadRows: true}, `{"k":1}`)
	h.submitJob(nil, `{"k":1}`, `{"k":2}`)
	if h.findJob(strictID) != nil {
		t.Error("the upload without skip_bad_rows cannot commit, but was not deleted")
	}
	if !h.isUploadRetainedAfter(skippingID, 2*time.Minute-time.Second) || h.isUploadRetainedAfter(skippingID, time.Second) {
		t.Error("the upload with skip_bad_rows was not deleted after exactly two minutes")
	}
}

// All rows of a retry are contested while the interrupted upload holds their values.
func TestUnrelatedCommitKeepsRetriedUpload(t *testing.T) {
	for _, skipBadRows := range []bool{false, true} {
		h := newHarnessWithUniqueQueue(t)
		h.beginUpload(&pb.BeginUploadRequest{SkipBadRows: skipBadRows}, `{"k":1}`, `{"k":2}`)
		retryID := h.beginUpload(&pb.BeginUploadRequest{SkipBadRows: skipBadRows}, `{"k":1}`)
		h.submitJob(nil, `{"k":100}`)
		if !h.isUploadRetainedAfter(retryID, 9*time.Minute) {
			t.Fatalf("skip_bad_rows=%v: the retry was deleted by a job that shares no value with it", skipBadRows)
		}
		h.commitUpload(retryID)
		if counts := h.findJob(retryID).Counts; counts.Ready != 1 {
			t.Errorf("skip_bad_rows=%v: got %v, expected 1 ready", skipBadRows, counts)
		}
	}
}
