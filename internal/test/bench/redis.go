package main

import (
	"context"
	"errors"
	"net"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/test/localcluster"
	"github.com/sluice/sluice/internal/workload"
)

const (
	redisStream    = "work" // also names its group and consumer
	redisBatchSize = 1000
)

// measureRedisThroughput returns the rate of Redis Streams from the first XADD to the last XACK.
func (b *bench) measureRedisThroughput(ctx context.Context, recordCount int) (peer, error) {
	p := peer{name: "Redis Streams, 1 node, fsync always, batches of 1,000"}
	addresses, err := localcluster.FreeAddresses(1)
	if err != nil {
		return p, err
	}
	host, port, err := net.SplitHostPort(addresses[0])
	if err != nil {
		return p, err
	}
	cmd := exec.Command("redis-server", "--bind", host, "--port", port, "--dir", b.runDirectory,
		"--appendonly", "yes", "--appendfsync", "always", "--save", "", "--auto-aof-rewrite-percentage", "0")
	server, err := localcluster.Spawn(cmd, filepath.Join(b.runDirectory, "redis.log"))
	if errors.Is(err, exec.ErrNotFound) {
		p.unavailableErr = errors.New("install redis-server")
		return p, nil
	} else if err != nil {
		return p, err
	}
	defer server.Kill()
	db := redis.NewClient(&redis.Options{Addr: addresses[0]})
	defer db.Close()
	if err := server.WaitUntil(ctx, func() error { return db.XGroupCreateMkStream(ctx, redisStream, redisStream, "0").Err() }); err != nil {
		return p, err
	}
	elapsed, err := runRedisWorkload(ctx, db, recordCount)
	if err != nil {
		return p, err
	}
	p.value = computeRate(recordCount, elapsed)
	pending, err := db.XPending(ctx, redisStream, redisStream).Result()
	if err != nil {
		return p, err
	}
	return p, checkCount("unacknowledged in Redis", pending.Count, 0)
}

// runRedisWorkload uses several connections, so that the server is never idle and
// one fsync can cover several batches.
func runRedisWorkload(ctx context.Context, db *redis.Client, recordCount int) (time.Duration, error) {
	const connections = 4
	batchCount := (recordCount + redisBatchSize - 1) / redisBatchSize
	addDuration, err := runConcurrently(ctx, connections, batchCount, func(ctx context.Context, i int) error {
		pipe := db.Pipeline()
		for row := i*redisBatchSize + 1; row <= min((i+1)*redisBatchSize, recordCount); row++ {
			pipe.XAdd(ctx, &redis.XAddArgs{Stream: redisStream, Values: []any{"r", standardShape.appendRecord(nil, row)}})
		}
		_, err := pipe.Exec(ctx)
		return err
	})
	if err != nil {
		return 0, err
	}
	handled := workload.NewIDSet(int64(recordCount))
	consumeDuration, err := runConcurrently(ctx, connections, batchCount, func(ctx context.Context, _ int) error {
		streams, err := db.XReadGroup(ctx, &redis.XReadGroupArgs{
			Group: redisStream, Consumer: redisStream, Streams: []string{redisStream, ">"}, Count: redisBatchSize, Block: -1,
		}).Result()
		if err != nil {
			return err
		}
		var ids []string
		for _, msg := range streams[0].Messages {
			if err := handled.Mark([]byte(msg.Values["r"].(string))); err != nil {
				return err
			}
			ids = append(ids, msg.ID)
		}
		return db.XAck(ctx, redisStream, redisStream, ids...).Err()
	})
	return addDuration + consumeDuration, errors.Join(err, handled.Check())
}
