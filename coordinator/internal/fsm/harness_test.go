package fsm

import (
	"log/slog"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/coordinator/internal/fsm/cause"
	"github.com/sluice/sluice/coordinator/internal/fsm/codec"
	"github.com/sluice/sluice/coordinator/internal/fsm/fsmpb"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/coordinator/internal/kvstore"
	"github.com/sluice/sluice/coordinator/internal/raftnode"
	"github.com/sluice/sluice/internal/protocol/chunk"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const testQueue = "q"

func newMemoryStore(t *testing.T) *kvstore.Store {
	t.Helper()
	store, err := kvstore.OpenOnFS(vfs.NewMem(), "/state", slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { store.Close() })
	return store
}

// A harness applies one command per entry to an FSM. Package simulation tests random sequences of commands.
type harness struct {
	*FSM
	t       *testing.T
	version uint32
	wall    int64
	// clockAdvance is added to the cluster clock by the next entry.
	clockAdvance time.Duration
}

func newHarness(t *testing.T, commandVersion uint32) *harness {
	machine, err := New(newMemoryStore(t))
	if err != nil {
		t.Fatal(err)
	}
	return &harness{FSM: machine, t: t, version: commandVersion, wall: int64(time.Hour)}
}

func (h *harness) advanceTime(duration time.Duration) {
	h.wall, h.clockAdvance = h.wall+int64(duration), h.clockAdvance+duration
}

// applyCommand fails the test if the command is rejected.
func (h *harness) applyCommand(message proto.Message) *leasepb.Reply {
	h.t.Helper()
	entry := &fsmpb.Entry{Version: h.version, Wall: h.wall, ClockAdvanceNanos: int64(h.clockAdvance), Commands: []*fsmpb.Command{NewLeaseCommand(message)}}
	h.clockAdvance = 0
	reply := h.Apply([]raftnode.Entry{{Index: h.GetAppliedIndex() + 1, Data: codec.Encode(entry)}})[0].(*ApplyResult).Replies[0]
	if reply.Error != nil {
		h.t.Fatalf("%v was rejected: %v", message, cause.FromProto(reply.Error))
	}
	return reply.Lease
}

func (h *harness) stepJob(jobID uint64) {
	h.applyCommand(&leasepb.Command{Command: &leasepb.Command_Step{Step: jobID}})
}

// findJob returns nil if the job is deleted.
func (h *harness) findJob(jobID uint64) *lease.Job {
	job, _ := h.leases.GetJob(jobID)
	return job
}

// buildChunk numbers the items' source lines from 2, as in a file with a header.
func buildChunk(items ...string) []byte {
	var builder chunk.Builder
	for i, item := range items {
		builder.Add([]byte(item), int64(i+2))
	}
	return builder.Finish()
}

func (h *harness) appendRecords(jobID uint64, records ...string) {
	h.applyCommand(&leasepb.Append{Job: jobID, FirstRow: h.findJob(jobID).Counts.Total + 1, Chunk: buildChunk(records...)})
}

func (h *harness) beginUpload(request *pb.BeginUploadRequest, records ...string) (jobID uint64) {
	request.Queue = testQueue
	jobID = h.applyCommand(request).Job
	h.appendRecords(jobID, records...)
	return jobID
}

func (h *harness) commitUpload(jobID uint64) {
	h.applyCommand(&leasepb.Commit{Job: jobID, Request: &pb.CommitUploadRequest{Rows: h.findJob(jobID).Counts.Total}})
}

func (h *harness) submitJob(settings *pb.JobSettings, records ...string) (jobID uint64) {
	jobID = h.beginUpload(&pb.BeginUploadRequest{Settings: settings}, records...)
	h.commitUpload(jobID)
	return jobID
}

// grantLease leases a job's next records for one second.
func (h *harness) grantLease(jobID uint64, recordCount int32) (fence uint64) {
	return h.applyCommand(&leasepb.Grant{
		Queue: testQueue, Duration: int64(time.Second), Count: recordCount, Selections: []*leasepb.Selection{{Job: jobID, Count: recordCount}},
	}).Fence
}

func (h *harness) releaseLease(fence uint64, outcomes ...*leasepb.Outcome) {
	h.applyCommand(&leasepb.Release{Fence: fence, Outcomes: outcomes})
}
