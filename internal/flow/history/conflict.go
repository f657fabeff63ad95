package history

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/flow/rowsample"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// findConflict explains why the starting run f could deliver rows that a target already has from
// another version of the file, or returns "". stored is f's previous state, and
// earlier is the receipt of the last failure with the same content; either may be nil.
func (h History) findConflict(f, stored, earlier *pb.File) (string, error) {
	if f.Sha256 == "" { // the file is unreadable, and fails with that error
		return "", nil
	} else if stored.GetRequiresAgain() {
		return stored.Error, nil
	}
	// A retry may have been requested before the failure was resolved.
	for _, id := range []string{stored.GetEarlierId(), earlier.GetId()} {
		if id == "" {
			continue
		}
		failure, _, err := h.loadRun(id)
		if err != nil {
			return "", err
		} else if failure.GetResolvedById() != "" {
			return fmt.Sprintf("this file failed in run %s, and run %s has since delivered another version of %s, so it may duplicate rows; to deliver it anyway, retry it with --again",
				id, failure.ResolvedById, f.Name), nil
		}
	}
	if earlier.GetRequiresAgain() {
		return fmt.Sprintf("this content failed in run %s because a target may hold rows of another version of %s; to deliver it anyway, retry it with --again", earlier.Id, f.Name), nil
	} else if f.RowSample == nil { // either the name has no failure, or the watcher starts the run again with a sample
		return "", nil
	}
	return h.findOverlappingRun(f, earlier.GetOutputs())
}

// findOverlappingRun compares f with the partial deliveries of its name and, if f is a retry, with the deliveries
// since its file arrived. skippedOutputs are the targets that already have f's content.
func (h History) findOverlappingRun(f *pb.File, skippedOutputs []*pb.FileOutput) (conflict string, err error) {
	comparesFailures := true
	compareRuns := func(otherRuns []*pb.File) error {
		for _, other := range otherRuns {
			isVersion := canShareRows(other, f) || comparesFailures && canCorrectEveryRow(other, f)
			if conflict != "" || other.Sha256 == f.Sha256 || !isVersion {
				continue
			}
			if targets := formatConflictingTargets(other, f, skippedOutputs); targets != "" {
				conflict = fmt.Sprintf("run %s delivered another version of %s to %s, so this file may duplicate rows; delete those rows if this file replaces them, then retry it with --again",
					other.Id, f.Name, targets)
			}
		}
		return nil
	}
	if err = h.scanIndex(buildIndexPrefix(failurePrefix, f), "", compareRuns); err == nil && f.OriginId != "" {
		comparesFailures = false
		err = h.scanIndex(buildIndexPrefix(deliveryPrefix, f), f.OriginId, compareRuns)
	}
	return conflict, err
}

// canShareRows reports whether two runs of one name read edits of one file, or files with overlapping or unknown rows.
func canShareRows(a, b *pb.File) bool {
	return getOriginID(a) == getOriginID(b) || a.RowSample == nil || b.RowSample == nil || rowsample.HasOverlap(a.RowSample, b.RowSample)
}

// canCorrectEveryRow reports whether f arrived after the failure and repeats the values of its first field. A correction
// of every row looks like that, but so does some new data, so only a partial delivery is compared in this way.
func canCorrectEveryRow(failure, f *pb.File) bool {
	a, b := failure.RowSample.GetFirstField(), f.RowSample.GetFirstField()
	return getOriginID(failure) < getOriginID(f) && a != nil && b != nil && rowsample.HasOverlap(a, b)
}

// formatConflictingTargets lists the targets in which f could duplicate or revert rows of other, or returns "".
func formatConflictingTargets(other, f *pb.File, skippedOutputs []*pb.FileOutput) string {
	var targets []string
	for _, output := range other.Outputs {
		isSkipped := slices.ContainsFunc(skippedOutputs, func(o *pb.FileOutput) bool { return o.Target == output.Target })
		isUpdatedByKey := output.Upserted && !other.Modified && getOriginID(other) < getOriginID(f)
		if output.Rows > 0 && !isSkipped && !isUpdatedByKey {
			targets = append(targets, "target "+output.Target)
		}
	}
	if other.Modified { // a crash may have left a delivery unrecorded
		return cmp.Or(strings.Join(targets, ", "), "some or none of its targets")
	}
	return strings.Join(targets, ", ")
}
