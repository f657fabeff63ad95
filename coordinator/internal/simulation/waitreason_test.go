package simulation

import (
	"fmt"
	"testing"
	"time"

	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
)

func TestEveryStalledJobHasWaitReason(t *testing.T) {
	oneAgent := func(w *world, _ uint64) { w.runAgent(10) }
	finishWith := func(outcome outcomeFunc) func(*world, uint64) {
		return func(w *world, _ uint64) { w.releaseAll(w.runAgent(30), outcome) }
	}
	for _, c := range []struct {
		reason, detail, settings string
		setUp                    func(w *world, job uint64)
	}{
		{"UNSPECIFIED", "", "", oneAgent},
		{"WINDOW", "opens in 10s", nightlyWindow, oneAgent},
		{"WATERMARK", "5 unfinished", "block_size:5 watermark:5", oneAgent},
		{"INTERVAL", "in 1m", "block_size:5 block_interval{seconds:60}", oneAgent},
		{"CAP", "the job is at its cap of 3", "max_active{count:3}", oneAgent},
		{"RATE", "the job may start 2 records in 1s", "rate{count:2}", oneAgent},
		{"HOLD", "ends in 30s", "", finishWith(holdFor(30 * time.Second))},
		{"ERRORS", "100%", "pause_on_errors:50", finishWith(failWith("no mount"))},
		{"CANARY", "2 records runs first", "canary:2", oneAgent},
		{"CANARY", "2 done, 0 failed", "canary:2", finishWith(succeed)},
		{"DELAYED", "30 records", "", finishWith(delayBy(time.Hour))},
		{"PAUSED", "it was paused", "", func(w *world, job uint64) { w.controlJob(job, "verb:VERB_PAUSE") }},
		{"NO_AGENTS", "sluice agent q", "", func(*world, uint64) {}},
		{"NO_AGENTS", "no such field", "", func(w *world, job uint64) {
			a := w.addAgent(testQueue, 1, noFilter)
			a.refusedJobs = map[string]string{fmt.Sprint(job): "no such field"}
			w.sendReport(a, 0, nil)
		}},
		{"NO_AGENTS", "reconnect automatically", "", func(w *world, _ uint64) {
			w.disconnectAgent(w.runAgent(10))
		}},
		{"DISK", "has only 1 MiB free", "", func(w *world, _ uint64) {
			w.leader.SetDiskFull("the disk has only 1 MiB free")
			w.assertEqual("records granted on a full disk", len(w.runAgent(10).claims), 0)
		}},
		{"NO_MATCH", "c == 3", "", func(w *world, _ uint64) { w.startAgent(testQueue, 1, matchCategory(3)) }},
		{"BEHIND", "10 slots", "priority:PRIORITY_LOW", func(w *world, job uint64) {
			w.submitJob(30, "")
			oneAgent(w, job)
		}},
		{"CAP", "the queue is at its cap of 2", "", func(w *world, job uint64) {
			w.mustCommit(&leasepb.PutQueue{Name: testQueue, Settings: newPutQueueCommand(testQueue, "max_active{count:2}").Settings})
			oneAgent(w, job)
		}},
	} {
		t.Run(c.reason, func(t *testing.T) {
			w := newWorld(t)
			job := w.submitJob(30, c.settings)
			c.setUp(w, job)
			w.runUntilIdle()
			w.assertWaitReason(job, c.reason, c.detail)
		})
	}
}

func TestETAIncludesRatesWindowsAndIntervals(t *testing.T) {
	for settings, expected := range map[string]time.Duration{
		"rate{count:2}":                            45 * time.Second,
		"rate{count:1} " + nightlyWindow:           24*time.Hour + 40*time.Second,
		"block_size:10 block_interval{seconds:60}": 8*time.Minute + 1,
	} {
		w := newWorld(t)
		_, eta := w.scheduler.EstimateCompletion(w.getJob(w.submitJob(90, settings)), w.wall)
		w.assertEqual(settings, eta.Sub(startTime), expected)
	}
}

func TestETAUsesThroughputOrCanary(t *testing.T) {
	w := newWorld(t)
	job := w.submitJob(200, "")
	w.runAgent(10)
	w.runHandlers(4*time.Second, time.Second)
	rate, eta := w.scheduler.EstimateCompletion(w.getJob(job), w.wall)
	w.assertEqual("rate and time", []any{rate, eta.Sub(startTime)}, []any{10, 20 * time.Second})

	w = newWorld(t)
	job = w.submitJob(102, "canary:2")
	sample := buildReleases(w.runAgent(10).claims, succeed)[0]
	sample.HandlerNanos = int64(2 * time.Minute)
	w.mustCommit(sample)
	_, eta = w.scheduler.EstimateCompletion(w.getJob(job), w.wall)
	w.assertEqual("100 records of a minute in 10 slots", eta.Sub(startTime), 10*time.Minute)
}
