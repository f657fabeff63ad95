package history

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/internal/flow/rowsample"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// Files of one name in one inbox may be corrections of each other, or unrelated, as in a nightly feed. Two indexes
// hold the summaries by which they are compared: the unresolved failures of a name, and the deliveries that followed
// one. A run that data format 1 recorded has no row sample, and is assumed to share rows with any file of its name.

// indexPageSize bounds the summaries that one read returns, and so the runs that one write marks as resolved.
const indexPageSize = 32

func buildIndexPrefix(index string, f *pb.File) string {
	return index + hashParts(f.InboxId, f.Name) + "/"
}

func buildIndexKey(index string, f *pb.File) string { return buildIndexPrefix(index, f) + f.Id }

func buildSummary(f *pb.File) *pb.File {
	return &pb.File{Id: f.Id, OriginId: f.OriginId, Sha256: f.Sha256, Outputs: f.Outputs, Modified: f.Modified, RowSample: f.RowSample}
}

// getOriginID returns the id of the run in which the file arrived. These ids order the files of a name.
func getOriginID(f *pb.File) string { return cmp.Or(f.OriginId, f.Id) }

// HasDeliveredRows reports whether any target has rows of the run's file.
func HasDeliveredRows(f *pb.File) bool {
	return slices.ContainsFunc(f.Outputs, func(o *pb.FileOutput) bool { return o.Rows > 0 })
}

func (b *batch) indexFailure(f *pb.File) { b.setFile(buildIndexKey(failurePrefix, f), buildSummary(f)) }

// scanIndex passes visit each page of the summaries under prefix whose ids follow afterID.
func (h History) scanIndex(prefix, afterID string, visit func(summaries []*pb.File) error) error {
	for {
		entries, err := h.Store.List(prefix, prefix+afterID, indexPageSize)
		if err != nil || len(entries) == 0 {
			return err
		}
		summaries := make([]*pb.File, len(entries))
		for i, entry := range entries {
			summaries[i] = new(pb.File)
			if err := proto.Unmarshal(entry.Value, summaries[i]); err != nil {
				return err
			}
			afterID = summaries[i].Id
		}
		if err := visit(summaries); err != nil {
			return err
		}
	}
}

// isResolvedBy reports whether a done or duplicate run delivered the file of a failure, or a correction of it.
// A duplicate resolves only the failures that it retries: a resent old file corrects nothing.
func isResolvedBy(failure, run *pb.File) bool {
	switch {
	case getOriginID(failure) == getOriginID(run):
		return true
	case run.State == pb.FileState_FILE_STATE_DUPLICATE:
		return false
	case failure.Sha256 == run.Sha256:
		return true
	case getOriginID(failure) > getOriginID(run):
		return false
	}
	return run.RowSample == nil || failure.RowSample != nil && rowsample.IsCorrection(run.RowSample, failure.RowSample)
}

// resolveFailures sets ResolvedById on the failures that run resolves, and removes them from the index.
func (h History) resolveFailures(ctx context.Context, run *pb.File) error {
	prefix := buildIndexPrefix(failurePrefix, run)
	return h.scanIndex(prefix, "", func(summaries []*pb.File) error {
		batch := &batch{store: h.Store}
		for _, summary := range summaries {
			if isResolvedBy(summary, run) {
				failure, entry, err := h.loadRun(summary.Id)
				if err != nil {
					return err
				} else if failure.GetState() == pb.FileState_FILE_STATE_FAILED {
					failure.ResolvedById = run.Id
					batch.setRun(entry, failure)
				}
				batch.set(prefix+summary.Id, nil)
			} else if isRedelivery(run) && canShareRows(summary, run) {
				// The user has accepted the rows that this failure delivered, so they block no later file.
				summary.Outputs, summary.Modified = nil, false
				batch.setFile(prefix+summary.Id, summary)
			}
		}
		return batch.commit(ctx)
	})
}
