package simulation

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// newPartitionedWorld returns a world whose test queue is partitioned by category.
func newPartitionedWorld(t *testing.T, settings string) *world {
	w := newWorld(t)
	w.setPartitioning(partitioning{"c", func(f fields) string { return strconv.Itoa(f.C) }})
	command := newPutQueueCommand(testQueue, `partition_key:"c" `+settings)
	command.PartitionKeyFields = []string{"c"}
	w.mustCommit(command)
	return w
}

// submitKeyedJob submits rowCount records, each with the key that getKey returns for its row.
func (w *world) submitKeyedJob(rowCount int, settings string, getKey func(row int) int) uint64 {
	begin := &pb.BeginUploadRequest{Queue: testQueue, Settings: parseText[pb.JobSettings](settings)}
	job := w.uploadRows(begin, rowCount, func(row int) []byte { return []byte(fields{K: row, C: getKey(row)}.String()) })
	return w.mustCommit(newCommitCommand(job, rowCount)).Job
}

func getSingleKey(int) int { return 1 }

func (w *world) updateQueue(settings string) {
	w.mustCommit(&leasepb.PutQueue{Name: testQueue, Settings: parseText[pb.QueueSettings](settings)})
}

func (w *world) countLeasedWithKey(key int) int64 {
	return w.getView().GetPartition(lease.PartitionID{Queue: testQueue, Key: strconv.Itoa(key)}).LeasedCount
}

func formatClaims(claims []claim) (recordIDs []string) {
	for _, c := range claims {
		recordIDs = append(recordIDs, fmt.Sprint(c.job, "/", c.row))
	}
	return recordIDs
}

func TestSaturatedKeyHidesNoOtherKey(t *testing.T) {
	w := newPartitionedWorld(t, "max_active_per_key:1")
	w.model = nil
	a := w.runAgent(10)
	job := w.submitKeyedJob(20_001, "", func(row int) int { return 1 + row/20_001 })
	w.assertEqual("the leased rows", listRows(a.claims), []int{1, 20_001})
	w.assertWaitReason(job, "KEY_LIMIT", `key "1" is at its cap of 1`)
}

func TestKeysShareSlotsEvenlyAcrossJobs(t *testing.T) {
	w := newPartitionedWorld(t, "")
	for range 5 {
		w.submitKeyedJob(20, "", getSingleKey)
	}
	w.submitKeyedJob(40, "", func(row int) int { return 2 + row%2 })
	w.runAgent(12)
	for key := 1; key <= 3; key++ {
		w.assertEqual(fmt.Sprint("the slots of key ", key), w.countLeasedWithKey(key), 4)
	}
}

func TestSlowKeyDoesNotAccumulateSlots(t *testing.T) {
	w := newPartitionedWorld(t, "")
	w.submitKeyedJob(80, "", func(row int) int { return 1 + row%2 })
	a := w.runAgent(2)
	for range 10 {
		// Only the record of key 1, in an even row, finishes.
		if a.claims[0].row%2 == 1 {
			a.claims[0], a.claims[1] = a.claims[1], a.claims[0]
		}
		w.sendReport(a, 1, succeed)
		w.runUntilIdle()
		w.assertEqual("the slots of the slow key", w.countLeasedWithKey(2), 1)
	}
}

func TestPriorityPrecedesKeyFairnessButNotKeyOrder(t *testing.T) {
	for settings, expected := range map[string]string{"max_active_per_key:1": "[2/1 2/2]", "ordered:true": "[2/2 1/1]"} {
		w := newPartitionedWorld(t, settings)
		w.submitKeyedJob(2, "priority:PRIORITY_LOW", getSingleKey)
		w.submitKeyedJob(2, "priority:PRIORITY_HIGH", func(row int) int { return row })
		w.assertEqual(settings, formatClaims(w.leaseRecords(10, noFilter)), expected)
	}
}

func TestOrderedKeyFollowsCommitsAndAddedRecords(t *testing.T) {
	w := newPartitionedWorld(t, "ordered:true")
	lateJob := w.uploadRows(&pb.BeginUploadRequest{Queue: testQueue}, 1, newRecord)
	w.mustCommit(newAddCommand(1))
	w.submitKeyedJob(2, "", getSingleKey)
	w.mustCommit(newAddCommand(3))
	w.mustCommit(newCommitCommand(lateJob, 1))
	w.assertWaitReason(lateJob, "NO_AGENTS", "")
	var order []claim
	for range 5 {
		claims := w.leaseRecords(10, noFilter)
		order = append(order, claims...)
		w.releaseRecords(claims, succeed)
		w.electLeader()
	}
	w.assertEqual("the order", formatClaims(order), "[2/1 3/1 3/2 2/2 1/1]")
}

func TestFailedRecordBlocksOrderedKey(t *testing.T) {
	for name, test := range map[string]struct {
		unblock  func(w *world, job uint64)
		expected string
	}{
		"retry": {func(w *world, job uint64) { w.controlJob(job, "verb:VERB_RETRY") }, "[1/1]"},
		"delete record": {func(w *world, job uint64) {
			w.mustCommit(&leasepb.Edit{Job: job, Row: 1, Verb: leasepb.Edit_VERB_DELETE})
		}, "[2/1]"},
		"delete job": {func(w *world, job uint64) { w.controlJob(job, "verb:VERB_DELETE") }, "[2/1]"},
		"continue":   {func(w *world, _ uint64) { w.updateQueue("continue_after_failure:true") }, "[2/1]"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newPartitionedWorld(t, "ordered:true")
			failedJob, laterJob := w.submitKeyedJob(1, "", getSingleKey), w.submitKeyedJob(1, "", getSingleKey)
			a := w.runAgent(5)
			w.assertWaitReason(laterJob, "KEY_LIMIT", `key "1" is at its cap of 1`)
			w.releaseAll(a, withAction(pb.Action_ACTION_FAIL))
			w.assertWaitReason(laterJob, "KEY_BLOCKED", `the failed record 1/1 blocks key "1"`)
			test.unblock(w, failedJob)
			w.assertEqual("the next record", formatClaims(a.claims), test.expected)
		})
	}
}

func TestKeyRateHoldsThroughFailoverAndAnEmptyKey(t *testing.T) {
	w := newPartitionedWorld(t, `rate_per_key{count:1 per{seconds:10}} key_rates{key:"2" value{}}`)
	w.mustCommit(newAddCommand(1, 2, 4))
	claims := w.leaseRecords(10, noFilter)
	w.assertEqual("the first rows", listRows(claims), []int{1, 2, 3})
	w.releaseRecords(claims, succeed)
	w.electLeader()
	job := w.mustCommit(newAddCommand(3, 5)).Job
	a := w.runAgent(5)
	w.runFor(9 * time.Second)
	w.assertWaitReason(job, "KEY_LIMIT", `key "1" may start 1 record in 10s`)
	w.runFor(time.Second)
	w.assertEqual("the rows after one period", listRows(a.claims), []int{4})
	w.updateQueue("rate_per_key{}")
	w.assertEqual("the rows without a rate", listRows(a.claims), []int{4, 5})
	w.releaseAll(a, succeed)
	w.runFor(12 * time.Second)
	w.checkNoKeyRemains()
}

func TestHoldPausesOnlyItsKey(t *testing.T) {
	for holdsJob, expectedRows := range map[bool][]int{false: {2}, true: nil} {
		w := newPartitionedWorld(t, "max_active_per_key:1")
		w.submitKeyedJob(4, "", func(row int) int { return 2 - row%2 })
		w.releaseRecords(w.leaseRecords(1, noFilter), func(claim) *leasepb.Outcome {
			return &leasepb.Outcome{Action: pb.Action_ACTION_RELEASE, Hold: int64(time.Second), HoldJob: holdsJob}
		})
		w.assertEqual("the rows during the hold", listRows(w.leaseRecords(4, noFilter)), expectedRows)
		w.runFor(time.Second)
		w.assertEqual("the first row after the hold", w.leaseRecords(4, noFilter)[0].row, 1)
	}
}

// The scheduler's heaps hold fewer keys than these.
func TestKeysBeyondSchedulerMemoryAllRun(t *testing.T) {
	const keyCount = 40_000
	for _, settings := range []string{"ordered:true", "rate_per_key{count:1 per{seconds:2}}"} {
		w := newPartitionedWorld(t, settings)
		w.model = nil
		job := w.submitKeyedJob(2*keyCount, "", func(row int) int { return row % keyCount })
		for round := range 2 {
			for leasedCount := 0; leasedCount < keyCount; {
				claims := w.leaseRecords(min(1000, keyCount-leasedCount), noFilter)
				w.assertEqual(fmt.Sprint(settings, ": round ", round, " has a record"), len(claims) > 0, true)
				w.releaseRecords(claims, succeed)
				leasedCount += len(claims)
			}
			w.runFor(2 * time.Second)
		}
		w.assertCounts(job, fmt.Sprint("done=", 2*keyCount))
	}
}

func TestRecordThatSucceedsOutOfOrderStaysUntracked(t *testing.T) {
	w := newPartitionedWorld(t, "ordered:true")
	job := w.submitKeyedJob(10, "", func(row int) int { return 1 + row/10 })
	w.releaseRecords(w.leaseRecords(10, noFilter), succeed)
	record := w.getRecord(job, 10)
	w.assertEqual("the status and whether it is untracked", []any{record.Status, record.Tracked == nil}, []any{lease.Done, true})
}

func TestPartitionKeyRejectsConflictingChanges(t *testing.T) {
	w := newPartitionedWorld(t, `ordered:true unique:"k"`)
	w.model = nil
	job := w.submitKeyedJob(2, "", getSingleKey)
	for _, settings := range []string{"watermark:5", "canary:1", "block_interval{seconds:1}"} {
		w.assertRejected(&pb.BeginUploadRequest{Queue: testQueue, Settings: parseText[pb.JobSettings](settings)}, apierror.InvalidRequest)
		w.assertRejected(&leasepb.Control{Job: job, Settings: parseText[pb.JobSettings](settings)}, apierror.InvalidRequest)
	}
	for settings, reason := range map[string]apierror.Reason{
		`partition_key:"k"`: apierror.WrongState, "ordered:false": apierror.WrongState, "max_active_per_key:2": apierror.InvalidRequest,
		`key_max_active{key:"1" value:2}`: apierror.InvalidRequest, "defaults{watermark:5}": apierror.InvalidRequest,
	} {
		w.assertRejected(&leasepb.PutQueue{Name: testQueue, Settings: parseText[pb.QueueSettings](settings)}, reason)
	}
	w.assertRejected(newPutQueueCommand("other", "rate_per_key{count:1}"), apierror.InvalidRequest)
	w.assertRejected(&pb.BeginUploadRequest{Queue: testQueue, Upsert: true}, apierror.InvalidRequest)
	w.assertRejected(&leasepb.Edit{Job: job, Row: 1, Fields: []byte(`{"c":2}`)}, apierror.InvalidRecord)
	w.mustCommit(&leasepb.Edit{Job: job, Row: 1, Fields: []byte(`{"c":1,"s":2}`)})

	w.setPartitioning(partitioning{"k", func(f fields) string { return strconv.Itoa(f.K) }})
	w.assertRejected(newAddCommand(7), apierror.Conflict)
}

func TestVersion1IgnoresPartitionSettings(t *testing.T) {
	w := newWorldAtVersion1(t)
	w.model = nil
	w.mustCommit(newPutQueueCommand(testQueue, `partition_key:"c" ordered:true rate_per_key{count:1} key_max_active{key:"1" value:2}`))
	w.submitJob(4, "")
	w.assertEqual("the leased rows", listRows(w.leaseRecords(4, noFilter)), []int{1, 2, 3, 4})
}
