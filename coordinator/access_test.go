package coordinator_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/coordinator"
	"github.com/sluice/sluice/internal/protocol/apierror"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func startNode(t *testing.T, config coordinator.Config) (*coordinator.Coordinator, *client.Client) {
	t.Helper()
	if config.Dir == "" {
		config.Dir = t.TempDir()
	}
	node := must(coordinator.Start(config))(t)
	t.Cleanup(func() { node.Close() })
	admin := must(node.Connect())(t)
	t.Cleanup(func() { admin.Close() })
	return node, admin
}

func createToken(t *testing.T, admin *client.Client, name string, role pb.Role, queues ...string) string {
	t.Helper()
	return must(admin.Tokens().CreateToken(t.Context(), &pb.CreateTokenRequest{Name: name, Role: role, Queues: queues}))(t).Secret
}

func withBearerToken(ctx context.Context, secret string) context.Context {
	return metadata.NewOutgoingContext(ctx, metadata.Pairs("authorization", "Bearer "+secret))
}

func newReportRequest(report *pb.Report) *pb.WorkRequest {
	return &pb.WorkRequest{Request: &pb.WorkRequest_Report{Report: report}}
}

func TestScopedTokenListsAndEmitsOnlyInScope(t *testing.T) {
	node, admin := startNode(t, coordinator.Config{})
	ctx := t.Context()
	jobID := submitRecords(t, admin, "own", `{"to":"next"}`, `{"to":"payroll"}`)
	submitRecords(t, admin, "payroll", `{}`)

	viewer := must(node.ConnectAs(createToken(t, admin, "viewer", pb.Role_ROLE_VIEW, "own")))(t)
	jobs := must(viewer.Jobs().ListJobs(ctx, &pb.ListJobsRequest{}))(t).Jobs
	queues := must(viewer.Queues().ListQueues(ctx, &pb.ListQueuesRequest{}))(t).Queues
	if len(jobs) != 1 || jobs[0].Id != jobID || len(queues) != 1 || queues[0].Name != "own" {
		t.Errorf("the scoped token lists jobs %v and queues %v, expected one of each", jobs, queues)
	}

	worker := must(node.ConnectAs(createToken(t, admin, "worker", pb.Role_ROLE_AGENT, "own", "next")))(t)
	requireNoError(t, agent.Run(ctx, worker, agent.Config{Queue: "own", UntilIdle: true}, agent.Each(func(_ context.Context, r *agent.Record) agent.Outcome {
		return agent.Outcome{Emit: []agent.Emit{{Queue: []string{"next", "payroll"}[r.Row()-1], Record: []byte(`{}`)}}}
	})))
	results := readResults(t, admin, jobID)
	if results[0].Status != pb.RecordStatus_RECORD_STATUS_DONE || !strings.Contains(results[1].Error, "has no access to queue payroll") {
		t.Errorf("got %v", results)
	}
	if total := must(admin.Queues().GetQueue(ctx, &pb.GetQueueRequest{Name: "payroll"}))(t).Queue.Counts.Total; total != 1 {
		t.Errorf("payroll has %d records", total)
	}
}

func TestScopedTokenCannotAccessOtherAgents(t *testing.T) {
	node, admin := startNode(t, coordinator.Config{})
	ctx := t.Context()
	submitRecords(t, admin, "payroll", `{}`)
	otherAgentStream := must(admin.Leases().Work(ctx))(t)
	requireNoError(t, otherAgentStream.Send(newReportRequest(&pb.Report{Want: 1, Agent: &pb.Agent{Id: "theirs", Queue: "payroll", Slots: 1, LeaseDuration: durationpb.New(time.Hour)}})))
	var leaseID string
	for leaseID == "" {
		leaseID = must(otherAgentStream.Recv())(t).GetGrant().GetLease()
	}

	worker := must(node.ConnectAs(createToken(t, admin, "worker", pb.Role_ROLE_AGENT, "own")))(t)
	scopedAgent := &pb.Agent{Id: "own", Queue: "own", Slots: 1}
	for _, request := range []*pb.WorkRequest{
		newReportRequest(&pb.Report{Agent: &pb.Agent{Id: "theirs", Queue: "own", Slots: 1}}),
		newReportRequest(&pb.Report{Agent: scopedAgent, Renew: []string{leaseID}}),
		newReportRequest(&pb.Report{Agent: scopedAgent, Releases: []*pb.ReleaseRequest{{Lease: leaseID}}}),
		{Request: &pb.WorkRequest_Lease{Lease: &pb.LeaseRequest{Queue: "payroll"}}},
		{Request: &pb.WorkRequest_Renew{Renew: &pb.RenewRequest{Lease: leaseID}}},
		{Request: &pb.WorkRequest_Release{Release: &pb.ReleaseRequest{Lease: leaseID}}},
	} {
		stream := must(worker.Leases().Work(ctx))(t)
		requireNoError(t, stream.Send(request))
		response, err := stream.Recv()
		if err == nil {
			err = apierror.FromProto(response.GetError())
		}
		requireAPIError(t, err, apierror.NotPermitted, "limited to: own")
	}
	requireNoError(t, admin.Leased(leaseID).Renew(ctx, time.Hour))
}

func TestRevocationEndsStreamsAndSurvivesFailover(t *testing.T) {
	c := startCluster(t)
	leaderIndex := c.waitForLeader()
	_, conn := c.dialNode((leaderIndex + 1) % 3)
	revokedCtx := withBearerToken(t.Context(), createToken(t, c.client, "revoked", pb.Role_ROLE_ADMIN))
	validCtx := withBearerToken(t.Context(), createToken(t, c.client, "kept", pb.Role_ROLE_VIEW))

	submission := must(pb.NewJobServiceClient(conn).Submit(revokedCtx))(t)
	requireNoError(t, submission.Send(&pb.SubmitRequest{Queue: "q", Records: []string{`{}`}}))
	workStream := must(pb.NewLeaseServiceClient(conn).Work(revokedCtx))(t)
	requireNoError(t, workStream.Send(newReportRequest(&pb.Report{Agent: &pb.Agent{Id: "a", Queue: "q", Slots: 1, LeaseDuration: durationpb.New(time.Hour)}})))
	must(workStream.Recv())(t)

	must(c.client.Tokens().RevokeToken(t.Context(), &pb.RevokeTokenRequest{Name: "revoked"}))(t)
	var err error
	for err == nil {
		_, err = workStream.Recv()
	}
	requireAPIError(t, apierror.FromStatus(err), apierror.BadToken, "revoked")
	requireAPIError(t, apierror.FromStatus(submission.RecvMsg(new(pb.SubmitResponse))), apierror.BadToken, "revoked")

	requireNoError(t, c.nodes[leaderIndex].Close())
	tokens := client.New(conn).Tokens()
	if token := must(tokens.WhoAmI(validCtx, &pb.WhoAmIRequest{}))(t).Token; token.Name != "kept" || token.Creator != "root" {
		t.Errorf("got %v", token)
	}
	_, err = tokens.WhoAmI(revokedCtx, &pb.WhoAmIRequest{})
	requireAPIError(t, err, apierror.BadToken)
	_, err = tokens.ListTokens(validCtx, &pb.ListTokensRequest{})
	requireAPIError(t, err, apierror.NotPermitted, "role view")
}

func TestTokenExpiryCancelsCallAndFreesName(t *testing.T) {
	node, admin := startNode(t, coordinator.Config{})
	request := &pb.CreateTokenRequest{Name: "brief", Role: pb.Role_ROLE_AGENT, Lifetime: durationpb.New(300 * time.Millisecond)}
	expiringClient := must(node.ConnectAs(must(admin.Tokens().CreateToken(t.Context(), request))(t).Secret))(t)
	_, err := expiringClient.Leases().Lease(t.Context(), &pb.LeaseRequest{Queue: "q", Wait: durationpb.New(time.Hour)})
	requireAPIError(t, err, apierror.BadToken, "expired")

	createToken(t, admin, "brief", pb.Role_ROLE_VIEW)
	_, err = admin.Tokens().CreateToken(t.Context(), request)
	requireAPIError(t, err, apierror.AlreadyExists)
}

func TestRetriedCreateTokenReturnsValidSecret(t *testing.T) {
	c := startCluster(t)
	ctx, conn := c.dialNode(c.waitForLeader())
	session := must(callWithRetry(ctx, pb.NewSessionServiceClient(conn).OpenSession, &pb.OpenSessionRequest{}))(t).Session
	ctx = metadata.AppendToOutgoingContext(ctx, "sluice-call-bin", string(must(proto.Marshal(&pb.Call{Session: session, Number: 1}))(t)))
	tokens := pb.NewTokenServiceClient(conn)
	for range 2 {
		created := must(callWithRetry(ctx, tokens.CreateToken, &pb.CreateTokenRequest{Name: "once", Role: pb.Role_ROLE_VIEW}))(t)
		must(callWithRetry(withBearerToken(t.Context(), created.Secret), tokens.WhoAmI, &pb.WhoAmIRequest{}))(t)
	}
}

func TestAuditLogAndDiskContainNoSecret(t *testing.T) {
	dir := t.TempDir()
	logFile := must(os.Create(filepath.Join(dir, "log")))(t)
	defer logFile.Close()
	node, admin := startNode(t, coordinator.Config{Dir: dir, Logger: slog.New(slog.NewTextHandler(logFile, nil))})
	secret := createToken(t, admin, "ana", pb.Role_ROLE_SUBMIT, "q", "r")
	submitter := must(node.ConnectAs(secret))(t)
	job := submitRecords(t, submitter, "q", `{}`)
	must(submitter.Jobs().PauseJob(t.Context(), &pb.PauseJobRequest{Id: job}))(t)
	_, err := submitter.Queues().DeleteQueue(t.Context(), &pb.DeleteQueueRequest{Name: "q", Force: true})
	requireAPIError(t, err, apierror.NotPermitted)
	_, err = admin.Tokens().RevokeToken(t.Context(), &pb.RevokeTokenRequest{Name: secret})
	requireAPIError(t, err, apierror.InvalidRequest, "not its name")
	requireNoError(t, node.Close())

	text := string(must(os.ReadFile(logFile.Name()))(t))
	for _, expected := range []string{
		"token=root call=CreateToken outcome=OK name=ana role=ROLE_SUBMIT queues=q,r\n",
		fmt.Sprintf("token=ana call=PauseJob outcome=OK id=%s\n", job),
		"token=ana call=DeleteQueue outcome=PermissionDenied name=q force=true\n",
	} {
		if !strings.Contains(text, expected) {
			t.Errorf("no %q in\n%s", expected, text)
		}
	}
	requireNoError(t, filepath.WalkDir(dir, func(path string, entry os.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && strings.Contains(string(must(os.ReadFile(path))(t)), secret) {
			t.Errorf("%s holds the secret", path)
		}
		return err
	}))
}
