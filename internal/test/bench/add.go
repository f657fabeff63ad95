package main

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/agent"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// An addFunc stores the standard record of row i+1, and waits until it is on disk.
type addFunc = func(ctx context.Context, i int) error

func (c *cluster) newAddFunc(queue string) addFunc {
	return func(ctx context.Context, i int) error {
		_, err := c.Client.Add(ctx, queue, json.RawMessage(standardShape.appendRecord(nil, i+1)))
		return err
	}
}

func (c *natsCluster) publishRecord(ctx context.Context, i int) error {
	_, err := c.js.Publish(ctx, natsSubject, standardShape.appendRecord(nil, i+1))
	return err
}

func (b *bench) measureAdd(ctx context.Context) ([]measurement, error) {
	const queue, callers = "add", 256
	recordCount := b.scaleCount(200_000)
	sluiceTiming, err := runOnCluster(ctx, b, 3, func(ctx context.Context, c *cluster) (time.Duration, error) {
		elapsed, err := runConcurrently(ctx, callers, recordCount, c.newAddFunc(queue))
		if err != nil {
			return 0, err
		}
		state, err := c.Client.Queues().GetQueue(ctx, &pb.GetQueueRequest{Name: queue})
		if err != nil {
			return 0, err
		}
		return elapsed, checkCount("records stored", state.Queue.Counts.Total, recordCount)
	})
	if err != nil {
		return nil, err
	}
	nats, err := b.startNATS(ctx, true)
	if err != nil {
		return nil, err
	}
	defer nats.close()
	natsTiming, err := runConcurrently(ctx, callers, recordCount, nats.publishRecord)
	p := peer{name: formatNATSName(true), value: computeRate(recordCount, natsTiming)}
	return []measurement{{label: "single `Add` calls from 256 goroutines", unit: perSecond, value: computeRate(recordCount, sluiceTiming), peer: p, minRatio: 2}},
		errors.Join(err, nats.checkMessageCount(ctx, recordCount))
}

// A handlerStart is the time at which the handler of a row started.
type handlerStart struct {
	row       int64
	startTime time.Time
}

func newHandlerStart(record []byte) handlerStart {
	return handlerStart{startTime: time.Now(), row: getRecordID(record)}
}

// measureStartLatencies adds records one at a time, each getDelay() after the previous one's handler started. It
// returns the milliseconds from each add call to the start of its handler.
func measureStartLatencies(ctx context.Context, recordCount int, add addFunc, handlerStarts <-chan handlerStart, getDelay func() time.Duration) (latenciesMillis []float64, _ error) {
	for i := range recordCount {
		if err := sleepContext(ctx, getDelay()); err != nil {
			return nil, err
		}
		start := time.Now()
		if err := add(ctx, i); err != nil {
			return nil, err
		}
		actual, err := receiveContext(ctx, handlerStarts)
		if err := errors.Join(err, checkCount("the row that started", actual.row, i+1)); err != nil {
			return nil, err
		}
		latenciesMillis = append(latenciesMillis, toMilliseconds(actual.startTime.Sub(start)))
	}
	return latenciesMillis, nil
}

func (b *bench) measureLatency(ctx context.Context) ([]measurement, error) {
	const queue = "latency"
	recordCount := b.scaleCount(1000)
	getIdleDelay := func() time.Duration { return 5 * time.Millisecond } // lets the last outcome commit
	handlerStarts := make(chan handlerStart, recordCount)
	sluiceTiming, err := runOnCluster(ctx, b, 3, func(ctx context.Context, c *cluster) ([]float64, error) {
		c.startAgent(ctx, queue, 0, func(_ context.Context, r *agent.Record) agent.Outcome {
			handlerStarts <- newHandlerStart(r.JSON())
			return agent.Outcome{}
		})
		if err := c.waitForAgents(ctx, queue, 1); err != nil {
			return nil, err
		}
		return measureStartLatencies(ctx, recordCount, c.newAddFunc(queue), handlerStarts, getIdleDelay)
	})
	if err != nil {
		return nil, err
	}

	nats, err := b.startNATS(ctx, true)
	if err != nil {
		return nil, err
	}
	defer nats.close()
	consumer, err := nats.createConsumer(ctx)
	if err != nil {
		return nil, err
	}
	subscription, err := consumer.Consume(func(msg jetstream.Msg) {
		handlerStarts <- newHandlerStart(msg.Data())
		_ = msg.Ack() // a broken connection fails the next publish too
	})
	if err != nil {
		return nil, err
	}
	defer subscription.Stop()
	natsTiming, err := measureStartLatencies(ctx, recordCount, nats.publishRecord, handlerStarts, getIdleDelay)
	if err != nil {
		return nil, err
	}
	compareQuantile := func(label string, q float64) measurement {
		return measurement{label: label, unit: milliseconds, value: computeQuantile(sluiceTiming, q), peer: peer{name: formatNATSName(true), value: computeQuantile(natsTiming, q)}, minRatio: 1}
	}
	return []measurement{compareQuantile("one record from `Add` to its handler, idle cluster: median", 0.5), compareQuantile("99th percentile", 0.99)}, nil
}
