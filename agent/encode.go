package agent

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/internal/protocol/chunk"
	"github.com/sluice/sluice/internal/protocol/ids"
	"github.com/sluice/sluice/internal/protocol/limits"
	"github.com/sluice/sluice/internal/protocol/payload"
	"github.com/sluice/sluice/internal/protocol/rpc"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// maxOutcomeBytes leaves space for a report's renewals in a 4 MiB message.
	maxOutcomeBytes = 3 << 20
	// separateReleaseThreshold is the handler time from which a part is sent in a separate release, because
	// the cluster divides a release's handler time equally among its records. The overhead is small by comparison.
	separateReleaseThreshold = time.Millisecond
)

// isPlainSuccess reports whether the record is done and the outcome has at most a valid result. Only
// such outcomes are coalesced, because the cluster accepts or rejects a coalesced outcome as a unit.
func (o *Outcome) isPlainSuccess() bool {
	return o.Err == nil && !o.Release && !o.Delete && !o.hasDetails() && (len(o.Result) == 0 || chunk.CheckValue(o.Result) == nil)
}

func (o *Outcome) hasDetails() bool {
	return o.ExitStatus != nil || o.Delay > 0 || o.Hold > 0 || len(o.Save) > 0 || len(o.Emit) > 0
}

func (o *Outcome) getAction() pb.Action {
	switch {
	case errors.Is(o.Err, errRequeue):
		return pb.Action_ACTION_HAND_BACK
	case o.Err != nil && o.Permanent:
		return pb.Action_ACTION_FAIL
	case o.Err != nil:
		return pb.Action_ACTION_RETRY
	case o.Delete:
		return pb.Action_ACTION_DELETE
	case o.Release || o.Delay > 0 || o.Hold > 0:
		return pb.Action_ACTION_RELEASE
	default:
		return pb.Action_ACTION_DONE
	}
}

// convertToProto returns the outcome's action and, if the action alone is insufficient, its message without
// the record ID. An invalid outcome is converted to a permanent failure with the validation error.
func (o *Outcome) convertToProto() (pb.Action, *pb.Outcome) {
	action := o.getAction()
	if action == pb.Action_ACTION_HAND_BACK || o.Err == nil && action != pb.Action_ACTION_DONE && !o.hasDetails() {
		return action, nil
	}
	detail := &pb.Outcome{Action: action, Hold: rpc.NewOptionalDuration(max(o.Hold, 0)), HoldJob: o.HoldJob}
	if action == pb.Action_ACTION_RELEASE || action == pb.Action_ACTION_RETRY {
		detail.Delay = rpc.NewOptionalDuration(max(o.Delay, 0))
	}
	if o.Err != nil {
		detail.Error = formatError(o.Err)
	}
	if err := o.encodePayloads(detail); err != nil {
		detail = &pb.Outcome{Action: pb.Action_ACTION_FAIL, Error: formatError(err), Hold: detail.Hold, HoldJob: detail.HoldJob}
	}
	if o.ExitStatus != nil {
		detail.ExitStatus = new(int32(*o.ExitStatus))
	}
	return detail.Action, detail
}

func (o *Outcome) encodePayloads(detail *pb.Outcome) error {
	if detail.Action == pb.Action_ACTION_DONE {
		result, err := payload.NormalizeResult(o.Result)
		if err != nil {
			return err
		}
		detail.Result = string(result)
	}
	if len(o.Save) > 0 {
		fields, err := payload.NormalizeSave(o.Save, payload.NormalizeRecord)
		if err != nil {
			return err
		}
		detail.Save = string(fields)
	}
	if detail.Error != "" { // a failed attempt emits nothing
		return nil
	}
	for i, emit := range o.Emit {
		record, err := payload.NormalizeEmit(i, emit.Queue, emit.Record, payload.NormalizeRecord)
		if err != nil {
			return err
		}
		detail.Emit = append(detail.Emit, &pb.Emit{Queue: rpc.ToValidUTF8(emit.Queue), Record: string(record)})
	}
	if sizeBytes := proto.Size(detail); sizeBytes > maxOutcomeBytes {
		return fmt.Errorf("the outcome is %d bytes including its saved fields and emitted records, over the limit of 3 MiB", sizeBytes)
	}
	return nil
}

// formatError returns the tail of err's message, which is where a command's stderr has the cause.
func formatError(err error) string {
	text := err.Error()
	return cmp.Or(rpc.ToValidUTF8(text[max(len(text)-limits.MaxErrorBytes, 0):]), "an error with no text")
}

// encodeReleases returns one release per lease, plus one per part whose handler time reaches separateReleaseThreshold.
func encodeReleases(ranges []outcomeRange, results *chunk.Builder) (releases []*pb.ReleaseRequest) {
	slices.SortFunc(ranges, func(x, y outcomeRange) int {
		return cmp.Or(compareGrantOrder(x.part, y.part), cmp.Compare(x.firstRow, y.firstRow))
	})
	var release *pb.ReleaseRequest // the previous release, or nil if no part may be appended to it
	for len(ranges) > 0 {
		p, rangeCount, handlerTime := ranges[0].part, 0, time.Duration(0)
		for ; rangeCount < len(ranges) && ranges[rangeCount].part == p; rangeCount++ {
			handlerTime += ranges[rangeCount].handlerTime
		}
		isSlow := handlerTime >= separateReleaseThreshold
		if release == nil || release.Lease != p.id || isSlow {
			release = &pb.ReleaseRequest{Lease: p.id}
			releases = append(releases, release)
		}
		release.Outcomes = appendOutcomes(release.Outcomes, ranges[:rangeCount], results)
		release.Busy = rpc.NewOptionalDuration(release.Busy.AsDuration() + handlerTime)
		if ranges = ranges[rangeCount:]; isSlow {
			release = nil
		}
	}
	return releases
}

// appendOutcomes encodes the sorted ranges of one part. It coalesces equal outcomes of consecutive rows,
// regardless of the order in which the slots completed them.
func appendOutcomes(outcomes []*pb.Outcome, ranges []outcomeRange, results *chunk.Builder) []*pb.Outcome {
	for len(ranges) > 0 {
		first := &ranges[0]
		outcome := first.detail
		if outcome == nil {
			outcome = &pb.Outcome{Action: first.action}
		}
		outcome.RecordId = ids.FormatRecord(first.part.jobID, first.firstRow)
		rowCount := 0
		for ; len(ranges) > 0; ranges = ranges[1:] {
			if rowCount > 0 && (!first.canCoalesce(&ranges[0], rowCount) || results.IsFull(chunk.TargetBytes)) {
				break
			}
			for line := range bytes.Lines(ranges[0].results) {
				results.Add(line[:len(line)-1], 0)
			}
			rowCount += ranges[0].rowCount
		}
		if outcome.Count = int32(rowCount); results.Len() > 0 {
			outcome.Results = results.Finish()
		}
		outcomes = append(outcomes, outcome)
	}
	return outcomes
}

// canCoalesce reports whether next can be appended to the outcome that starts with p and has rowCount rows so far.
func (p *outcomeRange) canCoalesce(next *outcomeRange, rowCount int) bool {
	return next.firstRow == p.firstRow+int64(rowCount) && rowCount+next.rowCount <= chunk.MaxItems &&
		next.action == p.action && p.detail == nil && next.detail == nil && (next.results == nil) == (p.results == nil)
}
