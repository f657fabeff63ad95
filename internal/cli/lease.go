package cli

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

type leaseJSON struct {
	Lease   string             `json:"lease"`
	Fence   uint64             `json:"fence"`
	Records []leasedRecordJSON `json:"records"`
}

type leasedRecordJSON struct {
	ID      string            `json:"id"`
	UID     string            `json:"uid"`
	Attempt int32             `json:"attempt"`
	Args    map[string]string `json:"args,omitempty"`
	Record  jsontext.Value    `json:"record"`
}

func newLeaseCommand() *cobra.Command {
	var (
		duration    leaseDuration
		waitTimeout durationValue
	)
	request := &pb.LeaseRequest{}
	cmd := newQueueSubcommand("lease", "Lease the next records that match a condition", func(cmd *cobra.Command, apiClient *client.Client, queue string) error {
		if request.Count < 1 {
			return newUsageError(cmd, "--count must be at least 1")
		}
		host, _ := os.Hostname()
		request.Holder = fmt.Sprintf("%s:%d", host, os.Getppid())
		request.Queue, request.Duration, request.Wait = queue, duration.convertToProto(), waitTimeout.convertToProto()
		response, err := apiClient.Leases().Lease(cmd.Context(), request)
		if err != nil {
			return err
		}
		if response.Lease == "" {
			if _, err := apiClient.Queues().GetQueue(cmd.Context(), &pb.GetQueueRequest{Name: queue}); errors.Is(err, client.ErrNotFound) {
				return withExitStatus(exitNoRecords, fmt.Errorf("nothing to lease: there is no queue %q yet", queue))
			}
			return withExitStatus(exitNoRecords, errors.New("nothing to lease"))
		}
		lease := leaseJSON{Lease: response.Lease, Fence: response.Fence}
		for _, record := range response.Records {
			lease.Records = append(lease.Records, leasedRecordJSON{record.Id, record.Uid, record.Attempt, record.Args, jsontext.Value(record.Record)})
		}
		return printJSON(cmd, lease)
	})
	cmd.Long = cmd.Short + `, and print the lease as JSON.

The exit status is 3 if there is nothing to lease. An expired lease consumes one
attempt of each of its records, so renew or release it before it expires.`
	cmd.Example = `  lease=$(sluice lease people --where 'city == "Oslo" && age > 30' --for 5m | jq -r .lease)
  sluice release "$lease" --save '{"greeted":true}' --delay 1d`
	flags := cmd.Flags()
	flags.StringVar(&request.Where, "where", "", "only records that match this `FORMULA`")
	flags.Var(&duration, "for", "lease duration (default 10s)")
	flags.Int32Var(&request.Count, "count", 1, "lease up to `N` records")
	flags.Var(&waitTimeout, "wait", "maximum time to wait for a record")
	return cmd
}
