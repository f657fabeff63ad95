package cli

import (
	"fmt"
	"maps"
	"slices"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/notation"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// partitionFlags are the partition key flags of queue create, queue update and run.
type partitionFlags struct {
	settings                        pb.QueueSettings
	isOrdered, continueAfterFailure bool
}

func (f *partitionFlags) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	addSettingFlag := func(name, usage string, set func(*pb.QueueSettings, string) error) {
		flags.Func(name, usage, func(text string) error { return set(&f.settings, text) })
	}
	addFlagSection(cmd, partitionSection, func() {
		addSettingFlag("partition-key", "group records by this field or `FORMULA`; the keys share slots evenly", notation.SetPartitionKey)
		flags.BoolVar(&f.isOrdered, "ordered", false, "run each key's records one at a time, in submission order")
		flags.BoolVar(&f.continueAfterFailure, "continue-after-failure", false, "with --ordered: a failed record does not block its key")
		addSettingFlag("max-active-per-key", "lease at most `N` records of each key concurrently", notation.SetMaxActivePerKey)
		addSettingFlag("rate-per-key", "the maximum `RATE` of record starts for each key, such as 5/s", notation.SetRatePerKey)
		addSettingFlag("key-max-active", "override --max-active-per-key, as `KEY=N`, KEY=off or KEY=default; repeatable", notation.SetKeyMaxActive)
		addSettingFlag("key-rate", "override --rate-per-key, as `KEY=RATE`, KEY=off or KEY=default; repeatable", notation.SetKeyRate)
	})
}

// getSettings returns settings that contain only the flags that were set.
func (f *partitionFlags) getSettings(cmd *cobra.Command) *pb.QueueSettings {
	if cmd.Flags().Changed("ordered") {
		f.settings.Ordered = &f.isOrdered
	}
	if cmd.Flags().Changed("continue-after-failure") {
		f.settings.ContinueAfterFailure = &f.continueAfterFailure
	}
	return &f.settings
}

// formatPartitionSettings returns the flags, other than --partition-key, that produce settings.
func formatPartitionSettings(settings *pb.QueueSettings) string {
	var args []string
	if settings.GetOrdered() {
		args = append(args, "--ordered")
	}
	if settings.GetContinueAfterFailure() {
		args = append(args, "--continue-after-failure")
	}
	if count := settings.GetMaxActivePerKey(); count > 0 {
		args = append(args, "--max-active-per-key", fmt.Sprint(count))
	}
	if rate := notation.GetRateValue(settings.GetRatePerKey()); rate != nil {
		args = append(args, "--rate-per-key", fmt.Sprint(rate))
	}
	appendOverrides := func(flag string, limits map[string]any) {
		for _, key := range slices.Sorted(maps.Keys(limits)) {
			args = append(args, flag, fmt.Sprintf("%s=%v", key, limits[key]))
		}
	}
	appendOverrides("--key-max-active", notation.GetKeyMaxActiveValues(settings))
	appendOverrides("--key-rate", notation.GetKeyRateValues(settings))
	return shellescape.QuoteCommand(args)
}
