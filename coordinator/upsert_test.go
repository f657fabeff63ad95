package coordinator_test

import (
	"fmt"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/coordinator/coordinatortest"
	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

type recordFields = map[string]any

func startWithUniqueQueue(t *testing.T) *client.Client {
	t.Helper()
	c := coordinatortest.Start(t)
	must(c.Queues().CreateQueue(t.Context(), &pb.CreateQueueRequest{Name: "q", Settings: &pb.QueueSettings{Unique: new("k")}}))(t)
	return c
}

// upsertRecords submits records as the CLI does, with a content key that depends only on them.
func upsertRecords(t *testing.T, c *client.Client, records ...recordFields) *client.Job {
	t.Helper()
	key := fmt.Sprint(len(records), records[0])
	return must(client.SubmitSlice(t.Context(), c, "q", records, client.Upsert(), client.ContentKey(key)))(t)
}

func TestUpsertOfEarlierContentKeepsOtherColumns(t *testing.T) {
	t.Parallel()
	c := startWithUniqueQueue(t)
	first := upsertRecords(t, c, recordFields{"k": 1, "price": 5})
	upsertRecords(t, c, recordFields{"k": 1, "price": 6, "stock": 9})
	resubmitted := upsertRecords(t, c, recordFields{"k": 1, "price": 5})
	if resubmitted.Repeated {
		t.Fatal("the reload was treated as a duplicate of the first job")
	}
	must(resubmitted.Wait(t.Context()))(t)
	if actual := readResults(t, c, first.ID)[0].Record; actual != `{"k":1,"price":5,"stock":9}` {
		t.Errorf("the record is %s", actual)
	}
}

func TestUpsertsApplyInCommitOrder(t *testing.T) {
	t.Parallel()
	const rowCount = 20_000
	c := startWithUniqueQueue(t)
	existingJobID := submitRecords(t, c, "q", fmt.Sprintf(`{"k":%d}`, rowCount))
	records := make([]recordFields, rowCount)
	for i := range records {
		records[i] = recordFields{"k": i + 1, "v": "old"}
	}
	// The correction is stored first, so that it commits immediately after the large upload.
	largeUpload, correction := must(c.Upload(t.Context(), "q", client.Upsert()))(t), must(c.Upload(t.Context(), "q", client.Upsert()))(t)
	requireNoError(t, correction.Write(fmt.Appendf(nil, `{"k":%d,"v":"new"}`, rowCount), 0))
	for _, record := range records {
		requireNoError(t, largeUpload.Write(must(client.AppendJSON(nil, record))(t), 0))
	}
	merged := must(largeUpload.Commit(t.Context()))(t)
	must(must(correction.Commit(t.Context()))(t).Wait(t.Context()))(t)

	if job := must(merged.Status(t.Context()))(t); job.Reason == pb.WaitReason_WAIT_REASON_PREPARING {
		t.Error("the correction was merged before the earlier upsert")
	}
	if actual := readResults(t, c, existingJobID)[0].Record; actual != fmt.Sprintf(`{"k":%d,"v":"new"}`, rowCount) {
		t.Errorf("the record is %s", actual)
	}
}

func TestDuplicateUniqueValueNamesBothRows(t *testing.T) {
	t.Parallel()
	_, err := client.SubmitSlice(t.Context(), startWithUniqueQueue(t), "q", []recordFields{{"k": 1}, {"k": 2}, {"k": 1}})
	requireAPIError(t, err, apierror.AlreadyExists, `row 3: k "1" repeats row 1`)
}
