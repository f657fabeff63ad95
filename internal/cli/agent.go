package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/cli/progress"
	"github.com/sluice/sluice/internal/notation"
)

// agentGracePeriod leaves time to report outcomes before Kubernetes kills the agent at 30 s.
const agentGracePeriod = 20 * time.Second

type agentCommand struct {
	agentFlags
	name, httpAddress string
	untilIdle         bool
	showStderr        bool
	leaseDuration     durationValue
}

func newAgentCommand() *cobra.Command {
	var a agentCommand
	cmd := &cobra.Command{
		Use:   "agent QUEUE -- COMMAND...",
		Short: "Serve a queue by running a command on its records",
		Long: "Serve a queue by running a command on its records.\n\n" + commandHelp + `

Ctrl-C or SIGTERM waits up to --grace for running records; a second signal stops
them. Neither consumes an attempt.`,
		Example: `  sluice agent loudness --slots 8 -- ./analyse {{path}} {{arg.preset}}
  sluice agent geocode --stream -- python3 worker.py
  sluice agent sizes --until-idle -- sh -c 'wc -c < "$1"' _ {{path}}`,
		Args:              requireArgsAndCommand("QUEUE"),
		ValidArgsFunction: completeQueue,
		RunE:              a.runAgent,
	}
	a.addFlags(cmd, agentGracePeriod)
	flags := cmd.Flags()
	flags.BoolVar(&a.untilIdle, "until-idle", false, "exit once the queue has no unfinished record, including delayed records")
	flags.BoolVar(&a.showStderr, "show-stderr", false, "forward the commands' stderr to the agent's stderr")
	flags.StringVar(&a.name, "name", "", "the agent's `NAME` in cluster status and attempt history (default HOST:PID)")
	flags.StringVar(&a.httpAddress, "http", "", "serve /metrics, /healthz and /readyz on `HOST:PORT`")
	flags.Var(&a.leaseDuration, "lease", "lease duration: the time before a lost agent's records are reassigned (default 10s)")
	return a.addFlowsFlag(cmd)
}

func (a *agentCommand) runAgent(cmd *cobra.Command, args []string) error {
	positionalArgs, program := splitAtDash(cmd, args)
	display := attachDisplay(cmd)
	logger := newLogger(cmd, slog.LevelInfo)
	config, err := a.buildAgentConfig(cmd, positionalArgs[0], logger)
	if err != nil {
		return err
	}
	config.Name, config.Where, config.UntilIdle = a.name, a.where, a.untilIdle
	config.LeaseDuration = time.Duration(a.leaseDuration)

	var stderr io.Writer
	if a.showStderr || a.config.Stream {
		stderr = cmd.ErrOrStderr()
	}
	handler, err := a.newHandler(program, stderr, logger)
	if err != nil {
		return err
	}
	defer handler.Close()
	apiClient, err := connectToCluster(cmd)
	if err != nil {
		return err
	}
	defer apiClient.Close()

	var stats atomic.Pointer[agent.Stats]
	stats.Store(&agent.Stats{})
	config.Observe = func(snapshot agent.Stats) { stats.Store(&snapshot) }
	var meter progress.RateMeter
	defer display.Start(func() progress.Snapshot { return getAgentProgress(stats.Load(), &meter) })()
	defer context.AfterFunc(cmd.Context(), func() {
		logger.Info("stopping; interrupt again to stop running records now", "grace", config.Grace)
	})()
	err = a.runWithMonitoring(cmd.Context(), apiClient, config, handler)
	isBlocked := errors.Is(err, client.ErrBlocked)
	if snapshot := stats.Load(); err == nil || isBlocked {
		logger.Info("agent stopped", "done", snapshot.Done, "failed_attempts", snapshot.Failed, "released", snapshot.Released)
	}
	if isBlocked {
		return reportBlockedQueue(cmd, apiClient, config.Queue)
	}
	return err
}

func getAgentProgress(snapshot *agent.Stats, meter *progress.RateMeter) progress.Snapshot {
	if !snapshot.Connected {
		return progress.Snapshot{Text: "Waiting for the cluster"}
	}
	text := fmt.Sprintf("%d of %s busy, %s done", snapshot.Busy, notation.Pluralize(snapshot.Slots, "slot"), humanize.Comma(snapshot.Done))
	if snapshot.Failed > 0 {
		text += ", " + notation.Pluralize(snapshot.Failed, "failed attempt")
	}
	if rate := meter.Update(snapshot.Done+snapshot.Failed+snapshot.Released, time.Now()); rate > 0 {
		text += ", " + notation.FormatSpeed(rate)
	}
	return progress.Snapshot{Text: text}
}
