package web

import (
	"slices"

	"github.com/sluice/sluice/internal/notation"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

var waitReasonLabels = map[pb.WaitReason]string{
	pb.WaitReason_WAIT_REASON_WINDOW:      "outside its window",
	pb.WaitReason_WAIT_REASON_WATERMARK:   "at its watermark",
	pb.WaitReason_WAIT_REASON_INTERVAL:    "between blocks",
	pb.WaitReason_WAIT_REASON_CAP:         "at its cap",
	pb.WaitReason_WAIT_REASON_RATE:        "at its rate",
	pb.WaitReason_WAIT_REASON_HOLD:        "on hold",
	pb.WaitReason_WAIT_REASON_ERRORS:      "too many errors",
	pb.WaitReason_WAIT_REASON_PAUSED:      "", // the state badge already shows it
	pb.WaitReason_WAIT_REASON_NO_MATCH:    "no agent's filter matches",
	pb.WaitReason_WAIT_REASON_BEHIND:      "behind other jobs",
	pb.WaitReason_WAIT_REASON_KEY_LIMIT:   "its partition keys are at their limits",
	pb.WaitReason_WAIT_REASON_KEY_BLOCKED: "failed records block its partition keys",
	pb.WaitReason_WAIT_REASON_DISK:        "a disk is nearly full",
	pb.WaitReason_WAIT_REASON_DELAYED:     "records are delayed",
}

// formatWaitReason returns a short label for the job's wait reason, for use in a table.
func formatWaitReason(job *pb.Job) string {
	if job.Reason == pb.WaitReason_WAIT_REASON_CANARY && job.State == pb.JobState_JOB_STATE_PAUSED {
		return "canary awaits approval"
	}
	if label, ok := waitReasonLabels[job.Reason]; ok {
		return label
	}
	return notation.FormatReason(job)
}

// formatTimeLeft returns no estimate for a job that no agent can run.
func formatTimeLeft(job *pb.Job) string {
	if job.Reason == pb.WaitReason_WAIT_REASON_NO_AGENTS || job.Reason == pb.WaitReason_WAIT_REASON_NO_MATCH {
		return ""
	}
	return notation.FormatRemainingTime(job)
}

func buildJobPage(rc *requestContext) (page, error) {
	job, err := rc.Job(rc.r.PathValue("id")).Status(rc.ctx)
	if err != nil {
		return page{}, err
	}
	queue, err := rc.findQueue(job.Queue)
	if err != nil {
		return page{}, err
	}
	fields := slices.DeleteFunc(populateFields(job.Settings, throttleFields), func(f settingField) bool {
		return f.IsAdmissionRule && queue.GetSettings().GetPartitionKey() != ""
	})
	var failures *pb.ListErrorsResponse
	if job.Counts.GetFailed() > 0 {
		failures, err = rc.Jobs().ListErrors(rc.ctx, &pb.ListErrorsRequest{Id: job.Id})
	}
	return page{"job", "Job " + job.Id, "/jobs", struct {
		*pb.Job
		ErrorGroups []*pb.ErrorGroup
		Fields      []settingField
	}{job, failures.GetGroups(), fields}}, err
}

func pauseJob(rc *requestContext) (actionResult, error) {
	_, err := rc.Jobs().PauseJob(rc.ctx, &pb.PauseJobRequest{Id: rc.r.PathValue("id")})
	return actionResult{Notice: "Paused. Running records will finish."}, err
}

func resumeJob(rc *requestContext) (actionResult, error) {
	_, err := rc.Jobs().ResumeJob(rc.ctx, &pb.ResumeJobRequest{Id: rc.r.PathValue("id")})
	return actionResult{Notice: "Resumed."}, err
}

func cancelJob(rc *requestContext) (actionResult, error) {
	_, err := rc.Jobs().CancelJob(rc.ctx, &pb.CancelJobRequest{Id: rc.r.PathValue("id")})
	return actionResult{Notice: "Cancelled."}, err
}

func retryJob(rc *requestContext) (actionResult, error) {
	result, err := rc.Jobs().RetryJob(rc.ctx, &pb.RetryJobRequest{Id: rc.r.PathValue("id"), Group: rc.getParameter("group")})
	return actionResult{Notice: notation.Pluralize(result.GetRetried(), "record") + " will run again."}, err
}

// updateJob receives only the edited fields, so it preserves concurrent changes to the others.
func updateJob(rc *requestContext) (actionResult, error) {
	settings, err := parseSettings(rc.r.Form, throttleFields)
	if err != nil {
		return actionResult{}, err
	}
	id := rc.r.PathValue("id")
	_, err = rc.Jobs().UpdateJob(rc.ctx, &pb.UpdateJobRequest{Id: id, Settings: settings})
	return actionResult{NextURL: "/jobs/" + id, Notice: "The throttle is saved."}, err
}
