package cli

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/protocol/chunk"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func newReleaseCommand() *cobra.Command {
	var (
		delay                durationValue
		isDone, shouldDelete bool
	)
	outcome := &pb.Outcome{Action: pb.Action_ACTION_RELEASE}
	cmd := &cobra.Command{
		Use:   "release LEASE",
		Short: "Release, complete, fail or delete leased records",
		Long: `Release, complete, fail or delete leased records.

With no flag they can be leased again immediately, and no attempt is consumed.
If the lease has ended, nothing changes and the exit status is 5.`,
		Example: `  sluice release "$lease" --save '{"checked":true}' --delay 1h
  sluice release "$lease" --done --result '{"lufs":-23.1}'
  sluice release "$lease" --record 7/12 --fail 'no such customer'
  sluice release "$lease" --delete --emit 'contracts={"customer":7}'`,
		Args: requireArgs("LEASE"),
		RunE: withClient(func(cmd *cobra.Command, apiClient *client.Client, args []string) (err error) {
			switch flags := cmd.Flags(); {
			case isDone:
				outcome.Action = pb.Action_ACTION_DONE
			case flags.Changed("result"):
				return newUsageError(cmd, "--result needs --done")
			case shouldDelete:
				outcome.Action = pb.Action_ACTION_DELETE
			case flags.Changed("fail"):
				outcome.Action = pb.Action_ACTION_FAIL
			case flags.Changed("retry"):
				outcome.Action = pb.Action_ACTION_RETRY
			}
			if cmd.Flags().Changed("record") && outcome.RecordId == "" {
				return newUsageError(cmd, "--record is empty; omit it to release every record of the lease")
			}
			outcome.Delay = delay.convertToProto()
			if outcome.Save, err = readJSONFlag(cmd, "save", chunk.CheckRecord); err != nil {
				return err
			}
			if outcome.Result, err = readJSONFlag(cmd, "result", chunk.CheckValue); err != nil {
				return err
			}
			response, err := apiClient.Leases().Release(cmd.Context(), &pb.ReleaseRequest{Lease: args[0], Outcomes: []*pb.Outcome{outcome}})
			if err != nil || !isJSONOutput(cmd) {
				return classifyUniqueViolation(err)
			}
			return printJSON(cmd, map[string]any{"lease": args[0], "remaining": response.Remaining})
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&outcome.RecordId, "record", "", "only the record with this `ID`; the lease keeps the others")
	flags.String("save", "", "merge this `JSON` object into the records")
	flags.Var(&delay, "delay", "delay before the records can be leased again")
	flags.BoolVar(&isDone, "done", false, "mark the records done")
	flags.String("result", "", "with --done: the result, any `JSON` value")
	flags.BoolVar(&shouldDelete, "delete", false, "mark the records done and delete them")
	flags.StringVar(&outcome.Error, "fail", "", "fail the records permanently with this error `MESSAGE`")
	flags.StringVar(&outcome.Error, "retry", "", "fail this attempt with this error `MESSAGE`")
	flags.Func("emit", "add a record in the same commit, as `QUEUE=JSON`; repeatable", func(text string) error {
		queue, record, ok := strings.Cut(text, "=")
		if !ok {
			return errors.New("expected QUEUE=JSON")
		}
		outcome.Emit = append(outcome.Emit, &pb.Emit{Queue: queue, Record: record})
		return nil
	})
	cmd.MarkFlagsMutuallyExclusive("done", "delete", "fail", "retry")
	cmd.MarkFlagsMutuallyExclusive("done", "delete", "fail", "delay")
	return cmd
}
