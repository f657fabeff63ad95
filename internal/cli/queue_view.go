package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/jobfile"
	"github.com/sluice/sluice/internal/notation"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

type queueJSON struct {
	Name string `json:"name"`
	countsJSON
	Jobs             int64          `json:"jobs"`
	StandingJob      string         `json:"standing_job,omitempty"`
	Agents           int32          `json:"agents"`
	Slots            int32          `json:"slots"`
	BusySlots        int32          `json:"busy_slots"`
	RecordsPerSecond float64        `json:"records_per_second"`
	MaxActive        any            `json:"max_active,omitempty"`
	Rate             any            `json:"rate,omitempty"`
	Indexes          []string       `json:"indexes,omitempty"`
	Unique           string         `json:"unique,omitempty"`
	Schema           string         `json:"schema,omitempty"`
	Defaults         map[string]any `json:"defaults"`

	PartitionKey         string         `json:"partition_key,omitempty"`
	Ordered              bool           `json:"ordered,omitzero"`
	ContinueAfterFailure bool           `json:"continue_after_failure,omitzero"`
	MaxActivePerKey      int32          `json:"max_active_per_key,omitzero"`
	RatePerKey           any            `json:"rate_per_key,omitempty"`
	KeyMaxActive         map[string]any `json:"key_max_active,omitempty"`
	KeyRate              map[string]any `json:"key_rate,omitempty"`
}

func newQueueJSON(queue *pb.Queue) queueJSON {
	settings := queue.Settings
	return queueJSON{
		Name: queue.Name, countsJSON: newCountsJSON(queue.Counts), Jobs: queue.Jobs, StandingJob: queue.StandingJobId,
		Agents: queue.Agents, Slots: queue.Slots, BusySlots: queue.BusySlots, RecordsPerSecond: queue.RecordsPerSecond,
		MaxActive: notation.GetCapValue(settings.GetMaxActive()), Rate: notation.GetRateValue(settings.GetRate()),
		Indexes: settings.GetIndexes(), Unique: settings.GetUnique(), Schema: settings.GetSchema(), Defaults: convertSettingsToJSON(settings.GetDefaults()),
		PartitionKey: settings.GetPartitionKey(), Ordered: settings.GetOrdered(), ContinueAfterFailure: settings.GetContinueAfterFailure(),
		MaxActivePerKey: settings.GetMaxActivePerKey(), RatePerKey: notation.GetRateValue(settings.GetRatePerKey()),
		KeyMaxActive: notation.GetKeyMaxActiveValues(settings), KeyRate: notation.GetKeyRateValues(settings),
	}
}

func printQueue(cmd *cobra.Command, queue *pb.Queue) error {
	settings := queue.Settings
	schema, err := jobfile.ParseQueueSchema(queue)
	if err != nil {
		return err
	}
	var fields []string
	if schema != nil {
		for _, field := range schema.Fields {
			fields = append(fields, fmt.Sprintf("%s (%s)", field.Name, field.Type))
		}
	}
	return printProperties(cmd,
		property{"Queue", queue.Name},
		property{"Jobs", fmt.Sprint(queue.Jobs)},
		property{"Standing job", queue.StandingJobId},
		property{"Records", notation.FormatCounts(queue.Counts)},
		property{"Agents", fmt.Sprintf("%d, with %d of %s busy", queue.Agents, queue.BusySlots, notation.Pluralize(queue.Slots, "slot"))},
		property{"Schema", strings.Join(fields, ", ")},
		property{"Indexes", strings.Join(settings.GetIndexes(), ", ")},
		property{"Unique", settings.GetUnique()},
		property{"Partition key", settings.GetPartitionKey()},
		property{"Key settings", formatPartitionSettings(settings)},
		property{"Caps", formatSettings(&pb.JobSettings{MaxActive: settings.GetMaxActive(), Rate: settings.GetRate()})},
		property{"Defaults", formatSettings(settings.GetDefaults())},
	)
}
