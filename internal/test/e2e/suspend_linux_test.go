package e2e

import (
	"strings"
	"testing"
	"time"
)

func TestSuspendedRunRepeatsNoCommand(t *testing.T) {
	t.Parallel()
	// An agent with the default lease stops its commands after 8 s without a renewal.
	const suspension = 9 * time.Second
	env := newTestEnv(t, 0)
	env.writeFile("in.csv", "n\n1\n2\n")
	env.writeFile("started", "")
	env.writeFile("handler.sh", `echo "$1" >> started; until [ -e "unblock$1" ]; do sleep 0.01; done; echo "output $1"`)
	run := env.spawnSluice("run", "in.csv", "--slots", "2", "--", "sh", "handler.sh", "{{n}}")
	env.waitUntil("both commands to start", func() bool { return len(strings.Fields(env.readFile("started"))) == 2 })

	// Row 1 finishes during the suspension, and row 2 after it.
	env.requireNoError(run.Suspend())
	env.writeFile("unblock1", "")
	time.Sleep(suspension)
	env.requireNoError(run.Resume())
	env.waitUntil("row 1's output", func() bool { return strings.Contains(run.LogTail(), "output 1") })
	env.writeFile("unblock2", "")
	env.requireNoError(run.Wait(env.ctx))
	if started := strings.Fields(env.readFile("started")); len(started) != 2 {
		t.Errorf("started rows %v, expected each once", started)
	}
	if log := run.LogTail(); strings.Contains(log, "sluice:") {
		t.Errorf("the run printed a warning:\n%s", log)
	}
}
