package coordinator_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/coordinator"
	"github.com/sluice/sluice/coordinator/coordinatortest"
	"github.com/sluice/sluice/internal/protocol/apierror"
	"github.com/sluice/sluice/internal/protocol/chunk"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func submitAndLease(t *testing.T, c *client.Client, count int) (job string, lease *pb.LeaseResponse) {
	job = submitRecords(t, c, "q", makeNumberedRecords(count)...)
	return job, must(c.Leases().Lease(t.Context(), &pb.LeaseRequest{Queue: "q", Count: int32(count), Duration: durationpb.New(time.Hour)}))(t)
}

func TestRenewBoundsItsSaves(t *testing.T) {
	t.Parallel()
	c := coordinatortest.Start(t)
	job, lease := submitAndLease(t, c, 100)
	renew := func(saves ...*pb.Save) error {
		_, err := c.Leases().Renew(t.Context(), &pb.RenewRequest{Lease: lease.Lease, Saves: saves})
		return err
	}
	saveForAll, saveForOne := &pb.Save{Fields: `{"a":1}`}, &pb.Save{RecordId: job + "/1", Fields: `{"b":1}`}
	requireAPIError(t, renew(slices.Repeat([]*pb.Save{saveForAll}, 1000)...), apierror.LimitReached, "more than 4 saves")
	requireAPIError(t, renew(saveForAll, saveForOne, saveForAll, saveForOne, saveForOne), apierror.LimitReached, "more than 4 saves")
	requireNoError(t, renew(saveForAll, saveForOne, saveForAll, saveForOne))

	// Overwriting a field does not count against the lease's total, and adding fields does.
	saveField := func(fieldNumber int) error {
		return renew(&pb.Save{Fields: fmt.Sprintf(`{"f%d":"%s"}`, fieldNumber, strings.Repeat("x", 30_000))})
	}
	for _, fieldNumber := range []int{0, 0, 0, 0, 0, 0, 0, 1, 2, 3, 4} {
		requireNoError(t, saveField(fieldNumber))
	}
	requireAPIError(t, saveField(5), apierror.LimitReached, "16 MiB")
}

func TestReleaseBoundsUncompressedResults(t *testing.T) {
	t.Parallel()
	c := coordinatortest.Start(t)
	job, lease := submitAndLease(t, c, 40)
	var builder chunk.Builder
	builder.Add([]byte(`"`+strings.Repeat("x", 1_000_000)+`"`), 0)
	results := builder.Finish()
	request := &pb.ReleaseRequest{Lease: lease.Lease}
	for row := 1; row <= 40; row++ {
		request.Outcomes = append(request.Outcomes, &pb.Outcome{RecordId: fmt.Sprint(job, "/", row), Action: pb.Action_ACTION_DONE, Results: results})
	}
	_, err := c.Leases().Release(t.Context(), request)
	requireAPIError(t, err, apierror.LimitReached, "32 MiB")
}

func TestEmitsCannotExceedTheQueueLimit(t *testing.T) {
	t.Parallel()
	c := coordinatortest.Start(t)
	job, lease := submitAndLease(t, c, 2)
	request := &pb.ReleaseRequest{Lease: lease.Lease}
	for row := 1; row <= 2; row++ {
		outcome := &pb.Outcome{RecordId: fmt.Sprint(job, "/", row), Action: pb.Action_ACTION_DONE}
		for i := range 5000 {
			outcome.Emit = append(outcome.Emit, &pb.Emit{Queue: fmt.Sprint("q", row, "-", i), Record: "{}"})
		}
		request.Outcomes = append(request.Outcomes, outcome)
	}
	_, err := c.Leases().Release(t.Context(), request)
	requireAPIError(t, err, apierror.LimitReached, "10000 queues")
}

func TestListRecordsWithStatusFilterReturnsBoundedPages(t *testing.T) {
	t.Parallel()
	c, ctx := coordinatortest.Start(t), t.Context()
	addRequest := &pb.AddRecordsRequest{Queue: "q", Records: makeNumberedRecords(8000), Delay: durationpb.New(time.Hour)}
	for range 14 {
		must(c.Records().AddRecords(ctx, addRequest))(t)
	}
	must(c.Add(ctx, "q", recordFields{"n": 0}))(t)
	request := &pb.ListRecordsRequest{Queue: "q", Statuses: []pb.RecordStatus{pb.RecordStatus_RECORD_STATUS_READY}}
	firstPage := must(c.Records().ListRecords(ctx, request))(t)
	if len(firstPage.Records) != 0 || firstPage.NextPageToken == "" {
		t.Fatalf("the first call scanned all 112,001 rows: %v", firstPage)
	}
	request.PageToken = firstPage.NextPageToken
	if secondPage := must(c.Records().ListRecords(ctx, request))(t); len(secondPage.Records) != 1 || secondPage.Records[0].Row != 112_001 {
		t.Errorf("the second page is %v", secondPage)
	}
}

func TestFilterOverItsCostLimitIsAnError(t *testing.T) {
	t.Parallel()
	c, ctx := coordinatortest.Start(t), t.Context()
	job := submitRecords(t, c, "q", `{"text":"`+strings.Repeat("x", 900_000)+`@b"}`, `{"text":"a@b"}`)
	const where = `text matches "[\\w.-]{1,64}@[\\w.]{1,255}"`
	_, err := c.Records().ListRecords(ctx, &pb.ListRecordsRequest{Queue: "q", Where: where})
	requireAPIError(t, err, apierror.InvalidFormula, "record "+job+"/1", "256 MiB")

	// The record does not stop others, but "nothing to lease" would be untrue.
	request := &pb.LeaseRequest{Queue: "q", Where: where, Duration: durationpb.New(time.Hour), Wait: durationpb.New(time.Second)}
	if lease := must(c.Leases().Lease(ctx, request))(t); len(lease.Records) != 1 || lease.Records[0].Id != job+"/2" {
		t.Errorf("leased %v, expected the second record", lease)
	}
	_, err = c.Leases().Lease(ctx, request)
	requireAPIError(t, err, apierror.InvalidFormula, "record "+job+"/1", "256 MiB")

	must(c.Records().DeleteRecord(ctx, &pb.DeleteRecordRequest{Id: job + "/1"}))(t)
	request.Wait = nil
	if lease := must(c.Leases().Lease(ctx, request))(t); lease.Lease != "" {
		t.Errorf("leased %v from an empty queue", lease)
	}
}

func TestLongErrorFitsInTrailers(t *testing.T) {
	t.Parallel()
	node, _ := startNode(t, coordinator.Config{})
	c := must(node.Connect())(t)
	defer c.Close()
	_, err := c.Queues().GetQueue(t.Context(), &pb.GetQueueRequest{Name: strings.Repeat("語", 5000)})
	requireAPIError(t, err, apierror.NotFound, "no queue", "sluice queue list")
	encoded := status.Convert(err).Proto()
	if trailerBytes := 3*len(encoded.Message) + proto.Size(encoded)*4/3; trailerBytes > 7800 {
		t.Errorf("the status takes about %d bytes of trailers", trailerBytes)
	}
}

func TestDeleteQueueDeletesJobsInBatches(t *testing.T) {
	t.Parallel()
	c, ctx := coordinatortest.Start(t), t.Context()
	var submitters sync.WaitGroup
	for range 300 {
		submitters.Go(func() { submitRecords(t, c, "q", "{}") })
	}
	submitters.Wait()
	otherJobID := submitRecords(t, c, "other", "{}")
	must(c.Queues().DeleteQueue(ctx, &pb.DeleteQueueRequest{Name: "q", Force: true}))(t)
	if jobs := must(c.Jobs().ListJobs(ctx, &pb.ListJobsRequest{}))(t).Jobs; len(jobs) != 1 || jobs[0].Id != otherJobID {
		t.Errorf("%d jobs are left, expected only job %s", len(jobs), otherJobID)
	}
}
