package e2e

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/client"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	counterLeaseDuration = 700 * time.Millisecond
	counterFinalValue    = 4
	rowsPerJob           = 12
)

type counterRecord struct {
	Value     int    `json:"value"`
	CounterID string `json:"counter_id,omitempty"` // set in ledger records: the counter that was completed
}

// A faultWorkload is the client load during fault injection. Lease holders increment counters, and emit a ledger record
// when they complete one. Agents process a continuous stream of jobs.
type faultWorkload struct {
	*testEnv
	client     *client.Client
	history    *history
	executions *executionLog
	fenceClock fenceClock

	leaseCount, rejectionCount   atomic.Int64
	producers, consumers         sync.WaitGroup
	stopProducers, stopConsumers atomic.Bool
	counterIDs, jobIDs           []string // acknowledged by the cluster

	indeterminateAddCount, indeterminateJobCount, overlapCount int
}

func (env *testEnv) startFaultWorkload(executions *executionLog) *faultWorkload {
	w := &faultWorkload{testEnv: env, client: env.cluster.Client, history: newHistory(), executions: executions}
	w.fenceClock.lowerBounds = map[uint64]time.Time{}
	env.runSluice("queue", "create", "counters", "--attempts", "unlimited")
	env.runSluice("queue", "create", "tasks", "--attempts", "unlimited")
	w.producers.Go(func() {
		w.repeatUntil(&w.stopProducers, 50*time.Millisecond, func() error {
			id, err := w.client.Add(env.ctx, "counters", counterRecord{})
			if err == nil {
				w.counterIDs = append(w.counterIDs, id)
			} else {
				w.indeterminateAddCount++
			}
			return err
		})
	})
	tasks := make([]task, rowsPerJob)
	for i := range tasks {
		tasks[i].Name = formatTaskName(i + 1)
	}
	w.producers.Go(func() {
		w.repeatUntil(&w.stopProducers, 200*time.Millisecond, func() error {
			job, err := client.SubmitSlice(env.ctx, w.client, "tasks", tasks)
			if err == nil {
				w.jobIDs = append(w.jobIDs, job.ID)
			} else {
				w.indeterminateJobCount++
			}
			return err
		})
	})
	for range 6 {
		w.consumers.Go(func() { w.repeatUntil(&w.stopConsumers, 0, w.incrementCounter) })
	}
	env.t.Cleanup(func() {
		w.stopProducers.Store(true)
		w.stopConsumers.Store(true)
		w.producers.Wait()
		w.consumers.Wait()
	})
	return w
}

// repeatUntil invokes call every interval until stop is set. Any error that is not indeterminate fails the test.
func (w *faultWorkload) repeatUntil(stop *atomic.Bool, interval time.Duration, call func() error) {
	for !stop.Load() && w.ctx.Err() == nil {
		if err := call(); err != nil && !isIndeterminate(err) && w.ctx.Err() == nil {
			w.t.Error(err)
			return
		}
		time.Sleep(interval)
	}
}

func isIndeterminate(err error) bool {
	return errors.Is(err, client.ErrUnreachable) || errors.Is(err, client.ErrOutcomeUnknown) || errors.Is(err, context.Canceled)
}

// incrementCounter leases a counter and increments it. It occasionally sleeps past the lease's expiry, to simulate a
// suspended holder.
func (w *faultWorkload) incrementCounter() error {
	sendTime, finishSample := time.Now(), w.fenceClock.beginSample()
	lease, err := w.client.Lease(w.ctx, "counters", client.For(counterLeaseDuration), client.Wait(200*time.Millisecond))
	if lease == nil {
		return err
	}
	var counter counterRecord
	if err := lease.Records[0].Decode(&counter); err != nil {
		return err
	}
	e := event{recordID: lease.Records[0].ID, kind: eventLease, fence: lease.Fence, value: counter.Value}
	w.history.addEvent(sendTime, e)
	finishSample(lease.Fence)
	w.leaseCount.Add(1)
	// A lease is valid for at least its duration after its last accepted request was sent.
	earliestExpiry := sendTime.Add(counterLeaseDuration)
	saveIncrement := func(kind eventKind, call func(counterRecord) error) error {
		e.kind, e.value, sendTime = kind, e.value+1, time.Now()
		switch err := call(counterRecord{Value: e.value}); {
		case errors.Is(err, client.ErrLeaseEnded):
			e.status = callRejected
			w.rejectionCount.Add(1)
		case isIndeterminate(err):
			e.status = callIndeterminate
		case err != nil:
			return err
		default:
			earliestExpiry = sendTime.Add(counterLeaseDuration)
		}
		w.history.addEvent(sendTime, e)
		return nil
	}
	if rand.N(3) == 0 {
		err = saveIncrement(eventRenew, func(save counterRecord) error { return lease.Save(w.ctx, "", save) })
	}
	if err == nil && e.status == callAccepted {
		if rand.N(40) == 0 {
			time.Sleep(2 * counterLeaseDuration)
		}
		kind, outcome := eventRelease, client.Outcome{}
		if e.value+1 >= counterFinalValue {
			kind, outcome = eventComplete, client.Outcome{Action: client.Done, Emit: []client.Emit{{Queue: "ledger", Record: counterRecord{CounterID: e.recordID}}}}
		}
		err = saveIncrement(kind, func(save counterRecord) error {
			outcome.Save = save
			return lease.Release(w.ctx, outcome)
		})
	}
	if e.status != callAccepted {
		w.history.addEvent(earliestExpiry, event{recordID: e.recordID, kind: eventExpire, fence: e.fence, status: callIndeterminate})
	}
	return err
}

// stopAndVerify drains the workload, and asserts that no acknowledged write was lost or duplicated.
func (w *faultWorkload) stopAndVerify() {
	w.waitUntil("the rejection of an expired lease", func() bool { return w.rejectionCount.Load() > 0 })
	w.stopProducers.Store(true)
	w.producers.Wait()
	w.checkCounters()
	w.checkJobs()
}

func (w *faultWorkload) checkCounters() {
	standingJobID, _, _ := strings.Cut(w.counterIDs[0], "/")
	w.waitForJob(standingJobID, func(job *pb.Job) bool {
		return job.Counts.Done+job.Counts.Failed+job.Counts.Cancelled == job.Counts.Total
	})
	w.stopConsumers.Store(true)
	w.consumers.Wait()

	type line struct {
		ID     string
		Record counterRecord
	}
	ledgerCounts := map[string]int{}
	for _, entry := range decodeLines[line](w.testEnv, w.runSluice("record", "list", "ledger", "--json")) {
		ledgerCounts[entry.Record.CounterID]++
	}
	finalCounters := decodeLines[line](w.testEnv, w.runSluice("record", "list", "counters", "--json"))
	ids := slices.Clone(w.counterIDs)
	for _, c := range finalCounters {
		ids = append(ids, c.ID)
		w.history.addEvent(time.Now(), event{recordID: c.ID, kind: eventFinalRead, value: c.Record.Value})
	}
	if len(finalCounters) > len(w.counterIDs)+w.indeterminateAddCount || len(ledgerCounts) != len(finalCounters) {
		w.t.Errorf("%d counters were added (%d more indeterminate), %d exist and %d were completed", len(w.counterIDs), w.indeterminateAddCount, len(finalCounters), len(ledgerCounts))
	}
	for _, id := range ids {
		if ledgerCounts[id] != 1 {
			w.t.Errorf("counter %s was completed %d times, expected once", id, ledgerCounts[id])
		}
	}
	if events := w.history.findNonLinearizableOperations(); events != nil {
		w.t.Errorf("the history is not linearizable: %+v", events)
	}
}

// checkJobs asserts that each row has the result of its last execution: no stale result was accepted, and no done
// record ran again.
func (w *faultWorkload) checkJobs() {
	for _, job := range w.jobIDs {
		w.waitForJob(job, isJobFinished)
	}
	heartbeats, executedJobs := w.executions.readHeartbeats(), map[string]bool{}
	lastFence, overlapCount, err := checkOverlaps(heartbeats, w.executions.suspensions)
	w.requireNoError(err)
	if w.overlapCount = overlapCount; overlapCount < len(w.executions.suspensions) {
		w.t.Errorf("%d agent suspensions caused only %d overlaps", len(w.executions.suspensions), overlapCount)
	}
	for _, job := range w.jobIDs {
		rowCount := 0
		for r, err := range w.client.Job(job).Results(w.ctx) {
			w.requireNoError(err)
			rowCount++
			if expected := fmt.Sprintf(`"%s at fence %d"`, formatTaskName(rowCount), lastFence[r.Id]); r.Result != expected {
				w.t.Errorf("row %d of job %s is %v, not %s", rowCount, job, r, expected)
			}
		}
		if rowCount != rowsPerJob {
			w.t.Errorf("job %s has %d results", job, rowCount)
		}
	}
	for record := range lastFence {
		job, _, _ := strings.Cut(record, "/")
		executedJobs[job] = true
	}
	if len(executedJobs) > len(w.jobIDs)+w.indeterminateJobCount {
		w.t.Errorf("%d jobs were submitted (%d more indeterminate), and %d ran", len(w.jobIDs), w.indeterminateJobCount, len(executedJobs))
	}
}

func (w *faultWorkload) String() string {
	return fmt.Sprintf("%d leases, %d stale calls rejected, %d counters, %d jobs and %d overlapping executions",
		w.leaseCount.Load(), w.rejectionCount.Load(), len(w.history.operationsByRecord), len(w.jobIDs), w.overlapCount)
}
