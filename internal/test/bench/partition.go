package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/internal/workload"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const partitionedQueue = "tenants"

// newTenantShape returns standard records with a "tenant" field, whose value getTenant computes from the row.
func newTenantShape(getTenant func(row int) int) recordShape {
	return recordShape{"tenant", func(dst []byte, row int) []byte {
		dst = standardShape.appendRecord(dst, row)
		return append(strconv.AppendInt(append(dst[:len(dst)-1], `,"tenant":`...), int64(getTenant(row)), 10), '}')
	}}
}

func (c *cluster) createPartitionedQueue(ctx context.Context, settings *pb.QueueSettings) error {
	settings.PartitionKey = new("tenant")
	_, err := c.Client.Queues().CreateQueue(ctx, &pb.CreateQueueRequest{Name: partitionedQueue, Settings: settings})
	return err
}

func (b *bench) measureOrderedKeys(ctx context.Context) ([]measurement, error) {
	recordCount, keyCount := b.scaleCount(1_000_000), b.scaleCount(10_000)
	getRandomTenant := func(row int) int { return int(rand.NewPCG(uint64(row), 1).Uint64() % uint64(keyCount)) }
	nats, err := b.measureNATSThroughput(ctx, newTenantShape(getRandomTenant), recordCount, false)
	if err != nil {
		return nil, err
	}
	nats.name += ", with no keys"
	var measurements []measurement
	for _, layout := range []struct {
		label     string
		getTenant func(row int) int
	}{
		{sprintf("%d records in random order over %d ordered keys", recordCount, keyCount), getRandomTenant},
		{"the same, with the file sorted by key", func(row int) int { return (row - 1) * keyCount / recordCount }},
	} {
		rate, err := runOnCluster(ctx, b, 3, func(ctx context.Context, c *cluster) (float64, error) {
			return c.measureOrderedRate(ctx, newTenantShape(layout.getTenant), recordCount, keyCount)
		})
		if err != nil {
			return nil, err
		}
		measurements = append(measurements, measurement{label: layout.label, unit: perSecond, value: rate, peer: nats, minRatio: 2})
	}
	pgBossComparison := measurement{label: measurements[0].label, unit: perSecond, value: measurements[0].value}
	pgBossComparison.peer, err = b.measurePgBoss(ctx, newTenantShape(getRandomTenant), b.scaleCount(pgBossRecordCount))
	return append(measurements, pgBossComparison), err
}

// measureOrderedRate returns the rate from submit to last outcome, and verifies the order of each key's records.
func (c *cluster) measureOrderedRate(ctx context.Context, shape recordShape, recordCount, keyCount int) (float64, error) {
	if err := c.createPartitionedQueue(ctx, &pb.QueueSettings{Ordered: new(true)}); err != nil {
		return 0, err
	}
	handled, lastRows := workload.NewIDSet(int64(recordCount)), make([]atomic.Int64, keyCount)
	startTime := time.Now()
	job, err := c.submitJob(ctx, partitionedQueue, shape, recordCount)
	if err != nil {
		return 0, err
	}
	submitDuration := time.Since(startTime)
	c.startAgent(ctx, partitionedQueue, 0, func(_ context.Context, r *agent.Record) agent.Outcome {
		if lastRow := lastRows[gjson.GetBytes(r.JSON(), "tenant").Int()].Swap(r.Row()); lastRow > r.Row() {
			c.cancel(fmt.Errorf("row %d ran after row %d of the same key", r.Row(), lastRow))
		}
		return agent.Outcome{Err: handled.Mark(r.JSON())}
	})
	err = waitForJobDone(ctx, job, recordCount)
	elapsed := time.Since(startTime)
	log.Print(sprintf("  Sluice, ordered: submit %.0f/s, work %.0f/s", computeRate(recordCount, submitDuration), computeRate(recordCount, elapsed-submitDuration)))
	return computeRate(recordCount, elapsed), errors.Join(err, handled.Check())
}

// measureSmallKeyDelay returns how long after the commit the only record of one key starts, behind another key's backlog.
func (b *bench) measureSmallKeyDelay(ctx context.Context) ([]measurement, error) {
	backlogCount := b.scaleCount(1_000_000)
	delay, err := runOnCluster(ctx, b, 3, func(ctx context.Context, c *cluster) (time.Duration, error) {
		if err := c.createPartitionedQueue(ctx, &pb.QueueSettings{MaxActivePerKey: new(int32(1))}); err != nil {
			return 0, err
		}
		startTimes := make(chan time.Time, 1)
		c.startAgent(ctx, partitionedQueue, 8, func(ctx context.Context, r *agent.Record) agent.Outcome {
			if r.Row() > int64(backlogCount) {
				startTimes <- time.Now()
			}
			return newSleepHandler(100*time.Millisecond)(ctx, r)
		})
		if err := c.waitForAgents(ctx, partitionedQueue, 1); err != nil {
			return 0, err
		}
		shape := newTenantShape(func(row int) int { return row / (backlogCount + 1) })
		if _, err := c.submitJob(ctx, partitionedQueue, shape, backlogCount+1); err != nil {
			return 0, err
		}
		commitTime := time.Now()
		select {
		case startTime := <-startTimes:
			return max(0, startTime.Sub(commitTime)), nil
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	})
	label := sprintf("from the commit's response to the start of one record behind %d of another key", backlogCount)
	return []measurement{{label: label, unit: milliseconds, value: toMilliseconds(delay), maxValue: 100}}, err
}

func (b *bench) measureDistinctKeys(ctx context.Context) ([]measurement, error) {
	keyCount := b.scaleCount(5_000_000)
	return runOnCluster(ctx, b, 3, func(ctx context.Context, c *cluster) ([]measurement, error) {
		rate, err := c.measureOrderedRate(ctx, newTenantShape(func(row int) int { return row - 1 }), keyCount, keyCount)
		return []measurement{
			{label: sprintf("the largest coordinator, with %d distinct keys", keyCount), unit: mebibytes, value: toMebibytes(c.getPeakMemoryBytes()), maxValue: 300},
			{label: "their rate from submit to last outcome", unit: perSecond, value: rate},
		}, err
	})
}
