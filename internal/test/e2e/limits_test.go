package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// A limitCase is a documented limit. Its call function sends a request of the given size.
type limitCase struct {
	name         string
	maxSize      int
	expectedText string // in the error for maxSize+1
	call         func(size int) error
}

func buildObjectOfSize(field string, size int) string {
	return `{"` + field + `":"` + strings.Repeat("x", size-len(field)-len(`{"":""}`)) + `"}`
}

func buildObjectOfDepth(depth int) string {
	return strings.Repeat(`{"a":`, depth) + "1" + strings.Repeat("}", depth)
}

func generateNames(prefix string, count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprint(prefix, i))
	}
	return names
}

func discardValue[T any](_ T, err error) error { return err }

// A limitChecker uses raw gRPC calls, because the SDK rejects some input on the client side.
type limitChecker struct {
	*testEnv
	queueCount int
}

func (c *limitChecker) nextQueueName() string {
	c.queueCount++
	return fmt.Sprint("limits", c.queueCount)
}

func (c *limitChecker) submitJob(settings *pb.JobSettings, records ...string) error {
	stream, err := pb.NewJobServiceClient(c.cluster.Client.Conn()).Submit(c.ctx)
	if err == nil {
		err = stream.Send(&pb.SubmitRequest{Queue: "limits", Settings: settings, Records: records})
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	return discardValue(stream.CloseAndRecv())
}

func (c *limitChecker) addRecords(queue string, records ...string) error {
	return discardValue(pb.NewRecordServiceClient(c.cluster.Client.Conn()).AddRecords(c.ctx, &pb.AddRecordsRequest{Queue: queue, Records: records}))
}

// leaseNewRecord adds a record to a new queue, and leases it with request.
func (c *limitChecker) leaseNewRecord(request *pb.LeaseRequest) (*pb.LeaseResponse, error) {
	request.Queue, request.Duration = c.nextQueueName(), cmp.Or(request.Duration, durationpb.New(testTimeout))
	c.requireNoError(c.addRecords(request.Queue, `{"a":1}`))
	return pb.NewLeaseServiceClient(c.cluster.Client.Conn()).Lease(c.ctx, request)
}

// releaseNewRecord completes a new record with outcome. If outcome is rejected, the lease must remain valid.
func (c *limitChecker) releaseNewRecord(outcome *pb.Outcome) error {
	lease, err := c.leaseNewRecord(&pb.LeaseRequest{})
	c.requireNoError(err)
	leases := pb.NewLeaseServiceClient(c.cluster.Client.Conn())
	outcome.RecordId, outcome.Action = lease.Records[0].Id, pb.Action_ACTION_DONE
	if _, err = leases.Release(c.ctx, &pb.ReleaseRequest{Lease: lease.Lease, Outcomes: []*pb.Outcome{outcome}}); err != nil {
		c.requireNoError(discardValue(leases.Renew(c.ctx, &pb.RenewRequest{Lease: lease.Lease})))
	}
	return err
}

func (c *limitChecker) createQueue(name string, settings *pb.QueueSettings) error {
	return discardValue(pb.NewQueueServiceClient(c.cluster.Client.Conn()).CreateQueue(c.ctx, &pb.CreateQueueRequest{Name: name, Settings: settings}))
}

func (c *limitChecker) createToken(name string, queues []string) error {
	return discardValue(pb.NewTokenServiceClient(c.cluster.Client.Conn()).CreateToken(c.ctx, &pb.CreateTokenRequest{Name: name, Role: pb.Role_ROLE_VIEW, Queues: queues}))
}

func (c *limitChecker) listLimits() []limitCase {
	const day = 24 * time.Hour
	leaseWithFilter := func(text string) error { return discardValue(c.leaseNewRecord(&pb.LeaseRequest{Where: text})) }
	limits := []limitCase{
		{"megabytes in a message", 4, "larger than max", func(size int) error {
			return c.submitJob(nil, slices.Repeat([]string{buildObjectOfSize("a", 1e6)}, size)...)
		}},
		{"added records", 8192, "8192", func(size int) error { return c.addRecords("limits", slices.Repeat([]string{"{}"}, size)...) }},
		{"leased records", 8192, "8192", func(size int) error { return discardValue(c.leaseNewRecord(&pb.LeaseRequest{Count: int32(size)})) }},
		{"emitted records", 8192, "8192", func(size int) error {
			return c.releaseNewRecord(&pb.Outcome{Emit: slices.Repeat([]*pb.Emit{{Queue: "limits", Record: "{}"}}, size)})
		}},
		{"days of a lease", 30, "30 days", func(size int) error {
			return discardValue(c.leaseNewRecord(&pb.LeaseRequest{Duration: durationpb.New(time.Duration(size) * day)}))
		}},
		{"thousands of bytes of arguments", 65, "65536", func(size int) error {
			return c.submitJob(&pb.JobSettings{Args: map[string]string{"a": strings.Repeat("x", 1000*size)}})
		}},
		{"rows in a block", 100_000, "100000", func(size int) error { return c.submitJob(&pb.JobSettings{BlockSize: new(int32(size))}) }},
		{"records in a canary", 10_000, "10000", func(size int) error { return c.submitJob(&pb.JobSettings{Canary: new(int32(size))}) }},
		{"indexes", 8, "8", func(size int) error {
			return c.createQueue(c.nextQueueName(), &pb.QueueSettings{Indexes: generateNames("f", size)})
		}},
		{"queues of a token", 100, "100", func(size int) error { return c.createToken(fmt.Sprint("limits", size), generateNames("q", size)) }},
		{"bytes of a formula", 64 << 10, "64 KiB", func(size int) error { return leaseWithFilter("a == 1" + strings.Repeat(" ", size-len("a == 1"))) }},
		{"saved megabytes in total", 1, "1 MiB", func(size int) error {
			lease := must(c.leaseNewRecord(&pb.LeaseRequest{}))
			var err error
			for _, field := range generateNames("f", size) {
				saves := []*pb.Save{{RecordId: lease.Records[0].Id, Fields: buildObjectOfSize(field, 1e6)}}
				_, err = pb.NewLeaseServiceClient(c.cluster.Client.Conn()).Renew(c.ctx, &pb.RenewRequest{Lease: lease.Lease, Saves: saves})
			}
			return err
		}},
	}
	for description, send := range map[string]func(object string) error{
		"a submitted record": func(object string) error { return c.submitJob(nil, object) },
		"an added record":    func(object string) error { return c.addRecords("limits", object) },
		"an emitted record": func(object string) error {
			return c.releaseNewRecord(&pb.Outcome{Emit: []*pb.Emit{{Queue: "limits", Record: object}}})
		},
		"a result": func(object string) error { return c.releaseNewRecord(&pb.Outcome{Result: object}) },
		"a save":   func(object string) error { return c.releaseNewRecord(&pb.Outcome{Save: object}) },
	} {
		limits = append(limits,
			limitCase{"bytes of " + description, 1 << 20, "1 MiB", func(size int) error { return send(buildObjectOfSize("a", size)) }},
			limitCase{"levels of " + description, 100, "100 deep", func(size int) error { return send(buildObjectOfDepth(size)) }})
	}
	return limits
}

// checkLimits asserts that each maxSize is accepted, and that maxSize+1 is rejected with an error that states the
// limit.
func (c *limitChecker) checkLimits() {
	for _, l := range c.listLimits() {
		if err := l.call(l.maxSize); err != nil {
			c.t.Errorf("%d %s: %.300v", l.maxSize, l.name, err)
		}
		c.expectLimitError(l.name, l.expectedText, l.call(l.maxSize+1))
	}
}

// checkQueueLimit creates queues up to the limit, and asserts that the next is rejected.
func (c *limitChecker) checkQueueLimit(existingCount int) {
	var group errgroup.Group
	group.SetLimit(200)
	for _, name := range generateNames("many", 10_000-existingCount) {
		group.Go(func() error { return c.createQueue(name, nil) })
	}
	c.requireNoError(group.Wait())
	c.expectLimitError("queues", "10000", c.createQueue("one-more", nil))
	c.expectLimitError("implicitly created queues", "10000", c.addRecords("one-more", "{}"))
}

func (c *limitChecker) expectLimitError(limitName, expectedText string, err error) {
	code, message := status.Code(err), status.Convert(err).Message()
	if code != codes.InvalidArgument && code != codes.ResourceExhausted || !strings.Contains(strings.ReplaceAll(message, ",", ""), expectedText) || len(message) > 1000 {
		c.t.Errorf("too many %s: got %.300v, expected a short error containing %q", limitName, err, expectedText)
	}
}
