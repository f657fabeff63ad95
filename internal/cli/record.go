package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/notation"
	"github.com/sluice/sluice/internal/protocol/chunk"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func newRecordCommand() *cobra.Command {
	return newParentCommand("record", "Read, update and test individual records",
		newRecordGetCommand(),
		newRecordListCommand(),
		newRecordUpdateCommand(),
		newRecordRetryCommand(),
		newRecordDeleteCommand(),
		newRecordRunCommand(),
	)
}

func newRecordGetCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "get ID",
		Short:   "Show a record with its attempts",
		Example: `  sluice record get 12/7`,
		Args:    requireArgs("ID"),
		RunE: withClient(func(cmd *cobra.Command, apiClient *client.Client, args []string) error {
			response, err := apiClient.Records().GetRecord(cmd.Context(), &pb.GetRecordRequest{Id: args[0]})
			if err != nil {
				return err
			}
			record := response.Record
			if isJSONOutput(cmd) {
				return printJSON(cmd, recordJSON{record})
			}
			properties := []property{
				{"ID", record.Id}, {"UID", record.Uid}, {"Status", notation.RecordStatuses[record.Status]}, {"Due", formatLocalTime(record.DueTime)},
				{"Attempts", fmt.Sprint(record.Attempts)}, {"Record", record.Record}, {"Result", record.Result}, {"Error", record.Error},
			}
			for _, attempt := range record.History {
				properties = append(properties, property{"Attempt", formatAttempt(attempt)})
			}
			return printProperties(cmd, properties...)
		}),
	}
}

func formatAttempt(attempt *pb.Attempt) string {
	text := formatLocalTime(attempt.Time) + " on " + attempt.Agent
	if attempt.ExitStatus != nil {
		text += fmt.Sprintf(" (exit %d)", *attempt.ExitStatus)
	}
	if attempt.Error != "" {
		text += ": " + attempt.Error
	}
	return text
}

func newRecordListCommand() *cobra.Command {
	request := &pb.ListRecordsRequest{PageSize: 5000}
	var limit int
	cmd := newQueueSubcommand("list", "List a queue's records, by job and row", func(cmd *cobra.Command, apiClient *client.Client, queue string) error {
		if cmd.Flags().Changed("limit") && limit < 1 {
			return newUsageError(cmd, "--limit must be at least 1")
		}
		request.Queue = queue
		if limit > 0 && limit < int(request.PageSize) {
			request.PageSize = int32(limit)
		}
		list := newListPrinter(cmd, "ID", "STATUS", "ATTEMPTS", "RECORD")
		err := forEachPage(func(token string) (string, error) {
			request.PageToken = token
			page, err := apiClient.Records().ListRecords(cmd.Context(), request)
			for _, record := range page.GetRecords() {
				if err := list.printItem(recordJSON{record}, record.Id, notation.RecordStatuses[record.Status], record.Attempts, record.Record); err != nil || list.rowCount == limit {
					return "", err
				}
			}
			return page.GetNextPageToken(), err
		})
		if err != nil {
			return err
		}
		return list.close("No records.")
	})
	cmd.Example = `  sluice record list people --where 'city == "Oslo"' --status delayed --json`
	flags := cmd.Flags()
	flags.StringVar(&request.Where, "where", "", "only records that match this `FORMULA`")
	addEnumListFlag(cmd, &request.Statuses, "status", notation.RecordStatuses, "only records with this `STATUS`")
	flags.StringVar(&request.JobId, "job", "", "only the records of this `JOB`")
	flags.IntVar(&limit, "limit", 0, "stop after `N` records")
	return cmd
}

func newRecordUpdateCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "update ID JSON",
		Short:   "Merge fields into a record that is not leased",
		Example: `  sluice record update 12/7 '{"path":"fixed.wav"}' && sluice record retry 12/7`,
		Args:    requireArgs("ID", "JSON"),
		RunE: withClient(func(cmd *cobra.Command, apiClient *client.Client, args []string) error {
			fields, err := readJSONArgument(cmd, "the update", args[1], chunk.CheckRecord)
			if err != nil {
				return err
			}
			if _, err := apiClient.Records().UpdateRecord(cmd.Context(), &pb.UpdateRecordRequest{Id: args[0], Fields: fields}); err != nil {
				return err
			}
			return printConfirmation(cmd, map[string]any{"id": args[0], "updated": true}, "Updated record %s.", args[0])
		}),
	}
}

func newRecordRetryCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "retry ID",
		Short: "Retry a failed or delayed record immediately",
		Args:  requireArgs("ID"),
		RunE: withClient(func(cmd *cobra.Command, apiClient *client.Client, args []string) error {
			if _, err := apiClient.Records().RetryRecord(cmd.Context(), &pb.RetryRecordRequest{Id: args[0]}); err != nil {
				return err
			}
			return printConfirmation(cmd, map[string]any{"id": args[0], "retried": 1}, "Record %s will run again.", args[0])
		}),
	}
}

func newRecordDeleteCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "delete ID",
		Short: "Delete a record that is not leased",
		Args:  requireArgs("ID"),
		RunE: withClient(func(cmd *cobra.Command, apiClient *client.Client, args []string) error {
			if _, err := apiClient.Records().DeleteRecord(cmd.Context(), &pb.DeleteRecordRequest{Id: args[0]}); err != nil {
				return err
			}
			return printConfirmation(cmd, map[string]any{"id": args[0], "deleted": true}, "Deleted record %s.", args[0])
		}),
	}
}
