package coordinator_test

import (
	"fmt"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func makeKeyedRecords(lastKey int) (records []string) {
	for key := 1; key <= lastKey; key++ {
		records = append(records, fmt.Sprintf(`{"k":%d}`, key))
	}
	return records
}

// startUpload stores records in an upload and leaves it uncommitted.
func startUpload(t *testing.T, c *client.Client, skipBadRows bool, records []string) (job string) {
	job = must(c.Jobs().BeginUpload(t.Context(), &pb.BeginUploadRequest{Queue: "q", SkipBadRows: skipBadRows}))(t).JobId
	stream := must(c.Jobs().Upload(t.Context()))(t)
	requireNoError(t, stream.Send(&pb.UploadRequest{JobId: job, FirstRow: 1, Records: records}))
	must(stream.Recv())(t)
	return job
}

func TestRetryReplacesAnInterruptedUpload(t *testing.T) {
	t.Parallel()
	for _, skipBadRows := range []bool{false, true} {
		c := startWithUniqueQueue(t)
		interrupted := startUpload(t, c, skipBadRows, makeKeyedRecords(5000))
		job := must(trySubmit(t.Context(), c.Jobs(), &pb.SubmitRequest{Queue: "q", SkipBadRows: skipBadRows, Records: makeKeyedRecords(6000)}))(t).Job
		if job.Counts.Ready != 6000 {
			t.Errorf("the retry has %v", job.Counts)
		}
		_, err := c.Jobs().GetJob(t.Context(), &pb.GetJobRequest{Id: interrupted})
		if skipBadRows {
			requireNoError(t, err) // it could still commit, so it remains until its idle timeout
		} else {
			requireAPIError(t, err, apierror.NotFound)
		}
		_, err = c.Add(t.Context(), "q", recordFields{"k": 4000})
		requireAPIError(t, err, apierror.AlreadyExists, "record "+job.Id+"/4000")
	}
}

func TestFirstCommitGetsAUniqueValue(t *testing.T) {
	t.Parallel()
	c, ctx := startWithUniqueQueue(t), t.Context()
	strictUpload := startUpload(t, c, false, makeKeyedRecords(3))
	lenientUpload := startUpload(t, c, true, makeKeyedRecords(4))
	added := must(c.Add(ctx, "q", recordFields{"k": 2}))(t)

	_, err := c.Jobs().CommitUpload(ctx, &pb.CommitUploadRequest{JobId: strictUpload, Rows: 3})
	requireAPIError(t, err, apierror.AlreadyExists, "row 2", fmt.Sprint("record ", added))
	if counts := must(c.Jobs().CommitUpload(ctx, &pb.CommitUploadRequest{JobId: lenientUpload, Rows: 4}))(t).Job.Counts; counts.Ready != 3 || counts.Failed != 1 {
		t.Errorf("the upload that skips bad rows has %v, expected only row 2 to fail", counts)
	}
}

func TestCancelDeletesAnUpload(t *testing.T) {
	t.Parallel()
	c, ctx := startWithUniqueQueue(t), t.Context()
	job := startUpload(t, c, false, makeKeyedRecords(3))
	if state := must(c.Jobs().CancelJob(ctx, &pb.CancelJobRequest{Id: job}))(t).Job.State; state != pb.JobState_JOB_STATE_CANCELLED {
		t.Errorf("the upload is %v", state)
	}
	_, err := c.Jobs().CommitUpload(ctx, &pb.CommitUploadRequest{JobId: job, Rows: 3})
	requireAPIError(t, err, apierror.NotFound, "cancelled")
}
