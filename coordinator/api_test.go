package coordinator_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/coordinator/coordinatortest"
	"github.com/sluice/sluice/internal/protocol/apierror"
	"github.com/sluice/sluice/internal/protocol/chunk"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func makeNumberedRecords(count int) (records []string) {
	for i := range count {
		records = append(records, fmt.Sprintf(`{"n":%d}`, i+1))
	}
	return records
}

func trySubmit(ctx context.Context, jobs pb.JobServiceClient, messages ...*pb.SubmitRequest) (*pb.SubmitResponse, error) {
	stream, err := jobs.Submit(ctx)
	if err != nil {
		return nil, err
	}
	for _, message := range messages {
		if stream.Send(message) != nil {
			break
		}
	}
	response, err := stream.CloseAndRecv()
	return response, apierror.FromStatus(err)
}

func submitRecords(t *testing.T, c *client.Client, queue string, records ...string) string {
	t.Helper()
	return must(trySubmit(t.Context(), c.Jobs(), &pb.SubmitRequest{Queue: queue, Records: records}))(t).Job.Id
}

func requireAPIError(t *testing.T, err error, reason apierror.Reason, substrings ...string) {
	t.Helper()
	if err = apierror.FromStatus(err); !errors.Is(err, reason) {
		t.Fatalf("got %v, expected %v", err, reason)
	}
	for _, substring := range substrings {
		if !strings.Contains(err.Error(), substring) {
			t.Errorf("%q does not contain %q", err, substring)
		}
	}
}

func readResults(t *testing.T, c *client.Client, job string) (records []*pb.Record) {
	t.Helper()
	for record, err := range c.Job(job).Results(t.Context(), client.Partial()) {
		records = append(records, must(record, err)(t))
	}
	return records
}

func TestFollowerForwardsCallsAndStreams(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	ctx, conn := c.dialNode((c.waitForLeader() + 1) % 3)
	jobs, leases := pb.NewJobServiceClient(conn), pb.NewLeaseServiceClient(conn)
	job := must(trySubmit(ctx, jobs, &pb.SubmitRequest{Queue: "q", Records: makeNumberedRecords(1)}, &pb.SubmitRequest{Records: []string{"{\n\"n\": 9007199254740993}"}}))(t).Job

	workStream := must(leases.Work(ctx))(t)
	requireNoError(t, workStream.Send(&pb.WorkRequest{Id: 7, Request: &pb.WorkRequest_Lease{Lease: &pb.LeaseRequest{Queue: "q", Count: 5}}}))
	requireNoError(t, workStream.CloseSend())
	response := must(workStream.Recv())(t)
	if _, err := workStream.Recv(); !errors.Is(err, io.EOF) {
		t.Errorf("a half-closed stream ended with %v, expected EOF", err)
	}
	if records := response.GetLease().GetRecords(); response.Id != 7 || len(records) != 2 || records[1].Record != `{"n":9007199254740993}` {
		t.Fatalf("the lease is %v", response)
	}

	var header metadata.MD
	release := &pb.ReleaseRequest{Lease: response.GetLease().Lease, Outcomes: []*pb.Outcome{{Action: pb.Action_ACTION_DONE, Result: `"ok"`}}}
	must(leases.Release(ctx, release, grpc.Header(&header)))(t)
	if len(header.Get("sluice-forwarded")) == 0 {
		t.Error("the response does not say that it was forwarded")
	}
	_, err := leases.Release(ctx, release)
	requireAPIError(t, err, apierror.LeaseEnded)
	if actual := must(jobs.WaitJob(ctx, &pb.WaitJobRequest{Id: job.Id}))(t).Job; actual.Counts.Done != 2 {
		t.Errorf("the job is %v", actual)
	}

	if _, err = jobs.GetJob(t.Context(), &pb.GetJobRequest{Id: job.Id}); status.Code(err) != codes.Unauthenticated {
		t.Errorf("a call without a token got %v", err)
	}
	if actual := must(grpc_health_v1.NewHealthClient(conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{}))(t); actual.Status != grpc_health_v1.HealthCheckResponse_SERVING {
		t.Errorf("the follower is %v", actual.Status)
	}
}

func TestCancelledForwardedSubmitLeavesNoJob(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	ctx, conn := c.dialNode((c.waitForLeader() + 1) % 3)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream := must(pb.NewJobServiceClient(conn).Submit(ctx))(t)
	requireNoError(t, stream.Send(&pb.SubmitRequest{Queue: "q", Records: makeNumberedRecords(10)}))
	waitForJobCount := func(count int) {
		for jobs := []*pb.Job(nil); ; time.Sleep(5 * time.Millisecond) {
			jobs = must(c.client.Jobs().ListJobs(t.Context(), &pb.ListJobsRequest{}))(t).Jobs
			if len(jobs) > 0 && jobs[0].State != pb.JobState_JOB_STATE_UPLOADING {
				t.Fatalf("a partial submission became %v", jobs[0])
			}
			if len(jobs) == count {
				return
			}
		}
	}
	waitForJobCount(1)
	cancel()
	waitForJobCount(0)
}

func TestRetriedCallIsDeduplicatedAfterFailover(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	leaderIndex := c.waitForLeader()
	submitRecords(t, c.client, "q", makeNumberedRecords(3)...)
	ctx, conn := c.dialNode((leaderIndex + 1) % 3)
	session := must(callWithRetry(ctx, pb.NewSessionServiceClient(conn).OpenSession, &pb.OpenSessionRequest{}))(t).Session
	leaseWithCall := func(call *pb.Call) (*pb.LeaseResponse, error) {
		ctx := metadata.AppendToOutgoingContext(ctx, "sluice-call-bin", string(must(proto.Marshal(call))(t)))
		return callWithRetry(ctx, pb.NewLeaseServiceClient(conn).Lease, &pb.LeaseRequest{Queue: "q", Duration: durationpb.New(time.Hour)})
	}
	first := must(leaseWithCall(&pb.Call{Session: session, Number: 1}))(t)
	requireNoError(t, c.nodes[leaderIndex].Close())
	if retried := must(leaseWithCall(&pb.Call{Session: session, Number: 1}))(t); !proto.Equal(first, retried) {
		t.Errorf("the retry returned %v, expected %v", retried, first)
	}
	if second := must(leaseWithCall(&pb.Call{Session: session, Number: 2}))(t); second.Fence <= first.Fence || second.Records[0].Record != `{"n":2}` {
		t.Errorf("the next call returned %v", second)
	}
	_, err := leaseWithCall(&pb.Call{Session: session + 1, Number: 1})
	requireAPIError(t, err, apierror.SessionEnded)
}

func TestInvalidRecordRejectsSubmission(t *testing.T) {
	t.Parallel()
	c := coordinatortest.Start(t)
	for text, cause := range map[string]string{
		`{"n":`: "not valid JSON",
		`[1]`:   "not a JSON object",
		``:      "not valid JSON",
		`{"n":"` + strings.Repeat("x", 1<<20) + `"}`:                        "1 MiB",
		`{"n":` + strings.Repeat("[", 101) + strings.Repeat("]", 101) + `}`: "nested",
	} {
		_, err := trySubmit(t.Context(), c.Jobs(), &pb.SubmitRequest{Queue: "q", Records: makeNumberedRecords(9000)}, &pb.SubmitRequest{Records: []string{text}})
		requireAPIError(t, err, apierror.InvalidRecord, "row 9001", cause)
	}
	if jobs := must(c.Jobs().ListJobs(t.Context(), &pb.ListJobsRequest{}))(t).Jobs; len(jobs) != 0 {
		t.Errorf("jobs remain: %v", jobs)
	}
}

func TestLeaseIsBoundedInBytes(t *testing.T) {
	t.Parallel()
	c := coordinatortest.Start(t)
	// The many small records keep the job's average record size low.
	largeRequest := &pb.SubmitRequest{Queue: "q", Records: []string{`{"n":"` + strings.Repeat("x", 900_000) + `"}`}}
	job := must(trySubmit(t.Context(), c.Jobs(), append(slices.Repeat([]*pb.SubmitRequest{largeRequest}, 8), &pb.SubmitRequest{Records: makeNumberedRecords(5000)})...))(t).Job
	for {
		lease := must(c.Lease(t.Context(), "q", client.Count(1000), client.For(time.Hour)))(t)
		if lease == nil {
			break
		}
		requireNoError(t, lease.Release(t.Context(), client.Outcome{Action: client.Done, Result: len(lease.Records)}))
	}
	results := readResults(t, c, job.Id)
	if i := slices.IndexFunc(results, func(r *pb.Record) bool { return r.Attempts != 1 || r.Result == "" }); i >= 0 || len(results) != 5008 {
		t.Errorf("of %d results, the one at %d is not done at its first attempt", len(results), i)
	}
}

func TestSchemaIsCheckedOnSubmitAddSaveAndEmit(t *testing.T) {
	t.Parallel()
	c, ctx := coordinatortest.Start(t), t.Context()
	must(c.Queues().CreateQueue(ctx, &pb.CreateQueueRequest{Name: "q", Settings: &pb.QueueSettings{
		Schema: new("fields: [{name: n, type: integer, constraints: {maximum: 5}}]"),
	}}))(t)
	_, err := trySubmit(ctx, c.Jobs(), &pb.SubmitRequest{Queue: "q", Records: makeNumberedRecords(6)})
	requireAPIError(t, err, apierror.InvalidRecord, "row 6", "n ", "6")
	_, err = c.Add(ctx, "q", map[string]any{"n": "seven"})
	requireAPIError(t, err, apierror.InvalidRecord, "seven")

	job := must(trySubmit(ctx, c.Jobs(), &pb.SubmitRequest{Queue: "q", Records: []string{`{"n":"4"}`, `{"n":8}`}, SkipBadRows: true}))(t).Job.Id
	lease := must(c.Lease(ctx, "q", client.For(time.Hour)))(t)
	requireAPIError(t, lease.Save(ctx, "", map[string]int{"n": 9}), apierror.InvalidRecord, "9")
	requireAPIError(t, lease.Release(ctx, client.Outcome{Action: client.Done, Emit: []client.Emit{{Queue: "q", Record: map[string]int{"n": 9}}}}), apierror.InvalidRecord, "emitted")
	if actual := readResults(t, c, job); actual[0].Record != `{"n":4}` || actual[0].Status != pb.RecordStatus_RECORD_STATUS_LEASED || actual[1].Status != pb.RecordStatus_RECORD_STATUS_FAILED {
		t.Fatalf("after the rejected calls the job contains %v", actual)
	}

	_, err = c.Records().RetryRecord(ctx, &pb.RetryRecordRequest{Id: job + "/2"})
	requireAPIError(t, err, apierror.WrongState)
	must(c.Records().UpdateRecord(ctx, &pb.UpdateRecordRequest{Id: job + "/2", Fields: `{"n":"5"}`}))(t)
	must(c.Records().RetryRecord(ctx, &pb.RetryRecordRequest{Id: job + "/2"}))(t)
	if correctedLease := must(c.Lease(ctx, "q"))(t); correctedLease == nil || string(correctedLease.Records[0].JSON) != `{"n":5}` {
		t.Errorf("the corrected record was leased as %v", correctedLease)
	}
}

func TestFilterRejectsUnknownFieldAndAcceptsRareField(t *testing.T) {
	t.Parallel()
	c, ctx := coordinatortest.Start(t), t.Context()
	submitRecords(t, c, "q", append(makeNumberedRecords(5000), `{"n":0,"amount":"150"}`)...)
	_, err := c.Lease(ctx, "q", client.Where("amuont > 100"))
	requireAPIError(t, err, apierror.InvalidFormula, "amuont", "amount")
	_, err = c.Queues().UpdateQueue(ctx, &pb.UpdateQueueRequest{Name: "q", Settings: &pb.QueueSettings{Indexes: []string{"amuont"}}})
	requireAPIError(t, err, apierror.InvalidFormula, "amuont")
	if lease := must(c.Lease(ctx, "q", client.Where("amount > 100")))(t); lease == nil || !strings.HasSuffix(lease.Records[0].ID, "/5001") {
		t.Fatalf("the last record was not found: %v", lease)
	}
	if lease := must(c.Lease(ctx, "q", client.Where("amount > 100")))(t); lease != nil {
		t.Errorf("it was leased twice: %v", lease)
	}
}

func TestPaginationReturnsEachItemOnce(t *testing.T) {
	t.Parallel()
	c, ctx := coordinatortest.Start(t), t.Context()
	var jobs, records, queues []string
	for range 5 {
		job := submitRecords(t, c, "q", makeNumberedRecords(7)...)
		jobs = append([]string{job}, jobs...)
		records = append(records, job+"/5", job+"/6", job+"/7")
	}
	for _, name := range []string{"q", "r", "s"} {
		queues = append(queues, name)
		must(c.Add(ctx, name, map[string]int{"n": 0}))(t)
	}
	must(c.Jobs().DeleteJob(ctx, &pb.DeleteJobRequest{Id: must(c.Queues().GetQueue(ctx, &pb.GetQueueRequest{Name: "q"}))(t).Queue.StandingJobId, Force: true}))(t)
	checkPagination := func(expected []string, listPage func(token string) (ids []string, nextToken string)) {
		t.Helper()
		actual, token := listPage("")
		for token != "" {
			var pageIDs []string
			pageIDs, token = listPage(token)
			actual = append(actual, pageIDs...)
		}
		if !slices.Equal(actual, expected) {
			t.Errorf("listed %v, expected %v", actual, expected)
		}
	}
	checkPagination(jobs, func(token string) (ids []string, nextToken string) {
		page := must(c.Jobs().ListJobs(ctx, &pb.ListJobsRequest{Queue: "q", PageSize: 2, PageToken: token}))(t)
		for _, job := range page.Jobs {
			ids = append(ids, job.Id)
		}
		return ids, page.NextPageToken
	})
	checkPagination(records, func(token string) (ids []string, nextToken string) {
		page := must(c.Records().ListRecords(ctx, &pb.ListRecordsRequest{Queue: "q", Where: "n > 4", PageSize: 2, PageToken: token}))(t)
		for _, record := range page.Records {
			ids = append(ids, record.Id)
		}
		return ids, page.NextPageToken
	})
	checkPagination(queues, func(token string) (ids []string, nextToken string) {
		page := must(c.Queues().ListQueues(ctx, &pb.ListQueuesRequest{PageSize: 2, PageToken: token}))(t)
		for _, queue := range page.Queues {
			ids = append(ids, queue.Name)
		}
		return ids, page.NextPageToken
	})
	checkPagination([]string{"1:2", "3:2", "5:2", "7:1"}, func(token string) (ids []string, nextToken string) {
		page := must(c.Jobs().ListBlocks(ctx, &pb.ListBlocksRequest{Id: jobs[0], BlockSize: 2, PageSize: 3, PageToken: token}))(t)
		for _, block := range page.Blocks {
			ids = append(ids, fmt.Sprint(block.FirstRow, ":", block.Counts.Ready))
		}
		return ids, page.NextPageToken
	})
}

func TestLostGrantIsRedeliveredAsPlainRecords(t *testing.T) {
	t.Parallel()
	c := coordinatortest.Start(t)
	job := submitRecords(t, c, "q", makeNumberedRecords(3)...)
	connectAgent := func() (pb.LeaseService_WorkClient, *pb.Grant) {
		stream := must(c.Leases().Work(t.Context()))(t)
		firstReport := &pb.Report{Agent: &pb.Agent{Id: "a", Queue: "q", Slots: 3, LeaseDuration: durationpb.New(time.Hour)}, Want: 3}
		requireNoError(t, stream.Send(&pb.WorkRequest{Id: 1, Request: &pb.WorkRequest_Report{Report: firstReport}}))
		for {
			if grant := must(stream.Recv())(t).GetGrant(); grant != nil {
				return stream, grant
			}
		}
	}
	_, lostGrant := connectAgent()
	stream, grant := connectAgent()
	if run := grant.Parts[0].Runs[0]; grant.Fence <= lostGrant.Fence || run.Attempt != 1 || !slices.Equal(run.Records, makeNumberedRecords(3)) {
		t.Fatalf("after %v, the second stream got %v", lostGrant, grant)
	}
	var results chunk.Builder
	for _, result := range []string{"not json", "[1,\n2]", ""} {
		results.Add([]byte(result), 0)
	}
	requireNoError(t, stream.Send(&pb.WorkRequest{Id: 2, Request: &pb.WorkRequest_Report{Report: &pb.Report{Releases: []*pb.ReleaseRequest{
		{Lease: lostGrant.Lease, Outcomes: []*pb.Outcome{{Action: pb.Action_ACTION_FAIL, Error: "stale"}}},
		{Lease: grant.Lease, Outcomes: []*pb.Outcome{{RecordId: job + "/1", Count: 3, Action: pb.Action_ACTION_DONE, Results: results.Finish()}}},
	}}}}))
	must(c.Job(job).Wait(t.Context()))(t)
	actual := readResults(t, c, job)
	if !strings.Contains(actual[0].Error, "the result is not valid JSON") || actual[1].Result != "[1,2]" || actual[2].Status != pb.RecordStatus_RECORD_STATUS_DONE {
		t.Errorf("the results are %v", actual)
	}
}

func TestCheckFieldsFindsSavedField(t *testing.T) {
	t.Parallel()
	c, ctx := coordinatortest.Start(t), t.Context()
	upload := must(c.Upload(ctx, "q", client.Columns("n")))(t)
	upload.Source("numbers.csv")
	for i, record := range makeNumberedRecords(3) {
		requireNoError(t, upload.Write([]byte(record), int64(i+2)))
	}
	job := must(upload.Commit(ctx))(t).ID
	request := &pb.CheckFieldsRequest{Id: job, Fields: []string{"seen"}}
	if actual := must(c.Jobs().CheckFields(ctx, request))(t); !slices.Equal(actual.Missing, request.Fields) || !slices.Equal(actual.Known, []string{"n"}) {
		t.Errorf("before the save: %v", actual)
	}
	must(c.Records().UpdateRecord(ctx, &pb.UpdateRecordRequest{Id: job + "/3", Fields: `{"seen":true}`}))(t)
	if actual := must(c.Jobs().CheckFields(ctx, request))(t); len(actual.Missing) > 0 {
		t.Errorf("after the save: %v", actual)
	}
}
