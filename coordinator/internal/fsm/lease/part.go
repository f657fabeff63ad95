package lease

import (
	"math"
	"slices"

	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
)

// endOfRows is an exclusive upper bound on row numbers. RowSet can add 1 to it without overflow.
const endOfRows = math.MaxInt64 - 1

func countRows(parts ...*leasepb.Part) (total int64) {
	for _, part := range parts {
		total += RowSet(part.Untracked).Len() + RowSet(part.Tracked).Len()
	}
	return total
}

// listRows returns the untracked rows of part, and then the tracked ones.
func listRows(part *leasepb.Part) []int64 {
	return slices.AppendSeq(slices.Collect(RowSet(part.Untracked).All()), RowSet(part.Tracked).All())
}

// intersectPart returns a new part with the rows of part in [firstRow, endRow).
func intersectPart(part *leasepb.Part, firstRow, endRow int64) *leasepb.Part {
	return &leasepb.Part{
		Job:       part.Job,
		Untracked: RowSet(part.Untracked).Intersect(firstRow, endRow),
		Tracked:   RowSet(part.Tracked).Intersect(firstRow, endRow),
	}
}

func removeFromPart(part *leasepb.Part, firstRow, endRow int64) {
	part.Untracked = RowSet(part.Untracked).Without(firstRow, endRow)
	part.Tracked = RowSet(part.Tracked).Without(firstRow, endRow)
}

// isPartSelected reports whether o applies to the job of part. An outcome for job 0 applies to the whole lease.
func isPartSelected(part *leasepb.Part, o *leasepb.Outcome) bool {
	return o.Job == 0 || o.Job == part.Job
}

// getSelectedRange returns the half-open range of rows that o applies to.
func getSelectedRange(o *leasepb.Outcome) (firstRow, endRow int64) {
	if o.Job == 0 {
		return 1, endOfRows
	}
	return o.FirstRow, o.FirstRow + o.Count
}

// selectRows returns copies of parts with only the rows that o applies to.
func selectRows(parts []*leasepb.Part, o *leasepb.Outcome) (selected []*leasepb.Part) {
	firstRow, endRow := getSelectedRange(o)
	for _, part := range parts {
		if isPartSelected(part, o) {
			selected = append(selected, intersectPart(part, firstRow, endRow))
		}
	}
	return selected
}

// removeSelectedRows removes the rows that o applies to from parts.
func removeSelectedRows(parts []*leasepb.Part, o *leasepb.Outcome) {
	firstRow, endRow := getSelectedRange(o)
	for _, part := range parts {
		if isPartSelected(part, o) {
			removeFromPart(part, firstRow, endRow)
		}
	}
}
