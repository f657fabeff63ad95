// Customers emits a customer and its contracts for each raw row, and deletes the row.
// The outcome commits atomically, so a crash causes no partial or duplicate records.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"log"
	"os"
	"strings"
	"time"

	"github.com/sluice/sluice/agent"
	"github.com/sluice/sluice/client"
)

type rawRow struct {
	Customer  string `json:"customer"`
	Company   string `json:"company"`
	Contracts string `json:"contracts"`
}

func splitRow(_ context.Context, record *agent.Record) agent.Outcome {
	var row rawRow
	if err := record.Decode(&row); err != nil {
		return agent.Outcome{Err: err, Permanent: true}
	}
	outcome := agent.Outcome{Delete: true}
	emitRecord := func(queue string, fields map[string]string) {
		recordJSON, _ := json.Marshal(fields) // cannot fail for a map of strings
		outcome.Emit = append(outcome.Emit, agent.Emit{Queue: queue, Record: recordJSON})
	}
	emitRecord("customers", map[string]string{"id": row.Customer, "company": row.Company})
	for product := range strings.SplitSeq(row.Contracts, ";") {
		emitRecord("contracts", map[string]string{"customer": row.Customer, "product": product})
	}
	return outcome
}

func main() {
	config := agent.Config{Queue: "raw", UntilIdle: true}
	flag.DurationVar(&config.LeaseDuration, "lease", 10*time.Second, "lease duration: the time before a lost agent's records are reassigned")
	flag.Parse()
	apiClient, err := client.Connect(os.Getenv("SLUICE_URL"))
	if err == nil {
		err = agent.Run(context.Background(), apiClient, config, agent.Each(splitRow))
	}
	if err != nil {
		log.Fatal(err)
	}
}
