package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/agent"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// Files of a data directory whose sizes are independent of the state's size.
const (
	raftLogFile = "log.db"
	reserveFile = "reserve"
)

// measureDirectoryBytes sums the sizes of the files under dir, except excludedNames. Hard links, which snapshots use,
// count once.
func measureDirectoryBytes(dir string, excludedNames ...string) (totalBytes int64, _ error) {
	var seen []fs.FileInfo
	err := filepath.Walk(dir, func(_ string, file fs.FileInfo, err error) error {
		if errors.Is(err, fs.ErrNotExist) {
			return nil // deleted during the walk
		} else if err != nil || file.IsDir() || slices.Contains(excludedNames, file.Name()) {
			return err
		}
		if !slices.ContainsFunc(seen, func(other fs.FileInfo) bool { return os.SameFile(file, other) }) {
			seen, totalBytes = append(seen, file), totalBytes+file.Size()
		}
		return nil
	})
	return totalBytes, err
}

// getMaxStateBytes returns the largest disk usage of any coordinator, excluding its Raft log and reserve file.
func (c *cluster) getMaxStateBytes() (maxBytes int64, _ error) {
	for _, node := range c.Coordinators {
		size, err := measureDirectoryBytes(node.Dir, raftLogFile, reserveFile)
		if err != nil {
			return 0, err
		}
		maxBytes = max(maxBytes, size)
	}
	return maxBytes, nil
}

func (b *bench) measureDelete(ctx context.Context) ([]measurement, error) {
	const queue, timeout = "delete", 3 * time.Minute
	recordCount := max(b.scaleCount(10_000_000), 1_000_000) // fewer records may never be flushed to disk
	return runOnCluster(ctx, b, 3, func(ctx context.Context, c *cluster) ([]measurement, error) {
		job, err := c.submitJob(ctx, queue, standardShape, recordCount)
		if err != nil {
			return nil, err
		}
		initialBytes, err := c.getMaxStateBytes()
		if err != nil {
			return nil, err
		}
		start := time.Now()
		if _, err := c.Client.Jobs().DeleteJob(ctx, &pb.DeleteJobRequest{Id: job.ID, Force: true}); err != nil {
			return nil, err
		}
		for remainingBytes := initialBytes; remainingBytes > initialBytes/10; {
			if time.Since(start) > timeout {
				return nil, fmt.Errorf("%.0f of %.0f MiB remain after %v", toMebibytes(remainingBytes), toMebibytes(initialBytes), timeout)
			}
			if err := sleepContext(ctx, 100*time.Millisecond); err != nil {
				return nil, err
			}
			if remainingBytes, err = c.getMaxStateBytes(); err != nil {
				return nil, err
			}
		}
		return []measurement{
			{label: sprintf("each coordinator's state with %d records", recordCount), unit: mebibytes, value: toMebibytes(initialBytes)},
			{label: "from `job delete` until 90% of that is free on all", unit: seconds, value: time.Since(start).Seconds(), maxValue: 60},
		}, nil
	})
}

// newSaveAndDelayHandler returns a handler that saves a field and delays its record.
func newSaveAndDelayHandler(delay time.Duration, visitCount *atomic.Int64) handler {
	return func(context.Context, *agent.Record) agent.Outcome {
		return agent.Outcome{Delay: delay, Save: fmt.Appendf(nil, `{"visit":%d}`, visitCount.Add(1))}
	}
}

func (b *bench) measureDelayedRecords(ctx context.Context) ([]measurement, error) {
	const queue = "delayed"
	recordCount := b.scaleCount(5_000_000)
	return runOnCluster(ctx, b, 1, func(ctx context.Context, c *cluster) ([]measurement, error) {
		job, err := c.submitJob(ctx, queue, standardShape, recordCount)
		if err != nil {
			return nil, err
		}
		c.startAgent(ctx, queue, 0, newSaveAndDelayHandler(24*time.Hour, new(atomic.Int64)))
		elapsed, err := measureDuration(func() error {
			_, err := c.WaitForJob(ctx, job.ID, func(job *pb.Job) bool { return job.Counts.Delayed == int64(recordCount) })
			return err
		})
		if err != nil {
			return nil, err
		}
		lastRecord, err := c.Client.Records().GetRecord(ctx, &pb.GetRecordRequest{Id: fmt.Sprint(job.ID, "/", recordCount)})
		if err == nil && !gjson.Get(lastRecord.Record.Record, "visit").Exists() {
			err = fmt.Errorf("the last record lacks its saved field: %s", lastRecord.Record.Record)
		}
		return []measurement{
			{label: sprintf("save and delay %d records; 1 node", recordCount), unit: perSecond, value: computeRate(recordCount, elapsed)},
			{label: "the coordinator's memory", unit: mebibytes, value: toMebibytes(c.getPeakMemoryBytes()), maxValue: coordinatorLimitMiB},
		}, err
	})
}

// measureDiskUsage compares peaks, because compaction makes the size oscillate. The first of its three phases is a
// warm-up.
func (b *bench) measureDiskUsage(ctx context.Context) ([]measurement, error) {
	const queue, samples = "disk", 200 // per phase
	recordCount, duration := b.scaleCount(1_000_000), b.scaleDuration(10*time.Minute)
	return runOnCluster(ctx, b, 1, func(ctx context.Context, c *cluster) ([]measurement, error) {
		if _, err := c.submitJob(ctx, queue, standardShape, recordCount); err != nil {
			return nil, err
		}
		var visitCount atomic.Int64
		c.startAgent(ctx, queue, 0, newSaveAndDelayHandler(time.Second, &visitCount))
		var peaks [3]int64
		for phase := range peaks {
			initialVisitCount := visitCount.Load()
			for range samples {
				size, err := measureDirectoryBytes(c.Coordinators[0].Dir, reserveFile)
				if err := errors.Join(err, sleepContext(ctx, duration/3/samples)); err != nil {
					return nil, err
				}
				peaks[phase] = max(peaks[phase], size)
			}
			cycles := visitCount.Load() - initialVisitCount
			log.Print(sprintf("  %d cycles, at most %.0f MiB", cycles, toMebibytes(peaks[phase])))
			if cycles < int64(recordCount) {
				return nil, fmt.Errorf("only %d cycles of %d records in %v", cycles, recordCount, duration/3)
			}
		}
		return []measurement{
			{label: sprintf("cycle the same %d records for %v; 1 node", recordCount, duration), unit: perSecond, value: computeRate(int(visitCount.Load()), duration)},
			{label: "peak disk use in the last third", unit: mebibytes, value: toMebibytes(peaks[2]), peer: peer{name: "in the middle third", value: toMebibytes(peaks[1])}, minRatio: 0.9},
			{label: "the coordinator's memory", unit: mebibytes, value: toMebibytes(c.getPeakMemoryBytes()), maxValue: coordinatorLimitMiB},
		}, nil
	})
}
