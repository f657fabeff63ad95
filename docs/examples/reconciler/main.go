// Reconciler makes a directory's files match the desired state in its records. No record finishes:
// the handler compares the file, repairs it if it differs, and releases the record with a delay.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"time"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/client"
)

type desiredFile struct {
	Name        string `json:"name"`
	Content     string `json:"content"`
	RepairCount int    `json:"repairs"`
}

func main() {
	directory := flag.String("dir", ".", "the directory to reconcile")
	interval := flag.Duration("every", time.Minute, "the interval between checks of each file")
	flag.Parse()
	if err := runAgent(*directory, *interval); err != nil {
		log.Fatal(err)
	}
}

func runAgent(directory string, interval time.Duration) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	root, err := os.OpenRoot(directory) // prevents path traversal through a record's name
	if err != nil {
		return err
	}
	defer root.Close()
	apiClient, err := client.Connect(os.Getenv("SLUICE_URL"))
	if err != nil {
		return err
	}
	defer apiClient.Close()

	return agent.Run(ctx, apiClient, agent.Config{Queue: "files"}, agent.Each(func(_ context.Context, record *agent.Record) agent.Outcome {
		var desired desiredFile
		if err := record.Decode(&desired); err != nil {
			return agent.Outcome{Err: err, Permanent: true}
		}
		if content, err := root.ReadFile(desired.Name); err == nil && string(content) == desired.Content {
			return agent.Outcome{Delay: interval}
		}
		if err := root.WriteFile(desired.Name, []byte(desired.Content), 0o644); err != nil {
			return agent.Outcome{Err: err}
		}
		return agent.Outcome{Delay: interval, Save: fmt.Appendf(nil, `{"repairs":%d}`, desired.RepairCount+1)}
	}))
}
