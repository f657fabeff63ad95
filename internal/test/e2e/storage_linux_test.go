package e2e

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/test/localcluster"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// storageTimeout is reached only if a coordinator hangs.
const storageTimeout = 2 * time.Minute

// startClusterOnTmpfs starts a cluster after mounting a tmpfs of sizeMiB on subdirectory of each data directory.
func startClusterOnTmpfs(t *testing.T, coordinatorCount int, subdirectory string, sizeMiB int) *testEnv {
	env := newTestEnv(t, 0)
	for i := range coordinatorCount {
		path := filepath.Join(env.Dir, fmt.Sprint("node", i+1), subdirectory)
		env.requireNoError(os.MkdirAll(path, 0o700))
		if err := unix.Mount("tmpfs", path, "tmpfs", 0, fmt.Sprintf("size=%dm", sizeMiB)); err != nil {
			t.Skipf("cannot mount a tmpfs, which needs root or `unshare -rm go test`: %v", err)
		}
		t.Cleanup(func() { env.requireNoError(unix.Unmount(path, unix.MNT_DETACH)) })
	}
	ctx, cancel := context.WithTimeout(env.ctx, storageTimeout)
	t.Cleanup(cancel)
	cluster, err := localcluster.Start(ctx, sluicePath, env.Dir, coordinatorCount)
	env.requireNoError(err)
	t.Cleanup(cluster.Close)
	env.ctx, env.cluster, env.Shell = ctx, cluster, cluster.Shell
	return env
}

// fillFileSystem appends to a file in directory until ENOSPC, and returns its path.
func (env *testEnv) fillFileSystem(directory string) string {
	env.t.Helper()
	file := must(os.OpenFile(filepath.Join(directory, "filler"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600))
	defer file.Close()
	for block := make([]byte, 1<<20); ; {
		if _, err := file.Write(block); errors.Is(err, unix.ENOSPC) {
			return file.Name()
		} else if err != nil {
			env.t.Fatal(err)
		}
	}
}

// writeRandomRecords writes input.jsonl, which compresses to about sizeMiB, and returns its row count.
func (env *testEnv) writeRandomRecords(sizeMiB int) (rowCount int) {
	var text strings.Builder
	for block := make([]byte, 4096); rowCount < sizeMiB<<20/len(block); rowCount++ {
		rand.Read(block)
		fmt.Fprintf(&text, "{\"data\":\"%x\"}\n", block)
	}
	env.writeFile("input.jsonl", text.String())
	return rowCount
}

// isCleanError reports whether the last line of stderr is an error message with expectedText, and not a stack trace.
func isCleanError(stderr, expectedText string) bool {
	stderr = strings.TrimSpace(stderr)
	lastLine := stderr[strings.LastIndexByte(stderr, '\n')+1:]
	return strings.HasPrefix(lastLine, "sluice: ") && strings.Contains(lastLine, expectedText)
}

// checkStorageExit waits for a coordinator to fail with expectedText in its log, and no panic.
func (env *testEnv) checkStorageExit(node *localcluster.Coordinator, expectedText string) {
	env.t.Helper()
	if status := env.getExitStatus(node.Wait(env.ctx)); status == 0 || !isCleanError(node.LogTail(), expectedText) {
		env.t.Fatalf("got exit status %d, expected a failure with %q in the log:\n%s", status, expectedText, node.LogTail())
	}
}

// Only the state is on the tmpfs, so the log can still be written, as when log.db has reached its working size.
func TestLeaderWithFullDiskExitsAndOthersContinue(t *testing.T) {
	t.Parallel()
	env := startClusterOnTmpfs(t, 3, "state", 256)
	leader := env.findLeader()
	fillerPath := env.fillFileSystem(filepath.Join(leader.Dir, "state"))
	rowCount := env.writeRandomRecords(24)
	submit := env.spawnSluice("submit", "q", "input.jsonl")
	env.checkStorageExit(leader, unix.ENOSPC.Error())
	env.requireNoError(submit.Wait(env.ctx))
	if jobs := env.runSluice("job", "list", "--json"); !strings.Contains(jobs, fmt.Sprint(rowCount)) {
		t.Errorf("expected a job of %d rows, got %s", rowCount, jobs)
	}

	env.requireNoError(leader.Restart())
	env.checkStorageExit(leader, unix.ENOSPC.Error())
	env.requireNoError(errors.Join(os.Remove(fillerPath), leader.Restart()))
	env.requireNoError(env.cluster.WaitUntilHealthy(env.ctx))
}

func TestCoordinatorRestartsOnFullDiskAndDeleteFreesSpace(t *testing.T) {
	t.Parallel()
	env := startClusterOnTmpfs(t, 1, "", 256)
	node := env.cluster.Coordinators[0]
	env.writeFile("kept.csv", "name\nkept\n")
	env.runSluice("submit", "kept", "kept.csv")
	env.writeRandomRecords(56)
	jobID := env.runSluice("submit", "q", "input.jsonl")
	node.Kill()
	env.fillFileSystem(node.Dir)

	env.requireNoError(node.Restart())
	env.requireNoError(env.cluster.WaitUntilHealthy(env.ctx))
	if _, err := env.Run(env.ctx, "add", "kept", "{}"); err == nil || !strings.Contains(err.Error(), "disk") {
		t.Errorf("got %v, expected add to be rejected for low disk space", err)
	}
	env.runSluice("job", "delete", jobID, "--force")
	env.requireNoError(node.WaitUntil(env.ctx, func() error {
		_, addErr := env.Run(env.ctx, "add", "kept", "{}")
		_, statErr := os.Stat(filepath.Join(node.Dir, "raft", "reserve"))
		return errors.Join(addErr, statErr)
	}))
	if records := env.runSluice("record", "list", "kept", "--json"); !strings.Contains(records, `"name":"kept"`) {
		t.Errorf("the other job lost its record: %s", records)
	}
}

func TestCorruptBlobFileIsNamedAndNeverCopied(t *testing.T) {
	t.Parallel()
	for name, command := range map[string][]string{
		"backup":    {"cluster", "backup", "corrupt.backup"},
		"read":      {"job", "results", "1", "--partial"},
		"force-new": {"cluster", "force-new", "--data", "node1"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := newTestEnv(t, 1)
			ctx, cancel := context.WithTimeout(env.ctx, storageTimeout)
			defer cancel()
			env.ctx = ctx
			node := env.cluster.Coordinators[0]
			env.writeRandomRecords(1)
			env.runSluice("submit", "q", "input.jsonl")
			env.requireNoError(node.Stop(env.ctx))
			blobPath := must(filepath.Glob(filepath.Join(node.Dir, "state", "*.blob")))[0]
			content := must(os.ReadFile(blobPath))
			content[len(content)/2] ^= 1
			env.requireNoError(os.WriteFile(blobPath, content, 0o600))

			if name == "force-new" {
				if _, err := env.Run(env.ctx, command...); err == nil || !isCleanError(err.Error(), filepath.Base(blobPath)) {
					t.Fatalf("got %v, expected an error that names %s", err, blobPath)
				}
				return
			}
			env.requireNoError(node.Restart())
			env.requireNoError(env.cluster.WaitUntilHealthy(env.ctx))
			env.spawnSluice(command...)
			env.checkStorageExit(node, filepath.Base(blobPath))
			if fileExists(filepath.Join(env.Dir, "corrupt.backup")) {
				t.Error("a backup of corrupt data was written")
			}
		})
	}
}

func TestForceNewTwiceKeepsData(t *testing.T) {
	t.Parallel()
	env := newTestEnv(t, 1)
	node := env.cluster.Coordinators[0]
	env.runSluice("add", "q", `{"name":"kept"}`)
	env.requireNoError(node.Stop(env.ctx))
	for range 2 {
		env.runSluice("cluster", "force-new", "--data", node.Dir)
	}
	env.requireNoError(node.Restart())
	env.requireNoError(env.cluster.WaitUntilHealthy(env.ctx))
	if records := env.runSluice("record", "list", "q", "--json"); !strings.Contains(records, "kept") {
		t.Errorf("got the records %s, expected the one added before force-new", records)
	}
	env.waitUntil("the address to be logged", func() bool { return strings.Contains(node.LogTail(), "id=") })
	if strings.Contains(node.LogTail(), "new address") {
		t.Errorf("the log reports a new address for an unchanged one:\n%s", node.LogTail())
	}
}

func TestRestartedVoterIsReadyOnlyOnceCaughtUp(t *testing.T) {
	t.Parallel()
	env := newTestEnv(t, 3)
	follower := must(env.cluster.FindFollower(env.ctx))
	env.requireNoError(follower.Stop(env.ctx))
	env.writeRandomRecords(24)
	env.runSluice("submit", "q", "input.jsonl")
	const series = "sluice_raft_applied_index"
	expectedIndex := must(env.cluster.GetMetric(env.ctx, env.findLeader(), series))
	env.requireNoError(follower.Restart())
	env.requireNoError(follower.WaitUntilReady(env.ctx))
	if appliedIndex := must(env.cluster.GetMetric(env.ctx, follower, series)); appliedIndex < expectedIndex {
		t.Errorf("/readyz succeeded at applied index %v, expected at least %v", appliedIndex, expectedIndex)
	}
}

func TestLargeResultsStopGrantsAndDeleteFreesSpace(t *testing.T) {
	if isRaceEnabled {
		t.Skip("under the race detector the large results are too slow for their leases; make test runs this")
	}
	t.Parallel()
	env := startClusterOnTmpfs(t, 1, "", 128)
	payload := make([]byte, 400_000)
	rand.Read(payload)
	env.writeFile("payload", fmt.Sprintf("%x", payload))
	env.writeFile("rows.csv", "n\n"+strings.Repeat("1\n", 1000))
	jobID := env.runSluice("submit", "q", "rows.csv")
	// The results of one round of slots are larger than the disk.
	env.startAgent("q", "--slots", "200", "--stdin", "--", "sh", "-c", "sleep 1; cat payload")
	env.waitForJob(jobID, func(job *pb.Job) bool { return job.Reason == pb.WaitReason_WAIT_REASON_DISK && job.Counts.Leased == 0 })
	if status := env.runSluice("job", "show", jobID); !strings.Contains(status, "sluice job delete") || strings.Contains(status, "failed") {
		t.Errorf("expected the remedy and no failed record:\n%s", status)
	}

	env.runSluice("job", "delete", jobID, "--force")
	env.requireNoError(env.cluster.Coordinators[0].WaitUntil(env.ctx, func() error {
		_, err := env.Run(env.ctx, "add", "other", "{}")
		return err
	}))
	env.runSluice("lease", "other", "--wait", "30s")
}
