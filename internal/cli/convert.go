package cli

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/data/table"
)

type convertFlags struct {
	read                                       readFlags
	outputPath, outputFormat, outputSchemaPath string
}

func newConvertCommand() *cobra.Command {
	var f convertFlags
	cmd := &cobra.Command{
		Use:   "convert FILE",
		Short: "Print a table's records, or write them in another format",
		Long: `Print a table's records, or write them in another format.

FILE, or - for stdin, is read as in run and submit. The output is JSON Lines, or
the format of the --output file's extension. Every column is kept, including a
report's sluice_ columns. It needs no cluster.`,
		Example: `  sluice convert claims.xlsx --limit 5
  sluice convert claims.csv --schema claims.yaml --output claims.xlsx
  sluice convert events.jsonl.gz --to csv`,
		Args: requireArgs("FILE"),
		RunE: func(cmd *cobra.Command, args []string) error { return f.convertFile(cmd, args[0]) },
	}
	f.read.addFlags(cmd, table.KeepAllColumns)
	cmd.Flags().StringVarP(&f.outputPath, "output", "o", "", "write to this .csv, .tsv, .jsonl, .json or .xlsx `FILE` (default: stdout)")
	cmd.Flags().StringVar(&f.outputFormat, "to", "", "write this `FORMAT`, regardless of the output's extension")
	cmd.Flags().StringVar(&f.outputSchemaPath, "output-schema", "", "format the output, for example as fixed width, with the schema in this `FILE`")
	return addDefinitionsFlags(cmd)
}

func (f *convertFlags) convertFile(cmd *cobra.Command, path string) error {
	if err := checkOutputPath(f.outputPath, path, f.read.schemaPath, f.outputSchemaPath); err != nil {
		return err
	}
	reader, err := f.read.openReader(cmd, path)
	if err != nil {
		return err
	}
	defer reader.Close()
	options := table.WriteOptions{Columns: reader.Columns(), Format: f.outputFormat}
	if f.outputSchemaPath != "" {
		if options.Schema, err = loadSchema(cmd, f.outputSchemaPath); err != nil {
			return err
		}
	}
	if f.outputPath != "" && f.outputPath != "-" {
		file, err := table.Create(f.outputPath, options)
		if err != nil {
			return err
		}
		defer file.Abort()
		return f.copyRows(cmd, path, reader, file.Write, file.Commit)
	}
	format := f.outputFormat
	if options.Schema != nil {
		format = cmp.Or(format, options.Schema.Format)
	}
	writer, err := table.NewWriter(getStdout(cmd), cmp.Or(format, table.JSONL), options)
	if err != nil {
		return err
	}
	defer writer.Abort()
	return f.copyRows(cmd, path, reader, writer.Write, writer.Close)
}

func (f *convertFlags) copyRows(cmd *cobra.Command, path string, reader table.Reader, writeRecord func([]byte) error, commitOutput func() error) error {
	ctx, skippedCount := cmd.Context(), 0
	err := f.read.forEachRow(reader, func(row table.Row) error {
		if err := writeRecord(row.JSON); err != nil {
			return fmt.Errorf("cannot write line %d of %s: %w", row.Line, path, err)
		}
		return ctx.Err()
	}, func(rowErr *table.RowError) error {
		skippedCount++
		printMessagef(cmd, "skipped %v", rowErr)
		return ctx.Err()
	})
	if err != nil {
		return err
	}
	if skippedCount > 0 {
		printMessagef(cmd, "bad rows skipped: %d", skippedCount)
	}
	return commitOutput()
}
