package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
)

// A benchmark is one experiment, selected with ROWS. Every run returns the same measurements in the same order.
type benchmark struct {
	topic, name, description string
	run                      func(*bench, context.Context) ([]measurement, error)
	isLongRunning            bool // runs once, and only if selected by name
}

var benchmarks = []benchmark{
	{"core", "throughput", "1,000,000 records through the SDK, compared with NATS JetStream", (*bench).measureThroughput, false},
	{"core", "memory", "10,000,000 records through the CLI", (*bench).measureMemory, false},
	{"core", "resume", "sluice run after a SIGKILL", (*bench).measureResume, false},

	{"scheduler", "backfill", "a PostgreSQL table under a watermark, with a leader failover", (*bench).measureBackfill, false},
	{"scheduler", "update", "results back into a PostgreSQL table, compared with an UPDATE for each row", (*bench).measureTableUpdate, false},
	{"scheduler", "priority", "an added record behind a job that fills every slot", (*bench).measurePriority, false},
	{"scheduler", "control", "show, pause and cancel on large and small jobs", (*bench).measureJobControl, false},
	{"scheduler", "delete", "disk space after a job is deleted", (*bench).measureDelete, false},
	{"scheduler", "throttle", "the cost of a cap and the accuracy of a rate", (*bench).measureThrottle, false},
	{"scheduler", "small-jobs", "10,000 jobs on one queue", (*bench).measureSmallJobs, false},

	{"leases", "cycle", "lease by an indexed field, save and delay, compared with PostgreSQL", (*bench).measureLeaseCycle, false},
	{"leases", "needle", "a filter that matches only the last record", (*bench).measureSelectiveLease, false},
	{"leases", "delayed", "memory with 5,000,000 records saved and delayed", (*bench).measureDelayedRecords, false},
	{"leases", "disk", "disk use over ten minutes of cycling the same records", (*bench).measureDiskUsage, true},

	{"keys", "ordered", "1,000,000 records over 10,000 ordered keys, compared with NATS without keys and with pg-boss", (*bench).measureOrderedKeys, false},
	{"keys", "small-key", "one record behind 1,000,000 of another key", (*bench).measureSmallKeyDelay, false},
	{"keys", "many-keys", "memory with 5,000,000 distinct keys", (*bench).measureDistinctKeys, true},

	{"files", "csv", "CSV to JSON Lines, compared with Miller", (*bench).measureCSVConversion, false},
	{"files", "xlsx", "a workbook to JSON Lines, compared with excelize", (*bench).measureWorkbookConversion, false},
	{"files", "flows", "claims through a mapping, compared with DuckDB and Miller", (*bench).measureFlows, false},

	{"operations", "failover", "write downtime when the leader is killed", (*bench).measureFailover, false},
	{"operations", "catch-up", "a wiped follower, with 10,000,000 records stored", (*bench).measureCatchUp, false},

	{"interfaces", "redis", "the throughput benchmark compared with Redis Streams", (*bench).compareWithRedis, false},
	{"interfaces", "results", "the throughput benchmark with a result for each record", (*bench).measureThroughputWithResults, false},
	{"interfaces", "cli", "submit, agent --stream and job results", (*bench).measureCLIThroughput, false},
	{"interfaces", "add", "single records from 256 goroutines, compared with NATS", (*bench).measureAdd, false},
	{"interfaces", "latency", "one record from Add to its handler, compared with NATS", (*bench).measureLatency, false},
	{"interfaces", "run", "a process for each record, compared with GNU parallel and xargs", (*bench).measureProcessRate, false},
	{"interfaces", "startup", "sluice run on ten records, compared with GNU parallel", (*bench).measureStartup, false},

	{"dashboard", "pages", "each page, with 10,000 jobs and 10,000,000 records", (*bench).measurePages, false},

	{"sizes", "slots", "1,000 slots kept busy", (*bench).measureSlotUtilization, false},
	{"sizes", "scale", "10,000,000 records against 1,000,000", (*bench).measureScaling, false},
	{"sizes", "shapes", "tiny, large and wide records, compared with NATS", (*bench).measureRecordShapes, false},
	{"sizes", "failures", "jobs in which 1% and 100% of the records fail", (*bench).measureFailures, false},
	{"sizes", "huge", "100,000,000 records on one coordinator", (*bench).measureLargeJob, true},
}

// selectBenchmarks returns the benchmarks that match a comma-separated list of names and topics. An empty list selects
// every topic.
func selectBenchmarks(list string) ([]benchmark, error) {
	names := strings.Fields(strings.ReplaceAll(list, ",", " "))
	for _, name := range names {
		if !slices.ContainsFunc(benchmarks, func(candidate benchmark) bool { return candidate.name == name || candidate.topic == name }) {
			return nil, fmt.Errorf("unknown benchmark or topic %q; `make bench ROWS=list` prints them", name)
		}
	}
	return slices.DeleteFunc(slices.Clone(benchmarks), func(candidate benchmark) bool {
		isInTopic := len(names) == 0 || slices.Contains(names, candidate.topic)
		return !slices.Contains(names, candidate.name) && (candidate.isLongRunning || !isInTopic)
	}), nil
}

func listBenchmarks(w io.Writer) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	defer table.Flush()
	fmt.Fprintln(table, "TOPIC\tROW\tMEASURES")
	for _, candidate := range benchmarks {
		if candidate.isLongRunning {
			candidate.description += " (only when named)"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\n", candidate.topic, candidate.name, candidate.description)
	}
}
