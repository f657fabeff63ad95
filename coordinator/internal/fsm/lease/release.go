package lease

import (
	"encoding/binary"
	"maps"
	"slices"

	"github.com/sluice/sluice/coordinator/internal/fsm/cause"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/internal/protocol/chunk"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// releaseLease applies outcomes to the records of a live lease. With c.Independent an
// invalid outcome fails its own records, and otherwise it rejects the command.
func (m *Machine) releaseLease(c *leasepb.Release, reply *leasepb.Reply) error {
	l, err := m.getLiveLease(c.Fence)
	if err != nil {
		return err
	}
	if c.Independent {
		reserved := new(reservations)
		for i, o := range c.Outcomes {
			if err := m.checkOutcome(l.Parts, o, reserved); err != nil {
				c.Outcomes[i] = NewRejectedOutcome(o, m.encodeError(err), m.encodeError(cause.New(cause.OutcomeRejected)))
			}
		}
	} else if err := m.checkDisjointOutcomes(l, c.Outcomes); err != nil {
		return err
	}
	m.applyRelease(l, c)
	reply.RemainingCount = int32(CountRecords(l))
	return nil
}

// NewRejectedOutcome returns the replacement for an agent's invalid outcome o. It fails
// the records permanently, because a retry would produce the same outcome.
func NewRejectedOutcome(o *leasepb.Outcome, errorText, groupCause string) *leasepb.Outcome {
	return &leasepb.Outcome{
		Job: o.Job, FirstRow: o.FirstRow, Count: o.Count, ExitStatus: o.ExitStatus,
		Action: pb.Action_ACTION_FAIL, Error: errorText, Cause: groupCause,
	}
}

// checkDisjointOutcomes returns an error unless each outcome is valid and selects
// only rows that l holds and that no earlier outcome selects.
func (m *Machine) checkDisjointOutcomes(l *leasepb.Lease, outcomes []*leasepb.Outcome) error {
	remainingParts, reserved := selectRows(l.Parts, new(leasepb.Outcome)), new(reservations)
	for _, o := range outcomes {
		if err := m.checkHeldOutcome(l.Fence, remainingParts, o, reserved); err != nil {
			return err
		}
		removeSelectedRows(remainingParts, o)
	}
	return nil
}

// checkHeldOutcome is checkOutcome, but also requires parts to contain every row that o selects.
func (m *Machine) checkHeldOutcome(fence uint64, parts []*leasepb.Part, o *leasepb.Outcome, reserved *reservations) error {
	if o.Job != 0 && countRows(selectRows(parts, o)...) != o.Count {
		return cause.New(cause.RecordNotInLease, fence, o.Job, o.FirstRow)
	}
	return m.checkOutcome(parts, o, reserved)
}

// checkOutcome runs the validations of o that depend on the state, for the rows that it selects from parts.
func (m *Machine) checkOutcome(parts []*leasepb.Part, o *leasepb.Outcome, reserved *reservations) error {
	if len(o.Results) > 0 && o.Job == 0 {
		return cause.New(cause.ResultsWithoutRecordID)
	}
	bytesPerRecord := int64(len(o.Result) + len(o.Save))
	if bytesPerRecord == 0 && len(o.Emit) == 0 {
		return nil
	}
	selected := selectRows(parts, o)
	switch recordCount := countRows(selected...); {
	case recordCount == 0:
		return nil
	case recordCount > 1 && len(o.Emit) > 0:
		return cause.New(cause.EmitFromManyRecords, recordCount)
	case recordCount*(bytesPerRecord+binary.MaxVarintLen32) > chunk.MaxBytes: // a chunk also stores each item's length
		return cause.New(cause.OutcomeTooLarge, bytesPerRecord, recordCount)
	}
	for _, part := range selected {
		for _, row := range listRows(part) {
			if err := m.checkSavedFields(m.jobs[part.Job], row, o.Save); err != nil {
				return err
			}
		}
	}
	return m.reserveEmits(o, reserved)
}

// reserveEmits reserves the queues and unique values of one outcome's emitted records.
func (m *Machine) reserveEmits(o *leasepb.Outcome, reserved *reservations) error {
	for i, emit := range o.Emit {
		err := checkKeyFormula(m.queues[emit.Queue], emit.Queue, o.EmitKeys[int32(i)])
		if err == nil {
			err = m.reserveQueue(emit.Queue, reserved)
		}
		if err == nil {
			err = m.reserveUniqueValue(m.queues[emit.Queue], []byte(emit.Record), reserved)
		}
		if err != nil {
			// None of these records will be added, so later outcomes may use their values.
			for _, earlier := range o.Emit[:i] {
				reserved.removeValue(m.queues[earlier.Queue], []byte(earlier.Record))
			}
			return err
		}
	}
	return nil
}

// applyRelease applies validated outcomes to the rows that l still holds, and adds the records that they emit.
func (m *Machine) applyRelease(l *leasepb.Lease, c *leasepb.Release) {
	statsByPart := make([]attemptStats, len(l.Parts))
	var emitting []*leasepb.Outcome
	m.shrinkLease(l, func() {
		for _, o := range c.Outcomes {
			firstRow, endRow := getSelectedRange(o)
			for i, part := range l.Parts {
				if !isPartSelected(part, o) {
					continue
				}
				selected := intersectPart(part, firstRow, endRow)
				if recordCount := countRows(selected); recordCount > 0 {
					stats := &statsByPart[i]
					stats.job = m.jobs[part.Job]
					stats.addOutcome(o, recordCount)
					m.applyOutcome(l, stats.job, selected, o)
					if len(o.Emit) > 0 {
						emitting = append(emitting, o)
					}
				}
			}
			removeSelectedRows(l.Parts, o)
		}
	})
	distributeHandlerTime(c.HandlerNanos, statsByPart)
	for _, stats := range statsByPart {
		if stats.job == nil {
			continue
		}
		if !c.FromSlowedAgent {
			m.updateErrorRate(stats)
		}
		m.updateJobState(stats.job)
	}
	if len(emitting) > 0 {
		m.addEmittedRecords(emitting)
	}
}

func (m *Machine) addEmittedRecords(outcomes []*leasepb.Outcome) {
	recordsByQueue := map[string][]newRecord{}
	for _, o := range outcomes {
		for i, emit := range o.Emit {
			recordsByQueue[emit.Queue] = append(recordsByQueue[emit.Queue], newRecord{[]byte(emit.Record), o.EmitKeys[int32(i)].GetKey()})
		}
	}
	for _, queue := range slices.Sorted(maps.Keys(recordsByQueue)) {
		m.appendToStandingJob(queue, recordsByQueue[queue], 0)
	}
}
