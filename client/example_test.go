package client_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/coordinator"
)

// startCoordinator starts a coordinator in this process. A real program calls client.Connect.
func startCoordinator() (c *client.Client, stop func()) {
	dir := must(os.MkdirTemp("", "sluice"))
	node := must(coordinator.Start(coordinator.Config{Dir: dir, Logger: slog.New(slog.DiscardHandler)}))
	c = must(node.Connect())
	return c, func() { c.Close(); node.Close(); os.RemoveAll(dir) }
}

type Person struct {
	Name string `json:"name"`
	City string `json:"city"`
}

func ExampleSubmitSlice() {
	c, stop := startCoordinator()
	defer stop()
	ctx := context.Background()

	people := []Person{{"Ana", "Oslo"}, {"Ben", "Lima"}}
	job, err := client.SubmitSlice(ctx, c, "people", people, client.Priority(client.Low), client.Watermark(450))
	if err != nil {
		panic(err)
	}
	for record, err := range job.Results(ctx, client.Partial()) {
		if err != nil {
			panic(err)
		}
		fmt.Println(record.Row, record.Record)
	}
	// Output:
	// 1 {"name":"Ana","city":"Oslo"}
	// 2 {"name":"Ben","city":"Lima"}
}

func ExampleClient_Lease() {
	c, stop := startCoordinator()
	defer stop()
	ctx := context.Background()
	for _, person := range []Person{{"Ana", "Oslo"}, {"Ben", "Lima"}, {"Cy", "Oslo"}} {
		if _, err := c.Add(ctx, "people", person); err != nil {
			panic(err)
		}
	}

	for {
		lease, err := c.Lease(ctx, "people", client.Where(`city == "Oslo"`), client.For(time.Minute))
		if err != nil {
			panic(err)
		}
		if lease == nil {
			break
		}
		var person Person
		if err := lease.Records[0].Decode(&person); err != nil {
			panic(err)
		}
		fmt.Println("greeting", person.Name)
		if err := lease.Release(ctx, client.Outcome{Save: map[string]bool{"greeted": true}, Delay: 24 * time.Hour}); err != nil {
			panic(err)
		}
	}
	// Unordered output:
	// greeting Ana
	// greeting Cy
}

func ExampleError() {
	c, stop := startCoordinator()
	defer stop()

	_, err := c.Job("999").Status(context.Background())
	if rejection, ok := errors.AsType[*client.Error](err); ok {
		fmt.Println(rejection.Reason, errors.Is(err, client.ErrNotFound))
	}
	// Output: NOT_FOUND true
}
