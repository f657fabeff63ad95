package e2e

import (
	"os"
	"syscall"
	"testing"
)

// orphanScript orphans two processes, one of them in a new session, and succeeds once both have been reaped. It relies
// on `kill -0` succeeding for a zombie.
const orphanScript = `(sleep 0 & echo $! > orphans; setsid sleep 0 & echo $! >> orphans)
for attempt in $(seq 1000); do
	alive=
	for pid in $(cat orphans); do kill -0 "$pid" 2>/dev/null && alive=$pid; done
	[ -z "$alive" ] && exit 0
	sleep 0.01
done
echo "process $alive is a zombie" >&2; exit 65
`

func TestAgentAsPID1ReapsOrphans(t *testing.T) {
	t.Parallel()
	env := newTestEnv(t, 1)
	cmd := env.Command(env.ctx, "agent", "q", "--slots", "1", "--", "sh", "-c", orphanScript)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWPID,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	agent, err := env.SpawnCommand("agent", cmd)
	if err != nil {
		t.Skip("this test needs user and PID namespaces:", err)
	}
	env.writeFile("in.csv", "n\n1\n")
	env.runSluice("submit", "q", "in.csv", "--wait")
	env.requireNoError(agent.Signal(syscall.SIGTERM))
	env.requireNoError(agent.Wait(env.ctx))

	failingCommand := env.Command(env.ctx, "run", "in.csv", "--attempts", "1", "--", "false")
	failingCommand.SysProcAttr = cmd.SysProcAttr
	if status := env.getExitStatus(failingCommand.Run()); status != 1 {
		t.Errorf("a failed run as PID 1 has exit status %d, expected 1", status)
	}
}
