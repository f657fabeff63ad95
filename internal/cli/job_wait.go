package cli

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/cli/progress"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// jobPollInterval is the refresh interval of a remote job's progress. Completion is reported immediately.
const jobPollInterval = 500 * time.Millisecond

func newJobWaitCommand() *cobra.Command {
	cmd := newJobSubcommand("wait", "Wait for a job to end, showing its progress", func(cmd *cobra.Command, apiClient *client.Client, id string) error {
		job, err := attachDisplay(cmd).WatchJob(cmd.Context(), apiClient, id, jobPollInterval, nil)
		if err != nil {
			return err
		}
		if isJSONOutput(cmd) {
			if err := printJSON(cmd, newJobJSON(job)); err != nil {
				return err
			}
		}
		return reportAwaitedJob(cmd, apiClient, job)
	})
	cmd.Long = cmd.Short + `.

The exit status is 0 if no record failed, 1 if some did or blocked partition keys
hold all the rest, and 6 if the job was paused or cancelled. Interrupting the
wait leaves the job running.`
	return cmd
}

// reportAwaitedJob prints the final state of job, and returns an error with its exit status.
func reportAwaitedJob(cmd *cobra.Command, apiClient *client.Client, job *pb.Job) error {
	printJobState(cmd, job)
	err := reportJobEnd(cmd, apiClient, job, formatResumeHint(job),
		"List them with `sluice job results "+job.Id+" --status failed`; retry them with `sluice job retry "+job.Id+"`.")
	if progress.IsBlocked(job) {
		return reportBlockedQueue(cmd, apiClient, job.Queue)
	}
	return err
}

func formatResumeHint(job *pb.Job) string { return "Resume with `sluice job resume " + job.Id + "`." }
