package simulation

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/fsmpb"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/internal/protocol/apierror"
	"github.com/sluice/sluice/internal/protocol/chunk"
	"github.com/sluice/sluice/internal/protocol/limits"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func TestLeaseExpiresDespiteFrequentElections(t *testing.T) {
	w := newWorld(t)
	job := w.submitJob(2, "")
	w.releaseRecords(w.leaseRecords(1, noFilter), delayBy(4*time.Second))
	w.killAgent(w.runAgent(1))
	for range 5 {
		w.runFor(time.Second)
		w.electLeader()
	}
	w.runUntilIdle()
	w.assertCounts(job, "ready=2")
}

func TestQuorumLossCostsNoAttempt(t *testing.T) {
	w := newWorld(t)
	job := w.submitJob(3, "attempts:1")
	leasedClaims := w.leaseRecords(3, noFilter)
	w.advanceClock(time.Hour)
	w.electLeader()
	w.releaseRecords(leasedClaims, succeed)
	w.assertCounts(job, "done=3")
}

func TestSuspendedAgentGetsNoGrantUntilItReports(t *testing.T) {
	w := newWorld(t)
	job := w.submitJob(1, "attempts:1")
	suspendedAgent := w.runAgent(1)
	w.runFor(4 * leaseDuration)
	w.assertCounts(job, "ready=1")
	suspendedAgent.claims = nil
	w.sendReport(suspendedAgent, 0, nil)
	w.runUntilIdle()
	w.assertCounts(job, "leased=1")
}

func TestSuspendedLeaderExpiresNoLease(t *testing.T) {
	w := newWorld(t)
	job := w.submitJob(1, "")
	leasedClaims := w.leaseRecords(1, noFilter)
	w.advanceClock(time.Minute)
	w.runUntilIdle()
	w.electLeader()
	// Entries that it stamped in its old term may still be committed in a new one.
	for range 10 {
		w.applyEntry(&fsmpb.Entry{Term: w.term - 1, ClockAdvanceNanos: int64(time.Second), Wall: w.wall})
	}
	w.mustCommit(&leasepb.Expire{Fences: []uint64{leasedClaims[0].fence}})
	w.assertCounts(job, "leased=1")
}

func TestWallClockJumpDoesNotAffectLeases(t *testing.T) {
	for _, clockOffset := range []time.Duration{24 * time.Hour, -24 * time.Hour} {
		w := newWorld(t)
		job := w.submitJob(1, "")
		w.leaseRecords(1, noFilter)
		w.wall += int64(clockOffset)
		w.runFor(leaseDuration - time.Millisecond)
		w.assertCounts(job, "leased=1")
		w.runFor(time.Millisecond)
		w.assertCounts(job, "ready=1")
	}
}

func TestSimultaneousExpiriesAreBatched(t *testing.T) {
	const leases = 100_000
	w := newWorld(t)
	w.model = nil
	job := w.submitJob(leases, "")
	grant := fsm.NewLeaseCommand(&leasepb.Grant{Queue: testQueue, Duration: int64(time.Second), Count: 1, Selections: []*leasepb.Selection{{Job: job, Count: 1}}})
	w.applyCommands(0, slices.Repeat([]*fsmpb.Command{grant}, leases)...)
	w.restart()
	w.electLeader()
	w.advanceClock(time.Second)
	for remaining := int64(leases); remaining > 0; {
		var row int64
		w.proposeCommand(fsm.NewLeaseCommand(newAddCommand(1)), func(reply *fsmpb.Reply) { row = reply.Lease.Row })
		w.stepLeader()
		remaining = max(0, remaining-limits.MaxLeaseRecords)
		w.assertEqual("leases left", w.getJob(job).Counts.Leased, remaining)
		w.assertEqual("another call completed", row > 0, true)
	}
}

func TestUncommittedPlanSkipsNoRecord(t *testing.T) {
	w := newWorld(t)
	w.submitJob(6, "")
	w.sendLeaseCall(newLeaseCall(testQueue, 3, matchCategory(1), func([]claim) { t.Error("an uncommitted grant was delivered") }))
	w.failNextCommit(entriesLost)
	w.assertEqual("records in the lost grant", w.proposed[len(w.proposed)-1].GetLease().GetGrant().GetCount(), 3)
	w.electLeader()
	w.assertEqual("rows", listRows(w.leaseRecords(3, matchCategory(1))), []int{1, 3, 5})
}

func TestStaleExpiryIsIgnored(t *testing.T) {
	w := newWorld(t)
	job := w.submitJob(2, "")
	finished, renewed := w.leaseRecords(1, noFilter), w.leaseRecords(1, noFilter)
	w.runFor(leaseDuration - time.Millisecond)
	w.releaseRecords(finished, succeed)
	w.mustCommit(&leasepb.Renew{Fences: []uint64{renewed[0].fence}})
	w.runFor(time.Second)
	w.mustCommit(&leasepb.Expire{Fences: []uint64{finished[0].fence, renewed[0].fence}})
	w.assertCounts(job, "leased=1 done=1")
}

func TestEndedLeaseIsRejected(t *testing.T) {
	w := newWorld(t)
	job := w.submitJob(1, "")
	staleClaims := w.leaseRecords(1, noFilter)
	w.runFor(leaseDuration - time.Millisecond)
	// It has expired when this commits, though its expiry comes later in the same entry.
	w.advanceClock(time.Millisecond)
	w.assertRejected(buildReleases(staleClaims, succeed)[0], apierror.LeaseEnded)

	newClaims := w.leaseRecords(1, noFilter)
	w.assertEqual("the fence rose", newClaims[0].fence > staleClaims[0].fence, true)
	w.assertRejected(buildReleases(staleClaims, succeed)[0], apierror.LeaseEnded)
	reply := w.mustCommit(&leasepb.Renew{Fences: []uint64{staleClaims[0].fence}, Saves: []*leasepb.Outcome{{Save: []byte(`{"s":1}`)}}})
	w.assertEqual("ended", reply.EndedFences, []uint64{staleClaims[0].fence})
	w.assertCounts(job, "leased=1")
}

func TestDuplicateFinalOutcomeFinishesJobOnce(t *testing.T) {
	w := newWorld(t)
	job := w.submitJob(2, "")
	leasedClaims := w.runAgent(2).claims
	for _, c := range []claim{leasedClaims[0], leasedClaims[0], leasedClaims[1], leasedClaims[1]} {
		release := buildReleases([]claim{c}, succeed)[0]
		release.Independent = true
		w.proposeCommand(fsm.NewLeaseCommand(release), nil)
	}
	w.mustCommit(&leasepb.Reclaim{Fences: []uint64{leasedClaims[0].fence}})
	w.assertCounts(job, "done=2")
	w.assertEqual("state", w.getJob(job).State, lease.Finished)
}

func TestRetriedCallReturnsStoredReply(t *testing.T) {
	w := newWorld(t)
	send := func(number, forgetBelow uint64) *fsmpb.Reply {
		command := fsm.NewLeaseCommand(newAddCommand(1))
		command.Call = &pb.Call{Session: 7, Number: number, ForgetBelow: forgetBelow}
		return w.applyCommands(0, command).Replies[0]
	}
	w.assertEqual("before the session", send(1, 0).Error.GetReason(), pb.ErrorReason_ERROR_REASON_SESSION_ENDED)
	w.applyCommands(0, &fsmpb.Command{Command: &fsmpb.Command_OpenSession{OpenSession: 7}})
	w.assertEqual("row", send(1, 0).Lease.Row, 1)
	w.recoverFromSnapshot()
	w.assertEqual("row", send(1, 0).Lease.Row, 1)

	w.model = nil // it keeps every reply
	w.assertEqual("row", send(2, 2).Lease.Row, 2)
	w.assertEqual("a forgotten call", send(1, 0).Error.GetReason(), pb.ErrorReason_ERROR_REASON_INVALID_REQUEST)
	for range 12 * 60 {
		w.applyCommands(time.Second)
	}
	w.assertEqual("after the session", send(2, 2).Error.GetReason(), pb.ErrorReason_ERROR_REASON_SESSION_ENDED)
	w.assertCounts(1, "ready=2")
}

func TestSessionLimitEvictsLeastRecentlyUsed(t *testing.T) {
	const maxSessions = 50_000
	w := newWorld(t)
	w.model = nil
	open := func(first, last uint64) {
		var commands []*fsmpb.Command
		for session := first; session <= last; session++ {
			commands = append(commands, &fsmpb.Command{Command: &fsmpb.Command_OpenSession{OpenSession: session}})
		}
		w.applyCommands(time.Second, commands...)
	}
	live := func(session uint64) bool {
		command := fsm.NewLeaseCommand(newAddCommand(1))
		command.Call = &pb.Call{Session: session, Number: 1}
		return w.applyCommands(0, command).Replies[0].Error.GetReason() != pb.ErrorReason_ERROR_REASON_SESSION_ENDED
	}
	open(1, maxSessions/2)
	open(maxSessions/2+1, maxSessions)
	w.assertEqual("the first session is live at the limit", live(1), true)
	open(maxSessions+1, maxSessions+1)
	w.assertEqual("live past it: one just used, one long idle, and the newest", []bool{live(1), live(2), live(maxSessions + 1)}, "[true false true]")
}

func TestRestoredClusterReclaimsLeasesAndRaisesFences(t *testing.T) {
	w := newWorld(t)
	w.model = nil
	job := w.submitJob(1, "attempts:1")
	old := w.leaseRecords(1, noFilter)
	w.wall += int64(time.Second)
	w.mustCommit(&leasepb.SetClusterId{Cluster: "restored"})
	w.assertCounts(job, "ready=1")
	w.assertEqual("the fence's rise", w.leaseRecords(1, noFilter)[0].fence-old[0].fence, 1_000_000)
}

func TestOutcomeSaveAndEmitsAreAtomic(t *testing.T) {
	w := newWorld(t)
	w.mustCommit(newPutQueueCommand("out", `unique:"k"`))
	job := w.submitJob(1, "")
	leasedClaims := w.leaseRecords(1, noFilter)
	w.assertRejected(buildReleases(leasedClaims, emitRecords(8, 8))[0], apierror.AlreadyExists)
	w.assertCounts(job, "leased=1")
	w.assertEqual("emitted", w.getView().IsQueueIdle("out"), true)

	w.releaseRecords(leasedClaims, emitRecords(8, 9))
	w.assertEqual("the record", string(w.getRecord(job, 1).JSON()), fields{1, 1, 5})
	w.assertCounts(job+1, "ready=2")
}

func emitRecords(rows ...int) outcomeFunc {
	return func(claim) *leasepb.Outcome {
		o := &leasepb.Outcome{Action: pb.Action_ACTION_DONE, Save: []byte(`{"s":5}`)}
		for _, row := range rows {
			o.Emit = append(o.Emit, &pb.Emit{Queue: "out", Record: string(newRecord(row))})
		}
		return o
	}
}

func TestRejectedOutcomeFailsOnlyItsRecord(t *testing.T) {
	w := newWorld(t)
	w.model = nil
	w.mustCommit(newPutQueueCommand("out", `unique:"k"`))
	job := w.submitJob(2, "")
	w.releaseAll(w.runAgent(2), func(c claim) *leasepb.Outcome {
		return []*leasepb.Outcome{1: emitRecords(7, 8, 8)(c), 2: emitRecords(7)(c)}[c.row]
	})
	w.assertCounts(job, "done=1 failed=1")
}

func TestOversizedOutcomesAreRejected(t *testing.T) {
	w := newWorld(t)
	w.model = nil
	job := w.submitJob(3, "")
	fence := w.leaseRecords(3, noFilter)[0].fence
	done := func(o *leasepb.Outcome) *leasepb.Release {
		o.Action = pb.Action_ACTION_DONE
		return &leasepb.Release{Fence: fence, Outcomes: []*leasepb.Outcome{o}}
	}
	w.assertRejected(done(&leasepb.Outcome{Results: new(chunk.Builder).Finish()}), apierror.InvalidRequest)
	w.assertRejected(done(&leasepb.Outcome{Result: bytes.Repeat([]byte("7"), chunk.MaxItemBytes)}), apierror.LimitReached)

	save := func(name string) *leasepb.Outcome {
		return &leasepb.Outcome{Job: job, FirstRow: 1, Count: 1, Save: fmt.Appendf(nil, `{%q:"%0600000d"}`, name, 0)}
	}
	w.assertRejected(&leasepb.Renew{Fences: []uint64{fence}, Saves: []*leasepb.Outcome{save("a"), save("b")}}, apierror.InvalidRecord)
	w.mustCommit(&leasepb.Renew{Fences: []uint64{fence}, Saves: []*leasepb.Outcome{save("a"), save("a")}})
	w.assertCounts(job, "leased=3")
}

func TestReleaseResetsAttempts(t *testing.T) {
	w := newWorld(t)
	job := w.submitJob(1, "attempts:2 backoff{}")
	for range 5 {
		w.releaseRecords(w.leaseRecords(1, noFilter), failWith("rare"))
		w.releaseRecords(w.leaseRecords(1, noFilter), delayBy(0))
	}
	w.assertCounts(job, "ready=1")
	w.assertEqual("failures kept", len(w.getView().GetHistory(w.getJob(job), 1)), 5)
}

func TestBackoffDoublesUpToItsLimit(t *testing.T) {
	w := newWorld(t)
	job := w.submitJob(1, "attempts:5 max_backoff{seconds:5}")
	for _, rangeMS := range [][2]time.Duration{{1000, 1250}, {2000, 2500}, {4000, 5000}, {4000, 5000}} {
		w.releaseRecords(w.leaseRecords(1, noFilter), failWith("again"))
		w.runFor(rangeMS[0]*time.Millisecond - 1)
		w.assertCounts(job, "delayed=1")
		w.runFor((rangeMS[1]-rangeMS[0])*time.Millisecond + 1)
		w.assertCounts(job, "ready=1")
	}
	w.releaseRecords(w.leaseRecords(1, noFilter), failWith("again"))
	w.assertCounts(job, "failed=1")
}

func TestJitterSpreadsRecordsThatFailedTogether(t *testing.T) {
	w := newWorld(t)
	job := w.submitJob(80, "backoff{seconds:40}")
	w.releaseRecords(w.leaseRecords(80, noFilter), failWith("outage"))
	w.runFor(45 * time.Second)
	if readyCount := w.getJob(job).Counts.Ready; readyCount < 20 || readyCount > 60 {
		t.Errorf("%d of 80 records are ready in the middle of the jitter range", readyCount)
	}
}

func TestRepeatedReleasesDoNotGrowState(t *testing.T) {
	w := newWorld(t)
	w.mustCommit(newPutQueueCommand(testQueue, `indexes:"s"`))
	w.submitJob(10, "")
	var keys []int
	for iteration := range 30 {
		w.releaseRecords(w.leaseRecords(10, noFilter), func(c claim) *leasepb.Outcome {
			o := delayBy(time.Second)(c)
			o.Save = fmt.Appendf(nil, `{"s":%d}`, iteration+1)
			return o
		})
		w.runFor(time.Second)
		keys = append(keys, len(w.dumpState()))
	}
	w.assertEqual("keys after the last turn", keys[len(keys)-1], keys[0])
}
