package agent_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/coordinator"
)

type Track struct {
	Title string `json:"title"`
}

// startCoordinator starts a coordinator in this process. A real agent calls client.Connect.
func startCoordinator() (c *client.Client, stop func()) {
	dir := must(os.MkdirTemp("", "sluice"))
	node := must(coordinator.Start(coordinator.Config{Dir: dir, Logger: slog.New(slog.DiscardHandler)}))
	c = must(node.Connect())
	return c, func() { c.Close(); node.Close(); os.RemoveAll(dir) }
}

func ExampleRun() {
	c, stop := startCoordinator()
	defer stop()
	ctx := context.Background()

	job, err := client.SubmitSlice(ctx, c, "tracks", []Track{{"so what"}, {"blue in green"}})
	if err != nil {
		panic(err)
	}
	uppercaseTitle := agent.Func(func(_ context.Context, _ *agent.Record, track Track) (string, error) {
		return strings.ToUpper(track.Title), nil
	})
	if err := agent.Run(ctx, c, agent.Config{Queue: "tracks", UntilIdle: true}, uppercaseTitle); err != nil {
		panic(err)
	}
	for record, err := range job.Results(ctx) {
		if err != nil {
			panic(err)
		}
		fmt.Println(record.Row, record.Result)
	}
	// Output:
	// 1 "SO WHAT"
	// 2 "BLUE IN GREEN"
}

func ExampleNewRecord() {
	countWords := agent.Func(func(_ context.Context, _ *agent.Record, track Track) (int, error) {
		return len(strings.Fields(track.Title)), nil
	})
	record := agent.NewRecord([]byte(`{"title":"blue in green"}`), agent.RecordInfo{})
	countWords.Handle(context.Background(), 0, []*agent.Record{record}, func(_ int, o agent.Outcome) {
		fmt.Println(string(o.Result), o.Err)
	})
	// Output: 3 <nil>
}

func ExampleWrap() {
	insert := agent.Batch(100, func(_ context.Context, _ []*agent.Record, tracks []Track) ([]struct{}, error) {
		fmt.Println("inserting", len(tracks), "tracks")
		return nil, nil
	})
	traced := agent.Wrap(insert, func(ctx context.Context, slot int, records []*agent.Record, report func(int, agent.Outcome)) {
		fmt.Println("start of span")
		defer fmt.Println("end of span")
		insert.Handle(ctx, slot, records, report)
	})

	c, stop := startCoordinator()
	defer stop()
	ctx := context.Background()
	if _, err := client.SubmitSlice(ctx, c, "tracks", make([]Track, 100)); err != nil {
		panic(err)
	}
	if err := agent.Run(ctx, c, agent.Config{Queue: "tracks", Slots: 1, UntilIdle: true}, traced); err != nil {
		panic(err)
	}
	// Output:
	// start of span
	// inserting 100 tracks
	// end of span
}
