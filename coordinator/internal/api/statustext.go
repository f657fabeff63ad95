package api

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/scheduler"
	"github.com/sluice/sluice/internal/notation"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// DescribeWait returns a job's reason_detail.
func DescribeWait(state *lease.State, job *lease.Job, wait scheduler.Wait, wall int64) string {
	formatDelay := func(until int64) string { return notation.FormatETA(time.Duration(until - wall)) }
	switch wait.Reason {
	case pb.WaitReason_WAIT_REASON_PREPARING:
		if job.State == lease.Uploading {
			return fmt.Sprintf("the upload is in progress; it expires in %s unless more rows arrive", formatDelay(job.GetNextStepTime()))
		}
		return "its rows are being merged into the queue or cancelled"
	case pb.WaitReason_WAIT_REASON_PAUSED, pb.WaitReason_WAIT_REASON_ERRORS, pb.WaitReason_WAIT_REASON_CANARY:
		if job.State == lease.Paused {
			return describePause(job)
		}
		return fmt.Sprintf("a canary of %s runs first", notation.Pluralize(job.Canary.Size, "record"))
	case pb.WaitReason_WAIT_REASON_DISK:
		return fmt.Sprintf("%s, so no record starts; free some space, or delete jobs with `sluice job delete`", wait.Disk)
	case pb.WaitReason_WAIT_REASON_WINDOW:
		return fmt.Sprintf("outside its window (%s), which opens in %s", strings.Join(job.Settings.Windows.Windows, "; "), formatDelay(wait.Until))
	case pb.WaitReason_WAIT_REASON_HOLD:
		return fmt.Sprintf("a handler requested a hold, which ends in %s", formatDelay(wait.Until))
	case pb.WaitReason_WAIT_REASON_INTERVAL:
		return fmt.Sprintf("the next block comes in %s", formatDelay(wait.Until))
	case pb.WaitReason_WAIT_REASON_CAP, pb.WaitReason_WAIT_REASON_RATE:
		return describeLimit(job, wait)
	case pb.WaitReason_WAIT_REASON_BEHIND:
		return fmt.Sprintf("other jobs hold the queue's %s", notation.Pluralize(wait.Slots, "slot"))
	case pb.WaitReason_WAIT_REASON_NO_AGENTS:
		return describeMissingAgent(job, wait)
	case pb.WaitReason_WAIT_REASON_NO_MATCH:
		return describeNoMatch(state, job, wait)
	case pb.WaitReason_WAIT_REASON_WATERMARK:
		return describeWatermark(state, job, wait.Agent)
	case pb.WaitReason_WAIT_REASON_KEY_LIMIT, pb.WaitReason_WAIT_REASON_KEY_BLOCKED:
		return describeKeyWait(job, wait.Key, formatDelay(wait.Until))
	case pb.WaitReason_WAIT_REASON_DELAYED:
		return fmt.Sprintf("a backoff or a delay holds %s", notation.Pluralize(job.Counts.Delayed, "record"))
	}
	return ""
}

func describePause(job *lease.Job) string {
	switch job.PauseReason {
	case pb.WaitReason_WAIT_REASON_CANARY:
		return fmt.Sprintf("the canary has run (%d done, %d failed)", job.Counts.Done, job.Counts.Failed)
	case pb.WaitReason_WAIT_REASON_ERRORS:
		recent := job.RecentOutcomes
		var causes []string
		for _, group := range recent.Causes[:min(3, len(recent.Causes))] {
			causes = append(causes, fmt.Sprintf("%q", cliHints.Format(group.Cause)))
		}
		return fmt.Sprintf("%d%% of its recent outcomes were errors, most often %s", recent.Errors*100/recent.Outcomes, strings.Join(causes, ", "))
	}
	return "it was paused"
}

func describeLimit(job *lease.Job, wait scheduler.Wait) string {
	subject, rate := "the job", job.Settings.Rate
	if wait.Scope == scheduler.QueueScope {
		subject, rate = "the queue", job.Queue.Settings.Rate
	}
	switch {
	case wait.Scope == scheduler.SharedPercentScope:
		return fmt.Sprintf("the queue's jobs with a percentage cap are at their shared cap of %s", notation.Pluralize(wait.Slots, "active record"))
	case wait.Reason == pb.WaitReason_WAIT_REASON_CAP:
		return fmt.Sprintf("%s is at its cap of %s", subject, notation.Pluralize(wait.Slots, "active record"))
	}
	return describeRate(subject, rate)
}

func describeRate(subject string, rate *pb.Rate) string {
	return fmt.Sprintf("%s may start %s in %s", subject, notation.Pluralize(rate.Count, "record"), notation.FormatDuration(cmp.Or(rate.Per.AsDuration(), time.Second)))
}

func describeKeyWait(job *lease.Job, wait scheduler.KeyWait, holdDuration string) string {
	subject := fmt.Sprintf("key %.80q", wait.Key)
	switch wait.Limit {
	case pb.WaitReason_WAIT_REASON_KEY_BLOCKED:
		return fmt.Sprintf("the failed record %d/%d blocks %s; retry or delete it", wait.BlockingJob, wait.BlockingRow, subject)
	case pb.WaitReason_WAIT_REASON_BEHIND:
		return fmt.Sprintf("%s waits for its earlier record %d/%d", subject, wait.BlockingJob, wait.BlockingRow)
	case pb.WaitReason_WAIT_REASON_HOLD:
		return fmt.Sprintf("%s is on hold for %s", subject, holdDuration)
	case pb.WaitReason_WAIT_REASON_RATE:
		return describeRate(subject, job.Queue.GetKeyRate(wait.Key))
	default:
		return fmt.Sprintf("%s is at its cap of %s", subject, notation.Pluralize(job.Queue.GetKeyCap(wait.Key), "active record"))
	}
}

func describeMissingAgent(job *lease.Job, wait scheduler.Wait) string {
	switch {
	case wait.Agent != nil:
		return fmt.Sprintf("agent %s cannot run it: %s", wait.Agent.Name, wait.Agent.RefusedJobs[job.Id])
	case wait.AwaitsReconnect:
		return "its agents are not connected; they reconnect automatically after a change of leader"
	}
	return fmt.Sprintf("no agent serves the queue; start one with `sluice agent %s -- COMMAND`", job.QueueName)
}

func describeNoMatch(state *lease.State, job *lease.Job, wait scheduler.Wait) string {
	if wait.FilterError != nil {
		return fmt.Sprintf("for agent %s, %v", wait.Agent.Name, wait.FilterError)
	}
	detail := fmt.Sprintf("no agent's filter, such as %s, matches any of the %s", wait.Agent.Where, describeReadyRecords(state, job))
	if job.Counts.Waiting > 0 && job.IsAtWatermark() {
		return fmt.Sprintf("%s, and the watermark holds back %s behind them; %s", detail, notation.Pluralize(job.Counts.Waiting, "record"), suggestWatermarkChange(job))
	}
	return detail + "; start an agent whose filter matches them"
}

func describeWatermark(state *lease.State, job *lease.Job, idleAgent *scheduler.Agent) string {
	detail := fmt.Sprintf("it has %s, and the next block comes below %d", notation.Pluralize(job.CountInFlight(), "unfinished record"), job.Settings.GetWatermark())
	switch {
	case idleAgent == nil:
		return detail
	case job.Counts.Ready == 0:
		return fmt.Sprintf("%s; agent %s (filter: %s) is idle until then; %s", detail, idleAgent.Name, idleAgent.Where, suggestWatermarkChange(job))
	}
	return fmt.Sprintf("%s; agent %s is idle because its filter (%s) matches none of the %s; %s",
		detail, idleAgent.Name, idleAgent.Where, describeReadyRecords(state, job), suggestWatermarkChange(job))
}

func describeReadyRecords(state *lease.State, job *lease.Job) string {
	description := notation.Pluralize(job.Counts.Ready, "ready record")
	if row := state.FindReadyRow(job); row > 0 {
		description += fmt.Sprintf(", such as %d/%d", job.Id, row)
	}
	return fmt.Sprintf("%s (`sluice record list %s --job %d --status ready`)", description, job.QueueName, job.Id)
}

func suggestWatermarkChange(job *lease.Job) string {
	return fmt.Sprintf("add agents that take those records, raise the watermark with `sluice job update %d --watermark N`, or submit each kind of record as a job of its own", job.Id)
}
