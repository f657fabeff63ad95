package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/notation"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func newJobCommand() *cobra.Command {
	return newParentCommand("job", "Monitor and control jobs, and read their results",
		newJobListCommand(),
		newJobShowCommand(),
		newJobWaitCommand(),
		newJobResultsCommand(),
		newJobErrorsCommand(),
		newJobBlocksCommand(),
		newJobPauseCommand(),
		newJobResumeCommand(),
		newJobUpdateCommand(),
		newJobRetryCommand(),
		newJobCancelCommand(),
		newJobDeleteCommand(),
	)
}

// newJobSubcommand returns a command whose only argument is a job id.
func newJobSubcommand(name, short string, run func(cmd *cobra.Command, apiClient *client.Client, id string) error) *cobra.Command {
	return &cobra.Command{
		Use:               name + " JOB",
		Short:             short,
		Args:              requireArgs("JOB"),
		ValidArgsFunction: completeJob,
		RunE: withClient(func(cmd *cobra.Command, apiClient *client.Client, args []string) error {
			return run(cmd, apiClient, args[0])
		}),
	}
}

// A jobResponse is a response that contains the updated job.
type jobResponse interface{ GetJob() *pb.Job }

// newJobMutationCommand returns a command that calls mutate and prints the job's new state.
func newJobMutationCommand(name, short string, mutate func(ctx context.Context, jobs pb.JobServiceClient, id string) (jobResponse, error)) *cobra.Command {
	return newJobSubcommand(name, short, func(cmd *cobra.Command, apiClient *client.Client, id string) error {
		response, err := mutate(cmd.Context(), apiClient.Jobs(), id)
		if err != nil {
			return err
		}
		job := response.GetJob()
		if isJSONOutput(cmd) {
			return printJSON(cmd, newJobJSON(job))
		}
		printJobState(cmd, job)
		return nil
	})
}

func printJobState(cmd *cobra.Command, job *pb.Job) {
	printMessagef(cmd, "Job %s is %s: %s.", job.Id, notation.JobStates[job.State], notation.FormatCounts(job.Counts))
}

func newJobListCommand() *cobra.Command {
	request := &pb.ListJobsRequest{PageSize: 1000}
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List jobs, newest first",
		Example: `  sluice job list --queue loudness --state running,paused`,
		Args:    requireArgs(),
		RunE: withClient(func(cmd *cobra.Command, apiClient *client.Client, _ []string) error {
			list := newListPrinter(cmd, "ID", "QUEUE", "STATE", "TOTAL", "DONE", "FAILED", "REASON", "ETA", "NAME")
			err := forEachPage(func(token string) (string, error) {
				request.PageToken = token
				page, err := apiClient.Jobs().ListJobs(cmd.Context(), request)
				for _, job := range page.GetJobs() {
					counts := job.Counts
					if err := list.printItem(newJobJSON(job), job.Id, job.Queue, notation.JobStates[job.State],
						counts.GetTotal(), counts.GetDone(), counts.GetFailed(), notation.FormatReason(job), formatRemainingTime(job), notation.FormatJobName(job)); err != nil {
						return "", err
					}
				}
				return page.GetNextPageToken(), err
			})
			if err != nil {
				return err
			}
			return list.close("No jobs.")
		}),
	}
	cmd.Flags().StringVar(&request.Queue, "queue", "", "only the jobs of this `QUEUE`")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("queue", completeQueue))
	addEnumListFlag(cmd, &request.States, "state", notation.JobStates, "only jobs in this `STATE`")
	return cmd
}

func newJobShowCommand() *cobra.Command {
	return newJobSubcommand("show", "Show a job's counts, settings and ETA, and why it is not progressing",
		func(cmd *cobra.Command, apiClient *client.Client, id string) error {
			job, err := apiClient.Job(id).Status(cmd.Context())
			if err != nil {
				return err
			}
			if isJSONOutput(cmd) {
				return printJSON(cmd, newJobJSON(job))
			}
			if err := printJob(cmd, job); err != nil {
				return err
			}
			if job.State != pb.JobState_JOB_STATE_PAUSED {
				return nil
			}
			return writePauseReason(cmd.Context(), cmd.OutOrStdout(), apiClient, job, formatResumeHint(job))
		})
}

func newJobPauseCommand() *cobra.Command {
	return newJobMutationCommand("pause", "Pause a job; running records finish, and no others start",
		func(ctx context.Context, jobs pb.JobServiceClient, id string) (jobResponse, error) {
			return jobs.PauseJob(ctx, &pb.PauseJobRequest{Id: id})
		})
}

func newJobResumeCommand() *cobra.Command {
	return newJobMutationCommand("resume", "Resume a job paused manually, by its canary or by errors",
		func(ctx context.Context, jobs pb.JobServiceClient, id string) (jobResponse, error) {
			return jobs.ResumeJob(ctx, &pb.ResumeJobRequest{Id: id})
		})
}

func newJobUpdateCommand() *cobra.Command {
	var (
		cmd      *cobra.Command
		settings *pb.JobSettings
	)
	cmd = newJobMutationCommand("update", "Change a job's settings, even while it runs",
		func(ctx context.Context, jobs pb.JobServiceClient, id string) (jobResponse, error) {
			if isEmpty(settings) {
				return nil, newUsageError(cmd, "specify a setting to change, such as --rate 100/s")
			}
			printWindows(cmd, settings)
			return jobs.UpdateJob(ctx, &pb.UpdateJobRequest{Id: id, Settings: settings})
		})
	cmd.Long = cmd.Short + ".\n\nUnspecified settings are unchanged. The value off removes a limit."
	cmd.Example = `  sluice job update 12 --max-active 80% --priority low
  sluice job update 12 --window off --rate off`
	settings = addJobFlags(cmd)
	return cmd
}

func addBlocksFlag(cmd *cobra.Command, blocks **pb.BlockRange, usage string) {
	cmd.Flags().Func("blocks", usage, func(text string) (err error) {
		*blocks, err = parseBlockRange(text)
		return err
	})
}

func newJobCancelCommand() *cobra.Command {
	request := &pb.CancelJobRequest{}
	cmd := newJobMutationCommand("cancel", "Cancel a job's unfinished records and stop their handlers",
		func(ctx context.Context, jobs pb.JobServiceClient, id string) (jobResponse, error) {
			request.Id = id
			return jobs.CancelJob(ctx, request)
		})
	cmd.Example = `  sluice job cancel 12
  sluice job cancel 12 --blocks 40-45`
	addBlocksFlag(cmd, &request.Blocks, "only this `RANGE` of blocks, such as 7 or 7-12; the rest of the job continues")
	return cmd
}

func newJobRetryCommand() *cobra.Command {
	request := &pb.RetryJobRequest{}
	cmd := newJobSubcommand("retry", "Retry failed records, resetting their attempt counts", func(cmd *cobra.Command, apiClient *client.Client, id string) error {
		if cmd.Flags().Changed("group") && request.Group == "" {
			return errors.New("--group is empty; `sluice job errors` lists the groups")
		}
		request.Id = id
		response, err := apiClient.Jobs().RetryJob(cmd.Context(), request)
		if err != nil {
			return err
		}
		if isJSONOutput(cmd) {
			job := newJobJSON(response.Job)
			job.Retried = &response.Retried
			return printJSON(cmd, job)
		}
		printMessagef(cmd, "%s will run again.", notation.Pluralize(response.Retried, "record"))
		printJobState(cmd, response.Job)
		return nil
	})
	cmd.Example = `  sluice job retry 12
  sluice job retry 12 --blocks 40-45
  sluice job errors 12 && sluice job retry 12 --group GROUP`
	addBlocksFlag(cmd, &request.Blocks, "only this `RANGE` of blocks, such as 7 or 7-12, including their cancelled records")
	cmd.Flags().StringVar(&request.Group, "group", "", "only this error `GROUP` from 'sluice job errors'")
	return cmd
}

func newJobDeleteCommand() *cobra.Command {
	request := &pb.DeleteJobRequest{}
	cmd := newJobSubcommand("delete", "Delete a job with its records and results", func(cmd *cobra.Command, apiClient *client.Client, id string) error {
		request.Id = id
		if _, err := apiClient.Jobs().DeleteJob(cmd.Context(), request); err != nil {
			return err
		}
		return printConfirmation(cmd, map[string]any{"id": id, "deleted": true}, "Deleted job %s.", id)
	})
	cmd.Flags().BoolVar(&request.Force, "force", false, "delete the job even if it has unfinished records")
	return cmd
}
