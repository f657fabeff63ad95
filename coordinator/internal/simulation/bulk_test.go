package simulation

import (
	"time"

	"github.com/sluice/sluice/coordinator/internal/fsm"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	stepsPerBulkSeed = 40
	bulkSlots        = 3000
)

// runWithLargeJobs has jobs so large that a retry, a cancellation, a new index, an upsert, retention
// and a deletion each take several steps, with other commands and failovers in between.
func (s *simulation) runWithLargeJobs() {
	s.submitLargeJob()
	s.startAgent(uniqueQueue, bulkSlots, noFilter)
	s.runUntilIdle()
	s.actions = []func(){
		s.submitLargeJob, s.reportLargeOutcome, s.reportLargeOutcome, s.reportLargeOutcome, s.controlLargeJob, s.controlLargeJob, s.controlLargeJob,
		s.addIndex, s.editRecord, s.addRecords, s.callLease, s.resendCommand, s.failOver, s.failOver, s.failOver,
		func() { s.runFor(chooseOne(s, 0, 1100*time.Millisecond)) },
	}
	for range stepsPerBulkSeed {
		s.runRandomAction()
	}
	s.drainQueues(bulkSlots)
}

func (s *simulation) generateBulkSettings() *pb.JobSettings {
	settings := chooseOne(s, "", "", `track:TRACK_NONE `) + chooseOne(s, "", `retain{seconds:1} `) + `block_size:1100`
	if s.sampleOneIn(3) && !s.conflictsWithPartitionKey("watermark") {
		settings += ` watermark:1500`
	}
	return parseText[pb.JobSettings](settings)
}

// submitLargeJob commits a job. After the first, that is an upsert in which half of the rows may be known.
func (s *simulation) submitLargeJob() {
	if s.lastKey > 4000 {
		return
	}
	existingKey := s.lastKey
	begin := &pb.BeginUploadRequest{Queue: uniqueQueue, Upsert: existingKey > 0, Settings: s.generateBulkSettings()}
	s.beginUpload(begin, 2100+s.Int64N(400), chooseOne(s, 300, 1000), func() []byte {
		if existingKey > 0 && s.sampleOneIn(2) {
			return []byte(fields{K: 1 + s.IntN(existingKey), C: 1 + s.IntN(4)}.String())
		}
		return s.generateRecord(false)
	})
	for s.stepLeader(); len(s.uploads) > 0; {
		s.continueUpload()
	}
	s.stepLeader()
}

// reportLargeOutcome reports one outcome, usually a failure, for nearly all of the agent's records.
func (s *simulation) reportLargeOutcome() {
	a := s.agents[0]
	s.sendReport(a, max(0, len(a.claims)-chooseOne(s, 0, 20)), withAction(chooseOne(s,
		pb.Action_ACTION_FAIL, pb.Action_ACTION_FAIL, pb.Action_ACTION_FAIL, pb.Action_ACTION_RETRY, pb.Action_ACTION_DONE)))
}

func (s *simulation) controlLargeJob() {
	all := &pb.BlockRange{First: 1, Last: 3}
	c := chooseOne(s,
		&leasepb.Control{Verb: leasepb.Control_VERB_RETRY},
		&leasepb.Control{Verb: leasepb.Control_VERB_RETRY, Blocks: all},
		&leasepb.Control{Verb: leasepb.Control_VERB_CANCEL, Blocks: all},
		&leasepb.Control{Verb: leasepb.Control_VERB_UPDATE, Settings: s.generateBulkSettings()},
		&leasepb.Control{Verb: chooseOne(s, leasepb.Control_VERB_PAUSE, leasepb.Control_VERB_RESUME, leasepb.Control_VERB_CANCEL, leasepb.Control_VERB_DELETE), Force: true},
	)
	c.Job = 1 + s.Uint64N(uint64(len(s.model.jobs)))
	s.sendCall(fsm.NewLeaseCommand(c), nil)
}

func (s *simulation) addIndex() {
	c := newPutQueueCommand(uniqueQueue, chooseOne(s, `indexes:"c"`, `indexes:"s"`))
	c.Create = false
	s.sendCall(fsm.NewLeaseCommand(c), nil)
}
