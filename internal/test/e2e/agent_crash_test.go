package e2e

import (
	"strings"
	"testing"

	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func TestOnlyPoisonRecordFails(t *testing.T) {
	t.Parallel()
	const rowCount, poisonRow = 300, 123
	env := newTestEnv(t, 1)
	env.writeFile("tasks.csv", generateTaskCSV(rowCount, func(row int) string { return map[int]string{poisonRow: actionBlock}[row] }))
	job := env.runSluice("submit", "tasks", "tasks.csv", "--attempts", "1")

	// Simulate a crash and a supervisor's restart each time poisonRow starts.
	agent := env.startAgent("tasks", getStreamWorkerArgs()...)
	crashCount := 0
	env.waitForJob(job, func(job *pb.Job) bool {
		if env.countBlockedAttempts() > crashCount {
			crashCount++
			env.requireNoError(agent.Restart())
		}
		return isJobFinished(job)
	})

	failure := env.checkResults(job, rowCount, poisonRow)[poisonRow-1]
	if !strings.Contains(failure.Error, "agent") {
		t.Errorf("the error does not mention the agent loss: %q", failure.Error)
	}
	if crashCount < 2 {
		t.Errorf("the record failed after %d crashes, expected at least 2: the first uses no attempt", crashCount)
	}
}
