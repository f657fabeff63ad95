package simulation

import (
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func TestWatermarkBoundsAdmittedRecords(t *testing.T) {
	w := newWorld(t)
	job := w.submitJob(1500, "block_size:500 watermark:450")
	w.releaseRecords(w.leaseRecords(50, noFilter), succeed)
	w.assertCounts(job, "waiting=1000 ready=450 done=50")
	w.releaseRecords(w.leaseRecords(1, noFilter), succeed)
	w.assertCounts(job, "waiting=500 ready=949 done=51")
}

func TestWatermarkCountsBackoffButNotDelay(t *testing.T) {
	w := newWorld(t)
	job := w.submitJob(6, "block_size:2 watermark:2")
	w.releaseRecords(w.leaseRecords(2, noFilter), failWith("busy"))
	w.assertCounts(job, "waiting=4 delayed=2")
	w.runFor(1250 * time.Millisecond)
	w.releaseRecords(w.leaseRecords(2, noFilter), delayBy(time.Second))
	w.runFor(time.Hour)
	w.assertCounts(job, "waiting=2 ready=2 delayed=2")
	w.releaseRecords(w.leaseRecords(2, noFilter), succeed)
	w.assertCounts(job, "waiting=2 ready=2 done=2")
}

func TestRetriedRecordsRespectWatermark(t *testing.T) {
	w := newWorld(t)
	job := w.submitJob(9, "block_size:3 watermark:1 attempts:1")
	for _, cause := range []string{"disk", "disk", "network"} {
		w.releaseRecords(w.leaseRecords(3, noFilter), failWith(cause))
	}
	groups := w.getView().ListErrorGroups(w.getJob(job))
	w.assertEqual("groups", []any{groups[0].Cause, groups[0].Count, groups[1].Cause, groups[1].Count}, "[disk 6 network 3]")
	w.model = nil // the model does not track error groups
	w.controlJob(job, `verb:VERB_RETRY group:"`+groups[0].Id+`"`)
	w.assertCounts(job, "ready=3 delayed=3 failed=3")
}

func TestAdmissionContinuesAfterFailuresAndElection(t *testing.T) {
	w := newWorld(t)
	job := w.submitJob(30, "block_size:10 watermark:10 attempts:1")
	w.releaseRecords(w.leaseRecords(10, noFilter), failWith("broken"))
	w.recoverFromSnapshot()
	w.electLeader()
	w.runAgent(10)
	w.assertCounts(job, "waiting=10 leased=10 failed=10")
}

func TestBlockIntervalHoldsThroughFailover(t *testing.T) {
	w := newWorld(t)
	job := w.submitJob(40, "block_size:10 block_interval{seconds:300}")
	w.runFor(299 * time.Second)
	w.electLeader()
	w.runFor(time.Second - 1)
	w.assertCounts(job, "waiting=30 ready=10")
	w.advanceClock(time.Hour)
	w.runUntilIdle()
	w.assertCounts(job, "waiting=20 ready=20")
}

func TestBlockSizeChangeSkipsAndRepeatsNoRow(t *testing.T) {
	w := newWorld(t)
	job := w.submitJob(100, "block_size:7 watermark:1")
	var rows []int64
	for _, size := range []string{"3", "50", "1", "11", "100", "100"} {
		held := w.leaseRecords(100, noFilter)
		w.controlJob(job, "settings{block_size:"+size+"}")
		w.releaseRecords(held, succeed)
		rows = append(rows, listRows(held)...)
	}
	w.assertEqual("rows", rows, slices.Collect(lease.RowSet{1, 101}.All()))
}

func TestLostGrantsFreeTheirCap(t *testing.T) {
	w := newWorld(t)
	job := w.submitJob(20, "max_active{count:5} attempts:1")
	a := w.startAgent(testQueue, 10, noFilter)
	a.dropsGrants = true
	w.runUntilIdle()
	w.assertCounts(job, "ready=15 leased=5")
	a.dropsGrants = false
	w.runFor(leaseDuration)
	w.sendReport(a, 0, nil)
	w.runUntilIdle()
	w.assertEqual("rows", listRows(a.claims), []int{1, 2, 3, 4, 5})
}

func TestDelayedRecordsDoNotCountAgainstCap(t *testing.T) {
	w := newWorld(t)
	job := w.submitJob(30, "max_active{count:10}")
	w.releaseAll(w.runAgent(20), delayBy(5*time.Hour))
	w.assertCounts(job, "ready=10 leased=10 delayed=10")
}

func TestPercentageCapFollowsSlotCount(t *testing.T) {
	w := newWorld(t)
	job := w.submitJob(100, "max_active{percent:80} priority:PRIORITY_LOW")
	w.runAgent(10)
	w.assertCounts(job, "ready=92 leased=8")
	w.runAgent(10)
	w.assertCounts(job, "ready=84 leased=16")
	w.assertCounts(w.mustCommit(newAddCommand(1)).Job, "leased=1")
}

func TestQueueCapAndRateCoverAllJobs(t *testing.T) {
	w := newWorld(t)
	w.mustCommit(newPutQueueCommand(testQueue, "max_active{count:4} rate{count:2}"))
	first, second := w.submitJob(10, ""), w.submitJob(10, "")
	w.runAgent(20)
	w.runFor(time.Second)
	w.assertEqual("leased", w.getJob(first).Queue.Counts.Leased, 3)
	w.runFor(1500 * time.Millisecond)
	w.assertCounts(first, "ready=8 leased=2")
	w.assertCounts(second, "ready=8 leased=2")
}

func TestRateLimitHoldsThroughFailover(t *testing.T) {
	w := newWorld(t)
	job := w.submitJob(400, "rate{count:50}")
	w.runAgent(20)
	for range 3 {
		w.runHandlers(2*time.Second, 100*time.Millisecond)
		w.electLeader()
		w.sendReport(w.agents[0], 0, nil)
	}
	if done := w.getJob(job).Counts.Done; done < 294 || done > 306 {
		t.Errorf("%d records in 6 s at 50 a second", done)
	}
}

func TestRateAndDelayTimersSurviveRestart(t *testing.T) {
	w := newWorld(t)
	slow := w.submitJob(2, "rate{count:1 per{seconds:60}}")
	w.releaseRecords(w.leaseRecords(1, noFilter), succeed)
	add := newAddCommand(1)
	add.Delay = int64(61 * time.Second)
	delayed := w.mustCommit(add).Job
	w.restart()
	w.electLeader()
	w.runAgent(2)
	w.runFor(61 * time.Second)
	w.assertCounts(slow, "leased=1 done=1")
	w.assertCounts(delayed, "leased=1")
}

func TestWindowBlocksStartsAndLetsRunningRecordsFinish(t *testing.T) {
	w := newWorld(t)
	job := w.submitJob(100, nightlyWindow)
	a := w.runAgent(1)
	w.runFor(10*time.Second - 1)
	w.assertCounts(job, "ready=100")
	w.runFor(1)
	w.runHandlers(58*time.Second, 2*time.Second)
	w.assertCounts(job, "ready=70 leased=1 done=29")
	w.runFor(2 * time.Second)
	w.releaseAll(a, succeed)
	w.runFor(23 * time.Hour)
	w.assertCounts(job, "ready=70 done=30")
}

func TestWindowOpensOnceAcrossDSTChanges(t *testing.T) {
	// 02:30 in Berlin is skipped at 01:00 UTC in spring, and comes at 00:30 and 01:30 in autumn.
	for date, expected := range map[string]string{"2027-03-27": "[01:00 02:00]", "2027-10-30": "[00:30 03:00]"} {
		w := newWorld(t)
		simulationStart, err := time.Parse(time.DateTime, date+" 22:00:00")
		w.requireNoError(err)
		w.model, w.wall = nil, simulationStart.UnixNano()
		w.submitJob(1, `windows{windows:"02:30-04:00 Europe/Berlin"}`)
		var transitionTimes []string
		for range 8 * 6 {
			held := w.leaseRecords(1, noFilter)
			if w.releaseRecords(held, handBack); len(held) != len(transitionTimes)%2 {
				transitionTimes = append(transitionTimes, time.Unix(0, w.wall).UTC().Format("15:04"))
			}
			w.runFor(10 * time.Minute)
		}
		w.assertEqual(date, transitionTimes, expected)
	}
}

func TestHoldStopsJobAndCostsNoAttempt(t *testing.T) {
	w := newWorld(t)
	job := w.submitJob(3, "attempts:1")
	a := w.runAgent(1)
	w.releaseAll(a, holdFor(30*time.Second))
	w.runFor(30*time.Second - 1)
	w.assertCounts(job, "ready=3")
	w.runFor(1)
	w.assertEqual("rows", listRows(a.claims), []int{1})
}

func holdFor(d time.Duration) outcomeFunc {
	return func(c claim) *leasepb.Outcome {
		o := delayBy(0)(c)
		o.Hold = int64(d)
		return o
	}
}

func TestCanarySamplesEvenlyAndRunsOnce(t *testing.T) {
	w := newWorld(t)
	job := w.submitJob(100, "canary:4")
	sample := w.leaseRecords(100, noFilter)
	w.assertEqual("rows", listRows(sample), []int{1, 26, 51, 76})
	w.releaseRecords(sample, succeed)
	w.assertEqual("state", w.getJob(job).State, lease.Paused)
	w.controlJob(job, "verb:VERB_RESUME")
	w.leaseRecords(100, noFilter)
	w.assertCounts(job, "leased=96 done=4")
}

func TestErrorRatePausesJobUntilResumed(t *testing.T) {
	w := newWorld(t)
	job := w.submitJob(100, "pause_on_errors:20 attempts:1")
	w.releaseRecords(w.leaseRecords(20, noFilter), succeed)
	w.releaseRecords(w.leaseRecords(4, noFilter), failWith("no mount"))
	w.assertEqual("state", w.getJob(job).State, lease.Running)
	w.releaseRecords(w.leaseRecords(1, noFilter), failWith("no mount"))
	w.assertWaitReason(job, "ERRORS", `20% of its recent outcomes were errors, most often "no mount"`)
	w.controlJob(job, "verb:VERB_RESUME")
	w.releaseRecords(w.leaseRecords(1, noFilter), failWith("no mount"))
	w.assertEqual("state", w.getJob(job).State, lease.Running)
}

func TestBlocksCanBeCancelledAndRetried(t *testing.T) {
	w := newWorld(t)
	w.model = nil // these take several steps
	job := w.submitJob(9000, "block_size:1000")
	held := w.leaseRecords(1500, noFilter)
	w.controlJob(job, "verb:VERB_CANCEL blocks{first:2 last:8}")
	w.assertCounts(job, "ready=1000 leased=1000 cancelled=7000")
	w.releaseRecords(held[:1000], succeed)
	w.controlJob(job, "verb:VERB_RETRY blocks{first:3 last:7}")
	w.assertCounts(job, "ready=6000 done=1000 cancelled=2000")
}

func TestPercentageCapsAreShared(t *testing.T) {
	w := newWorld(t)
	first := w.submitJob(50, "priority:PRIORITY_LOW max_active{percent:80}")
	second := w.submitJob(50, "priority:PRIORITY_LOW max_active{percent:60}")
	a := w.runAgent(10)
	for range 3 {
		w.assertEqual("leased records", len(a.claims), 8)
		w.releaseAll(a, succeed)
	}
	w.assertWaitReason(second, "CAP", "shared cap of 8")
	w.mustCommit(newAddCommand(1, 2))
	w.assertEqual("leased records with daily work", len(a.claims), 10)

	w.controlJob(first, "verb:VERB_CANCEL")
	w.releaseAll(a, succeed)
	w.assertEqual("leased records of the remaining job", w.getJob(second).Counts.Leased, 6)
}

func TestWatermarkReasonNamesRecordsThatNoAgentTakes(t *testing.T) {
	w := newWorld(t)
	job := w.uploadRows(&pb.BeginUploadRequest{Queue: testQueue, Settings: parseText[pb.JobSettings]("watermark:5 block_size:10")}, 30, func(row int) []byte {
		return []byte(fields{K: row, C: 1 + (row-1)/10}.String())
	})
	w.mustCommit(newCommitCommand(job, 30))
	w.startAgent(testQueue, 2, matchCategory(2))
	w.runUntilIdle()
	w.assertWaitReason(job, "NO_MATCH", "10 ready records, such as 1/1")
	w.assertWaitReason(job, "NO_MATCH", "sluice job update 1 --watermark")

	w.startAgent(testQueue, 1, matchCategory(1))
	w.runUntilIdle()
	w.assertWaitReason(job, "WATERMARK", "agent agent1 is idle because its filter (c == 2) matches none of the 9 ready records, such as 1/2")
}
