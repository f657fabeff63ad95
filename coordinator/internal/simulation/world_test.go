package simulation

import (
	"context"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/fsmpb"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/coordinator/internal/leader"
	"github.com/sluice/sluice/coordinator/internal/raftnode"
	"github.com/sluice/sluice/coordinator/internal/scheduler"
	"github.com/sluice/sluice/coordinator/internal/validation"
)

const (
	clusterID = "test"
	// More steps than this at one instant mean that the leader is in a busy loop.
	maxStepsPerInstant = 300
	// A sleep of at least this duration means that the leader has no scheduled work.
	indefiniteSleep = 50 * 365 * 24 * time.Hour
)

// startTime is ten seconds before nightlyWindow opens.
var startTime = time.Date(2027, 1, 4, 21, 59, 50, 0, time.UTC)

// A world runs a leader and its clients in one goroutine. It is the leader's Clock and Proposer.
type world struct {
	t *testing.T
	*node
	model        *model // nil in tests that are too large for it
	trace        bool
	partitioning partitioning
	// sampleOneIn is true with a probability of 1/n, and never in a scenario test.
	sampleOneIn func(n int) bool

	wall      int64
	monotonic time.Duration

	term       uint64
	leader     *leader.Leader
	scheduler  *scheduler.Scheduler
	validators *validation.Cache
	// backgroundTasks run after a later step, unless holdBackgroundTasks is set.
	backgroundTasks     []func()
	holdBackgroundTasks bool

	log         []raftnode.Entry
	replies     [][]*fsmpb.Reply // for each entry
	commitFault commitFault
	// proposed holds every command that a leader or a client has sent, committed or not.
	proposed []*fsmpb.Command

	agents            []*agent
	startedAgentCount int
	leaseCalls        []*leaseCall // that have no result yet
}

// A commitFault is how the next commit fails, ending its term.
type commitFault int

const (
	noCommitFault commitFault = iota
	entriesLost
	repliesLost
)

func newWorld(t *testing.T) *world {
	w := newWorldAtVersion1(t)
	w.raiseVersion()
	w.stepLeader()
	return w
}

func newWorldAtVersion1(t *testing.T) *world {
	w := &world{t: t, node: newNode(t), model: newModel(t), wall: startTime.UnixNano(), sampleOneIn: func(int) bool { return false }}
	w.electLeader()
	return w
}

func (w *world) Wall() int64              { return w.wall }
func (w *world) Monotonic() time.Duration { return w.monotonic }

func (w *world) After(time.Duration) <-chan time.Time { panic("the simulation never blocks") }

func (w *world) WaitForReadBarrier(context.Context) error { return nil }

// Propose applies the leader's entries, or injects commitFault.
func (w *world) Propose(_ context.Context, entries [][]byte) (fsm.ApplyResult, error) {
	var merged fsmpb.Entry
	for _, data := range entries {
		w.requireNoError(proto.UnmarshalOptions{Merge: true}.Unmarshal(data, &merged))
	}
	w.proposed = append(w.proposed, merged.Commands...)
	if w.commitFault == entriesLost {
		return fsm.ApplyResult{}, leader.ErrOutcomeUnknown
	}
	w.recordOpenWindows()
	if len(w.agents) > 0 && w.sampleOneIn(100) {
		w.disconnectAgent(w.agents[0]) // while a grant for it may be in flight
	}
	expiring := w.listExpiringLeases(merged.Commands)
	result := w.applyCommands(time.Duration(merged.ClockAdvanceNanos), merged.Commands...)
	w.expectExpiryNotices(expiring)
	if w.commitFault == repliesLost {
		return fsm.ApplyResult{}, leader.ErrOutcomeUnknown
	}
	return result, nil
}

// applyCommands commits without the leader, in one entry or several. A command
// that takes a bounded step ends its entry, so that the model sees how far it went.
func (w *world) applyCommands(clockAdvance time.Duration, commands ...*fsmpb.Command) (result fsm.ApplyResult) {
	entry := &fsmpb.Entry{Version: w.GetCommandVersion(), Term: w.term, ClockAdvanceNanos: int64(clockAdvance), Wall: w.wall}
	for i, command := range commands {
		entry.Commands = append(entry.Commands, command)
		if i < len(commands)-1 && (w.isBoundedStep(command.GetLease()) || w.sampleOneIn(4)) {
			result.Append(w.applyEntry(entry))
			entry.Commands, entry.ClockAdvanceNanos = nil, 0
		}
	}
	result.Append(w.applyEntry(entry))
	return result
}

func (w *world) isBoundedStep(command *leasepb.Command) bool {
	job, err := w.getView().GetJob(command.GetControl().GetJob())
	return command.GetStep() != 0 || command.GetCommit() != nil || err == nil && job.Counts.Total > maxSmallJobRows
}

func (w *world) applyEntry(entry *fsmpb.Entry) *fsm.ApplyResult {
	data, err := proto.Marshal(entry)
	w.requireNoError(err)
	w.log = append(w.log, raftnode.Entry{Index: uint64(len(w.log) + 1), Term: w.term, Data: data})
	if w.trace {
		w.t.Logf("entry %d at %v: %v", len(w.log), time.Duration(entry.Wall-startTime.UnixNano()), entry.Commands)
	}
	result := w.Apply(w.log[len(w.log)-1:])[0].(*fsm.ApplyResult)
	if w.replies = append(w.replies, result.Replies); w.trace {
		w.t.Log("replies:", result.Replies)
	}
	if w.model != nil {
		w.model.applyEntry(entry, w.term, result.Replies, w.getView())
		w.model.compareChangedJobs(w.getView(), result.Events.ChangedJobs)
	}
	return result
}

func (w *world) getView() (view fsm.View) {
	w.Read(func(v fsm.View) { view = v }) // it may be kept, since nothing runs concurrently
	return view
}

// electLeader starts a new term. Every stream and pending call of the old one ends.
func (w *world) electLeader() {
	if w.leader != nil {
		w.leader.Close()
	}
	for _, a := range w.agents {
		w.disconnectAgent(a)
	}
	w.term++
	w.commitFault, w.backgroundTasks, w.leaseCalls = noCommitFault, nil, nil
	state := func(read func(fsm.View)) { w.Read(read) } // the node's FSM is replaced when it restarts
	w.validators = validation.NewCache(state)
	var err error
	w.leader, err = leader.New(w.t.Context(), leader.Config{
		Term: w.term, ClusterID: clusterID, Clock: w, Proposer: w, State: state, Validators: w.validators,
		RunInBackground: func(task func()) { w.backgroundTasks = append(w.backgroundTasks, task) },
	})
	w.requireNoError(err)
	w.requireNoError(w.leader.ReadSchedule(func(_ fsm.View, s *scheduler.Scheduler) error {
		w.scheduler = s
		return nil
	}))
}

// failNextCommit runs one step whose commit, if it has one, fails.
func (w *world) failNextCommit(fault commitFault) {
	w.commitFault = fault
	if _, err := w.leader.Step(); err == nil {
		w.receiveMessages()
	}
}

// proposeCommand passes a command to the leader. onReply, if set, is called unless the term ends first.
func (w *world) proposeCommand(command *fsmpb.Command, onReply func(*fsmpb.Reply)) {
	w.addPartitionKeys(command.GetLease())
	w.requireNoError(w.leader.Propose(w.t.Context(), []*fsmpb.Command{command}, func(reply *fsmpb.Reply, _ error) {
		if reply != nil && onReply != nil {
			onReply(reply)
		}
	}))
}

func (w *world) raiseVersion() {
	w.proposeCommand(&fsmpb.Command{Command: &fsmpb.Command_RaiseVersion{RaiseVersion: fsm.CommandVersion}}, nil)
}

// stepLeader runs one iteration of the leader's loop, and returns how long it would sleep.
func (w *world) stepLeader() time.Duration {
	for _, call := range w.leaseCalls {
		call.requestedAt = min(call.requestedAt, w.wall)
		if call.leasableBefore = nil; !call.request.Waits {
			call.leasableBefore = w.listLeasable(call.request.Queue, call.filter, call.requestedAt)
		}
	}
	result, err := w.leader.Step()
	w.requireNoError(err)
	w.receiveMessages()
	if !w.holdBackgroundTasks && !w.sampleOneIn(2) {
		for _, task := range w.backgroundTasks {
			task()
		}
		w.backgroundTasks = nil
	}
	return result.Sleep
}

func (w *world) receiveMessages() {
	for _, a := range w.agents {
		w.receiveAgentMessages(a)
	}
	for _, call := range slices.Clone(w.leaseCalls) {
		w.receiveLeaseResult(call)
	}
}

// runUntilIdle steps the leader until it would sleep, and returns for how long.
func (w *world) runUntilIdle() time.Duration {
	for range maxStepsPerInstant {
		if sleep := w.stepLeader(); sleep > 0 && !w.leader.HasWork() && (len(w.backgroundTasks) == 0 || w.holdBackgroundTasks) {
			w.checkNoStarvation()
			return sleep
		}
	}
	w.t.Fatalf("the leader never sleeps; its last command was %v", w.proposed[len(w.proposed)-1])
	return 0
}

// advanceClock moves time forward while the leader does nothing, as if it were suspended.
func (w *world) advanceClock(duration time.Duration) {
	w.wall, w.monotonic = w.wall+int64(duration), w.monotonic+duration
}

// runFor moves time forward, and steps the leader whenever its sleep ends.
func (w *world) runFor(duration time.Duration) {
	for sleep := w.runUntilIdle(); duration > 0; sleep = w.runUntilIdle() {
		w.advanceClock(min(duration, sleep))
		duration -= min(duration, sleep)
	}
}
