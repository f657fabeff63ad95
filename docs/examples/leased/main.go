// Leased is one of several concurrent workers. It leases one matching member at a time,
// increments its call count, and releases it with a delay of one day.
package main

import (
	"context"
	"flag"
	"log"
	"os"
	"time"

	"github.com/sluice/sluice/client"
)

func main() {
	workerName := flag.String("name", "desk", "this worker's name")
	where := flag.String("where", `city == "Oslo" && age > 30`, "a formula that selects the members to call")
	flag.Parse()
	if err := callMembers(context.Background(), *workerName, *where); err != nil {
		log.Fatal(err)
	}
}

func callMembers(ctx context.Context, workerName, where string) error {
	apiClient, err := client.Connect(os.Getenv("SLUICE_URL"))
	if err != nil {
		return err
	}
	defer apiClient.Close()
	for {
		lease, err := apiClient.Lease(ctx, "members", client.Where(where), client.For(5*time.Minute), client.Holder(workerName))
		if err != nil || lease == nil {
			return err // nil if no matching record is available
		}
		var member struct {
			CallCount int `json:"calls"`
		}
		if err := lease.Records[0].Decode(&member); err != nil {
			return err
		}
		err = lease.Release(ctx, client.Outcome{
			Save:  map[string]any{"calls": member.CallCount + 1, "called_by": workerName},
			Delay: 24 * time.Hour,
		})
		if err != nil {
			return err
		}
	}
}
