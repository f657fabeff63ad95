package cli

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/notation"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// queueFlags are the flags of queue create and queue update.
type queueFlags struct {
	schemaFile  string
	indexes     []string
	uniqueField string
	jobSettings *pb.JobSettings
	partition   partitionFlags
}

func (f *queueFlags) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.schemaFile, "schema", "", "validate records against the schema in this `FILE`; off removes it")
	flags.StringArrayVar(&f.indexes, "index", nil, "index this `FIELD` to speed up filters; repeatable")
	flags.StringVar(&f.uniqueField, "unique", "", "a `FIELD` whose values must be unique, for submit --upsert; off removes it")
	f.jobSettings = addJobFlags(cmd)
	f.partition.addFlags(cmd)
	flags.Lookup("max-active").Usage += ", across all jobs"
	flags.Lookup("rate").Usage += ", across all jobs"
	cmd.Long = cmd.Short + ".\n\n--max-active and --rate limit the whole queue. The other job flags are\ndefaults for its new jobs and for records added individually."
}

func (f *queueFlags) buildSettings(cmd *cobra.Command) (*pb.QueueSettings, error) {
	settings := f.partition.getSettings(cmd)
	settings.Indexes, settings.MaxActive, settings.Rate = f.indexes, f.jobSettings.MaxActive, f.jobSettings.Rate
	f.jobSettings.MaxActive, f.jobSettings.Rate = nil, nil
	if !isEmpty(f.jobSettings) {
		settings.Defaults = f.jobSettings
	}
	printWindows(cmd, f.jobSettings)
	if cmd.Flags().Changed("unique") {
		settings.Unique = new(f.uniqueField)
		if f.uniqueField == notation.Off {
			settings.Unique = new("")
		}
	}
	switch f.schemaFile {
	case "":
	case notation.Off:
		settings.Schema = new("")
	default:
		if _, err := loadSchema(cmd, f.schemaFile); err != nil {
			return nil, err
		}
		text, err := os.ReadFile(f.schemaFile)
		if err != nil {
			return nil, err
		}
		settings.Schema = new(string(text))
	}
	return settings, nil
}
