package simulation

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/fsmpb"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// seedsVariable chooses the seeds, as FIRST-LAST. A single one is traced.
	seedsVariable = "SLUICE_SEEDS"
	quickSeeds    = "1-60"
	stepsPerSeed  = 300
	// One in every bulkEvery seeds has jobs of thousands of rows.
	bulkSeedInterval = 30
)

func TestSimulation(t *testing.T) {
	var first, last uint64
	if _, err := fmt.Sscanf(cmp.Or(os.Getenv(seedsVariable), quickSeeds), "%d-%d", &first, &last); err != nil {
		t.Fatalf("%s must read like %s: %v", seedsVariable, quickSeeds, err)
	}
	for seed := first; seed <= last; seed++ {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			t.Parallel()
			defer func() {
				if cause := recover(); cause != nil {
					t.Errorf("panic: %v\n%s", cause, debug.Stack())
				}
				if t.Failed() {
					t.Logf("replay: %s=%d-%[2]d go test ./coordinator/internal/simulation -run TestSimulation", seedsVariable, seed)
				}
			}()
			s := newSimulation(t, seed)
			s.trace = first == last
			if seed%bulkSeedInterval == 0 {
				s.runWithLargeJobs()
			} else {
				s.runWithSmallJobs()
			}
			s.replayOnReplica()
		})
	}
}

// A simulation is a world with random clients and faults.
type simulation struct {
	*world
	*rand.Rand
	// Each seed omits some actions and favours others, so that rare paths get long runs.
	actions []func()

	session, callNumber      uint64
	lastKey, keyBeforeUpload int
	uploads                  [][]*fsmpb.Command
	callerLeases             [][]claim // by callers of Lease
}

func newSimulation(t *testing.T, seed uint64) *simulation {
	s := &simulation{world: newWorldAtVersion1(t), Rand: rand.New(rand.NewPCG(seed, 0))}
	s.sampleOneIn = func(n int) bool { return s.IntN(n) == 0 }
	// The other seeds upgrade at some change of leader.
	isPartitioned := seed%3 == 1 || seed%(2*bulkSeedInterval) == 0
	if seed%4 != 0 || isPartitioned {
		s.raiseVersion()
	}
	s.openSession()
	if isPartitioned {
		s.createPartitionedQueues(seed%bulkSeedInterval == 0)
	} else {
		s.sendCall(fsm.NewLeaseCommand(newPutQueueCommand(uniqueQueue, `unique:"k"`)), nil)
	}
	return s
}

// createPartitionedQueues derives each record's key from its unique field, which allows upserts.
func (s *simulation) createPartitionedQueues(hasLargeJobs bool) {
	keyCount := chooseOne(s, 1, 2, 5, 40)
	if hasLargeJobs {
		keyCount = chooseOne(s, 10, 2200)
	}
	s.setPartitioning(partitioning{fmt.Sprint("k % ", keyCount), func(f fields) string { return strconv.Itoa(f.K % keyCount) }})
	for _, queue := range queues {
		command := newPutQueueCommand(queue, chooseOne(s, "", "", "ordered:true", "ordered:true", "ordered:true continue_after_failure:true"))
		if queue == uniqueQueue {
			command.Settings.Unique = new("k")
		}
		command.Settings.PartitionKey, command.PartitionKeyFields = new(s.partitioning.formula), []string{"k"}
		s.sendCall(fsm.NewLeaseCommand(command), nil)
	}
	s.stepLeader()
}

// runWithSmallJobs runs every kind of action on small jobs.
func (s *simulation) runWithSmallJobs() {
	s.actions = []func(){s.startUpload, s.continueUpload, s.continueUpload, s.reportOutcomes, s.reportOutcomes, s.reportOutcomes, s.runForRandomTime, s.runForRandomTime, s.maybeStartAgent}
	for _, action := range []func(){
		s.addRecords, s.callLease, s.renewOrRelease, s.renewOrRelease, s.reportOutcomes, s.editRecord, s.controlRandomJob, s.configureQueue, s.changeWindows,
		s.injectAgentFault, s.interruptLeaseCall, s.resendCommand, s.maybeFailOver, s.injectClockFault,
	} {
		for range s.IntN(3) {
			s.actions = append(s.actions, action)
		}
	}
	for range stepsPerSeed {
		s.runRandomAction()
	}
	s.drainQueues(40)
}

func chooseOne[T any](s *simulation, from ...T) T { return from[s.IntN(len(from))] }

func (s *simulation) runRandomAction() {
	chooseOne(s, s.actions...)()
	if s.sampleOneIn(2) {
		s.stepLeader()
	}
}

func (s *simulation) runForRandomTime() {
	s.runFor(chooseOne(s, 0, time.Millisecond, 30*time.Millisecond, 300*time.Millisecond, 1100*time.Millisecond))
}

func (s *simulation) injectClockFault() {
	switch s.IntN(8) {
	case 0:
		s.wall -= int64(chooseOne(s, time.Second, time.Minute, time.Hour))
	case 1:
		s.wall += int64(chooseOne(s, time.Second, time.Minute, time.Hour))
	case 2, 3:
		s.advanceClock(chooseOne(s, time.Second, 5*time.Second)) // a suspended leader
	}
}

func (s *simulation) maybeFailOver() {
	if s.sampleOneIn(3) {
		s.failOver()
	}
}

// failOver may lose the last commit's replies, the commit itself, or memory and unsynced writes.
func (s *simulation) failOver() {
	s.failNextCommit(chooseOne(s, entriesLost, repliesLost))
	interruptedCalls := s.leaseCalls
	if delayedCommand := chooseOne(s, s.proposed...); s.sampleOneIn(2) {
		s.applyEntry(&fsmpb.Entry{Term: s.term - 1, ClockAdvanceNanos: int64(time.Second), Wall: s.wall, Commands: []*fsmpb.Command{delayedCommand}})
	}
	s.injectDiskFault(s.node, 8)
	s.Apply(s.log[s.GetAppliedIndex():])
	s.model.compareAllJobs(s.getView())
	s.advanceClock(chooseOne(s, 0, time.Second, 2*leaseDuration))
	if s.electLeader(); s.sampleOneIn(2) {
		s.raiseVersion()
	}
	for _, call := range interruptedCalls {
		s.sendLeaseCall(call)
	}
}

func (s *simulation) injectDiskFault(n *node, faultPeriod int) {
	switch s.IntN(faultPeriod) {
	case 0:
		n.restart()
	case 1:
		n.simulatePowerLoss()
	case 2:
		n.recoverFromSnapshot()
	}
}

// resendCommand sends an old command again. Only the leader's loop proposes grants.
func (s *simulation) resendCommand() {
	if command := s.proposed[max(0, len(s.proposed)-1-s.IntN(20))]; command.GetLease().GetGrant() == nil {
		s.proposeCall(command, nil)
	}
}

// drainQueues stops the faults. Every record must then end, and the leader become idle.
func (s *simulation) drainQueues(slots int) {
	s.sampleOneIn = func(int) bool { return false }
	s.raiseVersion()
	for _, c := range slices.Clone(s.leaseCalls) {
		c.pending.StopWaiting()
	}
	for _, queue := range queues {
		s.startAgent(queue, slots, condition{})
		if s.model.getQueue(queue).settings.GetOrdered() {
			s.proposeCommand(fsm.NewLeaseCommand(&leasepb.PutQueue{Name: queue, Settings: &pb.QueueSettings{ContinueAfterFailure: new(true)}}), nil)
		}
	}
	for iterations := 0; ; iterations++ {
		for _, a := range s.agents {
			if a.dropsGrants = false; a.stream == nil || len(a.claims) > 0 {
				s.sendReport(a, len(a.claims), succeed)
			}
		}
		sleep := s.runUntilIdle()
		for id := range uint64(len(s.model.jobs)) {
			if s.model.jobs[id+1].state == lease.Paused && !s.model.jobs[id+1].deleted {
				s.proposeCommand(fsm.NewLeaseCommand(&leasepb.Control{Job: id + 1, Verb: leasepb.Control_VERB_RESUME}), nil)
			}
		}
		switch isBusy := s.leader.HasWork() || slices.ContainsFunc(s.agents, func(a *agent) bool { return len(a.claims) > 0 }); {
		case iterations == 20_000:
			s.t.Fatalf("the work never ends; the last entry had %v", s.replies[len(s.replies)-1])
		case isBusy:
		case sleep < indefiniteSleep:
			s.advanceClock(sleep)
		default:
			s.checkAllFinished()
			return
		}
	}
}

func (s *simulation) checkAllFinished() {
	s.model.compareAllJobs(s.getView())
	for j := range s.getView().ListActiveJobs() {
		if lease.CountUnfinished(j.Counts) > 0 || !j.Standing {
			s.t.Fatalf("the scheduler sleeps indefinitely, with job %d at %v %v", j.Id, j.JobProgress, j.Settings)
		}
	}
	s.checkRetention()
	s.checkNoKeyRemains()
}

// replayOnReplica gives the log to a second replica, in other batches and with other
// faults. It must give the same replies, and end with the same bytes.
func (s *simulation) replayOnReplica() {
	other := newNode(s.t)
	for faults := 3; int(other.GetAppliedIndex()) < len(s.log); {
		from := int(other.GetAppliedIndex())
		for i, applied := range other.Apply(s.log[from:min(len(s.log), from+1+s.IntN(60))]) {
			actual, expected := applied.(*fsm.ApplyResult).Replies, s.replies[from+i]
			if !slices.EqualFunc(actual, expected, func(a, b *fsmpb.Reply) bool { return proto.Equal(a, b) }) {
				s.t.Fatalf("entry %d had the replies %v, and on another replica %v", from+i+1, expected, actual)
			}
		}
		if faults > 0 && s.IntN(4) == 0 {
			faults--
			s.injectDiskFault(other, 3)
		}
	}
	s.assertSameState(other)
}
