package coordinator

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/coordinator/internal/authz"
	"github.com/sluice/sluice/internal/protocol/apierror"
	"github.com/sluice/sluice/internal/protocol/limits"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func startEmbeddedNode(t *testing.T) *Coordinator {
	t.Helper()
	c, err := Start(Config{Dir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return c
}

func TestEveryMethodHasAPermission(t *testing.T) {
	methodCount := 0
	for service, info := range startEmbeddedNode(t).server.GetServiceInfo() {
		for _, m := range info.Methods {
			method := "/" + service + "/" + m.Name
			_, hasPermission := authz.Permissions[method]
			switch isPublic := strings.HasPrefix(service, "grpc.") || method == pb.ClusterService_GetLeader_FullMethodName; {
			case hasPermission && !isPublic:
				methodCount++
			case !isPublic:
				t.Errorf("%s has no row in authz.Permissions", method)
			}
		}
	}
	if methodCount != len(authz.Permissions) {
		t.Errorf("%d rows for %d methods", len(authz.Permissions), methodCount)
	}
}

// callWithResourceIDs calls any method, with queue, job and lease in every request field that accepts them.
func callWithResourceIDs(t *testing.T, c *client.Client, method, queue, job, lease string) error {
	t.Helper()
	descriptor, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(strings.ReplaceAll(method[1:], "/", ".")))
	if err != nil {
		t.Fatal(err)
	}
	methodDescriptor := descriptor.(protoreflect.MethodDescriptor)
	requestType, err := protoregistry.GlobalTypes.FindMessageByName(methodDescriptor.Input().FullName())
	if err != nil {
		t.Fatal(err)
	}
	values := map[protoreflect.Name]string{"queue": queue, "name": queue, "id": job, "job_id": job, "lease": lease}
	if strings.Contains(method, "RecordService") {
		values["id"] += "/1"
	}
	m := requestType.New()
	for name, value := range values {
		if field := m.Descriptor().Fields().ByName(name); field != nil && field.Kind() == protoreflect.StringKind {
			m.Set(field, protoreflect.ValueOfString(value))
		}
	}
	request := m.Interface()
	if method == pb.LeaseService_Work_FullMethodName {
		request = &pb.WorkRequest{Request: &pb.WorkRequest_Report{Report: &pb.Report{Agent: &pb.Agent{Id: "a", Queue: queue, Slots: 1}}}}
	}
	stream, err := c.Conn().NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	if err != nil {
		t.Fatal(err)
	}
	_, _ = stream.SendMsg(request), stream.CloseSend() // RecvMsg returns the cause of either error
	return stream.RecvMsg(new(emptypb.Empty))
}

func TestEveryMethodEnforcesRoleAndScope(t *testing.T) {
	node := startEmbeddedNode(t)
	requireNoError := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	admin, err := node.Connect()
	requireNoError(err)
	job, err := client.SubmitSlice(t.Context(), admin, "payroll", []map[string]int{{"n": 1}, {"n": 2}})
	requireNoError(err)
	activeLease, err := admin.Lease(t.Context(), "payroll", client.For(limits.MaxLeaseDuration))
	requireNoError(err)
	connectWithRole := func(role pb.Role, queues ...string) *client.Client {
		created, err := admin.Tokens().CreateToken(t.Context(), &pb.CreateTokenRequest{Name: fmt.Sprintf("%v-%d", role, len(queues)), Role: role, Queues: queues})
		requireNoError(err)
		c, err := node.ConnectAs(created.Secret)
		requireNoError(err)
		return c
	}
	anonymousClient, err := node.ConnectAs("")
	requireNoError(err)
	otherQueueClient := connectWithRole(pb.Role_ROLE_ADMIN, "other")
	clientsByRole := map[pb.Role]*client.Client{}
	for role := pb.Role_ROLE_VIEW; role < pb.Role_ROLE_ADMIN; role++ {
		clientsByRole[role] = connectWithRole(role)
	}

	readMethodPattern := regexp.MustCompile(`^(Get|List|Wait|Read|Check|Match)`)
	isQueueIndependent := map[string]bool{"OpenSession": true, "WhoAmI": true, "CreateSignInLink": true, "ListQueues": true}
	for method, p := range authz.Permissions {
		name := path.Base(method)
		if err := callWithResourceIDs(t, anonymousClient, method, "payroll", job.ID, activeLease.ID); !errors.Is(err, apierror.BadToken) {
			t.Errorf("%s without a token: %v", name, err)
		}
		if err := callWithResourceIDs(t, otherQueueClient, method, "payroll", job.ID, activeLease.ID); errors.Is(err, apierror.NotPermitted) == isQueueIndependent[name] {
			t.Errorf("%s with another queue's token: %v", name, err)
		}
		for role, c := range clientsByRole {
			if err := callWithResourceIDs(t, c, method, "", "", ""); errors.Is(err, apierror.NotPermitted) == p.Allows(role) {
				t.Errorf("%s as %v: %v", name, role, err)
			}
		}
		isReadOnly := isQueueIndependent[name] || readMethodPattern.MatchString(name)
		if p.Allows(pb.Role_ROLE_VIEW) && !isReadOnly {
			t.Errorf("view may call %s", name)
		}
	}
	if status, err := job.Status(t.Context()); err != nil || status.Counts.Leased != 1 || status.Counts.Ready != 1 || status.State != pb.JobState_JOB_STATE_RUNNING {
		t.Errorf("rejected calls changed the job: %v, %v", status, err)
	}
}
