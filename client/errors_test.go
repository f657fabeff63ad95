package client_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"google.golang.org/grpc"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/coordinator/coordinatortest"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func TestRejectionsHavePublicType(t *testing.T) {
	t.Parallel()
	c, ctx := coordinatortest.Start(t), t.Context()
	must(c.Add(ctx, "q", item{}))
	_, unaryErr := c.Job("999").Status(ctx)
	_, localErr := c.Add(ctx, "q", 7)
	_, uploadErr := client.SubmitSlice(ctx, c, "q", []int{7})
	_, leaseErr := c.Lease(ctx, "q", client.Where("n >"))
	for name, testCase := range map[string]struct {
		err      error
		expected client.Reason
	}{
		"unary call":       {unaryErr, client.ErrNotFound},
		"local validation": {localErr, client.ErrInvalidRecord},
		"upload stream":    {uploadErr, client.ErrInvalidRecord},
		"work stream":      {leaseErr, client.ErrInvalidFormula},
	} {
		rejection, ok := errors.AsType[*client.Error](testCase.err)
		if !ok || rejection.Reason != testCase.expected || rejection.Message == "" {
			t.Errorf("%s: got %#v, expected %v", name, testCase.err, testCase.expected)
		}
	}
}

// lossyConn opens sessions, and loses the response to every other unary call.
type lossyConn struct{ grpc.ClientConnInterface }

func (lossyConn) Invoke(_ context.Context, method string, _, _ any, _ ...grpc.CallOption) error {
	if method == pb.SessionService_OpenSession_FullMethodName {
		return nil
	}
	return errResponseDropped
}

func TestUnreachableErrorReportsUnknownOutcome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := client.New(lossyConn{})
		defer c.Close()
		_, readErr := c.Job("1").Status(t.Context())
		_, mutationErr := c.Add(t.Context(), "q", item{})
		for expected, err := range map[bool]error{false: readErr, true: mutationErr} {
			unreachable, ok := errors.AsType[*client.UnreachableError](err)
			if !ok || unreachable.OutcomeUnknown != expected || errors.Is(err, client.ErrOutcomeUnknown) != expected || !errors.Is(unreachable.LastErr, errResponseDropped) {
				t.Errorf("got %#v, expected OutcomeUnknown to be %t", err, expected)
			}
		}
	})
}
