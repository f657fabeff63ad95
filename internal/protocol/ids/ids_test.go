package ids

import (
	"errors"
	"testing"

	"github.com/sluice/sluice/internal/protocol/apierror"
)

func TestIDsRoundTrip(t *testing.T) {
	if job, row, err := ParseRecord(FormatRecord(FormatJob(12), 7)); job != 12 || row != 7 || err != nil {
		t.Errorf("got %d/%d, %v", job, row, err)
	}
	if fence, err := ParseLease("ab12", FormatLease("ab12", 1<<60)); fence != 1<<60 || err != nil {
		t.Errorf("got %d, %v", fence, err)
	}
}

func TestMalformedIDsAreRejected(t *testing.T) {
	for _, id := range []string{"", "x", "-1", "1/2", "9223372036854775808"} {
		if _, err := ParseJob(id); !errors.Is(err, apierror.NotFound) {
			t.Errorf("job %q: got %v", id, err)
		}
	}
	// The last would overflow when a count is added to it.
	for _, id := range []string{"", "12", "12/", "/7", "12/0", "12/-1", "12/7/1", "12/9223372036854775807"} {
		if _, _, err := ParseRecord(id); !errors.Is(err, apierror.InvalidRequest) {
			t.Errorf("record %q: got %v", id, err)
		}
	}
	for _, id := range []string{"", "812", "ab12-", "ab12-x", FormatLease("other", 812)} {
		if _, err := ParseLease("ab12", id); !errors.Is(err, apierror.LeaseEnded) {
			t.Errorf("lease %q: got %v", id, err)
		}
	}
}
