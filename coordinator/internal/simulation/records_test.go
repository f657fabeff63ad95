package simulation

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/cause"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// countJobKeys counts the keys of all jobs' records.
func (w *world) countJobKeys() int {
	return len(slices.DeleteFunc(w.dumpState(), func(pair string) bool { return !strings.HasPrefix(pair, "r") }))
}

func (w *world) assertDeleted(job uint64) {
	w.t.Helper()
	_, err := w.getView().GetJob(job)
	w.assertEqual(fmt.Sprint("job ", job, " is deleted"), errors.Is(err, apierror.NotFound), true)
}

func TestUploadCommitIsAtomic(t *testing.T) {
	w := newWorld(t)
	job := w.uploadRows(&pb.BeginUploadRequest{Queue: testQueue}, 600, newRecord)
	w.assertEqual("leased", len(w.leaseRecords(1, noFilter)), 0)
	w.assertWaitReason(job, "PREPARING", "upload is in progress")
	w.assertRejected(newCommitCommand(job, 601), apierror.InvalidRequest)
	w.runFor(10 * time.Minute)
	w.assertRejected(newCommitCommand(job, 600), apierror.NotFound)
	w.assertEqual("keys", w.countJobKeys(), 0)
}

func TestContentKeyDeduplicatesOnlyUnfinishedJobs(t *testing.T) {
	w := newWorld(t)
	w.model = nil
	submit := func() uint64 {
		commit := newCommitCommand(w.uploadRows(&pb.BeginUploadRequest{Queue: testQueue}, 1, newRecord), 1)
		commit.Request.ContentKey = "the file"
		return w.mustCommit(commit).Job
	}
	first := submit()
	w.assertEqual("job", submit(), first)
	w.releaseRecords(w.leaseRecords(1, noFilter), succeed)
	w.assertEqual("job", submit(), first+2)
}

func TestPauseAndCancelWriteConstantKeys(t *testing.T) {
	changed := func(rows int) (n int) {
		w := newWorld(t)
		w.model = nil
		job := w.submitJob(rows, "")
		w.releaseRecords(w.leaseRecords(rows/4, noFilter), delayBy(time.Hour))
		w.leaseRecords(2, noFilter)
		before := w.dumpState()
		w.controlJob(job, "verb:VERB_PAUSE")
		w.controlJob(job, "verb:VERB_CANCEL")
		w.assertCounts(job, fmt.Sprint("cancelled=", rows))
		return len(slices.DeleteFunc(w.dumpState(), func(pair string) bool {
			_, isUnchanged := slices.BinarySearch(before, pair)
			return isUnchanged
		}))
	}
	if smallJobKeyCount, largeJobKeyCount := changed(10), changed(20_000); smallJobKeyCount != largeJobKeyCount {
		t.Errorf("%d keys changed for 10 records, and %d for 20,000", smallJobKeyCount, largeJobKeyCount)
	}
}

func TestUntrackedRecordsNeedNoKeys(t *testing.T) {
	w := newWorld(t)
	w.model = nil
	job := w.submitJob(10_000, "")
	w.runAgent(1000)
	w.runHandlers(10*time.Second, time.Second)
	w.assertCounts(job, "done=10000")
	w.assertEqual("keys, for 20 chunks", w.countJobKeys(), 20)
}

func TestTrackNoneKeepsOnlyCountsAndFailures(t *testing.T) {
	w := newWorld(t)
	job := w.submitJob(600, "track:TRACK_NONE attempts:1")
	held := w.leaseRecords(600, noFilter)
	w.releaseRecords(held[:599], succeed)
	w.releaseRecords(held[599:], failWith("broken"))
	w.runFor(time.Minute)
	w.assertCounts(job, "done=599 failed=1")
	w.assertEqual("the failed record", string(w.getRecord(job, 600).JSON()), string(newRecord(600)))
	w.assertEqual("keys: its row, attempt and group", w.countJobKeys(), 3)
}

func TestStandingJobRetainsDoneRecordsForSevenDays(t *testing.T) {
	for _, delay := range []time.Duration{0, time.Second} {
		w := newWorld(t)
		add := newAddCommand(1, 2)
		add.Delay = int64(delay)
		job := w.mustCommit(add).Job
		w.runFor(delay)
		w.releaseRecords(w.leaseRecords(2, noFilter), succeed)
		w.runFor(7*24*time.Hour - time.Second)
		w.getRecord(job, 2)
		w.runFor(12 * time.Hour)
		w.assertEqual("keys", w.countJobKeys(), 0)
		w.assertCounts(job, "done=2")
	}
}

func TestRetentionChangeAppliesToDoneRecords(t *testing.T) {
	w := newWorld(t)
	job := w.mustCommit(newAddCommand(1)).Job
	w.controlJob(job, "settings{retain{seconds:2}}")
	w.releaseRecords(w.leaseRecords(1, noFilter), delayBy(time.Minute)) // it outlives its chunk
	w.runFor(time.Minute)
	w.releaseRecords(w.leaseRecords(1, noFilter), succeed)
	w.controlJob(job, "settings{retain{seconds:60}}")
	w.runFor(time.Minute - 1)
	w.getRecord(job, 1)
	w.runFor(1)
	w.assertEqual("keys", w.countJobKeys(), 0)
}

func TestJobIsDeletedOnlyAfterRetention(t *testing.T) {
	w := newWorld(t)
	retainedJob, expiringJob := w.submitJob(2, ""), w.submitJob(2, "retain{seconds:60}")
	w.releaseRecords(w.leaseRecords(4, noFilter), succeed)
	w.runFor(time.Minute - 1)
	w.assertCounts(expiringJob, "done=2")
	w.runFor(1000 * 24 * time.Hour)
	w.assertDeleted(expiringJob)
	w.getRecord(retainedJob, 2)
}

func TestUpsertKeepsSavedFieldsAndDueTimes(t *testing.T) {
	w := newWorld(t)
	w.mustCommit(newPutQueueCommand(testQueue, `unique:"k" indexes:"c"`))
	old := w.submitJob(2, "")
	w.releaseRecords(w.leaseRecords(1, noFilter), func(c claim) *leasepb.Outcome {
		o := delayBy(time.Hour)(c)
		o.Save = []byte(`{"s":4}`)
		return o
	})
	reload := w.uploadRows(&pb.BeginUploadRequest{Queue: testQueue, Upsert: true}, 3, func(row int) []byte { return []byte(fields{K: row, C: 3}.String()) })
	w.mustCommit(newCommitCommand(reload, 3))
	w.assertCounts(old, "ready=1 delayed=1")
	w.assertCounts(reload, "ready=1 done=2")
	w.assertEqual("the record", string(w.getRecord(old, 1).JSON()), fields{1, 3, 4})
	w.assertEqual("leased", len(w.leaseRecords(5, matchCategory(3))), 2)
}

func TestUpsertGrantsNothingUntilMerged(t *testing.T) {
	w := newWorld(t)
	w.model = nil
	w.mustCommit(newPutQueueCommand(testQueue, `unique:"k"`))
	old := w.submitJob(2500, "")
	reload := w.uploadRows(&pb.BeginUploadRequest{Queue: testQueue, Upsert: true}, 5000, newRecord)
	w.proposeCommand(fsm.NewLeaseCommand(newCommitCommand(reload, 5000)), nil)
	w.stepLeader()
	w.stepLeader()
	w.assertWaitReason(reload, "PREPARING", "merged")
	w.recoverFromSnapshot()
	w.electLeader()
	w.runUntilIdle()
	w.assertCounts(old, "ready=2500")
	w.assertCounts(reload, "ready=2500 done=2500")
}

func TestDeletedRecordFreesUniqueValue(t *testing.T) {
	w := newWorld(t)
	w.mustCommit(newPutQueueCommand(testQueue, `unique:"k"`))
	job := w.submitJob(3, "track:TRACK_NONE")
	w.assertRejected(newAddCommand(1), apierror.AlreadyExists)
	w.releaseRecords(w.leaseRecords(1, noFilter), succeed)
	w.mustCommit(newAddCommand(1))

	w.mustCommit(&leasepb.Edit{Job: job, Row: 2, Verb: leasepb.Edit_VERB_DELETE})
	w.mustCommit(newAddCommand(2))
	w.assertRejected(newAddCommand(3), apierror.AlreadyExists)
	w.controlJob(job, "verb:VERB_DELETE force:true")
	w.mustCommit(newAddCommand(3))
	w.assertRejected(newAddCommand(1), apierror.AlreadyExists)
}

func TestLeasedRecordCannotBeEdited(t *testing.T) {
	w := newWorld(t)
	job := w.submitJob(1, "")
	w.leaseRecords(1, noFilter)
	w.assertRejected(&leasepb.Edit{Job: job, Row: 1, Fields: []byte(`{"s":1}`)}, apierror.WrongState)
	w.assertRejected(&leasepb.Edit{Job: job, Row: 1, Verb: leasepb.Edit_VERB_DELETE}, apierror.WrongState)
}

func TestIndexAvoidsScan(t *testing.T) {
	const rows = 20_000
	w := newWorld(t)
	w.model = nil
	w.submitJob(rows, "")
	countSteps := func(k int) (n int) {
		var held []claim
		for w.sendLeaseCall(newLeaseCall(testQueue, 1, condition{text: fmt.Sprint("k == ", k)}, func(claims []claim) { held = claims })); len(w.leaseCalls) > 0; n++ {
			w.stepLeader()
		}
		w.assertEqual("rows", listRows(held), []int{k})
		return n
	}
	w.assertEqual("steps of a scan, between which other calls commit", countSteps(rows), 5)
	w.mustCommit(&leasepb.PutQueue{Name: testQueue, Settings: newPutQueueCommand(testQueue, `indexes:"k"`).Settings})
	w.assertEqual("steps with an index", countSteps(rows-1), 1)
}

func TestIndexFindsReadmittedRows(t *testing.T) {
	w := newWorld(t)
	w.mustCommit(newPutQueueCommand(testQueue, `indexes:"c"`))
	job := w.submitJob(200, "")
	w.releaseRecords(w.leaseRecords(1, matchCategory(1)), succeed)
	w.controlJob(job, "settings{block_size:10 watermark:1}")
	w.assertEqual("rows", listRows(w.leaseRecords(100, matchCategory(1))), []int{3, 5, 7, 9})
	w.controlJob(job, "settings{watermark:0}")
	w.assertEqual("leased", len(w.leaseRecords(100, matchCategory(1))), 95)
}

func TestTimeDependentFilterIsReevaluated(t *testing.T) {
	w := newWorld(t)
	w.model = nil
	w.mustCommit(&leasepb.Add{Queue: testQueue, Records: [][]byte{[]byte(`{"due":"2027-01-04T22:00:00Z"}`)}})
	due := condition{text: "due <= now()"}
	w.assertEqual("leased early", len(w.leaseRecords(1, due)), 0)
	a := w.startAgent(testQueue, 1, due)
	w.runFor(12 * time.Second)
	w.assertEqual("rows", listRows(a.claims), []int{1})
}

func TestEmptyLeaseWaitsForDueRecords(t *testing.T) {
	w := newWorld(t)
	for range 12 {
		w.submitJob(1, "")
	}
	w.releaseRecords(w.leaseRecords(12, noFilter), func(c claim) *leasepb.Outcome {
		o := delayBy(time.Second)(c)
		o.Save = fmt.Appendf(nil, `{"c":%d}`, c.job)
		return o
	})
	w.advanceClock(time.Second)
	w.assertEqual("leased", len(w.leaseRecords(1, matchCategory(12))), 1)
}

func TestProvisionalQueueIsDeletedWithItsUpload(t *testing.T) {
	for caseName, setUp := range map[string]func(*world){
		"none":  func(*world) {},
		"a job": func(w *world) { w.controlJob(w.submitJob(1, ""), "verb:VERB_DELETE force:true") },
		"settings": func(w *world) {
			w.mustCommit(&leasepb.PutQueue{Name: testQueue, Settings: newPutQueueCommand(testQueue, "max_active{count:2}").Settings})
		},
		"an upload": func(w *world) { w.mustCommit(&pb.BeginUploadRequest{Queue: testQueue}) },
	} {
		w := newWorld(t)
		upload := w.mustCommit(&pb.BeginUploadRequest{Queue: testQueue}).Job
		setUp(w)
		w.controlJob(upload, "verb:VERB_DELETE")
		w.runUntilIdle()
		w.restart()
		_, err := w.getView().GetQueue(testQueue)
		w.assertEqual("with "+caseName+", the queue is deleted", err != nil, caseName == "none")
	}
}

func TestRetentionPassesLongLeaseAndUnmatchedRecord(t *testing.T) {
	for name, holdFirstRecord := range map[string]func(*world){
		"long lease": func(w *world) {
			w.leaseRecords(1, matchCategory(1))
			w.mustCommit(&leasepb.Renew{Fences: []uint64{w.model.lastFence}, Duration: int64(24 * time.Hour)})
		},
		"unmatched record": func(*world) {},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.mustCommit(newPutQueueCommand(testQueue, "defaults{retain{seconds:16}}"))
			job := w.mustCommit(newAddCommand(1)).Job
			holdFirstRecord(w)
			keysBefore := len(w.dumpState())
			for row := 2; row <= 40; row += 2 {
				w.mustCommit(newAddCommand(row))
				w.releaseRecords(w.leaseRecords(1, matchCategory(2)), succeed)
			}
			w.runFor(18 * time.Second) // the retention and two checkpoint intervals
			w.assertEqual("deleted rows", w.getJob(job).DeletedThroughRow, 21)
			if keyCount := len(w.dumpState()); keyCount > keysBefore+1 {
				t.Errorf("the state grew from %d to %d keys", keysBefore, keyCount)
			}
			w.assertEqual("the first record", string(w.getRecord(job, 1).JSON()), string(newRecord(1)))
		})
	}
}

func TestStepsAreBoundedInBytes(t *testing.T) {
	w := newWorld(t)
	w.model = nil
	job := w.submitJob(40, "attempts:1")
	largeSave := fmt.Appendf(nil, `{"text":"%s"}`, strings.Repeat("x", 500_000))
	for range 10 {
		w.releaseRecords(w.leaseRecords(4, noFilter), func(claim) *leasepb.Outcome {
			return &leasepb.Outcome{Action: pb.Action_ACTION_FAIL, Error: "e", Cause: "e", Save: largeSave}
		})
	}
	w.applyCommands(0, fsm.NewLeaseCommand(&leasepb.Control{Job: job, Verb: leasepb.Control_VERB_RETRY}))
	w.assertEqual("records that one command retried", 40-w.getJob(job).Counts.Failed, 9)
}

func TestCostlyFilterDoesNotDelayOtherCallers(t *testing.T) {
	w := newWorld(t)
	w.submitJob(10, "")
	w.holdBackgroundTasks = true
	var costlyClaims []claim
	w.sendLeaseCall(newLeaseCall(testQueue, 2, condition{costlyFilter, matchCategory(1).matches}, func(claims []claim) { costlyClaims = claims }))
	w.assertEqual("rows for a cheap filter", listRows(w.leaseRecords(1, matchCategory(2))), []int64{2})
	w.assertEqual("rows before the evaluation has finished", len(costlyClaims), 0)
	w.holdBackgroundTasks = false
	w.runUntilIdle()
	w.assertEqual("rows for the costly filter", listRows(costlyClaims), []int64{1, 3})
}

func TestCostlyFilterDoesNotReevaluateWaitingSuspect(t *testing.T) {
	w := newWorld(t)
	job := w.submitJob(6, "")
	w.killAgent(w.runAgent(6))
	w.runFor(2 * leaseDuration)
	filter := condition{costlyFilter, matchCategory(1).matches}
	a := w.startAgent(testQueue, 2, filter)
	w.startAgent(testQueue, 2, filter)
	w.runUntilIdle() // each agent may hold one of the three matching suspects
	w.assertCounts(job, "ready=4 leased=2")
	w.releaseAll(a, succeed)
	w.assertCounts(job, "ready=3 leased=2 done=1")
}

func TestVersion2StoresNoSentence(t *testing.T) {
	w := newWorld(t)
	job := w.submitJob(1, "attempts:1")
	w.leaseRecords(1, noFilter)
	w.runFor(2 * leaseDuration)
	w.assertEqual("the cause", cause.Format(w.getView().ListErrorGroups(w.getJob(job))[0].Cause), cause.New(cause.LeaseExpired))
	for _, pair := range w.dumpState() {
		if strings.Contains(pair, "before the record was released") {
			t.Errorf("the state holds %q", pair)
		}
	}
}
