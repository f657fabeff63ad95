package agent

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/protocol/chunk"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func TestSlowPartGetsSeparateRelease(t *testing.T) {
	l := &lease{id: "l"}
	var ranges []outcomeRange
	for i, handlerTime := range []time.Duration{time.Microsecond, time.Microsecond, time.Minute, time.Second, time.Microsecond} {
		p := &leasePart{lease: l, index: i, jobID: fmt.Sprint(i + 1)}
		ranges = append(ranges,
			outcomeRange{part: p, firstRow: 1, rowCount: 1, action: pb.Action_ACTION_DONE},
			outcomeRange{part: p, firstRow: 2, rowCount: 1, action: pb.Action_ACTION_DONE, handlerTime: handlerTime})
	}
	var actual []string
	for _, release := range encodeReleases(ranges, new(chunk.Builder)) {
		text := release.Busy.AsDuration().String()
		for _, o := range release.Outcomes {
			text += fmt.Sprintf(" %s+%d", o.RecordId, o.Count)
		}
		actual = append(actual, text)
	}
	if expected := []string{"2µs 1/1+2 2/1+2", "1m0s 3/1+2", "1s 4/1+2", "1µs 5/1+2"}; !slices.Equal(actual, expected) {
		t.Errorf("the releases are %q, expected %q", actual, expected)
	}
}
