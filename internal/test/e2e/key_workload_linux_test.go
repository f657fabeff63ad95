package e2e

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/test/localcluster"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	keyWorkerArgument = "key-worker"
	// The first attempt of one in this many records fails.
	keyFailurePeriod = 5
)

// A keyRecord is a record of a partitioned queue. Sequence is its index in submission order.
type keyRecord struct {
	Key            string
	Sequence       int
	DurationMillis int64
}

// A keyExecution is an attempt that ran to its end. A worker logs it before it replies.
type keyExecution struct {
	Record             keyRecord
	Fence              uint64
	Attempt            int
	StartTime, EndTime time.Time
}

func (e keyExecution) isFailure() bool {
	return e.Attempt == 1 && e.Record.Sequence%keyFailurePeriod == 0
}

func init() {
	if len(os.Args) == 3 && os.Args[1] == keyWorkerArgument {
		if err := runKeyWorker(os.Args[2]); err != nil {
			log.Fatal(err)
		}
		os.Exit(0)
	}
}

func runKeyWorker(logPath string) error {
	file := must(os.OpenFile(logPath, os.O_WRONLY|os.O_APPEND, 0))
	input := bufio.NewScanner(os.Stdin)
	for input.Scan() {
		var request struct {
			ID string
			keyExecution
		}
		if err := json.Unmarshal(input.Bytes(), &request); err != nil {
			return err
		}
		request.StartTime = time.Now()
		time.Sleep(time.Duration(request.Record.DurationMillis) * time.Millisecond)
		request.EndTime = time.Now()
		if err := json.NewEncoder(file).Encode(request.keyExecution); err != nil {
			return err
		}
		if request.isFailure() {
			fmt.Printf(`{"id":%q,"error":"injected failure"}`+"\n", request.ID)
		} else {
			fmt.Printf(`{"id":%q}`+"\n", request.ID)
		}
	}
	return input.Err()
}

// A keySpec describes the records of one key, and its limits.
type keySpec struct {
	key           string
	duration      time.Duration // of each execution
	batchSize     int           // records in each submission
	startInterval time.Duration // the inverse of the key's rate, or 0
}

type keyQueueSpec struct {
	name      string
	isOrdered bool
	maxActive int // for each key
	keys      []keySpec
}

// Each queue has a key whose executions or start interval are longer than an election, so that they span failovers.
func newOrderedQueueSpec() keyQueueSpec {
	return keyQueueSpec{name: "ordered", isOrdered: true, maxActive: 1, keys: []keySpec{
		{key: "slow", duration: 1200 * time.Millisecond, batchSize: 1},
		{key: "fast", duration: 50 * time.Millisecond, batchSize: 3},
		{key: "rated", batchSize: 2, startInterval: 200 * time.Millisecond},
	}}
}

func newLimitedQueueSpec() keyQueueSpec {
	return keyQueueSpec{name: "limited", maxActive: 2, keys: []keySpec{
		{key: "slow", duration: 1200 * time.Millisecond, batchSize: 1},
		{key: "fast", duration: 150 * time.Millisecond, batchSize: 3, startInterval: 50 * time.Millisecond},
		{key: "rated", batchSize: 1, startInterval: 2 * time.Second},
		{key: "hourly", batchSize: 1, startInterval: time.Hour}, // starts again if a failover loses its last start time
	}}
}

// A keyWorkload keeps a short backlog on each key of a partitioned queue, which one agent serves.
type keyWorkload struct {
	*testEnv
	keyQueueSpec
	fenceClock *fenceClock
	agent      *localcluster.Process

	submissionCount, recordCount int
	rateRemovalTime              time.Time
	// isAcknowledged has the Sequence of each acknowledged record. Any other may have been committed at any time.
	isAcknowledged map[int]bool
}

// startKeyWorkload adds a producer to w, which stops with the others.
func (w *faultWorkload) startKeyWorkload(spec keyQueueSpec) *keyWorkload {
	k := &keyWorkload{testEnv: w.testEnv, keyQueueSpec: spec, fenceClock: &w.fenceClock, isAcknowledged: map[int]bool{}}
	settings := &pb.QueueSettings{
		PartitionKey: new("Key"), Ordered: &spec.isOrdered, MaxActivePerKey: new(int32(spec.maxActive)), KeyRates: map[string]*pb.Rate{},
		Defaults: &pb.JobSettings{Attempts: new(int32(-1)), Backoff: durationpb.New(100 * time.Millisecond)},
	}
	for _, key := range spec.keys {
		if key.startInterval > 0 {
			settings.KeyRates[key.key] = &pb.Rate{Count: 1, Per: durationpb.New(key.startInterval)}
		}
	}
	_, err := w.client.Queues().CreateQueue(w.ctx, &pb.CreateQueueRequest{Name: spec.name, Settings: settings})
	w.requireNoError(err)
	w.writeFile(k.getLogFileName(), "")
	// The agent has more slots than the keys may use.
	k.agent = w.spawnSluice("agent", spec.name, "--slots", "7", "--lease", "4s", "--stream", "--", must(os.Executable()), keyWorkerArgument, k.getLogFileName())
	w.producers.Go(func() { w.repeatUntil(&w.stopProducers, 200*time.Millisecond, k.submitBatch) })
	return k
}

func (k *keyWorkload) getLogFileName() string { return k.name + ".executions" }

func (k *keyWorkload) killAndRestartAgent() {
	k.agent.Kill()
	k.requireNoError(k.agent.Restart())
}

// submitBatch submits a batch for each key with fewer than two batches ready. Two of three submissions are jobs, and
// the third adds its records.
func (k *keyWorkload) submitBatch() error {
	c := k.cluster.Client
	backlogs, err := c.Queues().ListKeys(k.ctx, &pb.ListKeysRequest{Name: k.name})
	if err != nil {
		return err
	}
	var records []keyRecord
	for _, spec := range k.keys {
		if slices.ContainsFunc(backlogs.Keys, func(s *pb.KeyStatus) bool { return s.Key == spec.key && s.Ready >= int64(2*spec.batchSize) }) {
			continue
		}
		for range spec.batchSize {
			k.recordCount++
			records = append(records, keyRecord{spec.key, k.recordCount, spec.duration.Milliseconds()})
		}
	}
	if len(records) == 0 {
		return nil
	}
	if k.submissionCount++; k.submissionCount%3 == 0 {
		request := &pb.AddRecordsRequest{Queue: k.name}
		for _, record := range records {
			request.Records = append(request.Records, string(must(json.Marshal(record))))
		}
		_, err = c.Records().AddRecords(k.ctx, request)
	} else {
		_, err = client.SubmitSlice(k.ctx, c, k.name, records)
	}
	if err != nil {
		return err
	}
	for _, record := range records {
		k.isAcknowledged[record.Sequence] = true
	}
	return nil
}

// drainQueue removes the rates, waits until every record is done, and stops the agent. The producer must have stopped.
func (k *keyWorkload) drainQueue() {
	settings := &pb.QueueSettings{KeyRates: map[string]*pb.Rate{}}
	for _, spec := range k.keys {
		settings.KeyRates[spec.key] = &pb.Rate{Count: -1}
	}
	k.rateRemovalTime = time.Now()
	_, err := k.cluster.Client.Queues().UpdateQueue(k.ctx, &pb.UpdateQueueRequest{Name: k.name, Settings: settings})
	k.requireNoError(err)
	k.waitUntil("queue "+k.name+" to drain", func() bool {
		response, err := k.cluster.Client.Queues().GetQueue(k.ctx, &pb.GetQueueRequest{Name: k.name})
		k.requireNoError(err)
		return response.Queue.Counts.Done == response.Queue.Counts.Total
	})
	k.agent.Kill()
}

// checkExecutions asserts that every acknowledged record succeeded, and that each key kept its limits and its order.
func (k *keyWorkload) checkExecutions() {
	executionsByKey, hasSucceeded, failureCount := map[string][]keyExecution{}, map[int]bool{}, 0
	executions := decodeLines[keyExecution](k.testEnv, k.readFile(k.getLogFileName()))
	for _, e := range executions {
		executionsByKey[e.Record.Key] = append(executionsByKey[e.Record.Key], e)
		if e.isFailure() {
			failureCount++
		} else {
			hasSucceeded[e.Record.Sequence] = true
		}
	}
	for sequence := range k.isAcknowledged {
		if !hasSucceeded[sequence] {
			k.t.Errorf("queue %s: acknowledged record %d has no successful execution", k.name, sequence)
		}
	}
	if failureCount == 0 {
		k.t.Errorf("queue %s: none of %d executions failed, so no retry was checked", k.name, len(executions))
	}
	for _, spec := range k.keys {
		accepted := selectAcceptedExecutions(executionsByKey[spec.key])
		rateLimited := slices.DeleteFunc(executionsByKey[spec.key], func(e keyExecution) bool { return e.StartTime.After(k.rateRemovalTime) })
		err := errors.Join(checkKeyConcurrency(accepted, k.maxActive), checkKeyRate(rateLimited, spec.startInterval, k.fenceClock))
		if k.isOrdered {
			err = errors.Join(err, checkKeyOrder(slices.DeleteFunc(accepted, func(e keyExecution) bool { return !k.isAcknowledged[e.Record.Sequence] })))
		}
		if err != nil {
			k.t.Errorf("queue %s, key %s: %v", k.name, spec.key, err)
		}
	}
	k.t.Logf("queue %s: %d submissions, %d records, %d executions, %d failures", k.name, k.submissionCount, k.recordCount, len(executions), failureCount)
}
