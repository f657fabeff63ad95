package cli

import (
	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/notation"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func newQueueCommand() *cobra.Command {
	return newParentCommand("queue", "List queues, and set their schemas, indexes, caps and defaults",
		newQueueListCommand(),
		newQueueShowCommand(),
		newQueueKeysCommand(),
		newQueueCreateCommand(),
		newQueueUpdateCommand(),
		newQueueDeleteCommand(),
	)
}

// newQueueSubcommand returns a command whose only argument is a queue name.
func newQueueSubcommand(name, short string, run func(cmd *cobra.Command, apiClient *client.Client, queue string) error) *cobra.Command {
	return &cobra.Command{
		Use:               name + " QUEUE",
		Short:             short,
		Args:              requireArgs("QUEUE"),
		ValidArgsFunction: completeQueue,
		RunE: withClient(func(cmd *cobra.Command, apiClient *client.Client, args []string) error {
			return run(cmd, apiClient, args[0])
		}),
	}
}

func newQueueListCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List queues by name",
		Args:  requireArgs(),
		RunE: withClient(func(cmd *cobra.Command, apiClient *client.Client, _ []string) error {
			list := newListPrinter(cmd, "QUEUE", "JOBS", "AGENTS", "SLOTS", "RECORDS")
			err := forEachPage(func(token string) (string, error) {
				page, err := apiClient.Queues().ListQueues(cmd.Context(), &pb.ListQueuesRequest{PageSize: 1000, PageToken: token})
				for _, queue := range page.GetQueues() {
					if err := list.printItem(newQueueJSON(queue), queue.Name, queue.Jobs, queue.Agents, queue.Slots, notation.FormatCounts(queue.Counts)); err != nil {
						return "", err
					}
				}
				return page.GetNextPageToken(), err
			})
			if err != nil {
				return err
			}
			return list.close("No queues.")
		}),
	}
}

func newQueueShowCommand() *cobra.Command {
	return newQueueSubcommand("show", "Show a queue's counts, agents and settings", func(cmd *cobra.Command, apiClient *client.Client, name string) error {
		response, err := apiClient.Queues().GetQueue(cmd.Context(), &pb.GetQueueRequest{Name: name})
		if err != nil {
			return err
		}
		if isJSONOutput(cmd) {
			return printJSON(cmd, newQueueJSON(response.Queue))
		}
		return printQueue(cmd, response.Queue)
	})
}

func newQueueCreateCommand() *cobra.Command {
	var flags queueFlags
	cmd := newQueueSubcommand("create", "Create a queue", func(cmd *cobra.Command, apiClient *client.Client, name string) error {
		settings, err := flags.buildSettings(cmd)
		if err != nil {
			return err
		}
		response, err := apiClient.Queues().CreateQueue(cmd.Context(), &pb.CreateQueueRequest{Name: name, Settings: settings})
		if err != nil {
			return err
		}
		return printConfirmation(cmd, newQueueJSON(response.Queue), "Created queue %s.", name)
	})
	cmd.Example = `  sluice queue create people --schema people.yaml --index city --unique email
  sluice queue create geocode --rate 50/s --attempts 5
  sluice queue create sync --partition-key tenant --max-active-per-key 2 --rate-per-key 5/s
  sluice queue create events --partition-key account_id --ordered`
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	flags.addFlags(cmd)
	return cmd
}

func newQueueUpdateCommand() *cobra.Command {
	var flags queueFlags
	cmd := newQueueSubcommand("update", "Change a queue's settings", func(cmd *cobra.Command, apiClient *client.Client, name string) error {
		settings, err := flags.buildSettings(cmd)
		if err != nil {
			return err
		}
		if isEmpty(settings) {
			return newUsageError(cmd, "specify a setting to change, such as --index city")
		}
		response, err := apiClient.Queues().UpdateQueue(cmd.Context(), &pb.UpdateQueueRequest{Name: name, Settings: settings})
		if err != nil {
			return err
		}
		return printConfirmation(cmd, newQueueJSON(response.Queue), "Updated queue %s.", name)
	})
	cmd.Example = `  sluice queue update people --index age
  sluice queue update geocode --rate off
  sluice queue update sync --key-max-active acme=10 --key-rate acme=50/s`
	flags.addFlags(cmd)
	return cmd
}

func newQueueDeleteCommand() *cobra.Command {
	var force bool
	cmd := newQueueSubcommand("delete", "Delete a queue", func(cmd *cobra.Command, apiClient *client.Client, name string) error {
		if _, err := apiClient.Queues().DeleteQueue(cmd.Context(), &pb.DeleteQueueRequest{Name: name, Force: force}); err != nil {
			return err
		}
		return printConfirmation(cmd, map[string]any{"name": name, "deleted": true}, "Deleted queue %s.", name)
	})
	cmd.Flags().BoolVar(&force, "force", false, "also delete all of its jobs and records")
	return cmd
}
