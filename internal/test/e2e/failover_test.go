package e2e

import (
	"errors"
	"slices"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/pki"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func TestEveryRowHasOneResultAfterLeaderAndAgentKills(t *testing.T) {
	t.Parallel()
	const rowCount = 34_032
	env := newTestEnv(t, 3)
	// The last rows block, so that the job cannot finish before the kills.
	env.writeFile("tasks.csv", generateTaskCSV(rowCount, blockRowsAfter(rowCount-1000)))
	job := env.runSluice("submit", "tasks", "tasks.csv")
	killedAgent := env.startAgent("tasks", append([]string{"--name", "killed"}, getStreamWorkerArgs()...)...)
	env.startAgent("tasks", getStreamWorkerArgs()...)
	env.startAgent("tasks", getStreamWorkerArgs()...)

	leader := env.findLeader()
	env.waitForJob(job, func(job *pb.Job) bool { return job.Counts.Done >= rowCount/4 })
	env.requireNoError(killedAgent.WaitUntil(env.ctx, func() error {
		state, err := env.cluster.Client.Cluster().GetCluster(env.ctx, &pb.GetClusterRequest{})
		if err == nil && !slices.ContainsFunc(state.Agents, func(a *pb.ConnectedAgent) bool { return a.Name == "killed" && a.Held > 0 }) {
			err = errors.New("the agent has no leased record")
		}
		return err
	}))
	leader.Kill()
	killedAgent.Kill()
	env.unblockWorkers()
	env.runSluice("job", "wait", job)
	expectedResults := env.checkResults(job, rowCount)

	for _, node := range env.cluster.Coordinators {
		node.Kill()
	}
	for _, node := range env.cluster.Coordinators {
		env.requireNoError(node.Restart())
	}
	env.requireNoError(env.cluster.WaitUntilHealthy(env.ctx))
	if !slices.Equal(env.checkResults(job, rowCount), expectedResults) {
		t.Error("the results differ after every coordinator was restarted")
	}
}

func TestJobCompletesWhileLeaderIsSuspended(t *testing.T) {
	t.Parallel()
	const rowCount = 3000
	env := newTestEnv(t, 3)
	env.writeFile("tasks.csv", generateTaskCSV(rowCount, blockRowsAfter(rowCount/2)))
	job := env.runSluice("submit", "tasks", "tasks.csv")
	env.startAgent("tasks", getStreamWorkerArgs()...)
	env.waitForJob(job, func(job *pb.Job) bool { return job.Counts.Done > 0 && job.Counts.Leased > 0 })

	suspended := env.findLeader()
	err := suspended.Suspend()
	if errors.Is(err, errors.ErrUnsupported) {
		t.Skip("suspending a process needs Linux")
	}
	env.requireNoError(err)
	env.unblockWorkers()
	env.runSluice("job", "wait", job)
	expectedResults := env.checkResults(job, rowCount)

	env.requireNoError(suspended.Resume())
	env.requireNoError(env.cluster.WaitUntilHealthy(env.ctx))
	if !slices.Equal(env.checkResults(job, rowCount), expectedResults) {
		t.Error("the results differ after the old leader resumed")
	}
}

func TestStaleLeaderRejectsRenewal(t *testing.T) {
	t.Parallel()
	env := newTestEnv(t, 3)
	must(env.cluster.Client.Add(env.ctx, "q", task{}))
	staleLease := must(env.cluster.Client.Lease(env.ctx, "q", client.For(testTimeout)))

	// Use a raw stream to the old leader, because the SDK would fail over to the new one.
	suspended, url := env.findLeader(), must(pki.ParseURL(env.URL))
	conn := must(grpc.NewClient(suspended.Address, grpc.WithTransportCredentials(credentials.NewTLS(url.NewTLSConfig()))))
	defer conn.Close()
	stream := must(pb.NewLeaseServiceClient(conn).Work(metadata.AppendToOutgoingContext(env.ctx, "authorization", "Bearer "+url.Token)))
	renewRequest := &pb.WorkRequest{Id: 1, Request: &pb.WorkRequest_Renew{Renew: &pb.RenewRequest{Lease: staleLease.ID}}}
	env.requireNoError(stream.Send(renewRequest))
	if response, err := stream.Recv(); response.GetRenew() == nil {
		t.Fatalf("a live lease was not renewed: %v, %v", response, err)
	}

	err := suspended.Suspend()
	if errors.Is(err, errors.ErrUnsupported) {
		t.Skip("suspending a process needs Linux")
	}
	env.requireNoError(err)
	env.requireNoError(staleLease.Release(env.ctx))
	newLease := must(env.cluster.Client.Lease(env.ctx, "q", client.For(testTimeout)))
	renewRequest.Id++
	env.requireNoError(stream.Send(renewRequest))
	env.requireNoError(suspended.Resume())
	if response, _ := stream.Recv(); response.GetRenew() != nil {
		t.Error("the old leader renewed a lease whose record has another holder")
	}
	env.requireNoError(env.cluster.WaitUntilHealthy(env.ctx))
	env.requireNoError(newLease.Release(env.ctx, client.Outcome{Action: client.Done}))
}
