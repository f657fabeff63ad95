package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/internal/notation"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// addJobFlags defines the job and throttle flags, except excludedNames. After parsing,
// the returned settings contain only the flags that were set.
func addJobFlags(cmd *cobra.Command, excludedNames ...string) *pb.JobSettings {
	settings := &pb.JobSettings{}
	addFlagSection(cmd, settingsSection, func() {
		for _, setting := range notation.Settings {
			if !slices.Contains(excludedNames, setting.Name) {
				cmd.Flags().Func(setting.Name, setting.Usage, func(text string) error { return setting.Set(settings, text) })
			}
		}
	})
	addFlagCompletions(cmd, "priority", notation.Priorities.ListNames()...)
	addFlagCompletions(cmd, "track", notation.Tracks.ListNames()...)
	return settings
}

func isEmpty(message proto.Message) bool { return proto.Size(message) == 0 }

// printWindows prints the parsed windows with their time zones.
func printWindows(cmd *cobra.Command, settings *pb.JobSettings) {
	if windows := settings.GetWindows().GetWindows(); len(windows) > 0 {
		printMessagef(cmd, "Records start only in %s.", strings.Join(windows, " and "))
	}
}

// convertSettingsToJSON maps each enabled setting's flag name, with _ for -, to its value.
func convertSettingsToJSON(settings *pb.JobSettings) map[string]any {
	values := map[string]any{}
	if settings == nil {
		return values
	}
	for _, setting := range notation.Settings {
		if value := setting.Get(settings); value != nil {
			values[strings.ReplaceAll(setting.Name, "-", "_")] = value
		}
	}
	return values
}

// formatSettings returns the command-line flags that produce settings.
func formatSettings(settings *pb.JobSettings) string {
	if settings == nil {
		return ""
	}
	var args []string
	for _, setting := range notation.Settings {
		switch value := setting.Get(settings).(type) {
		case nil:
		case map[string]string:
			for _, key := range slices.Sorted(maps.Keys(value)) {
				args = append(args, "--"+setting.Name, key+"="+value[key])
			}
		case []string:
			for _, item := range value {
				args = append(args, "--"+setting.Name, item)
			}
		default:
			args = append(args, "--"+setting.Name, fmt.Sprint(value))
		}
	}
	return shellescape.QuoteCommand(args)
}
