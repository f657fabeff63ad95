package cli

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/cli/terminal"
	"github.com/sluice/sluice/internal/notation"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// completionTimeout prevents the shell from blocking on an unreachable cluster.
const completionTimeout = 2 * time.Second

var completeQueue = completeFirstArgument(func(ctx context.Context, apiClient *client.Client) (candidates []string) {
	page, _ := apiClient.Queues().ListQueues(ctx, &pb.ListQueuesRequest{PageSize: 1000})
	for _, queue := range page.GetQueues() {
		candidates = append(candidates, queue.Name)
	}
	return candidates
})

var completeJob = completeFirstArgument(func(ctx context.Context, apiClient *client.Client) (candidates []string) {
	page, _ := apiClient.Jobs().ListJobs(ctx, &pb.ListJobsRequest{})
	for _, job := range page.GetJobs() {
		description := terminal.FormatLine(job.Queue+" "+notation.JobStates[job.State]+" "+notation.FormatJobName(job), 60)
		candidates = append(candidates, cobra.CompletionWithDesc(job.Id, description))
	}
	return candidates
})

// completeFirstArgument completes the first argument from listCandidates. Later arguments get the shell's default completion.
func completeFirstArgument(listCandidates func(context.Context, *client.Client) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) (candidates []string, _ cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveDefault
		}
		apiClient, err := connectToCluster(cmd)
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		defer apiClient.Close()
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		for _, candidate := range listCandidates(ctx, apiClient) {
			if strings.HasPrefix(candidate, prefix) {
				candidates = append(candidates, candidate)
			}
		}
		return candidates, cobra.ShellCompDirectiveNoFileComp
	}
}

// unquoteUsages removes the backticks that mark a flag's value name, in cmd and its descendants.
// Help needs them, but cobra would pass them to the shell verbatim.
func unquoteUsages(cmd *cobra.Command) {
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) { _, flag.Usage = pflag.UnquoteUsage(flag) })
	for _, child := range cmd.Commands() {
		unquoteUsages(child)
	}
}
