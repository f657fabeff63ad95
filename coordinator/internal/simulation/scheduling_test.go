package simulation

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
)

func TestPriorityIsStrict(t *testing.T) {
	w := newWorld(t)
	low, normal, high := w.submitJob(10, "priority:PRIORITY_LOW"), w.submitJob(6, ""), w.submitJob(6, "priority:PRIORITY_HIGH")
	a := w.runAgent(4)
	w.assertCounts(high, "ready=2 leased=4")
	w.releaseAll(a, succeed)
	w.assertCounts(normal, "ready=4 leased=2")
	w.releaseAll(a, succeed)
	w.assertCounts(low, "ready=10")
}

func TestEqualPriorityJobsShareSlotsEvenly(t *testing.T) {
	w := newWorld(t)
	first := w.submitJob(300, "")
	w.runAgent(6)
	w.runAgent(6)
	second, thirdJob := w.submitJob(100, ""), w.submitJob(200, "")
	w.runHandlers(3*time.Second, time.Second)
	for _, job := range []uint64{first, second, thirdJob} {
		w.assertEqual("slots", w.getJob(job).Counts.Leased, 4)
	}
}

func TestJobsShareOneSlotRoundRobin(t *testing.T) {
	w := newWorld(t)
	jobs := []uint64{w.submitJob(9, ""), w.submitJob(9, ""), w.submitJob(9, "")}
	w.runAgent(1)
	w.runHandlers(9*time.Second, time.Second)
	for _, job := range jobs {
		w.assertEqual("done", w.getJob(job).Counts.Done, 3)
	}
}

func TestQuantumGrowsWithJobCount(t *testing.T) {
	w := newWorld(t)
	var jobs []uint64
	for range 512 {
		jobs = append(jobs, w.submitJob(3, ""))
	}
	for range 6 {
		w.releaseRecords(w.leaseRecords(1, condition{}), succeed)
	}
	for i, expected := range []int{2, 2, 2, 0} {
		w.assertEqual("done", w.getJob(jobs[i]).Counts.Done, expected)
	}
}

func TestReleaseOrAddSharesCommitWithGrant(t *testing.T) {
	w := newWorld(t)
	w.mustCommit(newAddCommand(1, 2))
	a := w.runAgent(1)
	w.sendReport(a, 1, succeed)
	w.stepLeader()
	w.assertEqual("rows", listRows(a.claims), []int{2})
	w.releaseAll(a, succeed)
	w.proposeCommand(fsm.NewLeaseCommand(newAddCommand(3)), nil)
	w.stepLeader()
	w.assertEqual("rows", listRows(a.claims), []int{3})
}

func TestHigherPriorityGetsNextFreeSlot(t *testing.T) {
	w := newWorld(t)
	w.submitJob(500, "priority:PRIORITY_LOW")
	a := w.runAgent(8)
	standingJob := w.mustCommit(newAddCommand(1)).Job
	w.sendReport(a, 1, succeed)
	w.stepLeader()
	w.assertCounts(standingJob, "leased=1")
}

func TestNewAgentGetsGrantImmediately(t *testing.T) {
	w := newWorld(t)
	w.submitJob(100, "")
	w.runAgent(1)
	w.assertEqual("rows", listRows(w.runAgent(1).claims), []int{2})
}

func TestOnlyPoisonRecordFails(t *testing.T) {
	w := newWorld(t)
	job := w.submitJob(40, "")
	isPoison := func(c claim) bool { return c.row == 17 }
	for iteration := 0; w.getJob(job).IsOpen(); iteration++ {
		w.assertEqual("the job finishes in time", iteration < 100, true)
		for len(w.agents) < 2 {
			w.runAgent(8)
		}
		for _, a := range slices.Clone(w.agents) {
			if slices.ContainsFunc(a.claims, isPoison) {
				w.killAgent(a)
			} else {
				w.releaseAll(a, succeed)
			}
		}
		w.runFor(time.Second)
	}
	w.assertCounts(job, "done=39 failed=1")
	for record := range w.getView().ScanRecords(w.getJob(job), 1, 40) {
		w.assertEqual("failures", record.Tracked.GetFailureCount(), map[int64]int{17: 3}[record.Row])
	}
}

func TestIsolatedGrantRequiresIdleAgent(t *testing.T) {
	w := newWorld(t)
	job := w.submitJob(1, "")
	for range 2 {
		w.killAgent(w.runAgent(1))
		w.runFor(leaseDuration)
	}
	other := w.submitJob(2, "priority:PRIORITY_HIGH")
	a := w.runAgent(2)
	// A duplicate outcome makes the scheduler predict that the agent holds no records.
	a.claims[1] = a.claims[0]
	w.releaseAll(a, succeed)
	w.assertCounts(other, "leased=1 done=1")
	w.assertCounts(job, "ready=1")
}

func TestGracefulRestartsCostNoAttempt(t *testing.T) {
	w := newWorld(t)
	job := w.submitJob(4, "attempts:1")
	for range 5 {
		a := w.runAgent(4)
		w.assertCounts(job, "leased=4")
		a.demand = 0
		w.releaseAll(a, handBack)
		w.killAgent(a)
		w.assertCounts(job, "ready=4")
	}
}

func TestFailingAgentIsSlowed(t *testing.T) {
	w := newWorld(t)
	job := w.submitJob(60, "pause_on_errors:50")
	faulty, healthy := w.runAgent(2), w.runAgent(2)
	for iteration := 1; w.getJob(job).State == lease.Running; iteration++ {
		w.assertEqual("the job finishes in time", iteration < 1000, true)
		w.runFor(20 * time.Millisecond)
		if w.releaseAll(faulty, failWith("no mount")); iteration%10 == 0 {
			w.releaseAll(healthy, succeed)
		}
	}
	w.assertCounts(job, "done=60")
	w.assertEqual("slowed", w.scheduler.ListSlowedAgents(testQueue), []string{faulty.id})
}

func TestRetryWaitsOnlyForEligibleAgent(t *testing.T) {
	for name, makeIneligible := range map[string]func(*world, *agent){
		"refuses the job": func(w *world, a *agent) { w.scheduler.GetAgent(a.id).RefusedJobs[1] = "no such field" },
		"is draining":     func(w *world, a *agent) { w.leader.DrainAgents(a.id) },
	} {
		w := newWorld(t)
		a, other := w.runAgent(1), w.runAgent(1)
		makeIneligible(w, other)
		job := w.submitJob(1, "attempts:10 backoff{}")
		for range 30 {
			w.releaseAll(a, failWith("flaky"))
			w.runFor(time.Second)
		}
		w.assertEqual("failed, when the other agent "+name, w.getJob(job).Counts.Failed, 1)
	}
}

func TestRetryPrefersAnotherAgent(t *testing.T) {
	w := newWorld(t)
	first, second := w.runAgent(1), w.runAgent(1)
	w.submitJob(1, "backoff{}")
	w.releaseAll(first, failWith("no mount"))
	w.assertEqual("rows", listRows(second.claims), []int{1})
}

func TestRetriesWaitWithoutBusyLoop(t *testing.T) {
	w := newWorld(t)
	w.submitJob(1, "")
	w.runAgent(1)
	w.submitJob(1, "backoff{}")
	w.submitJob(1, "backoff{}")
	a := w.runAgent(2)
	w.releaseAll(a, failWith("no mount"))
	w.assertEqual("held at once", len(a.claims), 0)
	w.runFor(2 * time.Second)
	w.assertEqual("held after the wait", len(a.claims), 2)
}

func TestIdleLeaderCommitsNothing(t *testing.T) {
	w := newWorld(t)
	w.submitJob(100, "block_size:10 watermark:5")
	w.startAgent(testQueue, 4, matchCategory(3))
	call := newLeaseCall(testQueue, 1, matchCategory(3), func([]claim) { t.Error("a call that should wait got a result") })
	call.request.Waits = true
	w.sendLeaseCall(call)
	w.runUntilIdle()
	entries := len(w.log)
	w.assertEqual("it sleeps indefinitely", w.runUntilIdle() > indefiniteSleep, true)
	w.runFor(time.Hour)
	w.assertEqual("entries", len(w.log), entries)
}

func TestBackwardClockJumpStallsNothing(t *testing.T) {
	w := newWorld(t)
	job := w.submitJob(3, "rate{count:1}")
	w.releaseRecords(w.leaseRecords(1, noFilter), succeed)
	w.proposeCommand(fsm.NewLeaseCommand(&leasepb.PutQueue{Name: testQueue, Settings: newPutQueueCommand(testQueue, `indexes:"c"`).Settings}), nil)
	w.stepLeader()
	w.wall -= int64(time.Hour)
	w.assertEqual("rows", listRows(w.leaseRecords(1, noFilter)), []int{2})
	w.assertEqual("indexes", w.getJob(job).GetCompleteIndexes(), []string{"c"})
}

func TestOnlyCompatibleJobsShareLease(t *testing.T) {
	w := newWorld(t)
	w.submitJob(2, "priority:PRIORITY_HIGH")
	fastJob, slow := w.submitJob(1, ""), w.submitJob(3, "")
	w.submitJob(1, "rate{count:1000}")
	a := w.runAgent(20)
	sizes := map[uint64]int{}
	for _, c := range a.claims {
		sizes[c.fence]++
	}
	w.assertEqual("leases", slices.Sorted(maps.Values(sizes)), []int{1, 2, 4})

	for _, release := range buildReleases(a.claims, succeed) {
		release.HandlerNanos = 400
		w.mustCommit(release)
	}
	w.assertEqual("handler time", []int64{w.getJob(fastJob).HandlerNanos, w.getJob(slow).HandlerNanos}, []int64{100, 300})
}
