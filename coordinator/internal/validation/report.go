package validation

import (
	"errors"

	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/internal/protocol/apierror"
	"github.com/sluice/sluice/internal/protocol/chunk"
	"github.com/sluice/sluice/internal/protocol/limits"
	"github.com/sluice/sluice/internal/protocol/payload"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	maxIgnoredErrors = 16
	// maxReleasesPerLease bounds a report, since each command visits all that its lease holds.
	// An agent needs one for each job in the lease.
	maxReleasesPerLease = 1024
)

// A ReleaseBatch is as much of a report as one commit may hold.
type ReleaseBatch struct {
	Releases []*leasepb.Release
	EmitWork int
}

// DecodeReport converts the releases of an agent's report to at least one batch. Its outcomes are independent:
// an invalid one fails its own records, one that identifies no record is ignored, and one
// for which there is no disk space hands its records back, to run again.
func (d *OutcomeDecoder) DecodeReport(report *pb.Report) (batches []ReleaseBatch, ignoredOutcomeErrors []*pb.Error, err error) {
	var batch ReleaseBatch
	ignore := func(err error) {
		if len(ignoredOutcomeErrors) < maxIgnoredErrors {
			ignoredOutcomeErrors = append(ignoredOutcomeErrors, apierror.ToProto(err))
		}
	}
	releaseCountByFence := map[uint64]int{}
	for _, request := range report.Releases {
		if err := d.selectLease(request.Lease); err != nil {
			ignore(err)
			continue
		}
		// Busy only feeds an estimate, so an invalid one counts as unknown.
		var handlerNanos int64
		if CheckDuration("busy", request.Busy) == nil {
			handlerNanos = int64(request.Busy.AsDuration())
		}
		for outcomes := d.decodeIndependently(getOutcomes(request), ignore); len(outcomes) > 0; {
			if releaseCountByFence[d.fence]++; releaseCountByFence[d.fence] > maxReleasesPerLease {
				return nil, nil, apierror.LimitReached.Errorf("the report has more than %d releases or repeated outcomes for lease %s; give each record one outcome", maxReleasesPerLease, request.Lease)
			}
			count := countDisjointOutcomes(outcomes)
			for i, outcome := range outcomes[:count] {
				work := d.getEmitWork(outcome)
				if batch.EmitWork+work > MaxEmitWork {
					if i > 0 {
						count = i
						break
					}
					batches, batch = append(batches, batch), ReleaseBatch{}
				}
				batch.EmitWork += work
			}
			batch.Releases = append(batch.Releases, &leasepb.Release{Fence: d.fence, Outcomes: outcomes[:count], HandlerNanos: handlerNanos, Independent: true})
			outcomes, handlerNanos = outcomes[count:], 0
		}
	}
	return append(batches, batch), ignoredOutcomeErrors, nil
}

func (d *OutcomeDecoder) decodeIndependently(requested []*pb.Outcome, ignore func(error)) (outcomes []*leasepb.Outcome) {
	for _, in := range requested {
		switch outcome, err := d.decodeOutcome(in); {
		case err == nil:
			outcomes = append(outcomes, outcome)
		case errors.As(err, new(diskFullError)):
			ignore(err)
			outcomes = append(outcomes, &leasepb.Outcome{Job: outcome.Job, FirstRow: outcome.FirstRow, Count: outcome.Count, Action: pb.Action_ACTION_HAND_BACK})
		case outcome != nil:
			outcomes = append(outcomes, replaceInvalidOutcome(outcome, err)...)
		default:
			ignore(err)
		}
	}
	return outcomes
}

// replaceInvalidOutcome returns failures for an invalid outcome's records. If only
// some of its results are invalid, the other rows keep theirs.
func replaceInvalidOutcome(invalid *leasepb.Outcome, reason error) (outcomes []*leasepb.Outcome) {
	if len(invalid.Emit) > 0 || !errors.As(reason, new(invalidResultError)) {
		return []*leasepb.Outcome{rejectOutcome(invalid, reason)}
	}
	results, err := chunk.Decode(invalid.Results)
	if err != nil {
		return []*leasepb.Outcome{rejectOutcome(invalid, reason)}
	}
	for i := range results.Len() {
		outcome := &leasepb.Outcome{
			Job: invalid.Job, FirstRow: invalid.FirstRow + int64(i), Count: 1,
			Action: invalid.Action, ExitStatus: invalid.ExitStatus, Hold: invalid.Hold, Save: invalid.Save,
		}
		if outcome.Result, err = payload.NormalizeResult(results.At(i)); err != nil {
			outcome = rejectOutcome(outcome, err)
		}
		outcomes = append(outcomes, outcome)
	}
	return outcomes
}

func rejectOutcome(outcome *leasepb.Outcome, reason error) *leasepb.Outcome {
	text := NormalizeError(reason.Error())
	return lease.NewRejectedOutcome(outcome, text, extractCause(text))
}

// countDisjointOutcomes returns how many leading outcomes name no record twice, up to one command's limit.
// The state machine checks all outcomes of a command before it applies any, so overlaps would multiply its work.
func countDisjointOutcomes(outcomes []*leasepb.Outcome) int {
	if len(outcomes) == 1 || outcomes[0].Job == 0 {
		return 1
	}
	rowsByJob := map[uint64]lease.RowSet{}
	for i, outcome := range outcomes {
		rows, first, end := rowsByJob[outcome.Job], outcome.FirstRow, outcome.FirstRow+outcome.Count
		if i == limits.MaxLeaseRecords || outcome.Job == 0 || len(rows.Intersect(first, end)) > 0 {
			return i
		}
		rowsByJob[outcome.Job] = rows.With(first, end)
	}
	return len(outcomes)
}
