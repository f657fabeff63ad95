package api

import "github.com/sluice/sluice/coordinator/internal/fsm/cause"

// cliHints name the CLI command or flag that resolves an error of the state machine.
var cliHints = cause.Hints{
	cause.JobNotFound:        "; `sluice job list` shows the jobs",
	cause.QueueNotFound:      "; `sluice queue list` shows the queues",
	cause.ErrorGroupNotFound: "; `sluice job errors %[1]s` lists them",
	cause.QueueExists:        "; change it with `sluice queue update`",
	cause.QueueHasJobs:       ", or use --force",
	cause.NoUniqueField:      "; create it with `sluice queue create %[1]s --unique FIELD`",
	cause.JobUnfinished:      ", or use --force",
	cause.RecordUnreadable:   "; give it fields with `sluice record update`",
	cause.UniqueValueTaken:   "; `sluice submit --upsert` updates known records",

	cause.PartitionKeyFixed:         " (--partition-key and --ordered are fixed; the limits for each key can change)",
	cause.NoPartitionKey:            " with --partition-key",
	cause.QueueNotOrdered:           " (--continue-after-failure needs --ordered)",
	cause.OrderedConcurrency:        " (--ordered excludes --max-active-per-key and --key-max-active above 1)",
	cause.TooManyKeyOverrides:       "; --key-max-active KEY=default and --key-rate KEY=default remove them",
	cause.AdmissionWithPartitionKey: " (replace --watermark, --block-interval and --canary with --max-active, --rate or --pause-on-errors)",
	cause.UpsertWithPartitionKey:    " (--upsert needs a --partition-key that reads only the --unique field)",
}
