package cli

import (
	"context"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/notation"
	"github.com/sluice/sluice/internal/protocol/ids"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// outcomeJSON is an uncommitted outcome, with the keys of a --stream reply.
type outcomeJSON struct {
	ID         string         `json:"id"`
	Result     jsontext.Value `json:"result,omitzero"`
	Error      string         `json:"error,omitempty"`
	Retry      *bool          `json:"retry,omitempty"`
	ExitStatus *int           `json:"exit_status,omitempty"`
	Delay      string         `json:"delay,omitempty"`
	Hold       string         `json:"hold,omitempty"`
	Save       jsontext.Value `json:"save,omitzero"`
	Delete     bool           `json:"delete,omitzero"`
	Emit       []emitJSON     `json:"emit,omitempty"`
}

type emitJSON struct {
	Queue  string         `json:"queue"`
	Record jsontext.Value `json:"record"`
}

func newRecordRunCommand() *cobra.Command {
	var flags commandFlags
	cmd := &cobra.Command{
		Use:   "run ID -- COMMAND...",
		Short: "Run a command locally on one record, without committing the outcome",
		Long: `Run a command locally on one record, with its job's arguments and timeout.

Nothing is leased or committed, but the command's side effects still occur.
SLUICE_FENCE is 0. The exit status is 1 if the attempt fails.`,
		Example: `  sluice record run 12/7 -- ./analyse --verbose {{path}}`,
		Args:    requireArgsAndCommand("ID"),
		RunE: withClient(func(cmd *cobra.Command, apiClient *client.Client, args []string) error {
			positionalArgs, program := splitAtDash(cmd, args)
			attachDisplay(cmd)
			handler, err := flags.newHandler(program, cmd.ErrOrStderr(), newWarningLogger(cmd))
			if err != nil {
				return err
			}
			defer handler.Close()
			outcome, err := runRecordLocally(cmd.Context(), apiClient, positionalArgs[0], handler)
			if err != nil {
				return err
			}
			if isJSONOutput(cmd) || flags.config.Stream || flags.config.Reply {
				err = printJSON(cmd, newOutcomeJSON(positionalArgs[0], outcome))
			} else if text := notation.FormatResult(string(outcome.Result)); text != "" {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), text)
			}
			if outcome.Err != nil {
				return withExitStatus(exitFailed, outcome.Err)
			}
			return err
		}),
	}
	flags.addFlags(cmd)
	return cmd
}

func runRecordLocally(ctx context.Context, apiClient *client.Client, id string, handler agent.Handler) (agent.Outcome, error) {
	jobNumber, row, err := ids.ParseRecord(id)
	if err != nil {
		return agent.Outcome{}, err
	}
	stored, err := apiClient.Records().GetRecord(ctx, &pb.GetRecordRequest{Id: id})
	if err != nil {
		return agent.Outcome{}, err
	}
	job, err := apiClient.Job(ids.FormatJob(jobNumber)).Status(ctx)
	if err != nil {
		return agent.Outcome{}, err
	}
	record := agent.NewRecord([]byte(stored.Record.GetRecord()), agent.RecordInfo{
		JobID: job.Id, Row: row, UIDPrefix: strings.TrimRight(stored.Record.GetUid(), "0123456789"),
		Attempt: int(stored.Record.GetAttempts()) + 1, Args: job.Settings.GetArgs(),
	})

	attemptCtx := ctx
	if timeout := job.Settings.GetTimeout().AsDuration(); timeout > 0 {
		var cancel context.CancelFunc
		attemptCtx, cancel = context.WithTimeoutCause(ctx, timeout, fmt.Errorf("timed out after %s", notation.FormatDuration(timeout)))
		defer cancel()
	}
	outcome := agent.Outcome{Err: errors.New("the command reported no outcome")}
	handler.Handle(attemptCtx, 0, []*agent.Record{record}, func(_ int, reported agent.Outcome) {
		reported.Result = slices.Clone(reported.Result)
		outcome = reported
	})
	if outcome.Err != nil && attemptCtx.Err() != nil {
		outcome.Err = context.Cause(attemptCtx)
	}
	return outcome, ctx.Err()
}

func newOutcomeJSON(id string, outcome agent.Outcome) outcomeJSON {
	formatDelay := func(delay time.Duration) string { return new(durationValue(delay)).String() }
	view := outcomeJSON{ID: id, ExitStatus: outcome.ExitStatus, Delay: formatDelay(outcome.Delay), Hold: formatDelay(outcome.Hold), Delete: outcome.Delete}
	if len(outcome.Result) > 0 {
		view.Result = outcome.Result
	}
	if len(outcome.Save) > 0 {
		view.Save = outcome.Save
	}
	if outcome.Err != nil {
		view.Error, view.Retry = outcome.Err.Error(), new(!outcome.Permanent)
	}
	for _, emit := range outcome.Emit {
		view.Emit = append(view.Emit, emitJSON(emit))
	}
	return view
}
