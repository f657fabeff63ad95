package client

import (
	"testing"

	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func TestIsIdempotentReadsMethodOptions(t *testing.T) {
	for method, expected := range map[string]bool{
		pb.JobService_GetJob_FullMethodName:      true,
		pb.FlowService_MatchRoute_FullMethodName: true,
		pb.JobService_CancelJob_FullMethodName:   false,
		"/sluice.v1.JobService/CheckOutRecords":  false,
	} {
		if actual := isIdempotent(method); actual != expected {
			t.Errorf("%s: got %v, expected %v", method, actual, expected)
		}
	}
}
