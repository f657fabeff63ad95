package coordinator_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/coordinator"
	"github.com/sluice/sluice/coordinator/coordinatortest"
	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// largeKeyCount is more keys than the API reads while it holds the state's lock once.
const largeKeyCount = 1100

// A partitionedQueue is the queue "q", whose partition key is the field k.
type partitionedQueue struct {
	*client.Client
	t *testing.T
}

func createPartitionedQueue(t *testing.T, c *client.Client, isOrdered bool) partitionedQueue {
	t.Helper()
	must(c.Queues().CreateQueue(t.Context(), &pb.CreateQueueRequest{Name: "q", Settings: &pb.QueueSettings{PartitionKey: new("k"), Ordered: &isOrdered}}))(t)
	return partitionedQueue{c, t}
}

// generateKeys returns count keys in ascending order.
func generateKeys(count int) (keys []string) {
	for i := range count {
		keys = append(keys, fmt.Sprintf("k%06d", i))
	}
	return keys
}

// submitKeys submits a record for each of keys, and returns the job's id.
func (q partitionedQueue) submitKeys(keys ...string) string {
	q.t.Helper()
	var records []recordFields
	for _, key := range keys {
		records = append(records, recordFields{"k": key})
	}
	return must(client.SubmitSlice(q.t.Context(), q.Client, "q", records))(q.t).ID
}

func (q partitionedQueue) leaseRecords(maxCount int) *client.Lease {
	q.t.Helper()
	return must(q.Lease(q.t.Context(), "q", client.Count(int32(maxCount)), client.For(time.Hour), client.Wait(time.Minute)))(q.t)
}

// releaseRecords leases the next count records, and gives them one outcome.
func (q partitionedQueue) releaseRecords(count int, outcome client.Outcome) {
	q.t.Helper()
	for count > 0 {
		lease := q.leaseRecords(count)
		count -= len(lease.Records)
		requireNoError(q.t, lease.Release(q.t.Context(), outcome))
	}
}

func (q partitionedQueue) failRecords(count int) {
	q.t.Helper()
	q.releaseRecords(count, client.Outcome{Action: client.Fail, Error: "account is closed"})
}

func (q partitionedQueue) updateSettings(settings *pb.QueueSettings) error {
	_, err := q.Queues().UpdateQueue(q.t.Context(), &pb.UpdateQueueRequest{Name: "q", Settings: settings})
	return err
}

// assertKeys compares each listed key, as "KEY LEASED/READY/DELAYED" and then any blocking record.
func (q partitionedQueue) assertKeys(request *pb.ListKeysRequest, expected ...string) *pb.ListKeysResponse {
	q.t.Helper()
	request.Name = "q"
	response := must(q.Queues().ListKeys(q.t.Context(), request))(q.t)
	var actual []string
	for _, key := range response.Keys {
		text := fmt.Sprintf("%s %d/%d/%d", key.Key, key.Leased, key.Ready, key.Delayed)
		if key.BlockedBy != "" {
			text += " " + key.BlockedBy
		}
		actual = append(actual, text)
	}
	if !slices.Equal(actual, expected) {
		q.t.Fatalf("ListKeys(%v) returned %q, expected %q", request, actual, expected)
	}
	return response
}

// assertWait waits for a job. If expectsBlocked is false, the wait must time out or the job must end.
func (q partitionedQueue) assertWait(jobID string, expectsBlocked bool) *pb.Job {
	q.t.Helper()
	timeout := 300 * time.Millisecond
	if expectsBlocked {
		timeout = time.Minute
	}
	response := must(q.Jobs().WaitJob(q.t.Context(), &pb.WaitJobRequest{Id: jobID, Timeout: durationpb.New(timeout)}))(q.t)
	if response.Blocked != expectsBlocked {
		q.t.Fatalf("WaitJob returned blocked=%t for %v", response.Blocked, response.Job)
	}
	return response.Job
}

func TestListKeysRanksByLeasedThenReady(t *testing.T) {
	t.Parallel()
	q := createPartitionedQueue(t, coordinatortest.Start(t), false)
	q.assertKeys(&pb.ListKeysRequest{})
	q.submitKeys("done")
	q.releaseRecords(1, client.Outcome{Action: client.Done})
	q.submitKeys("delayed")
	q.releaseRecords(1, client.Outcome{Delay: time.Hour})
	q.submitKeys("held")
	q.releaseRecords(1, client.Outcome{Hold: time.Hour})
	q.submitKeys("leased")
	q.leaseRecords(1)
	q.submitKeys("small", "two jobs", "two jobs")
	q.submitKeys("two jobs")
	cancelledJobID := q.submitKeys("cancelled", "small")
	must(q.Jobs().CancelJob(t.Context(), &pb.CancelJobRequest{Id: cancelledJobID}))(t)

	response := q.assertKeys(&pb.ListKeysRequest{}, "leased 1/0/0", "two jobs 0/3/0", "held 0/1/0", "small 0/1/0", "delayed 0/0/1")
	for _, key := range response.Keys {
		if (key.HoldEndTime != nil) != (key.Key == "held") {
			t.Errorf("key %q has hold_end_time %v", key.Key, key.HoldEndTime)
		}
	}
	q.submitKeys(generateKeys(largeKeyCount)...)
	if q.assertKeys(&pb.ListKeysRequest{PageSize: 3}, "leased 1/0/0", "two jobs 0/3/0", "held 0/1/0").Sampled {
		t.Error("sampled is set, although every key was ranked")
	}
}

func TestListKeysRanksLeasedKeysBeyondItsSample(t *testing.T) {
	t.Parallel()
	q := createPartitionedQueue(t, coordinatortest.Start(t), false)
	q.submitKeys("a", "z")
	q.leaseRecords(2)
	q.submitKeys(append(generateKeys(100_000), "k000007", "y", "y", "y")...)
	if !q.assertKeys(&pb.ListKeysRequest{PageSize: 3}, "a 1/0/0", "z 1/0/0", "k000007 0/2/0").Sampled {
		t.Error("sampled is not set for over 100,000 keys")
	}
}

func TestListKeysPagesThroughBlockedKeys(t *testing.T) {
	t.Parallel()
	q := createPartitionedQueue(t, coordinatortest.Start(t), true)
	keys := generateKeys(largeKeyCount)
	jobID := q.submitKeys(slices.Concat(keys, keys)...)
	q.failRecords(len(keys))
	q.submitKeys("a", "z")
	var expected []string
	for i, key := range keys {
		expected = append(expected, fmt.Sprintf("%s 0/1/0 %s/%d", key, jobID, i+1))
	}
	for _, pageSize := range []int{1000, largeKeyCount / 2} {
		pageToken := q.assertKeys(&pb.ListKeysRequest{Blocked: true, PageSize: int32(pageSize)}, expected[:pageSize]...).NextPageToken
		if last := q.assertKeys(&pb.ListKeysRequest{Blocked: true, PageSize: int32(pageSize), PageToken: pageToken}, expected[pageSize:]...); last.NextPageToken != "" {
			t.Errorf("the last page of %d has next_page_token %q", pageSize, last.NextPageToken)
		}
	}

	must(q.Records().RetryRecord(t.Context(), &pb.RetryRecordRequest{Id: jobID + "/1"}))(t)
	must(q.Records().DeleteRecord(t.Context(), &pb.DeleteRecordRequest{Id: jobID + "/2"}))(t)
	q.assertKeys(&pb.ListKeysRequest{Blocked: true, PageSize: 1}, expected[2])
	requireNoError(t, q.updateSettings(&pb.QueueSettings{ContinueAfterFailure: new(true)}))
	q.assertKeys(&pb.ListKeysRequest{Blocked: true})
	requireNoError(t, q.updateSettings(&pb.QueueSettings{ContinueAfterFailure: new(false)}))
	q.assertKeys(&pb.ListKeysRequest{Blocked: true, PageSize: 1}, expected[2])
	must(q.Jobs().DeleteJob(t.Context(), &pb.DeleteJobRequest{Id: jobID, Force: true}))(t)
	q.assertKeys(&pb.ListKeysRequest{Blocked: true})
}

func TestListKeysRequiresPartitionedQueueInScope(t *testing.T) {
	t.Parallel()
	node := must(coordinator.Start(coordinator.Config{Dir: t.TempDir()}))(t)
	t.Cleanup(func() { node.Close() })
	admin := must(node.Connect())(t)
	defer admin.Close()
	createPartitionedQueue(t, admin, true).submitKeys("a")
	submitRecords(t, admin, "plain", `{"k":1}`)
	token := must(admin.Tokens().CreateToken(t.Context(), &pb.CreateTokenRequest{Name: "viewer", Role: pb.Role_ROLE_VIEW, Queues: []string{"q"}}))(t)
	viewer := must(node.ConnectAs(token.Secret))(t)
	defer viewer.Close()

	partitionedQueue{viewer, t}.assertKeys(&pb.ListKeysRequest{}, "a 0/1/0")
	for _, isBlocked := range []bool{false, true} {
		_, err := viewer.Queues().ListKeys(t.Context(), &pb.ListKeysRequest{Name: "plain", Blocked: isBlocked})
		requireAPIError(t, err, apierror.NotPermitted)
		_, err = admin.Queues().ListKeys(t.Context(), &pb.ListKeysRequest{Name: "plain", Blocked: isBlocked})
		requireAPIError(t, err, apierror.WrongState, `"plain" has no partition key`)
		_, err = admin.Queues().ListKeys(t.Context(), &pb.ListKeysRequest{Name: "missing", Blocked: isBlocked})
		requireAPIError(t, err, apierror.NotFound, "missing")
	}
}

func TestSchemaMustDeclarePartitionKeyFields(t *testing.T) {
	t.Parallel()
	q := createPartitionedQueue(t, coordinatortest.Start(t), false)
	requireAPIError(t, q.updateSettings(&pb.QueueSettings{Schema: new(`{"fields":[{"name":"n"}]}`)}), apierror.InvalidFormula, "partition key", "k")
	requireNoError(t, q.updateSettings(&pb.QueueSettings{Schema: new(`{"fields":[{"name":"k"}]}`)}))
	requireAPIError(t, q.updateSettings(&pb.QueueSettings{PartitionKey: new("tenant")}), apierror.InvalidFormula, "tenant")
	requireNoError(t, q.updateSettings(&pb.QueueSettings{PartitionKey: new(""), Schema: new(`{"fields":[{"name":"n"}]}`)}))
}

func TestWaitJobReportsKeyBlockedByOwnFailure(t *testing.T) {
	t.Parallel()
	q := createPartitionedQueue(t, coordinatortest.Start(t), true)
	jobID := q.submitKeys("a", "a")
	q.assertWait(jobID, false)
	q.failRecords(1)
	q.assertWait(jobID, true)

	must(q.Jobs().RetryJob(t.Context(), &pb.RetryJobRequest{Id: jobID}))(t)
	q.assertWait(jobID, false)
	q.releaseRecords(1, client.Outcome{Action: client.Done})
	q.failRecords(1)
	if job := q.assertWait(jobID, false); job.State != pb.JobState_JOB_STATE_FINISHED {
		t.Errorf("a job whose last record failed is %v, expected finished", job.State)
	}
}

func TestWaitJobReportsKeyBlockedByEarlierJob(t *testing.T) {
	t.Parallel()
	q := createPartitionedQueue(t, coordinatortest.Start(t), true)
	earlierJobID, jobID := q.submitKeys("a"), q.submitKeys("a")
	lease := q.leaseRecords(1)
	// The failure does not change the later job, so only polling can end a wait that is in progress.
	var response *pb.WaitJobResponse
	waitErrors := make(chan error, 1)
	go func() {
		var err error
		response, err = q.Jobs().WaitJob(t.Context(), &pb.WaitJobRequest{Id: jobID, Timeout: durationpb.New(time.Minute)})
		waitErrors <- err
	}()
	q.assertWait(jobID, false)
	requireNoError(t, lease.Release(t.Context(), client.Outcome{Action: client.Fail, Error: "account is closed"}))
	if requireNoError(t, <-waitErrors); !response.Blocked {
		t.Fatalf("WaitJob returned %v, expected blocked", response)
	}

	added := must(q.Records().AddRecords(t.Context(), &pb.AddRecordsRequest{Queue: "q", Records: []string{`{"k":"a"}`}}))(t)
	q.assertWait(added.JobId, true)
	must(q.Jobs().DeleteJob(t.Context(), &pb.DeleteJobRequest{Id: earlierJobID}))(t)
	q.assertWait(jobID, false)
}

func TestWaitJobIsNotBlockedWhileLastKeyCanRun(t *testing.T) {
	t.Parallel()
	q := createPartitionedQueue(t, coordinatortest.Start(t), true)
	keys := generateKeys(largeKeyCount)
	q.submitKeys(keys...)
	q.failRecords(len(keys))
	jobID := q.submitKeys(append(keys, "z")...)
	q.assertWait(jobID, false)
	lease := q.leaseRecords(1)
	q.assertWait(jobID, false)
	requireNoError(t, lease.Release(t.Context(), client.Outcome{Action: client.Done}))
	q.assertWait(jobID, true)
}
