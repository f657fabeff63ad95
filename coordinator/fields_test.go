package coordinator_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/coordinator/coordinatortest"
	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// submitOversizedJob submits more bytes than a field check reads. Row 1 has the field
// "first", each row of the second half has "late", and only the last row has "last".
func submitOversizedJob(t *testing.T, c *client.Client) (jobID string) {
	const rowCount = 1024
	records, padding := make([]map[string]string, rowCount), strings.Repeat("x", 64<<10)
	for i := range records {
		if records[i] = map[string]string{"padding": padding}; i >= rowCount/2 {
			records[i]["late"] = ""
		}
	}
	records[0]["first"], records[rowCount-1]["last"] = "", ""
	return must(client.SubmitSlice(t.Context(), c, "q", records))(t).ID
}

func TestFieldChecksReadABoundedSample(t *testing.T) {
	t.Parallel()
	c, ctx := coordinatortest.Start(t), t.Context()
	job := submitOversizedJob(t, c)
	for name, expectedMissing := range map[string]bool{"first": false, "late": false, "last": true, "misspelt": true} {
		response := must(c.Jobs().CheckFields(ctx, &pb.CheckFieldsRequest{Id: job, Fields: []string{name}}))(t)
		if missing := slices.Contains(response.Missing, name); missing != expectedMissing {
			t.Errorf("field %q is missing: %t, expected %t", name, missing, expectedMissing)
		}
	}
	// A filter may be searching for one record, so absence from a sample is no reason to reject it.
	if lease := must(c.Lease(ctx, "q", client.Where(`last == ""`)))(t); lease == nil {
		t.Error("the filter on a rare field matched nothing")
	}
	if lease := must(c.Lease(ctx, "q", client.Where(`misspelt == ""`)))(t); lease != nil {
		t.Errorf("the filter on an absent field matched %s", lease.Records[0].ID)
	}
}

func TestCheckFieldsRejectsTooManyNames(t *testing.T) {
	t.Parallel()
	c := coordinatortest.Start(t)
	job := submitRecords(t, c, "q", makeNumberedRecords(3)...)
	names := make([]string, 100_000)
	for i := range names {
		names[i] = fmt.Sprint("f", i)
	}
	if response := must(c.Jobs().CheckFields(t.Context(), &pb.CheckFieldsRequest{Id: job, Fields: names[:100]}))(t); !slices.Equal(response.Missing, names[:100]) {
		t.Errorf("missing fields are %v, expected all 100", response.Missing)
	}
	for limit, fields := range map[string][]string{
		"has 100000 names":   names,
		"at most 100 in all": {strings.Repeat("a.", 100) + "a"},
		"at most 1024 bytes": {strings.Repeat("a", 1025)},
	} {
		_, err := c.Jobs().CheckFields(t.Context(), &pb.CheckFieldsRequest{Id: job, Fields: fields})
		requireAPIError(t, err, apierror.InvalidRequest, limit)
	}
}
