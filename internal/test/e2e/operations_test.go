package e2e

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/test/localcluster"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func requireSignals(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("this test needs SIGTERM")
	}
}

// A backgroundLoad adds, submits and handles records until stopAndVerify is called.
type backgroundLoad struct {
	*testEnv
	ctx                     context.Context
	callers                 *errgroup.Group
	isStopping              atomic.Bool
	sentCount, handledCount atomic.Int64
	handledRecords          sync.Map // keyed by the record's JSON
}

func (env *testEnv) startLoad() *backgroundLoad {
	l := &backgroundLoad{testEnv: env}
	l.callers, l.ctx = errgroup.WithContext(env.ctx)
	newRecord := func() map[string]int64 { return map[string]int64{"n": l.sentCount.Add(1)} }
	l.startCaller(func(c *client.Client) error {
		_, err := c.Add(l.ctx, "load", newRecord())
		return err
	})
	l.startCaller(func(c *client.Client) error {
		records := make([]map[string]int64, 200)
		for i := range records {
			records[i] = newRecord()
		}
		job, err := client.SubmitSlice(l.ctx, c, "load", records)
		if err == nil {
			_, err = job.Wait(l.ctx)
		}
		return err
	})

	agentCtx, stop := context.WithCancel(env.ctx)
	var agents sync.WaitGroup
	env.t.Cleanup(agents.Wait)
	env.t.Cleanup(stop)
	for range 2 {
		// Long leases prevent spurious expiry on an overloaded test machine.
		config := agent.Config{Queue: "load", LeaseDuration: time.Minute, Logger: slog.New(slog.DiscardHandler)}
		agents.Go(func() {
			c := must(client.Connect(env.URL))
			defer c.Close()
			if err := agent.Run(agentCtx, c, config, agent.Each(l.handleRecord)); err != nil && agentCtx.Err() == nil {
				env.t.Errorf("agent.Run: %v", err)
			}
		})
	}
	return l
}

func (l *backgroundLoad) startCaller(call func(*client.Client) error) {
	l.callers.Go(func() error {
		c := must(client.Connect(l.URL))
		defer c.Close()
		for ticks := time.Tick(pollInterval); !l.isStopping.Load(); <-ticks {
			if err := call(c); err != nil {
				return err
			}
		}
		return nil
	})
}

func (l *backgroundLoad) handleRecord(_ context.Context, r *agent.Record) agent.Outcome {
	l.handledCount.Add(1)
	if _, isDuplicate := l.handledRecords.LoadOrStore(string(r.JSON()), true); isDuplicate || r.Attempt() != 1 {
		l.t.Errorf("%s ran twice, or at attempt %d", r.JSON(), r.Attempt())
	}
	return agent.Outcome{}
}

// waitForProgress returns once more records have been handled.
func (l *backgroundLoad) waitForProgress() {
	l.t.Helper()
	for targetCount, poll := l.handledCount.Load()+300, time.Tick(pollInterval); l.handledCount.Load() < targetCount; <-poll {
		l.requireNoError(context.Cause(l.ctx))
	}
}

// stopAndVerify stops the load, and asserts that no call failed and that each record ran once and is done.
func (l *backgroundLoad) stopAndVerify() {
	l.t.Helper()
	l.waitForProgress()
	l.isStopping.Store(true)
	l.requireNoError(l.callers.Wait())
	ctx := l.testEnv.ctx
	for poll := time.Tick(pollInterval); ; <-poll {
		queue, err := l.cluster.Client.Queues().GetQueue(ctx, &pb.GetQueueRequest{Name: "load"})
		l.requireNoError(err)
		if counts := queue.Queue.Counts; counts.Done == counts.Total {
			if counts.Total != l.sentCount.Load() || l.handledCount.Load() != counts.Total {
				l.t.Errorf("%d records were sent, %d stored and %d run", l.sentCount.Load(), counts.Total, l.handledCount.Load())
			}
			return
		}
	}
}

func (env *testEnv) checkMembers(memberCount, maxTolerated int) {
	env.t.Helper()
	env.requireNoError(env.cluster.WaitUntilHealthy(env.ctx))
	status := decodeLines[struct {
		Nodes     []struct{ Address string }
		Tolerated int `json:"failures_tolerated"`
	}](env, env.runSluice("cluster", "status", "--json"))[0]
	// On an overloaded machine a member can miss a health check, which lowers failures_tolerated.
	if len(status.Nodes) != memberCount || status.Tolerated > maxTolerated {
		env.t.Fatalf("expected %d members that tolerate %d failures, got %+v", memberCount, maxTolerated, status)
	}
}

// removeMember retries while another member is reported unhealthy. It accepts "no such coordinator", which the client's
// retry after an election can return.
func (env *testEnv) removeMember(node *localcluster.Coordinator) {
	env.t.Helper()
	env.waitUntil("the member's removal", func() bool {
		_, err := env.Run(env.ctx, "cluster", "remove", node.Address)
		if err != nil && strings.Contains(err.Error(), "no majority") {
			return false
		}
		if err != nil && !strings.Contains(err.Error(), "no such coordinator") {
			env.t.Fatal(err)
		}
		return true
	})
}

func TestRollingRestartCausesNoErrorsOrDuplicates(t *testing.T) {
	requireSignals(t)
	t.Parallel()
	env := newTestEnv(t, 3)
	load := env.startLoad()
	for _, node := range append(slices.Clone(env.cluster.Coordinators), nil, nil) {
		if load.waitForProgress(); node == nil {
			node = env.findLeader()
		}
		env.requireNoError(node.Stop(env.ctx))
		load.waitForProgress()
		env.requireNoError(node.Restart())
		env.requireNoError(node.WaitUntilReady(env.ctx))
	}
	load.stopAndVerify()
}

func TestClusterShrinksToOneAndGrowsToFiveUnderLoad(t *testing.T) {
	t.Parallel()
	env := newTestEnv(t, 3)
	load := env.startLoad()
	load.waitForProgress()
	// Remove the leader first. One address in the connection URL remains valid.
	for _, findNode := range []func(context.Context) (*localcluster.Coordinator, error){env.cluster.FindLeader, env.cluster.FindFollower} {
		node := must(findNode(env.ctx))
		env.removeMember(node)
		load.waitForProgress()
		env.cluster.RemoveCoordinator(node)
	}
	env.checkMembers(1, 0)
	if _, err := env.Run(env.ctx, "cluster", "remove", env.findLeader().Address); env.getExitStatus(err) != 5 {
		t.Fatalf("removing the last coordinator: %v", err)
	}
	for _, size := range []int{3, 5} {
		for len(env.cluster.Coordinators) < size {
			must(env.cluster.Join(t.TempDir()))
		}
		env.checkMembers(size, size/2)
		load.waitForProgress()
	}
	load.stopAndVerify()
	env.Close() // before the new directories are deleted
}

func TestWipedAndMovedFollowersRejoinUnderLoad(t *testing.T) {
	t.Parallel()
	env := newTestEnv(t, 3)
	load := env.startLoad()
	load.waitForProgress()
	wiped := must(env.cluster.FindFollower(env.ctx))
	env.requireNoError(wiped.Wipe())
	load.waitForProgress()
	env.requireNoError(wiped.Restart())
	env.requireNoError(wiped.WaitUntilReady(env.ctx))
	env.checkMembers(3, 1)

	env.cluster.RemoveCoordinator(wiped)
	env.requireNoError(must(env.cluster.Join(wiped.Dir)).WaitUntilReady(env.ctx))
	env.checkMembers(3, 1)

	// After this kill, the quorum depends on the node that rejoined.
	env.cluster.Coordinators[0].Kill()
	load.stopAndVerify()
}

// populateCluster stores one of each kind of object, and returns a URL with a view token.
func (env *testEnv) populateCluster() (viewerURL string) {
	env.writeFile("tasks.csv", generateTaskCSV(700, func(int) string { return "" }))
	env.runSluice("submit", "tasks", "tasks.csv", "--name", "finished", "--arg", "k=v")
	env.runSluice(append([]string{"agent", "tasks", "--until-idle"}, getStreamWorkerArgs()...)...)
	env.runSluice("job", "pause", env.runSluice("submit", "tasks", "tasks.csv", "--again", "--watermark", "10"))
	env.runSluice("queue", "create", "people", "--index", "city", "--unique", "email")
	env.runSluice("add", "people", `{"email":"ana@example.com","city":"Oslo"}`)
	env.runSluice("apply", must(filepath.Abs("../../../docs/examples/flows/flows.yaml")))
	return env.runSluice("token", "create", "--name", "viewer", "--role", "view")
}

// describeStoredData returns the CLI's output for everything that populateCluster stored.
func (env *testEnv) describeStoredData(viewerURL string) string {
	env.t.Helper()
	text := env.runSluice("token", "list", "--json")
	for _, line := range []string{"job list --json", "job results 1", "job results 2 --partial", "record get 3/1 --json", "queue show people --json", "export"} {
		text += "\n" + env.runSluice(append(strings.Fields(line), "--url", viewerURL)...)
	}
	return text
}

func TestRestoreAndForceNewRecoverAllData(t *testing.T) {
	t.Parallel()
	env := newTestEnv(t, 3)
	viewerURL := env.populateCluster()
	expected := env.describeStoredData(viewerURL)
	env.runSluice("cluster", "backup", "sluice.backup")
	if info := must(os.Stat(filepath.Join(env.Dir, "sluice.backup"))); runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
		t.Errorf("the backup has mode %v", info.Mode())
	}
	env.runSluice("add", "people", `{"email":"lost@example.com"}`)

	for _, command := range [][]string{{"restore", "sluice.backup"}, {"force-new"}} {
		survivor := env.findLeader()
		for _, node := range env.cluster.Coordinators {
			if node.Kill(); node != survivor || command[0] == "restore" {
				env.requireNoError(node.Wipe())
			}
		}
		env.runSluice(slices.Concat([]string{"cluster"}, command, []string{"--data", survivor.Dir})...)
		for _, node := range env.cluster.Coordinators {
			env.requireNoError(node.Restart())
		}
		env.checkMembers(3, 1)
		if actual := env.describeStoredData(viewerURL); actual != expected {
			t.Fatalf("after %s: %v", command[0], describeFirstDifference(actual, expected))
		}
	}
	env.runSluice("job", "resume", "2")
	env.runSluice(append([]string{"agent", "tasks", "--until-idle"}, getStreamWorkerArgs()...)...)
	env.checkResults("2", 700)
}

func describeFirstDifference(actual, expected string) error {
	expectedLines := strings.Split(expected, "\n")
	for i, line := range strings.Split(actual, "\n") {
		if i < len(expectedLines) && line != expectedLines[i] {
			return fmt.Errorf("line %d is\n%s\nexpected\n%s", i+1, line, expectedLines[i])
		}
	}
	return errors.New("the number of lines differs")
}
