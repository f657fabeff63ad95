package remote_test

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/coordinator/coordinatortest"
	"github.com/sluice/sluice/internal/flow"
	"github.com/sluice/sluice/internal/flow/history"
	"github.com/sluice/sluice/internal/flow/mapping"
	"github.com/sluice/sluice/internal/flow/remote"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const definitions = `
schemas:
  in: {fields: [{name: n, type: integer}, {name: text}]}
  out: {fields: [{name: n, type: integer}, {name: text}, {name: at}]}
mappings:
  m: {at: 'concat(file.row, " ", now())'}
targets: {a: {path: a.csv}, b: {path: b.jsonl}}
flows:
  f: {source_schema: in, mapping: m, target_schema: out, outputs: [{target: a}, {target: b}]}
routes: [{name: r, pattern: "%", flow: f}]`

// generateRandomText returns text that compresses poorly.
func generateRandomText(random *rand.Rand, byteCount int) []byte {
	text := make([]byte, byteCount)
	for i := range text {
		text[i] = byte('0' + random.IntN(75))
	}
	return text
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestRemoteRunnerMatchesLocalRunner(t *testing.T) {
	random, input := rand.New(rand.NewPCG(1, 1)), []byte("n,text\n")
	// One row is too large for a record, and one for its result.
	sizes := map[int]int{3000: 900_000, 6000: 500_000}
	for n := range 9000 {
		input = fmt.Appendf(input, "%d,%s\n", n, generateRandomText(random, max(sizes[n], 30)))
		if n%2000 == 0 {
			input = append(input, "é,bad\n1,2,3\n"...)
		}
	}
	path := filepath.Join(t.TempDir(), "in.csv")
	requireNoError(t, os.WriteFile(path, input, 0o666))
	ds, err := flow.Parse("", []byte(definitions))
	requireNoError(t, err)
	plan, err := ds.Plan("in.csv", time.Now().In(time.FixedZone("", 5*3600)))
	requireNoError(t, err)

	c, discardLogger := coordinatortest.Start(t), slog.New(slog.DiscardHandler)
	file := &pb.File{Id: history.NewID(plan.Now), Name: plan.File, State: pb.FileState_FILE_STATE_RUNNING, Definitions: definitions}
	_, err = c.Flows().RecordFile(t.Context(), &pb.RecordFileRequest{File: file})
	requireNoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	var agents sync.WaitGroup
	agents.Go(func() {
		_ = agent.Run(ctx, c, agent.Config{Queue: remote.Queue, Slots: 3, Logger: discardLogger}, remote.NewHandler(c))
	})
	defer agents.Wait()
	defer stop()

	var outcomes [2]strings.Builder
	for i, run := range []mapping.Runner{mapping.Run, remote.NewRunner(c, file, discardLogger)} {
		r, err := mapping.Open(plan, path)
		requireNoError(t, err)
		var rowCount, rejectCount int64
		var counts [2]int64
		var sinks [2][]byte // concatenated, because the two runners split batches at different rows
		requireNoError(t, run(ctx, plan, r, func(m *mapping.Mapped) error {
			rowCount, rejectCount = rowCount+m.RowCount, rejectCount+int64(len(m.Rejects))
			for s, rows := range m.Sinks {
				counts[s], sinks[s] = counts[s]+m.SinkRowCounts[s], append(sinks[s], rows...)
			}
			for _, r := range m.Rejects {
				fmt.Fprintln(&outcomes[i], r)
			}
			return nil
		}))
		fmt.Fprintf(&outcomes[i], "%d %s", counts, sinks)
		if requireNoError(t, r.Close()); rowCount != 9010 || rejectCount != 10 {
			t.Errorf("got %d rows and %d rejects, expected 9010 and 10", rowCount, rejectCount)
		}
	}
	if outcomes[0].String() != outcomes[1].String() {
		t.Error("the remote and local runners returned different rows")
	}
}

func TestReadErrorAtEndOfFileIsReturnedUnwrapped(t *testing.T) {
	path := filepath.Join(t.TempDir(), "in.jsonl")
	requireNoError(t, os.WriteFile(path, []byte(strings.Repeat(`{"text":"no n in any record"}`+"\n", 20_000)), 0o666))
	ds, err := flow.Parse("", []byte(definitions))
	requireNoError(t, err)
	plan, err := ds.Plan("in.jsonl", time.Now())
	requireNoError(t, err)
	r, err := mapping.Open(plan, path)
	requireNoError(t, err)
	defer r.Close()
	run := remote.NewRunner(coordinatortest.Start(t), &pb.File{Name: plan.File}, slog.New(slog.DiscardHandler))
	if err := run(t.Context(), plan, r, nil); err == nil || !strings.HasPrefix(err.Error(), `in.jsonl has no column "n"`) {
		t.Errorf("got %v", err)
	}
}
