package coordinator_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/coordinator/coordinatortest"
	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func TestMalformedOutcomeLeavesTheOthersInItsReport(t *testing.T) {
	t.Parallel()
	c := coordinatortest.Start(t)
	job := submitRecords(t, c, "q", makeNumberedRecords(5)...)
	stream := must(c.Leases().Work(t.Context()))(t)
	requireNoError(t, stream.Send(newReportRequest(&pb.Report{Want: 5, Agent: &pb.Agent{Id: "a", Queue: "q", Slots: 5, LeaseDuration: durationpb.New(time.Hour)}})))
	var grant *pb.Grant
	for grant == nil {
		grant = must(stream.Recv())(t).GetGrant()
	}
	newDoneOutcome := func(row, count int32, result string) *pb.Outcome {
		return &pb.Outcome{RecordId: fmt.Sprint(job, "/", row), Count: count, Action: pb.Action_ACTION_DONE, Result: result}
	}
	requireNoError(t, stream.Send(newReportRequest(&pb.Report{Releases: []*pb.ReleaseRequest{{
		Lease: grant.Lease, Busy: durationpb.New(-time.Second),
		Outcomes: []*pb.Outcome{newDoneOutcome(1, 1, "1"), {RecordId: "oops", Action: pb.Action_ACTION_DONE}, newDoneOutcome(2, -1, "2"), newDoneOutcome(3, 1, "3"), newDoneOutcome(3, 2, "4")},
	}}})))
	var receipt *pb.Receipt
	for receipt == nil {
		receipt = must(stream.Recv())(t).GetReceipt()
	}
	var actual []string
	for _, record := range readResults(t, c, job) {
		actual = append(actual, strings.TrimPrefix(record.Status.String(), "RECORD_STATUS_")+" "+record.Result+record.Error)
	}
	if expected := "[DONE 1 FAILED count is -1; it must be from 0 to 8192 DONE 3 DONE 4 LEASED ]"; fmt.Sprint(actual) != expected {
		t.Errorf("got %v, expected %s", actual, expected)
	}
	if !strings.Contains(receipt.String(), "oops") {
		t.Errorf("the receipt %v does not name the malformed record_id", receipt)
	}
}

func TestEmitsAreBoundedInEachCommit(t *testing.T) {
	t.Parallel()
	c, ctx := coordinatortest.Start(t), t.Context()
	must(c.Queues().CreateQueue(ctx, &pb.CreateQueueRequest{Name: "out", Settings: &pb.QueueSettings{Indexes: strings.Fields("a b c d e f g h")}}))(t)
	job := submitRecords(t, c, "q", makeNumberedRecords(2)...)
	stream := must(c.Leases().Work(ctx))(t)
	requireNoError(t, stream.Send(newReportRequest(&pb.Report{Want: 2, Agent: &pb.Agent{Id: "a", Queue: "q", Slots: 2, LeaseDuration: durationpb.New(time.Hour)}})))
	var grant *pb.Grant
	for grant == nil {
		grant = must(stream.Recv())(t).GetGrant()
	}
	release := &pb.ReleaseRequest{Lease: grant.Lease}
	for _, row := range []string{"/1", "/2"} {
		emits := slices.Repeat([]*pb.Emit{{Queue: "out", Record: "{}"}}, 8000)
		release.Outcomes = append(release.Outcomes, &pb.Outcome{RecordId: job + row, Action: pb.Action_ACTION_DONE, Emit: emits})
	}
	_, err := c.Leases().Release(ctx, release)
	requireAPIError(t, err, apierror.LimitReached, "index entries")

	// A report is split over several commits instead, and gets one receipt after the last.
	requireNoError(t, stream.Send(newReportRequest(&pb.Report{Releases: []*pb.ReleaseRequest{release}})))
	for receipt := (*pb.Receipt)(nil); receipt == nil; {
		receipt = must(stream.Recv())(t).GetReceipt()
	}
	if counts := must(c.Queues().GetQueue(ctx, &pb.GetQueueRequest{Name: "out"}))(t).Queue.Counts; counts.Ready != 16_000 {
		t.Errorf("the emitted records are %v, expected 16,000 ready", counts)
	}
}
