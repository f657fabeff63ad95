package cli

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/cli/terminal"
	"github.com/sluice/sluice/internal/notation"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

type countsJSON struct {
	Total     int64 `json:"total"`
	Waiting   int64 `json:"waiting"`
	Ready     int64 `json:"ready"`
	Leased    int64 `json:"leased"`
	Delayed   int64 `json:"delayed"`
	Done      int64 `json:"done"`
	Failed    int64 `json:"failed"`
	Cancelled int64 `json:"cancelled"`
}

func newCountsJSON(counts *pb.Counts) countsJSON {
	return countsJSON{counts.GetTotal(), counts.GetWaiting(), counts.GetReady(), counts.GetLeased(), counts.GetDelayed(), counts.GetDone(), counts.GetFailed(), counts.GetCancelled()}
}

type jobJSON struct {
	ID    string `json:"id"`
	Queue string `json:"queue"`
	Name  string `json:"name,omitempty"`
	State string `json:"state"`
	countsJSON
	Reason           string         `json:"reason"`
	ReasonDetail     string         `json:"reason_detail,omitempty"`
	ETA              string         `json:"eta,omitempty"`
	RecordsPerSecond float64        `json:"records_per_second"`
	Created          string         `json:"created"`
	Finished         string         `json:"finished,omitempty"`
	Standing         bool           `json:"standing,omitzero"`
	SlowedAgents     []string       `json:"slowed_agents,omitempty"`
	Sources          []string       `json:"sources,omitempty"`
	Settings         map[string]any `json:"settings"`
	Repeated         bool           `json:"repeated,omitzero"` // from submit
	Retried          *int64         `json:"retried,omitempty"` // from job retry
}

func newJobJSON(job *pb.Job) jobJSON {
	return jobJSON{
		ID: job.Id, Queue: job.Queue, Name: job.Settings.GetName(), State: notation.JobStates[job.State],
		countsJSON: newCountsJSON(job.Counts),
		Reason:     notation.WaitReasons[job.Reason], ReasonDetail: job.ReasonDetail,
		ETA: formatJSONTime(job.Eta), RecordsPerSecond: job.RecordsPerSecond,
		Created: formatJSONTime(job.CreateTime), Finished: formatJSONTime(job.FinishTime),
		Standing: job.Standing, SlowedAgents: job.SlowedAgents, Sources: notation.ListSourceNames(job),
		Settings: convertSettingsToJSON(job.Settings),
	}
}

// formatRemainingTime returns job's estimated remaining time, qualified if the job is paused.
func formatRemainingTime(job *pb.Job) string {
	if job.Eta != nil && job.State == pb.JobState_JOB_STATE_PAUSED {
		return notation.FormatRemainingTime(job) + " once resumed"
	}
	return notation.FormatRemainingTime(job)
}

func printJob(cmd *cobra.Command, job *pb.Job) error {
	var reason, rate, eta string
	if job.Reason != pb.WaitReason_WAIT_REASON_UNSPECIFIED {
		reason = strings.TrimSuffix(notation.FormatReason(job)+": "+job.ReasonDetail, ": ")
	}
	if job.State == pb.JobState_JOB_STATE_PAUSED {
		reason += fmt.Sprintf("; resume with `sluice job resume %s`", job.Id)
	}
	if job.RecordsPerSecond > 0 {
		rate = notation.FormatSpeed(job.RecordsPerSecond)
	}
	switch {
	case job.Eta == nil:
	case job.State == pb.JobState_JOB_STATE_PAUSED:
		eta = formatRemainingTime(job)
	default:
		eta = fmt.Sprintf("%s (in %s)", formatLocalTime(job.Eta), notation.FormatRemainingTime(job))
	}
	return printProperties(cmd,
		property{"Job", job.Id},
		property{"Name", notation.FormatJobName(job)},
		property{"Queue", job.Queue},
		property{"State", notation.JobStates[job.State]},
		property{"Reason", reason},
		property{"Records", humanize.Comma(job.Counts.GetTotal()) + ": " + notation.FormatCounts(job.Counts)},
		property{"Speed", rate},
		property{"ETA", eta},
		property{"Slowed agents", strings.Join(job.SlowedAgents, ", ")},
		property{"Input", terminal.FormatLine(strings.Join(notation.ListSourceNames(job), ", "), 200)},
		property{"Created", formatLocalTime(job.CreateTime)},
		property{"Finished", formatLocalTime(job.FinishTime)},
		property{"Settings", formatSettings(job.Settings)},
	)
}
