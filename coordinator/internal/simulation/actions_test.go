package simulation

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/fsmpb"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/internal/protocol/chunk"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const plainQueue, uniqueQueue = "plain", "unique"

var queues = []string{plainQueue, uniqueQueue}

// Each window opens or closes within seconds of the simulation's start time.
var windows = []string{nightlyWindow, `windows{windows:"21:00-22:00 UTC"}`, `windows{windows:"21:59-22:00 UTC" windows:"22:01-23:00 UTC"}`, `windows{}`}

// parseText reads a message in protobuf's text format.
func parseText[M any, P interface {
	*M
	proto.Message
}](text string) P {
	message := P(new(M))
	if err := prototext.Unmarshal([]byte(text), message); err != nil {
		panic(err)
	}
	return message
}

func newPutQueueCommand(name, settings string) *leasepb.PutQueue {
	return &leasepb.PutQueue{Name: name, Settings: parseText[pb.QueueSettings](settings), Create: true}
}

func (s *simulation) openSession() {
	s.session++
	s.proposeCommand(&fsmpb.Command{Command: &fsmpb.Command_OpenSession{OpenSession: s.session}}, nil)
}

func (s *simulation) nextCall() *pb.Call {
	s.callNumber++
	return &pb.Call{Session: s.session, Number: s.callNumber}
}

// sendCall proposes a call of the session.
func (s *simulation) sendCall(command *fsmpb.Command, done func(*fsmpb.Reply)) {
	command.Call = s.nextCall()
	s.proposed = append(s.proposed, command)
	s.proposeCall(command, done)
}

// proposeCall proposes a command. One whose reply depends on a record being delayed
// goes first in its commit, where the model knows whether it is.
func (s *simulation) proposeCall(command *fsmpb.Command, done func(*fsmpb.Reply)) {
	if command.GetLease().GetEdit().GetVerb() == leasepb.Edit_VERB_RETRY {
		s.stepLeader()
	}
	s.proposeCommand(command, done)
}

func (s *simulation) generateSettings() string {
	var selectedSettings []string
	for _, options := range [][]string{
		{`priority:PRIORITY_LOW`, `priority:PRIORITY_HIGH`, `priority:PRIORITY_NORMAL`},
		{`attempts:1`, `attempts:2`, `attempts:-1`},
		{`backoff{}`, `backoff{nanos:50000000}`},
		{`track:TRACK_NONE`, `track:TRACK_HISTORY`},
		{`retain{seconds:2}`, `retain{seconds:30}`, `retain{}`},
		{`watermark:1`, `watermark:6`, `watermark:20`, `watermark:0`},
		{`block_interval{nanos:300000000}`, `block_interval{}`},
		{`max_active{count:1}`, `max_active{count:5}`, `max_active{percent:50}`, `max_active{percent:30}`, `max_active{}`},
		{`rate{count:7}`, `rate{count:200}`, `rate{}`},
		{`canary:3`, `canary:12`, `canary:0`},
		{`pause_on_errors:10`, `pause_on_errors:0`},
		windows,
	} {
		if s.sampleOneIn(5) && !s.conflictsWithPartitionKey(options[0]) {
			selectedSettings = append(selectedSettings, chooseOne(s, options...))
		}
	}
	return strings.Join(append(selectedSettings, chooseOne(s, "", `block_size:1`, `block_size:4`, `block_size:10`)), " ")
}

func (s *simulation) conflictsWithPartitionKey(setting string) bool {
	isPrefix := func(name string) bool { return strings.HasPrefix(setting, name) }
	return s.partitioning.formula != "" && slices.ContainsFunc([]string{"watermark", "block_interval", "canary"}, isPrefix)
}

// generateSettingsPatch returns settings for a job that may have run. None resumes tracking
// records, since whether a done one then reappears depends on when its chunk was deleted.
func (s *simulation) generateSettingsPatch() string {
	return strings.ReplaceAll(s.generateSettings(), "track:TRACK_HISTORY", "")
}

// generateRecord returns a new record, whose key may duplicate an earlier record's.
func (s *simulation) generateRecord(existingKey bool) []byte {
	s.lastKey++
	f := fields{K: s.lastKey, C: 1 + s.IntN(4)}
	if existingKey {
		f.K = max(1, s.lastKey-s.IntN(60))
	}
	return []byte(f.String())
}

func (s *simulation) generateSave() []byte {
	return fmt.Appendf(nil, `{"%s":%d}`, chooseOne(s, "c", "s"), 1+s.IntN(4))
}

// costlyFilter exceeds the work that a plan spends on one record, so it needs an Evaluation.
var costlyFilter = `c == 1 && !(string(k) + "` + strings.Repeat("-", 300) + `" matches "[a-z]{1000}")`

func (s *simulation) generateFilter() condition {
	if s.partitioning.formula != "" {
		return noFilter
	}
	return chooseOne(s, condition{}, condition{}, matchCategory(1), matchCategory(2),
		condition{costlyFilter, func(f fields) bool { return f.C == 1 }},
		condition{"c > 2", func(f fields) bool { return f.C > 2 }},
		condition{"c == 3 || s == 1", func(f fields) bool { return f.C == 3 || f.S == 1 }})
}

// startUpload begins an upload, whose other commands continueUpload sends.
func (s *simulation) startUpload() {
	if len(s.uploads) > 1 || len(s.model.jobs) > 3 && !s.sampleOneIn(3) {
		return
	}
	begin := &pb.BeginUploadRequest{Queue: chooseOne(s, queues...), SkipBadRows: s.sampleOneIn(3), Upsert: s.sampleOneIn(4)}
	begin.Settings = parseText[pb.JobSettings](s.generateSettings())
	// A retry repeats the keys of the previous upload, which may be unfinished.
	isRetry, repeatedKey := s.sampleOneIn(3), s.keyBeforeUpload
	s.keyBeforeUpload = s.lastKey
	s.beginUpload(begin, int64(chooseOne(s, 0, 1, 5, 12, 12, 30, 30, maxSmallJobRows)), chooseOne(s, 8, 40), func() []byte {
		if repeatedKey++; isRetry && repeatedKey <= s.lastKey {
			return []byte(fields{K: repeatedKey, C: 1}.String())
		}
		return s.generateRecord(begin.Upsert && s.sampleOneIn(2) || s.sampleOneIn(100))
	})
}

func (s *simulation) beginUpload(begin *pb.BeginUploadRequest, rows int64, chunkRows int, record func() []byte) {
	s.sendCall(fsm.NewLeaseCommand(begin), func(reply *fsmpb.Reply) {
		if reply.Error != nil {
			return
		}
		var commands []*fsmpb.Command
		var b chunk.Builder
		next := &leasepb.Append{Job: reply.Lease.Job, FirstRow: 1}
		for row := int64(1); row <= rows; row++ {
			if b.Add(record(), row+1); s.sampleOneIn(40) {
				next.BadRows = append(next.BadRows, &leasepb.BadRow{Row: row, Error: "unreadable", Cause: "unreadable"})
			}
			if b.Len() == chunkRows || row == rows {
				next.Chunk = b.Finish()
				commands, next = append(commands, fsm.NewLeaseCommand(next)), &leasepb.Append{Job: next.Job, FirstRow: row + 1}
			}
		}
		request := &pb.CommitUploadRequest{Rows: rows, IdempotencyKey: chooseOne(s, "", "", "", "a")}
		s.uploads = append(s.uploads, append(commands, fsm.NewLeaseCommand(&leasepb.Commit{Job: next.Job, Request: request})))
	})
}

func (s *simulation) continueUpload() {
	if len(s.uploads) == 0 {
		return
	}
	i := s.IntN(len(s.uploads))
	for n := 1 + s.IntN(8); n > 0 && len(s.uploads[i]) > 0; n-- {
		s.proposed = append(s.proposed, s.uploads[i][0])
		s.proposeUntilFinal(s.uploads[i][0])
		s.uploads[i] = s.uploads[i][1:]
	}
	if len(s.uploads[i]) == 0 {
		s.uploads = slices.Delete(s.uploads, i, i+1)
	}
}

func (s *simulation) proposeUntilFinal(command *fsmpb.Command) {
	s.proposeCommand(command, func(reply *fsmpb.Reply) {
		if reply.Lease.GetIncomplete() {
			s.proposeUntilFinal(command)
		}
	})
}

func (s *simulation) addRecords() {
	add := &leasepb.Add{Queue: chooseOne(s, queues...), Independently: s.sampleOneIn(2), Delay: int64(chooseOne(s, 0, 0, time.Second))}
	for range 1 + s.IntN(3) {
		add.Records = append(add.Records, s.generateRecord(s.sampleOneIn(4)))
	}
	s.sendCall(fsm.NewLeaseCommand(add), nil)
}

func (s *simulation) chooseJob() uint64 { return uint64(max(1, len(s.model.jobs)-s.IntN(5))) }

func (s *simulation) controlRandomJob() {
	c := &leasepb.Control{Job: s.chooseJob(), Force: s.sampleOneIn(3), Verb: chooseOne(s,
		leasepb.Control_VERB_UPDATE, leasepb.Control_VERB_UPDATE, leasepb.Control_VERB_UPDATE, leasepb.Control_VERB_PAUSE,
		leasepb.Control_VERB_RESUME, leasepb.Control_VERB_RESUME, leasepb.Control_VERB_RETRY, leasepb.Control_VERB_RETRY,
		leasepb.Control_VERB_CANCEL, leasepb.Control_VERB_DELETE)}
	if first := 1 + s.Int64N(4); !s.sampleOneIn(3) {
		c.Blocks = &pb.BlockRange{First: first, Last: first + s.Int64N(3)}
	}
	c.Settings = parseText[pb.JobSettings](s.generateSettingsPatch())
	s.sendCall(fsm.NewLeaseCommand(c), nil)
}

func (s *simulation) changeWindows() {
	s.sendCall(fsm.NewLeaseCommand(&leasepb.Control{Job: s.chooseJob(), Verb: leasepb.Control_VERB_UPDATE, Settings: parseText[pb.JobSettings](chooseOne(s, windows...))}), nil)
}

func (s *simulation) configureQueue() {
	c := newPutQueueCommand(chooseOne(s, queues...), chooseOne(s, `indexes:"c"`, `indexes:"c"`, `indexes:"s"`, `max_active{count:6}`, `max_active{percent:60}`,
		`rate{count:30}`, `max_active{} rate{}`, `max_active{} rate{}`, "defaults{"+s.generateSettingsPatch()+"}"))
	if s.partitioning.formula != "" && !s.sampleOneIn(3) {
		c.Settings = parseText[pb.QueueSettings](chooseOne(s,
			`max_active_per_key:1`, `max_active_per_key:3`, `max_active_per_key:0`, `rate_per_key{count:4}`, `rate_per_key{count:300}`, `rate_per_key{}`,
			`key_max_active{key:"0" value:2}`, `key_max_active{key:"0" value:-1}`, `key_rates{key:"1" value{count:2}}`, `key_rates{key:"1" value{count:-1}}`,
			`continue_after_failure:true`, `continue_after_failure:false`))
	}
	c.Create = s.sampleOneIn(5)
	s.sendCall(fsm.NewLeaseCommand(c), nil)
}

func (s *simulation) editRecord() {
	c := &leasepb.Edit{Job: s.chooseJob(), Row: 1, Verb: leasepb.Edit_Verb(s.IntN(3)), Fields: s.generateSave()}
	if j := s.model.jobs[c.Job]; j != nil && len(j.records) > 0 {
		c.Row += s.Int64N(int64(len(j.records)))
		if r := j.records[c.Row-1]; r.invalid {
			c.Fields = []byte(fields{K: r.base.K, C: 4, S: 4}.String())
		}
	} else if c.Verb == leasepb.Edit_VERB_UPDATE {
		return // the record may be an invalid row, which requires a complete set of fields
	}
	s.sendCall(fsm.NewLeaseCommand(c), nil)
}

func (s *simulation) generateOutcome(claim) *leasepb.Outcome {
	o := &leasepb.Outcome{Action: chooseOne(s, pb.Action_ACTION_DONE, pb.Action_ACTION_DONE, pb.Action_ACTION_DELETE, pb.Action_ACTION_RELEASE,
		pb.Action_ACTION_RELEASE, pb.Action_ACTION_RETRY, pb.Action_ACTION_RETRY, pb.Action_ACTION_FAIL, pb.Action_ACTION_HAND_BACK)}
	failed := o.Action == pb.Action_ACTION_RETRY || o.Action == pb.Action_ACTION_FAIL
	if failed {
		o.Error = chooseOne(s, "no disk", "no network")
		o.Cause = o.Error
	}
	if o.Action == pb.Action_ACTION_DONE && s.sampleOneIn(2) {
		o.Result = fmt.Append(nil, s.IntN(1000))
	}
	if (o.Action == pb.Action_ACTION_RELEASE || o.Action == pb.Action_ACTION_RETRY) && s.sampleOneIn(2) {
		o.Delay = new(int64(chooseOne(s, 0, 20*time.Millisecond, 2*time.Second)))
	}
	if !failed && o.Action != pb.Action_ACTION_HAND_BACK && s.sampleOneIn(8) {
		o.Emit = []*pb.Emit{{Queue: chooseOne(s, queues...), Record: string(s.generateRecord(s.sampleOneIn(4)))}}
	}
	if s.sampleOneIn(4) {
		o.Save = s.generateSave()
	}
	if s.sampleOneIn(40) {
		o.Hold, o.HoldJob = int64(500*time.Millisecond), s.sampleOneIn(3)
	}
	return o
}

func (s *simulation) maybeStartAgent() {
	if len(s.agents) < 4 {
		s.startAgent(chooseOne(s, queues...), 1+s.IntN(4), s.generateFilter())
	}
}

func (s *simulation) reportOutcomes() {
	if len(s.agents) > 0 {
		a := chooseOne(s, s.agents...)
		a.demand = a.slots * chooseOne(s, 1, 1, 4)
		s.sendReport(a, s.IntN(len(a.claims)+1), chooseOne(s, succeed, s.generateOutcome))
	}
}

func (s *simulation) injectAgentFault() {
	if len(s.agents) > 0 {
		chooseOne(s, s.killAgent, s.disconnectAgent, s.reconnectAgent)(chooseOne(s, s.agents...))
	}
}

func (s *simulation) callLease() {
	if len(s.leaseCalls) < 5 {
		call := newLeaseCall(chooseOne(s, queues...), chooseOne(s, 1, 1, 3, 20), s.generateFilter(), func(claims []claim) {
			if len(claims) > 0 {
				s.callerLeases = append(s.callerLeases, claims)
			}
		})
		call.id, call.request.Waits = s.nextCall(), s.sampleOneIn(3)
		s.sendLeaseCall(call)
	}
}

func (s *simulation) interruptLeaseCall() {
	if len(s.leaseCalls) == 0 {
		return
	}
	if call := chooseOne(s, s.leaseCalls...); s.sampleOneIn(2) {
		call.pending.StopWaiting()
	} else {
		call.pending.Cancel()
		s.completeLeaseCall(call, nil)
	}
}

// renewOrRelease renews or releases a lease from a Lease call, possibly after it has ended.
func (s *simulation) renewOrRelease() {
	if len(s.callerLeases) == 0 {
		return
	}
	i := max(0, len(s.callerLeases)-1-s.IntN(3))
	claims := s.callerLeases[i]
	switch n, c := 1+s.IntN(len(claims)), claims[0]; s.IntN(5) {
	case 0:
		s.sendCall(fsm.NewLeaseCommand(&leasepb.Renew{
			Fences: []uint64{c.fence}, Duration: int64(chooseOne(s, 0, 100*time.Millisecond, 5*time.Second)),
			Saves: []*leasepb.Outcome{chooseOne(s, &leasepb.Outcome{Save: s.generateSave()}, &leasepb.Outcome{Job: c.job, FirstRow: c.row, Count: 1, Save: s.generateSave()})},
		}), nil)
	case 1:
		leaseOutcome := s.generateOutcome(c)
		leaseOutcome.Emit = nil
		s.sendCall(fsm.NewLeaseCommand(&leasepb.Release{Fence: c.fence, Outcomes: []*leasepb.Outcome{leaseOutcome}}), nil)
	default:
		s.sendCall(fsm.NewLeaseCommand(buildReleases(claims[:n], s.generateOutcome)[0]), nil)
		if s.callerLeases[i] = claims[n:]; n == len(claims) {
			s.callerLeases = slices.Delete(s.callerLeases, i, i+1)
		}
	}
}
