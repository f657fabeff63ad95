//go:build unix

package command

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice/sluice/agent"
)

// logLines is a log destination that a test can block on.
type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func newTestHandler(t testing.TB, config Config) (*Handler, logLines) {
	t.Helper()
	log := make(logLines, 100)
	config.Logger = slog.New(slog.NewTextHandler(log, nil))
	h, err := New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = h.Close() })
	return h, log
}

func buildShellArgs(script string, args ...string) []string {
	return append([]string{"sh", "-c", script, "_"}, args...)
}

// runRecords runs one batch, and returns the description of each record's outcome.
func runRecords(ctx context.Context, h *Handler, texts ...string) []string {
	records, outcomes := make([]*agent.Record, len(texts)), make([]string, len(texts))
	for i, text := range texts {
		info := agent.RecordInfo{JobID: "12", Row: int64(i + 1), UIDPrefix: "u-", Attempt: 2, Fence: 812, Args: map[string]string{"k": "v"}}
		records[i], outcomes[i] = agent.NewRecord([]byte(text), info), "handed back"
	}
	h.Handle(ctx, 0, records, func(i int, o agent.Outcome) { outcomes[i] = describeOutcome(o) })
	return outcomes
}

func TestProcessPerRecord(t *testing.T) {
	t.Setenv("SLUICE_URL", "secret")
	t.Setenv("OTHER", "kept")
	largeRecord := `{"a":"` + strings.Repeat("x", 900_000) + `"}`
	for name, testCase := range map[string]struct {
		Config
		record, expected string
	}{
		"last newline":      {Config{Args: buildShellArgs(`printf 'é"\n\n'`)}, `{}`, `result="é\"\n"`},
		"record on stdin":   {Config{Args: buildShellArgs(`read -r line && echo "$line"`)}, `{"a":1}`, `result="{\"a\":1}"`},
		"empty stdin":       {Config{Args: buildShellArgs(`cat; echo "$1"`, "{{a}}")}, `{"a":"$(x); y"}`, `result="$(x); y"`},
		"stdin as well":     {Config{Args: buildShellArgs(`cat`, "{{a}}"), Stdin: true}, `{"a":1}`, `result="{\"a\":1}"`},
		"large stdin":       {Config{Args: []string{"cat"}}, largeRecord, `result="{\"a\":\"xxx*`},
		"unread stdin":      {Config{Args: []string{"true"}}, largeRecord, `result=""`},
		"environment":       {Config{Args: buildShellArgs(`echo $SLUICE_RECORD_ID $SLUICE_RECORD_UID $SLUICE_ATTEMPT $SLUICE_FENCE $SLUICE_URL $OTHER`)}, `{}`, `result="12/1 u-1 2 812 kept"`},
		"capture stderr":    {Config{Args: buildShellArgs(`echo a; echo b >&2`), Capture: CaptureStderr}, `{}`, `result="b"`},
		"capture both":      {Config{Args: buildShellArgs(`echo a; echo b >&2; echo c`), Capture: CaptureBoth}, `{}`, `result="a\nb\nc"`},
		"captured error":    {Config{Args: buildShellArgs(`echo b >&2; exit 1`), Capture: CaptureStderr}, `{}`, `exit=1 error=b`},
		"retry":             {Config{Args: buildShellArgs(`echo a; printf 'no \377\n' >&2; exit 3`)}, `{}`, "exit=3 error=stdout:\na\nstderr:\nno ?"},
		"binary stdout":     {Config{Args: buildShellArgs(`printf 'a\0b'; exit 3`)}, `{}`, `exit=3 error=exit status 3`},
		"permanent":         {Config{Args: buildShellArgs(`exit 65`)}, `{}`, `permanent exit=65 error=exit status 65`},
		"signal":            {Config{Args: buildShellArgs(`kill -9 $$`)}, `{}`, `exit=137 error=terminated by signal 9 (killed)`},
		"terminal prompt":   {Config{Args: buildShellArgs(`kill -TTIN $$`)}, `{}`, `exit=137 error=stopped for using the terminal*`},
		"largest result":    {Config{Args: buildShellArgs(`yes | tr -d '\n' | head -c 1048574; echo`)}, `{}`, `result="yyy*`},
		"large once quoted": {Config{Args: buildShellArgs(`yes | head -c 1000000`)}, `{}`, `permanent error=the command's output is over the limit*`},
		"endless output":    {Config{Args: []string{"yes"}}, `{}`, `permanent error=the command's output is over the limit*`},
		"not UTF-8":         {Config{Args: buildShellArgs(`printf 'Jos\351'`)}, `{}`, `permanent error=the command's output is not valid UTF-8 (byte 4 is 0xe9)*`},
		"long arguments":    {Config{Args: []string{"true", strings.Repeat("{{a}}", 10)}}, largeRecord, `permanent error=the command's arguments are too long*`},
		"reply":             {Config{Args: buildShellArgs(`printf '{\n"delay": 5\n}\n'`), Reply: true}, `{}`, `release delay=5s`},
		"reply to another":  {Config{Args: buildShellArgs(`echo '{"id":"1/1"}'`), Reply: true}, `{}`, `error=the reply has the id "1/1"*`},
		"reply then fail":   {Config{Args: buildShellArgs(`echo '{}'; exit 1`), Reply: true}, `{}`, "exit=1 error=stdout:\n{}\nexit status 1"},
	} {
		t.Run(name, func(t *testing.T) {
			h, _ := newTestHandler(t, testCase.Config)
			if actual := runRecords(t.Context(), h, testCase.record)[0]; !matchesPattern(actual, testCase.expected) {
				t.Errorf("got %.200s, expected %s", actual, testCase.expected)
			}
		})
	}
}

func TestStderrIsForwardedAndTailIsError(t *testing.T) {
	var forwardedStderr bytes.Buffer
	h, _ := newTestHandler(t, Config{Args: buildShellArgs(`yes | head -c 3000000 >&2; printf last >&2; exit 1`), Stderr: &forwardedStderr})
	if actual := runRecords(t.Context(), h, `{}`)[0]; !strings.HasSuffix(actual, "y\nlast") || len(actual) > 4096 {
		t.Errorf("got %d bytes, ending %q", len(actual), actual[max(0, len(actual)-20):])
	}
	if forwardedStderr.String() != strings.Repeat("y\n", 1_500_000)+"last\n" {
		t.Errorf("%d bytes were shown", forwardedStderr.Len())
	}
}

func TestErrorContainsBothTailsWithinLimit(t *testing.T) {
	h, _ := newTestHandler(t, Config{Args: buildShellArgs(`yes out | head -n 5000; echo last out; { yes err | head -n 5000; echo last err; } >&2; exit 1`)})
	text := strings.TrimPrefix(runRecords(t.Context(), h, `{}`)[0], "exit=1 error=")
	if !strings.HasPrefix(text, "stdout:\n") || !strings.Contains(text, "out\nlast out\nstderr:\n") || !strings.HasSuffix(text, "err\nlast err") || len(text) > 4096 {
		t.Errorf("the error has %d bytes: %q", len(text), text)
	}
}

func TestInvalidProgramsAreRejected(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{"crlf": "#!/bin/sh\r\n", "no-shebang": "echo\n"} {
		if err := os.WriteFile(name, []byte(text), 0o700); err != nil {
			t.Fatal(err)
		}
		h, _ := newTestHandler(t, Config{Args: []string{"./" + name}})
		if actual := runRecords(t.Context(), h, `{}`)[0]; !matchesPattern(actual, "fatal error=cannot run*") || !strings.Contains(actual, "#!") {
			t.Errorf("%s: got %s", name, actual)
		}
	}
	for expected, config := range map[string]Config{
		"no command":         {},
		"not found":          {Args: []string{"no-such-program"}},
		"write ./crlf":       {Args: []string{"crlf"}},
		"separate words":     {Args: []string{"wc -c"}},
		`--capture "all"`:    {Args: []string{"true"}, Capture: "all"},
		"drop --capture":     {Args: []string{"true"}, Capture: CaptureBoth, Reply: true},
		"cannot be expanded": {Args: []string{"true", "{{a}}"}, Stream: true},
	} {
		if _, err := New(config); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected %s", err, expected)
		}
	}
}

func TestEmptyResultsHint(t *testing.T) {
	for script, expected := range map[string]int{`echo a >&2`: 1, `true`: 0, `echo a; echo a >&2`: 0} {
		for _, records := range []int{1, 2 * emptyResultThreshold} {
			h, log := newTestHandler(t, Config{Args: buildShellArgs(script)})
			for range records {
				runRecords(t.Context(), h, `{}`)
			}
			_ = h.Close()
			if len(log) != expected || expected > 0 && !strings.Contains(<-log, "--capture stderr") {
				t.Errorf("%s, %d records: expected %d hints", script, records, expected)
			}
		}
	}
}

// processTreeScript starts a grandchild that ignores SIGTERM. All three processes hold the named pipe $1 open.
const processTreeScript = `exec 3>"$1"; sh -c 'trap "" TERM; sleep 600 & echo >&3; wait' & wait`

// watchProcessTree returns the named pipe for processTreeScript. watch waits until the script has started,
// calls terminate, and returns when all of its processes have exited.
func watchProcessTree(t *testing.T) (path string, watch func(terminate func())) {
	path = filepath.Join(t.TempDir(), "alive")
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		t.Fatal(err)
	}
	return path, func(terminate func()) {
		pipe, err := os.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		defer pipe.Close()
		if _, err := pipe.Read(make([]byte, 1)); err != nil {
			t.Fatal(err)
		}
		terminate()
		if _, err := io.Copy(io.Discard, pipe); err != nil {
			t.Fatal(err)
		}
	}
}

func TestCancelKillsGroupAndHandsBackRecord(t *testing.T) {
	for _, isStream := range []bool{false, true} {
		for _, shouldClose := range []bool{false, true} {
			path, watch := watchProcessTree(t)
			h, _ := newTestHandler(t, Config{Args: buildShellArgs(processTreeScript, path), Stream: isStream})
			ctx, cancel := context.WithCancel(t.Context())
			outcomes := make(chan []string)
			go func() { outcomes <- runRecords(ctx, h, `{}`) }()
			if shouldClose {
				watch(func() { _ = h.Close() })
			} else {
				watch(cancel)
			}
			if actual := (<-outcomes)[0]; actual != "handed back" {
				t.Errorf("stream=%v closing=%v: got %s", isStream, shouldClose, actual)
			}
			cancel()
		}
	}
}

func TestWatchdogKillsGroupsOfKilledAgent(t *testing.T) {
	if path := os.Getenv("PROCESS_TREE_PIPE"); path != "" { // this process is the agent
		// Writing output first gives the agent time to register the group with the watchdog.
		h, _ := newTestHandler(t, Config{Args: buildShellArgs("yes | head -c 200000; "+processTreeScript, path)})
		runRecords(t.Context(), h, `{}`)
		return
	}
	path, watch := watchProcessTree(t)
	agentProcess := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	agentProcess.Env = append(os.Environ(), "PROCESS_TREE_PIPE="+path)
	agentProcess.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := agentProcess.Start(); err != nil {
		t.Fatal(err)
	}
	watch(func() { _ = syscall.Kill(-agentProcess.Process.Pid, syscall.SIGKILL) })
	if err := agentProcess.Wait(); err == nil {
		t.Error("the agent exited before it was killed")
	}
}

func TestCommandLeadsItsProcessGroup(t *testing.T) {
	h, _ := newTestHandler(t, Config{Args: buildShellArgs(`kill -s 0 -- -$$ && echo leads its own group`)})
	if actual := runRecords(t.Context(), h, `{}`)[0]; actual != `result="leads its own group"` {
		t.Error(actual)
	}
}

func BenchmarkProcess(b *testing.B) {
	h, _ := newTestHandler(b, Config{Args: []string{"true", "{{n}}"}})
	b.RunParallel(func(pb *testing.PB) {
		for n := 0; pb.Next(); n++ {
			runRecords(b.Context(), h, fmt.Sprintf(`{"n":%d}`, n))
		}
	})
}
