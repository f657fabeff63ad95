package fsm

import (
	"testing"
	"time"

	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func TestCauseHasOneErrorGroupAcrossUpgrade(t *testing.T) {
	h := newHarness(t, 1)
	jobID := h.submitJob(&pb.JobSettings{Attempts: new(int32(1)), PauseOnErrors: new(50.0)}, `{}`, `{}`)
	for h.version = 1; h.version <= lease.Version2; h.version++ {
		fence := h.grantLease(jobID, 1)
		h.advanceTime(time.Second)
		h.applyCommand(&leasepb.Expire{Fences: []uint64{fence}})
	}
	h.version = lease.Version2
	job := h.findJob(jobID)
	if causes := job.RecentOutcomes.Causes; len(causes) != 1 {
		t.Errorf("got recent causes %v, expected one", causes)
	}
	groups := h.leases.ListErrorGroups(job)
	if len(groups) != 1 || groups[0].Count != 2 {
		t.Fatalf("got groups %v, expected one with 2 records", groups)
	}
	h.applyCommand(&leasepb.Control{Job: jobID, Verb: leasepb.Control_VERB_RETRY, Group: groups[0].Id})
	if counts := h.findJob(jobID).Counts; counts.Ready != 2 {
		t.Errorf("got %v after the retry of the group, expected 2 ready", counts)
	}
}
