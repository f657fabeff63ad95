package cli

import (
	"fmt"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sluice/sluice/internal/flow"
	"github.com/sluice/sluice/internal/flow/target"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// addDefinitionsFlags adds --defs and --out to convert. They exclude all of its other flags.
func addDefinitionsFlags(cmd *cobra.Command) *cobra.Command {
	var definitionsPath, outputDirectory string
	cmd.Flags().StringVar(&definitionsPath, "defs", "", "run the file through its route in this definitions `FILE`")
	cmd.Flags().StringVar(&outputDirectory, "out", "", "with --defs, the `DIR` for the route's file targets and any rejected rows")
	defaultRun := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if definitionsPath == "" && outputDirectory == "" {
			return defaultRun(cmd, args)
		}
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			if flag.Changed && flag.Name != "defs" && flag.Name != "out" {
				err = newUsageError(cmd, "--%s cannot be combined with --defs, whose route defines the input and output formats", flag.Name)
			}
		})
		switch {
		case definitionsPath == "":
			return newUsageError(cmd, "--out requires --defs; to write one output file, use --output")
		case outputDirectory == "":
			return newUsageError(cmd, "missing --out DIR, the directory for the route's file targets")
		case args[0] == "-":
			return newUsageError(cmd, "--defs selects a route by file name, so it cannot read stdin")
		case err != nil:
			return err
		}
		return convertByRoute(cmd, args[0], definitionsPath, outputDirectory)
	}
	return cmd
}

func loadDefinitions(cmd *cobra.Command, path string) (*flow.Definitions, error) {
	text, err := flow.ReadFile(path)
	if err != nil {
		return nil, err
	}
	definitions, err := flow.Parse(path, text)
	if err != nil {
		return nil, err
	}
	for _, warning := range definitions.ListWarnings() {
		printMessagef(cmd, "%s: %s", path, warning)
	}
	return definitions, nil
}

func convertByRoute(cmd *cobra.Command, path, definitionsPath, outputDirectory string) error {
	definitions, err := loadDefinitions(cmd, definitionsPath)
	if err != nil {
		return err
	}
	plan, err := definitions.Plan(filepath.Base(path), time.Now())
	if err != nil {
		return err
	}
	file, err := target.Convert(cmd.Context(), plan, path, outputDirectory)
	for _, note := range file.Notes {
		printMessagef(cmd, "%s", note)
	}
	if file.RejectsPath != "" {
		printMessagef(cmd, "%d of %d rows were rejected; they are in %s", file.Rejected, file.Rows, filepath.Join(outputDirectory, file.RejectsPath))
	}
	if err != nil {
		return err
	}
	if file.State = pb.FileState_FILE_STATE_DONE; isJSONOutput(cmd) {
		return printJSON(cmd, convertFileToJSON(file))
	}
	for _, output := range file.Outputs {
		fmt.Fprintln(getStdout(cmd), filepath.Join(outputDirectory, output.Place))
	}
	printMessagef(cmd, "Route %s read %d rows: %s", file.Route, file.Rows, formatOutputs(file))
	return nil
}
