package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"time"

	"github.com/sluice/sluice/internal/workload"
)

// A commandFactory creates a command that runs echo once for each line of input, with one process per CPU at a time.
type commandFactory func(ctx context.Context, input string) *exec.Cmd

func (b *bench) newSluiceRunCommand(ctx context.Context, input string) *exec.Cmd {
	return b.newShell().Command(ctx, "run", "--lines", input, "--", "echo", "{{line}}")
}

func newParallelCommand(ctx context.Context, input string) *exec.Cmd {
	return exec.CommandContext(ctx, "parallel", "--joblog", input+".joblog", "--arg-file", input, "echo")
}

func newXargsCommand(ctx context.Context, input string) *exec.Cmd {
	return exec.CommandContext(ctx, "xargs", "-P", strconv.Itoa(runtime.NumCPU()), "-n", "1", "-a", input, "echo")
}

// writeNumbers writes the numbers 1 to recordCount, one per line, and returns the file's path.
func (b *bench) writeNumbers(recordCount int) (string, error) {
	path := filepath.Join(b.runDirectory, "lines.txt")
	return path, writeFile(path, func(w *bufio.Writer) error {
		for row := 1; row <= recordCount; row++ {
			fmt.Fprintln(w, row)
		}
		return nil
	})
}

// measureEcho returns the median time that the command takes for recordCount lines.
func (b *bench) measureEcho(ctx context.Context, newCommand commandFactory, recordCount, runCount int) (time.Duration, error) {
	input, err := b.writeNumbers(recordCount)
	if err != nil {
		return 0, err
	}
	var elapsed []float64
	for range runCount {
		echoed := workload.NewIDSet(int64(recordCount))
		stats, err := b.runCommand(ctx, newCommand(ctx, input), func(_ int, line []byte) error { return echoed.Mark(fmt.Appendf(nil, `{"id":%s,`, line)) })
		if err != nil {
			return 0, err
		}
		if err := errors.Join(echoed.Check(), checkCount("lines printed", stats.lineCount, recordCount)); err != nil {
			return 0, err
		}
		elapsed = append(elapsed, float64(stats.elapsed))
	}
	return time.Duration(computeQuantile(elapsed, 0.5)), nil
}

func (b *bench) measureEchoPeer(ctx context.Context, name string, newCommand commandFactory, recordCount, runCount int, toValue func(time.Duration) float64) (peer, error) {
	elapsed, err := b.measureEcho(ctx, newCommand, recordCount, runCount)
	if errors.Is(err, exec.ErrNotFound) {
		return peer{name: name, unavailableErr: errors.New("not on PATH")}, nil
	}
	return peer{name: name, value: toValue(elapsed)}, err
}

const parallelName = "GNU parallel with a job log"

func (b *bench) measureProcessRate(ctx context.Context) ([]measurement, error) {
	recordCount := b.scaleCount(5000)
	toValue := func(elapsed time.Duration) float64 { return computeRate(recordCount, elapsed) }
	elapsed, err := b.measureEcho(ctx, b.newSluiceRunCommand, recordCount, 1)
	if err != nil {
		return nil, err
	}
	parallelPeer, err := b.measureEchoPeer(ctx, parallelName, newParallelCommand, recordCount, 1, toValue)
	if err != nil {
		return nil, err
	}
	xargsPeer, err := b.measureEchoPeer(ctx, "xargs", newXargsCommand, recordCount, 1, toValue)
	return []measurement{
		{label: sprintf("`sluice run`, a process for each of %d records", recordCount), unit: perSecond, value: toValue(elapsed), peer: parallelPeer, minRatio: 3},
		{label: "the same", unit: perSecond, value: toValue(elapsed), peer: xargsPeer, minRatio: 0.7},
	}, err
}

func (b *bench) measureStartup(ctx context.Context) ([]measurement, error) {
	const recordCount, runCount = 10, 11
	elapsed, err := b.measureEcho(ctx, b.newSluiceRunCommand, recordCount, runCount)
	if err != nil {
		return nil, err
	}
	p, err := b.measureEchoPeer(ctx, parallelName, newParallelCommand, recordCount, runCount, toMilliseconds)
	return []measurement{{label: "`sluice run` on ten records, start to exit", unit: milliseconds, value: toMilliseconds(elapsed), peer: p, minRatio: 1}}, err
}

// measureResume shows that a restarted run does not wait for its previous leases to expire.
func (b *bench) measureResume(ctx context.Context) ([]measurement, error) {
	const recordCount, script = 10, `[ "$1" != 5 ] || [ -e halfway ] || { touch halfway; sleep 60; }; echo "$1"`
	newHangingCommand := func(ctx context.Context, input string) *exec.Cmd {
		return b.newShell().Command(ctx, "run", "--lines", input, "--", "sh", "-c", script, "_", "{{line}}")
	}
	input, err := b.writeNumbers(recordCount)
	if err != nil {
		return nil, err
	}
	firstRun, err := b.newShell().SpawnCommand("run", newHangingCommand(ctx, input))
	if err != nil {
		return nil, err
	}
	err = firstRun.WaitUntil(ctx, func() error { _, err := os.Stat(filepath.Join(b.runDirectory, "halfway")); return err })
	if firstRun.Kill(); err != nil {
		return nil, err
	}
	elapsed, err := b.measureEcho(ctx, newHangingCommand, recordCount, 1)
	return []measurement{{label: "`sluice run` on ten records, killed halfway: restart to exit", unit: milliseconds, value: toMilliseconds(elapsed), maxValue: 1000}}, err
}
