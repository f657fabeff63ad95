package apierror

import (
	"errors"
	"fmt"
	"io"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func TestEveryReasonRoundTrips(t *testing.T) {
	for number := range pb.ErrorReason_name {
		if number == 0 {
			continue
		}
		reason := Reason(number)
		sentErr := fmt.Errorf("row 7: %w", reason.Errorf("caf\xe9"))
		wireStatus := status.Convert(sentErr)
		if wireStatus.Code() == codes.OK || wireStatus.Code() == codes.Unknown {
			t.Errorf("%v has the code %v", reason, wireStatus.Code())
		}
		for _, actual := range []error{FromStatus(wireStatus.Err()), FromProto(ToProto(sentErr))} {
			if !errors.Is(actual, reason) || errors.Is(actual, reason+1) || actual.Error() != "row 7: caf\uFFFD" {
				t.Errorf("%v was decoded as %#v", reason, actual)
			}
		}
	}
}

func TestOtherErrorsAreUnchanged(t *testing.T) {
	for _, err := range []error{nil, io.EOF, status.Error(codes.NotFound, "from a proxy")} {
		if actual := FromStatus(err); !errors.Is(actual, err) || errors.Is(actual, NotFound) {
			t.Errorf("%v became %v", err, actual)
		}
	}
	if FromProto(ToProto(nil)) != nil {
		t.Error("nil was decoded as an error")
	}
}

func TestUnknownReasonHasCodeUnknown(t *testing.T) {
	if code := status.Code(FromProto(&pb.Error{Reason: 999, Message: "new"})); code != codes.Unknown {
		t.Errorf("the code is %v, expected Unknown", code)
	}
}
