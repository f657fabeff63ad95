package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/synadia-io/orbit.go/jetstreamext"

	"github.com/sluice/sluice/internal/workload"
)

// natsSettings combine a publishing method with a pull size.
type natsSettings struct {
	publisher natsPublisher
	pullSize  int // messages that the consumer prefetches
}

// A natsPublisher returns once the stream has acknowledged recordCount records.
type natsPublisher struct {
	name    string
	publish func(ctx context.Context, js jetstream.JetStream, shape recordShape, recordCount int) error
}

// natsTrials each run on a tenth of the workload. The fastest publisher and the fastest pull size then run all of it.
var natsTrials = []natsSettings{
	{newAsyncPublisher(1000), 500},
	{newAsyncPublisher(8000), 2000},
	{newFastPublisher(1000, 8), 8000},
	{newAtomicPublisher(1000, 8), 32000},
}

const natsTrialTimeout = time.Minute

type natsCase struct {
	shape      string
	syncAlways bool
}

type natsRun struct {
	natsCase
	runNumber int
}

// measureNATSThroughput returns the rate of NATS from the first publish to the last acknowledgement. The result is
// cached for each case and run number.
func (b *bench) measureNATSThroughput(ctx context.Context, shape recordShape, recordCount int, syncAlways bool) (peer, error) {
	key := natsRun{natsCase{shape.name, syncAlways}, b.runNumber}
	best, isTuned := b.natsBestSettings[key.natsCase]
	if !isTuned {
		var err error
		if best, err = b.tuneNATS(ctx, shape, recordCount/10, syncAlways); err != nil {
			return peer{}, err
		}
		b.natsBestSettings[key.natsCase] = best
	}
	if b.natsRates[key] == 0 {
		publishDuration, consumeDuration, err := b.runNATSWorkload(ctx, best, shape, recordCount, syncAlways)
		if err != nil {
			return peer{}, err
		}
		b.natsRates[key] = computeRate(recordCount, publishDuration+consumeDuration)
	}
	name := fmt.Sprintf("%s (%s, pulls of %d)", formatNATSName(syncAlways), best.publisher.name, best.pullSize)
	return peer{name: name, value: b.natsRates[key]}, nil
}

func (b *bench) tuneNATS(ctx context.Context, shape recordShape, recordCount int, syncAlways bool) (best natsSettings, err error) {
	minPublishDuration, minConsumeDuration := time.Duration(math.MaxInt64), time.Duration(math.MaxInt64)
	for _, trial := range natsTrials {
		ctx, cancel := context.WithTimeout(ctx, natsTrialTimeout)
		publishDuration, consumeDuration, err := b.runNATSWorkload(ctx, trial, shape, recordCount, syncAlways)
		cancel()
		if err != nil {
			log.Printf("  NATS cannot use %s with pulls of %d: %v", trial.publisher.name, trial.pullSize, err)
			continue
		}
		if publishDuration < minPublishDuration {
			best.publisher, minPublishDuration = trial.publisher, publishDuration
		}
		if consumeDuration < minConsumeDuration {
			best.pullSize, minConsumeDuration = trial.pullSize, consumeDuration
		}
	}
	if best.pullSize == 0 {
		return best, errors.New("NATS failed with every setting")
	}
	return best, nil
}

func (b *bench) runNATSWorkload(ctx context.Context, settings natsSettings, shape recordShape, recordCount int, syncAlways bool) (publishDuration, consumeDuration time.Duration, err error) {
	c, err := b.startNATS(ctx, syncAlways)
	if err != nil {
		return 0, 0, err
	}
	defer c.close()
	consumer, err := c.createConsumer(ctx)
	if err != nil {
		return 0, 0, err
	}
	if publishDuration, err = measureDuration(func() error { return settings.publisher.publish(ctx, c.js, shape, recordCount) }); err != nil {
		return 0, 0, err
	}
	if err := c.checkMessageCount(ctx, recordCount); err != nil {
		return 0, 0, err
	}
	// The client drops messages once a subscription has 64 MB pending.
	pullSize := min(settings.pullSize, 32<<20/len(shape.appendRecord(nil, recordCount)))
	if consumeDuration, err = measureDuration(func() error { return consumeFromNATS(ctx, consumer, pullSize, recordCount) }); err != nil {
		return 0, 0, err
	}
	log.Print(sprintf("  %s, %d records: %s %.0f/s, pulls of %d %.0f/s",
		formatNATSName(syncAlways), recordCount, settings.publisher.name, computeRate(recordCount, publishDuration), pullSize, computeRate(recordCount, consumeDuration)))
	return publishDuration, consumeDuration, nil
}

// newAsyncPublisher keeps a window of messages in flight, each with its own acknowledgement.
func newAsyncPublisher(window int) natsPublisher {
	return natsPublisher{fmt.Sprintf("%d publishes in flight", window), func(ctx context.Context, js jetstream.JetStream, shape recordShape, recordCount int) (err error) {
		inFlight := make([]jetstream.PubAckFuture, window)
		for i := range recordCount + window {
			if pendingAck := inFlight[i%window]; pendingAck != nil {
				select {
				case <-pendingAck.Ok():
				case err := <-pendingAck.Err():
					return err
				case <-ctx.Done():
					return context.Cause(ctx)
				}
			}
			if i < recordCount {
				if inFlight[i%window], err = js.PublishAsync(natsSubject, shape.appendRecord(nil, i+1)); err != nil {
					return err
				}
			}
		}
		return nil
	}}
}

// newFastPublisher uses fast ingest, in which one acknowledgement covers many messages.
func newFastPublisher(ackInterval, maxOutstandingAcks uint16) natsPublisher {
	return natsPublisher{"fast ingest", func(ctx context.Context, js jetstream.JetStream, shape recordShape, recordCount int) error {
		batch, err := jetstreamext.NewFastPublisher(js, jetstreamext.FastPublishFlowControl{Flow: ackInterval, MaxOutstandingAcks: maxOutstandingAcks})
		if err != nil {
			return err
		}
		var record []byte
		for row := 1; row <= recordCount; row++ {
			record = shape.appendRecord(record[:0], row)
			if _, err := batch.Add(natsSubject, record); err != nil {
				return err
			}
		}
		_, err = batch.Close(ctx)
		return err
	}}
}

// newAtomicPublisher sends atomic batches, inFlight at a time.
func newAtomicPublisher(batchSize, inFlight int) natsPublisher {
	return natsPublisher{fmt.Sprintf("atomic batches of %d", batchSize), func(ctx context.Context, js jetstream.JetStream, shape recordShape, recordCount int) error {
		_, err := runConcurrently(ctx, inFlight, (recordCount+batchSize-1)/batchSize, func(ctx context.Context, i int) error {
			var batch []*nats.Msg
			for row := i*batchSize + 1; row <= min((i+1)*batchSize, recordCount); row++ {
				batch = append(batch, &nats.Msg{Subject: natsSubject, Data: shape.appendRecord(nil, row)})
			}
			_, err := jetstreamext.PublishMsgBatch(ctx, js, batch)
			return err
		})
		return err
	}}
}

// consumeFromNATS acknowledges each message asynchronously, and returns once the server has processed every
// acknowledgement.
func consumeFromNATS(ctx context.Context, consumer jetstream.Consumer, pullSize, recordCount int) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	handled, receivedCount, allReceived := workload.NewIDSet(int64(recordCount)), 0, make(chan struct{})
	subscription, err := consumer.Consume(func(msg jetstream.Msg) {
		if err := errors.Join(handled.Mark(msg.Data()), msg.Ack()); err != nil {
			cancel(err)
		}
		if receivedCount++; receivedCount == recordCount {
			close(allReceived)
		}
	}, jetstream.PullMaxMessages(pullSize))
	if err != nil {
		return err
	}
	defer subscription.Stop()
	if _, err := receiveContext(ctx, allReceived); err != nil {
		return err
	}
	for {
		info, err := consumer.Info(ctx)
		if err != nil {
			return err
		}
		if info.AckFloor.Stream == uint64(recordCount) {
			return handled.Check()
		}
		if err := sleepContext(ctx, 5*time.Millisecond); err != nil {
			return err
		}
	}
}
