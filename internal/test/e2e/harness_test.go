package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/test/localcluster"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	testTimeout  = 8 * time.Minute // reached only by a test that hangs
	pollInterval = 10 * time.Millisecond
)

// A testEnv runs sluice in a temporary directory. Its methods fail the test on any error.
type testEnv struct {
	*localcluster.Shell
	cluster *localcluster.Cluster // nil if coordinatorCount was 0
	t       *testing.T
	ctx     context.Context
}

// newTestEnv returns an environment with a cluster of coordinatorCount nodes, or without a cluster if that is 0.
func newTestEnv(t *testing.T, coordinatorCount int) *testEnv {
	t.Helper()
	return newTestEnvWithBinary(t, sluicePath, coordinatorCount)
}

// newTestEnvWithBinary is newTestEnv for another build of sluice.
func newTestEnvWithBinary(t *testing.T, executable string, coordinatorCount int) *testEnv {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	t.Cleanup(cancel)
	env := &testEnv{Shell: &localcluster.Shell{Binary: executable, Dir: t.TempDir()}, t: t, ctx: ctx}
	if coordinatorCount > 0 {
		var err error
		env.cluster, err = localcluster.Start(ctx, executable, env.Dir, coordinatorCount)
		env.requireNoError(err)
		env.Shell = env.cluster.Shell
		t.Cleanup(env.cluster.Close)
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(env.Logs())
		}
		env.Close()
	})
	return env
}

func (env *testEnv) requireNoError(err error) {
	env.t.Helper()
	if err != nil {
		env.t.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// runSluice runs sluice with args, requires exit status 0, and returns its stdout.
func (env *testEnv) runSluice(args ...string) string {
	env.t.Helper()
	stdout, err := env.Run(env.ctx, args...)
	env.requireNoError(err)
	return stdout
}

// getExitStatus returns the exit status in err, or 0 if err is nil.
func (env *testEnv) getExitStatus(err error) int {
	env.t.Helper()
	if exitErr, ok := errors.AsType[*exec.ExitError](err); ok {
		return exitErr.ExitCode()
	}
	env.requireNoError(err)
	return 0
}

func (env *testEnv) spawnSluice(args ...string) *localcluster.Process {
	env.t.Helper()
	p, err := env.Spawn(args...)
	env.requireNoError(err)
	return p
}

// startAgent starts an agent with four slots.
func (env *testEnv) startAgent(queue string, args ...string) *localcluster.Process {
	env.t.Helper()
	return env.spawnSluice(append([]string{"agent", queue, "--slots", "4"}, args...)...)
}

func (env *testEnv) findLeader() *localcluster.Coordinator {
	env.t.Helper()
	leader, err := env.cluster.FindLeader(env.ctx)
	env.requireNoError(err)
	return leader
}

func (env *testEnv) waitForJob(id string, isSatisfied func(*pb.Job) bool) *pb.Job {
	env.t.Helper()
	jobID, err := env.cluster.WaitForJob(env.ctx, id, isSatisfied)
	env.requireNoError(err)
	return jobID
}

func isJobFinished(jobID *pb.Job) bool { return jobID.State == pb.JobState_JOB_STATE_FINISHED }

func (env *testEnv) writeFile(name, content string) {
	env.t.Helper()
	env.requireNoError(os.WriteFile(filepath.Join(env.Dir, name), []byte(content), 0o600))
}

func (env *testEnv) readFile(name string) string {
	env.t.Helper()
	text, err := os.ReadFile(filepath.Join(env.Dir, name))
	env.requireNoError(err)
	return string(text)
}

func (env *testEnv) listDirectory(directory string) []string {
	return must(fs.Glob(os.DirFS(filepath.Join(env.Dir, directory)), "*"))
}

// waitUntil polls isSatisfied. It aborts the test on a timeout, or if the test has already failed.
func (env *testEnv) waitUntil(description string, isSatisfied func() bool) {
	env.t.Helper()
	for !isSatisfied() {
		if env.ctx.Err() != nil || env.t.Failed() {
			env.t.Fatalf("aborted while waiting for %s (context error: %v)", description, env.ctx.Err())
		}
		time.Sleep(pollInterval)
	}
}

func (env *testEnv) unblockWorkers() { env.writeFile(unblockFile, "") }

// readAttempts returns the attempts that workers have started.
func (env *testEnv) readAttempts() []taskAttempt {
	env.t.Helper()
	text, err := os.ReadFile(filepath.Join(env.Dir, attemptLogFile))
	if !errors.Is(err, os.ErrNotExist) {
		env.requireNoError(err)
	}
	completeBytes := strings.LastIndexByte(string(text), '\n') + 1
	return decodeLines[taskAttempt](env, string(text[:completeBytes]))
}

// countBlockedAttempts returns the number of attempts that have started actionBlock.
func (env *testEnv) countBlockedAttempts() int {
	env.t.Helper()
	return len(slices.DeleteFunc(env.readAttempts(), func(attempt taskAttempt) bool { return attempt.Action != actionBlock }))
}

func decodeLines[T any](env *testEnv, text string) (values []T) {
	env.t.Helper()
	for line := range strings.Lines(text) {
		var value T
		if err := json.Unmarshal([]byte(line), &value); err != nil {
			env.t.Fatalf("%v in %.200q", err, line)
		}
		values = append(values, value)
	}
	return values
}

func formatTaskName(row int) string { return fmt.Sprintf("São Tomé, %d", row) }

// generateTaskCSV returns a CSV file of rowCount tasks.
func generateTaskCSV(rowCount int, getAction func(row int) string) string {
	var table strings.Builder
	table.WriteString("name,action\n")
	for row := 1; row <= rowCount; row++ {
		fmt.Fprintf(&table, "\"%s\",%s\n", formatTaskName(row), getAction(row))
	}
	return table.String()
}

// blockRowsAfter assigns actionBlock to the rows after lastUnblockedRow.
func blockRowsAfter(lastUnblockedRow int) func(int) string {
	return func(row int) string {
		if row > lastUnblockedRow {
			return actionBlock
		}
		return ""
	}
}

// A resultLine is a line of `job results`.
type resultLine struct {
	Row, Attempts         int
	Status, Result, Error string
	Record                task
}

// checkResults asserts that the job has one result for each of rowCount tasks, in input order, and returns them. Rows
// other than failedRows must be done at their first attempt.
func (env *testEnv) checkResults(jobID string, rowCount int, failedRows ...int) []resultLine {
	env.t.Helper()
	results := decodeLines[resultLine](env, env.runSluice("job", "results", jobID))
	if len(results) != rowCount {
		env.t.Fatalf("%d results for %d rows", len(results), rowCount)
	}
	for i, r := range results {
		name := formatTaskName(i + 1)
		output, _, _ := strings.Cut(r.Result, " at fence ")
		isCorrect := r.Status == "done" && r.Attempts == 1 && output == strings.ToUpper(name)
		if slices.Contains(failedRows, i+1) {
			isCorrect = r.Status == "failed" && r.Result == ""
		}
		if !isCorrect || r.Row != i+1 || r.Record.Name != name {
			env.t.Fatalf("result %d is wrong: %.300s", i+1, fmt.Sprintf("%+v", r))
		}
	}
	return results
}
