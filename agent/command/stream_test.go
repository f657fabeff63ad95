//go:build unix

package command

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/agent"
)

func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == "worker" {
		runTestWorker()
		return
	}
	m.Run()
}

// runTestWorker performs the action in each record's "do" field. Like a fast real worker, it reads ahead
// and flushes only when its input buffer is empty.
func runTestWorker() {
	in, out := bufio.NewReader(os.Stdin), bufio.NewWriter(os.Stdout)
	for {
		line, err := in.ReadBytes('\n')
		if err != nil {
			return
		}
		id := gjson.GetBytes(line, "id").Raw
		switch action := gjson.GetBytes(line, "record.do").Str; action {
		case "echo":
			fmt.Fprintf(out, `{"id":%s,"result":%s}`+"\n", id, bytes.TrimSpace(line))
		case "pid":
			fmt.Fprintf(out, `{"id":%s,"result":%d}`+"\n", id, os.Getpid())
		case "crash":
			fmt.Fprintln(os.Stderr, "boom")
			os.Exit(3)
		case "exit":
			fmt.Fprintf(out, `{"id":%s}`, id)
			_ = out.Flush()
			return
		case "log before":
			fmt.Fprintf(out, "working\n"+`{"id":%s}`+"\n", id)
		case "log after":
			fmt.Fprintf(out, `{"id":%s}`+"\nworked\n", id)
		case "wrong id":
			fmt.Fprintln(out, `{"id":"1/1","result":"another's"}`)
		case "typo":
			fmt.Fprintf(out, `{"id":%s,"reslut":1}`+"\n", id)
		case "endless output":
			for {
				fmt.Fprint(out, strings.Repeat("x", 4096))
			}
		default:
			fmt.Fprintf(out, `{"id":%s}`+"\n", id)
		}
		if in.Buffered() == 0 {
			_ = out.Flush()
		}
	}
}

func newStreamHandler(t testing.TB) *Handler {
	t.Setenv("GORACE", "atexit_sleep_ms=0")
	h, _ := newTestHandler(t, Config{Args: []string{os.Args[0], "worker"}, Stream: true})
	return h
}

func TestRequestEncoding(t *testing.T) {
	expected := `result={"id":"12/1","uid":"u-1","attempt":2,"fence":812,"args":{"k":"v"},"record":{"do":"echo"}}`
	if actual := runRecords(t.Context(), newStreamHandler(t), `{"do":"echo"}`)[0]; actual != expected {
		t.Errorf("got %s", actual)
	}
}

func TestWorkerIsReusedAcrossBatches(t *testing.T) {
	h := newStreamHandler(t)
	firstPID := runRecords(t.Context(), h, `{"do":"pid"}`)[0]
	// Exceeds the pipes' capacity in both directions.
	largeRecords := slices.Repeat([]string{`{"do":"echo","pad":"` + strings.Repeat("x", 50_000) + `"}`}, 100)
	for i, actual := range runRecords(t.Context(), h, largeRecords...) {
		if !matchesPattern(actual, fmt.Sprintf(`result={"id":"12/%d",*`, i+1)) {
			t.Fatalf("record %d: got %.100s", i+1, actual)
		}
	}
	if lastPID := runRecords(t.Context(), h, `{"do":"pid"}`)[0]; lastPID != firstPID || !matchesPattern(lastPID, "result=*") {
		t.Errorf("%s, then %s", firstPID, lastPID)
	}
}

func TestWorkerIsolatesPoisonRecords(t *testing.T) {
	for action, expected := range map[string]string{
		"crash":          "exit=3 error=the worker exited without replying (exit status 3): boom",
		"exit":           "done",
		"log before":     `error=the reply is not a JSON object: "working"*`,
		"log after":      "done",
		"wrong id":       `error=the reply has the id "1/1"*`,
		"typo":           `error=the reply has the unknown key "reslut"*`,
		"endless output": "permanent error=the reply is over the limit*",
	} {
		for _, batchSize := range []int{1, 7} {
			h := newStreamHandler(t)
			records := slices.Repeat([]string{`{}`}, 7)
			for _, index := range []int{0, 3, 4} {
				records[index] = `{"do":"` + action + `"}`
			}
			var outcomes []string
			for batch := range slices.Chunk(records, batchSize) {
				outcomes = append(outcomes, runRecords(t.Context(), h, batch...)...)
			}
			for i, actual := range outcomes {
				if records[i] == `{}` && actual != "done" || records[i] != `{}` && !matchesPattern(actual, expected) {
					t.Errorf("%s, batches of %d, record %d: got %.200s", action, batchSize, i+1, actual)
				}
			}
		}
	}
}

func TestWorkerStartFailureUsesNoAttempt(t *testing.T) {
	h, _ := newTestHandler(t, Config{Args: buildShellArgs(`echo no module >&2; exit 1`), Stream: true})
	actual := runRecords(t.Context(), h, `{}`, `{}`)
	if expected := []string{"fatal error=the worker exited before it read a request (exit status 1): no module", "handed back"}; !slices.Equal(actual, expected) {
		t.Errorf("got %q", actual)
	}
}

func TestCloseWaitsForWorkerExit(t *testing.T) {
	path := filepath.Join(t.TempDir(), "finished")
	h, _ := newTestHandler(t, Config{Args: buildShellArgs(`while read -r line; do echo '{"id":"12/1"}'; done; : >"$1"`, path), Stream: true})
	runRecords(t.Context(), h, `{}`)
	_ = h.Close()
	if _, err := os.Stat(path); err != nil {
		t.Error(err)
	}
}

func TestFlushHint(t *testing.T) {
	t.Parallel()
	h, log := newTestHandler(t, Config{Args: buildShellArgs(`cat >/dev/null`), Stream: true})
	ctx, cancel := context.WithCancel(t.Context())
	var handlerGoroutine sync.WaitGroup
	defer handlerGoroutine.Wait()
	defer cancel()
	handlerGoroutine.Go(func() { runRecords(ctx, h, `{}`) })
	if hint := <-log; !strings.Contains(hint, "flush") {
		t.Error(hint)
	}
}

func TestInvalidReplyCancelsFlushHint(t *testing.T) {
	h := newStreamHandler(t)
	runRecords(t.Context(), h, `{"do":"wrong id"}`)
	if h.hints.flushHintTimer.Stop() {
		t.Error("the hint's timer is still running")
	}
}

func BenchmarkStream(b *testing.B) {
	h := newStreamHandler(b)
	records := make([]*agent.Record, maxStreamBatchSize)
	for i := range records {
		records[i] = agent.NewRecord([]byte(`{"id":123456,"name":"0123456789abcdef","path":"/data/0123456789abcdef.wav","amount":123.45}`), agent.RecordInfo{Row: int64(i + 1000)})
	}
	for n := 0; n < b.N; n += len(records) {
		h.Handle(b.Context(), 0, records, func(int, agent.Outcome) {})
	}
}
