package simulation

import (
	"time"

	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// An outcomeFunc stands for a handler.
type outcomeFunc func(claim) *leasepb.Outcome

// buildReleases returns a release for each lease among claims. Equal outcomes of consecutive rows are merged.
func buildReleases(claims []claim, getOutcome outcomeFunc) (releases []*leasepb.Release) {
	var previous *leasepb.Outcome
	for _, c := range claims {
		if len(releases) == 0 || releases[len(releases)-1].Fence != c.fence {
			releases, previous = append(releases, &leasepb.Release{Fence: c.fence}), nil
		}
		outcome, release := getOutcome(c), releases[len(releases)-1]
		isConsecutive := previous != nil && c.job == previous.Job && c.row == previous.FirstRow+previous.Count
		if isConsecutive && hasOnlyAction(previous) && hasOnlyAction(outcome) && outcome.Action == previous.Action {
			previous.Count++
			continue
		}
		outcome.Job, outcome.FirstRow, outcome.Count = c.job, c.row, 1
		release.Outcomes, previous = append(release.Outcomes, outcome), outcome
	}
	return releases
}

func hasOnlyAction(o *leasepb.Outcome) bool {
	return len(o.Result)+len(o.Save)+len(o.Emit)+len(o.Error) == 0 && o.Delay == nil && o.Hold == 0
}

func withAction(action pb.Action) outcomeFunc {
	return func(claim) *leasepb.Outcome { return &leasepb.Outcome{Action: action} }
}

var (
	succeed  = withAction(pb.Action_ACTION_DONE)
	handBack = withAction(pb.Action_ACTION_HAND_BACK)
)

func failWith(errorText string) outcomeFunc {
	return func(claim) *leasepb.Outcome {
		return &leasepb.Outcome{Action: pb.Action_ACTION_RETRY, Error: errorText, Cause: errorText}
	}
}

func delayBy(delay time.Duration) outcomeFunc {
	return func(claim) *leasepb.Outcome {
		return &leasepb.Outcome{Action: pb.Action_ACTION_RELEASE, Delay: new(int64(delay))}
	}
}
