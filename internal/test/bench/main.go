// Bench compares Sluice with its peers and prints a Markdown table. Run it with `make bench` on an otherwise idle
// machine. Data is written under $TMPDIR, which should be a real disk, because fsync is free on tmpfs.
//
// Every benchmark verifies the results of the work that it times. A failed verification or an error sets the exit
// status; a missed target or an unavailable peer does not.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"
	"time"
)

// runTimeout bounds one run of one benchmark.
const runTimeout = 30 * time.Minute

func main() {
	log.SetFlags(log.Ltime)
	var (
		sluicePath = flag.String("sluice", "bin/sluice", "the binary to measure")
		names      = flag.String("rows", "", "comma-separated benchmarks or topics to run; \"list\" prints them")
		runCount   = flag.Int("runs", 3, "runs of each benchmark; the table shows their median")
		scale      = flag.Float64("scale", 1, "multiplies sizes and durations; targets apply only at 1")
		isWorker   = flag.Bool("worker", false, "run as the --stream worker that some benchmarks start")
	)
	flag.Parse()
	var err error
	switch {
	case *isWorker:
		err = runStreamWorker(os.Stdin, os.Stdout)
	case *names == "list":
		listBenchmarks(os.Stdout)
	case *runCount < 1 || *scale <= 0:
		err = fmt.Errorf("-runs and -scale must be positive, got %d and %g", *runCount, *scale)
	default:
		err = runBenchmarks(*sluicePath, *names, *runCount, *scale)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func runBenchmarks(sluicePath, names string, runCount int, scale float64) error {
	selected, err := selectBenchmarks(names)
	if err != nil {
		return err
	}
	if sluicePath, err = filepath.Abs(sluicePath); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	b := &bench{sluicePath: sluicePath, scale: scale, natsBestSettings: map[natsCase]natsSettings{}, natsRates: map[natsRun]float64{}}
	var table report
	var failures []error
	for _, definition := range selected {
		measurements, err := b.measureMedians(ctx, definition, runCount)
		if err != nil {
			log.Printf("%s failed: %v", definition.name, err)
			failures = append(failures, fmt.Errorf("%s failed", definition.name))
			table.addFailure(definition.name, err)
		}
		table.addMeasurements(definition.name, measurements)
		if ctx.Err() != nil {
			break
		}
	}
	fmt.Printf("%s/%s, %d CPUs, %s; median of %d; scale %g. A ratio above 1 is in Sluice's favour.\n\n%s",
		runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), runtime.Version(), runCount, scale, &table)
	return errors.Join(failures...)
}

// measureMedians runs a benchmark runCount times and returns the median of each measurement.
func (b *bench) measureMedians(ctx context.Context, definition benchmark, runCount int) ([]measurement, error) {
	if definition.isLongRunning {
		runCount = 1
	}
	var allRuns [][]measurement
	for b.runNumber = 1; b.runNumber <= runCount; b.runNumber++ {
		log.Printf("%s, run %d of %d", definition.name, b.runNumber, runCount)
		measurements, err := b.runOnce(ctx, definition)
		if err != nil {
			return nil, err
		}
		for _, m := range measurements {
			log.Print("  ", m)
		}
		allRuns = append(allRuns, measurements)
	}
	return computeMedians(allRuns), nil
}

func (b *bench) runOnce(ctx context.Context, definition benchmark) (_ []measurement, err error) {
	ctx, cancel := context.WithTimeout(ctx, runTimeout)
	defer cancel()
	if b.runDirectory, err = os.MkdirTemp("", "sluice-bench-"); err != nil {
		return nil, err
	}
	defer os.RemoveAll(b.runDirectory)
	return definition.run(b, ctx)
}
