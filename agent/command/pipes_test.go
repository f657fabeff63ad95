//go:build unix

package command

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/coordinator/coordinatortest"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

func TestOutputThroughSlowChildIsComplete(t *testing.T) {
	for name, testCase := range map[string]struct {
		Config
		expected string
	}{
		"all of it":  {Config{Args: buildShellArgs(`(sleep 2.5; echo late) &`)}, `result="late"`},
		"its end":    {Config{Args: buildShellArgs(`echo early; (sleep 2.5; echo late) &`)}, `result="early\nlate"`},
		"a reply":    {Config{Args: buildShellArgs(`(sleep 2.5; echo '{"result":7}') &`), Reply: true}, `result=7`},
		"on stderr":  {Config{Args: buildShellArgs(`(sleep 2.5; echo late >&2) &`), Capture: CaptureStderr}, `result="late"`},
		"not output": {Config{Args: buildShellArgs(`sleep 600 > /dev/null &`)}, `result=""`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h, _ := newTestHandler(t, testCase.Config)
			if outcome := runRecords(t.Context(), h, `{}`)[0]; outcome != testCase.expected {
				t.Errorf("got %s, expected %s", outcome, testCase.expected)
			}
		})
	}
}

func TestOutputIsCompleteAfterLongPause(t *testing.T) {
	t.Parallel()
	h, log := newTestHandler(t, Config{Args: buildShellArgs(`echo one; (sleep 12; echo two) &`)})
	if outcome := runRecords(t.Context(), h, `{}`)[0]; outcome != `result="one\ntwo"` {
		t.Errorf("got %s, expected both lines", outcome)
	}
	if len(log) != 1 || !strings.Contains(<-log, "waiting for") {
		t.Error("expected one log line that says what the agent is waiting for")
	}
}

func TestFailureKeepsOutputThroughChild(t *testing.T) {
	for name, testCase := range map[string]struct{ script, expected string }{
		"stdout":            {`(sleep 0.3; echo diff) & exit 1`, "exit=1 error=stdout:\ndiff\nexit status 1"},
		"stderr":            {`(sleep 0.3; echo cause >&2) >/dev/null & exit 1`, "exit=1 error=cause"},
		"child never exits": {`sleep 600 & echo diff; exit 1`, "exit=1 error=stdout:\ndiff\nexit status 1"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h, _ := newTestHandler(t, Config{Args: buildShellArgs(testCase.script)})
			if outcome := runRecords(t.Context(), h, `{}`)[0]; outcome != testCase.expected {
				t.Errorf("got %q, expected %q", outcome, testCase.expected)
			}
		})
	}
}

func TestTimeoutKeepsOutput(t *testing.T) {
	for name, testCase := range map[string]struct{ script, expected string }{
		"no output":         {`sleep 600`, "timed out after 2s"},
		"stdout":            {`echo out; sleep 600`, "stdout:\nout\ntimed out after 2s"},
		"both":              {`echo out; echo err >&2; sleep 600`, "stdout:\nout\nstderr:\nerr\ntimed out after 2s"},
		"child holds pipe":  {`echo out; sleep 600 &`, "stdout:\nout\ntimed out after 2s"},
		"exit 0 on SIGTERM": {`trap 'exit 0' TERM; echo out; sleep 600 & wait`, "stdout:\nout\ntimed out after 2s"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h, _ := newTestHandler(t, Config{Args: buildShellArgs(testCase.script)})
			sdk := coordinatortest.Start(t)
			job, err := client.SubmitSlice(t.Context(), sdk, "q", []struct{}{{}}, client.Timeout(2*time.Second), client.Attempts(1))
			if err == nil {
				err = agent.Run(t.Context(), sdk, agent.Config{Queue: "q", UntilIdle: true}, h)
			}
			if err != nil {
				t.Fatal(err)
			}
			record, err := sdk.Records().GetRecord(t.Context(), &pb.GetRecordRequest{Id: job.ID + "/1"})
			if text := record.GetRecord().GetError(); text != testCase.expected {
				t.Errorf("the record's error is %q (%v), expected %q", text, err, testCase.expected)
			}
		})
	}
}

func TestWaitForChildOutputEndsWithoutResult(t *testing.T) {
	t.Parallel()
	for _, shouldClose := range []bool{false, true} {
		h, log := newTestHandler(t, Config{Args: buildShellArgs(`sleep 600 &`)})
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		outcomes := make(chan []string)
		go func() { outcomes <- runRecords(ctx, h, `{}`) }()
		if warning := <-log; !strings.Contains(warning, "waiting for") {
			t.Errorf("the warning is %s", warning)
		}
		if shouldClose {
			_ = h.Close()
		} else {
			cancel()
		}
		if outcome := (<-outcomes)[0]; outcome != "handed back" {
			t.Errorf("closing=%t: got %s", shouldClose, outcome)
		}
	}
}
