package e2e

import (
	"fmt"
	"strings"
	"testing"
)

func TestKilledRunRetriesOnlyUncommittedRecords(t *testing.T) {
	t.Parallel()
	const rowCount, slots = 60, 4
	env := newTestEnv(t, 0)
	env.writeFile("tasks.csv", generateTaskCSV(rowCount, blockRowsAfter(rowCount/2)))
	args := append([]string{"run", "tasks.csv", "--attempts", "1", "--slots", fmt.Sprint(slots), "--max-active", fmt.Sprint(slots)}, getWorkerArgs()...)

	// Once blocked records reach --max-active, every other started record has been committed.
	firstRun := env.spawnSluice(args...)
	env.requireNoError(firstRun.WaitUntil(env.ctx, func() error {
		if blockedCount := env.countBlockedAttempts(); blockedCount < slots {
			return fmt.Errorf("only %d records are blocked", blockedCount)
		}
		return nil
	}))
	firstRun.Kill()
	interrupted := map[string]int{}
	for _, attempt := range env.readAttempts() {
		if attempt.Action == actionBlock {
			interrupted[attempt.Name] = 1
		}
	}

	env.unblockWorkers()
	output := strings.Split(env.runSluice(args...), "\n")
	if len(output) != rowCount {
		t.Fatalf("%d lines for %d rows: %q", len(output), rowCount, output)
	}
	attemptCounts := map[string]int{}
	for _, attempt := range env.readAttempts() {
		if attemptCounts[attempt.Name]++; attempt.Attempt != 1 {
			t.Errorf("%s ran as attempt %d", attempt.Name, attempt.Attempt)
		}
	}
	for i, actual := range output {
		name := formatTaskName(i + 1)
		if actual != strings.ToUpper(name) {
			t.Errorf("line %d is %q", i+1, actual)
		}
		if expected := 1 + interrupted[name]; attemptCounts[name] != expected {
			t.Errorf("%s ran %d times, expected %d", name, attemptCounts[name], expected)
		}
	}
}
