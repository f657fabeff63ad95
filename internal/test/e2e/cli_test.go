//go:build unix

package e2e

import (
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/sluice/sluice/coordinator"
)

// TestScripts runs testdata/script. It adds these commands to testscript's:
//
//	coordinator          start a coordinator for this script, and set SLUICE_URL
//	exits N COMMAND...   run COMMAND, and assert exit status N
//	await COMMAND...     retry COMMAND until it succeeds
//	coordinator          start one for this script, and set SLUICE_URL
//	exits N COMMAND...   run a command, and demand that exit status
//	await COMMAND...     run a command again and again until it succeeds
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata/script",
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", filepath.Dir(sluicePath)+string(os.PathListSeparator)+env.Getenv("PATH"))
			env.Setenv("XDG_STATE_HOME", filepath.Join(env.WorkDir, "state"))
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"coordinator": startScriptCoordinator,
			"exits":       checkScriptExitStatus,
			"await":       retryScriptCommand,
		},
	})
}

func startScriptCoordinator(ts *testscript.TestScript, _ bool, _ []string) {
	node, err := coordinator.Start(coordinator.Config{Dir: ts.MkAbs("coordinator"), Listen: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler)})
	ts.Check(err)
	ts.Defer(func() { ts.Check(node.Close()) })
	ts.Setenv("SLUICE_URL", node.URL())
}

func checkScriptExitStatus(ts *testscript.TestScript, _ bool, args []string) {
	status := 0
	err := ts.Exec(args[1], args[2:]...)
	if exitErr, ok := errors.AsType[*exec.ExitError](err); ok {
		status, err = exitErr.ExitCode(), nil
	}
	ts.Check(err)
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("exit status %d, expected %s", status, args[0])
	}
}

func retryScriptCommand(ts *testscript.TestScript, _ bool, args []string) {
	deadline := time.Now().Add(time.Minute)
	for ts.Exec(args[0], args[1:]...) != nil {
		if time.Now().After(deadline) {
			ts.Fatalf("timed out after 1m waiting for %q to succeed", args)
		}
		time.Sleep(20 * time.Millisecond)
	}
}
