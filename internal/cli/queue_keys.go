package cli

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/notation"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	maxKeyPageSize        = 1000
	maxPrintedBlockedKeys = 10
)

type keyJSON struct {
	Key       string `json:"key"`
	Ready     int64  `json:"ready"`
	Leased    int64  `json:"leased"`
	Delayed   int64  `json:"delayed"`
	BlockedBy string `json:"blocked_by,omitempty"`
	HoldUntil string `json:"hold_until,omitempty"`
}

func newQueueKeysCommand() *cobra.Command {
	var onlyBlocked bool
	var limit int32
	cmd := newQueueSubcommand("keys", "List a queue's busiest or blocked partition keys", func(cmd *cobra.Command, apiClient *client.Client, name string) error {
		if limit < 1 || limit > maxKeyPageSize {
			return newUsageError(cmd, "--limit is %d, expected 1 to %d", limit, maxKeyPageSize)
		}
		request, emptyMessage := &pb.ListKeysRequest{Name: name, Blocked: onlyBlocked, PageSize: limit}, "No key has unfinished records."
		if onlyBlocked {
			request.PageSize, emptyMessage = maxKeyPageSize, "No blocked keys."
		}
		list, isSampled := newListPrinter(cmd, "KEY", "READY", "LEASED", "DELAYED", "BLOCKED BY", "HOLD UNTIL"), false
		err := forEachPage(func(token string) (string, error) {
			request.PageToken = token
			page, err := apiClient.Queues().ListKeys(cmd.Context(), request)
			for _, key := range page.GetKeys() {
				view := keyJSON{key.Key, key.Ready, key.Leased, key.Delayed, key.BlockedBy, formatJSONTime(key.HoldEndTime)}
				if err := list.printItem(view, key.Key, key.Ready, key.Leased, key.Delayed, key.BlockedBy, formatLocalTime(key.HoldEndTime)); err != nil {
					return "", err
				}
			}
			isSampled = page.GetSampled()
			return page.GetNextPageToken(), err
		})
		if err == nil {
			err = list.close(emptyMessage)
		}
		switch {
		case err != nil || onlyBlocked:
		case isSampled:
			printMessagef(cmd, "The queue has over 100,000 keys. Only the first 100,000, and those with leased records, were ranked.")
		case list.rowCount == int(limit):
			printMessagef(cmd, "Listed only the busiest keys, up to --limit %d.", limit)
		}
		return err
	})
	cmd.Example = `  sluice queue keys sync
  sluice queue keys events --blocked --json | jq -r .blocked_by`
	cmd.Flags().BoolVar(&onlyBlocked, "blocked", false, "list every key that a failed record blocks")
	cmd.Flags().Int32Var(&limit, "limit", 100, "list the `N` busiest keys, at most 1000")
	cmd.MarkFlagsMutuallyExclusive("blocked", "limit")
	return cmd
}

// printBlockedKeys prints to stderr the first of queue's blocked keys that have unfinished records.
// formatRecord returns the label of a blocking record's id.
func printBlockedKeys(cmd *cobra.Command, apiClient *client.Client, queue string, formatRecord func(id string) string) error {
	var keys []*pb.KeyStatus
	err := forEachPage(func(token string) (string, error) {
		page, err := apiClient.Queues().ListKeys(cmd.Context(), &pb.ListKeysRequest{Name: queue, Blocked: true, PageSize: maxKeyPageSize, PageToken: token})
		keys = append(keys, slices.DeleteFunc(page.GetKeys(), func(key *pb.KeyStatus) bool { return key.Ready+key.Delayed == 0 })...)
		if len(keys) > maxPrintedBlockedKeys {
			return "", err
		}
		return page.GetNextPageToken(), err
	})
	if err != nil {
		return err
	}
	printMessagef(cmd, "Blocked keys:")
	table := newTableWriter(cmd.ErrOrStderr())
	for _, key := range keys[:min(len(keys), maxPrintedBlockedKeys)] {
		writeRow(table, "", key.Key, fmt.Sprintf("%s failed, and blocks %s", formatRecord(key.BlockedBy), notation.Pluralize(key.Ready+key.Delayed, "record")))
	}
	if len(keys) > maxPrintedBlockedKeys {
		writeRow(table, "", "and more")
	}
	return table.Flush()
}

// reportBlockedQueue prints queue's blocked keys and how to unblock them. The returned error carries the exit status.
func reportBlockedQueue(cmd *cobra.Command, apiClient *client.Client, queue string) error {
	err := printBlockedKeys(cmd, apiClient, queue, func(id string) string { return "record " + id })
	printMessagef(cmd, "List them with `sluice queue keys %s --blocked`; unblock one with `sluice record retry ID` or `sluice record delete ID`.", queue)
	return withExitStatus(exitFailed, err)
}
