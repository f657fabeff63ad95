package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/tidwall/gjson"
)

const (
	coordinatorLimitMiB = 300
	commandLimitMiB     = 100
)

// A cliJobCost holds the time and memory of each CLI command of one job.
type cliJobCost struct {
	submit, agent, results commandStats
	coordinatorMemoryBytes int64
}

func (b *bench) runJobThroughCLI(ctx context.Context, recordCount int) (cliJobCost, error) {
	input := filepath.Join(b.runDirectory, "records.jsonl")
	if err := standardShape.writeLines(input, recordCount); err != nil {
		return cliJobCost{}, err
	}
	return runOnCluster(ctx, b, 3, func(ctx context.Context, c *cluster) (cost cliJobCost, err error) {
		var jobID string
		cost.submit, err = b.runCommand(ctx, c.Command(ctx, "submit", "cli", input), func(_ int, line []byte) error {
			jobID = string(line)
			return nil
		})
		if err != nil {
			return cost, err
		}
		cost.agent, err = b.runStreamAgent(ctx, c, "cli")
		if err != nil {
			return cost, err
		}
		cost.results, err = b.runCommand(ctx, c.Command(ctx, "job", "results", jobID), func(row int, line []byte) error {
			if gjson.GetBytes(line, "status").Str != "done" || gjson.GetBytes(line, "record.id").Int() != int64(row) {
				return fmt.Errorf("expected row %d done, got %s", row, line)
			}
			return nil
		})
		cost.coordinatorMemoryBytes = c.getPeakMemoryBytes()
		return cost, errors.Join(err, checkCount("results", cost.results.lineCount, recordCount))
	})
}

// runStreamAgent drains queue with `agent --stream`, whose worker is this program.
func (b *bench) runStreamAgent(ctx context.Context, c *cluster, queue string) (commandStats, error) {
	executable, err := os.Executable()
	if err != nil {
		return commandStats{}, err
	}
	return b.runCommand(ctx, c.Command(ctx, "agent", queue, "--stream", "--until-idle", "--", executable, "-worker"), func(int, []byte) error { return nil })
}

func (b *bench) measureMemory(ctx context.Context) ([]measurement, error) {
	recordCount := b.scaleCount(10_000_000)
	cost, err := b.runJobThroughCLI(ctx, recordCount)
	return []measurement{
		{label: sprintf("%d records: anonymous memory of the largest of 3 coordinators", recordCount), unit: mebibytes, value: toMebibytes(cost.coordinatorMemoryBytes), maxValue: coordinatorLimitMiB},
		{label: "of `submit`", unit: mebibytes, value: toMebibytes(cost.submit.peakMemoryBytes), maxValue: commandLimitMiB},
		{label: "of `agent --stream`", unit: mebibytes, value: toMebibytes(cost.agent.peakMemoryBytes), maxValue: commandLimitMiB},
		{label: "of `job results`", unit: mebibytes, value: toMebibytes(cost.results.peakMemoryBytes), maxValue: commandLimitMiB},
	}, err
}

func (b *bench) measureCLIThroughput(ctx context.Context) ([]measurement, error) {
	recordCount := b.scaleCount(1_000_000)
	cost, err := b.runJobThroughCLI(ctx, recordCount)
	if err != nil {
		return nil, err
	}
	nats, err := b.measureNATSThroughput(ctx, standardShape, recordCount, false)
	return []measurement{
		{label: sprintf("%d records through `submit` and `agent --stream`", recordCount), unit: perSecond, value: computeRate(recordCount, cost.submit.elapsed+cost.agent.elapsed), peer: nats, minRatio: 2},
		{label: "their `job results`", unit: perSecond, value: computeRate(recordCount, cost.results.elapsed), peer: peer{name: "their `submit`", value: computeRate(recordCount, cost.submit.elapsed)}, minRatio: 1},
	}, err
}
