package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/data/schema"
	"github.com/sluice/sluice/internal/data/table"
)

// readFlags are the flags of every command that reads a table.
type readFlags struct {
	options     table.Options
	schemaPath  string
	skipBadRows bool

	skipRows, footerRows int
	keepReportColumns    bool
	reportColumnMode     table.ReportColumnMode // the mode that --keep-report-columns selects
}

// fileOnlyFlags are the reading flags that do not apply to a database.
var fileOnlyFlags = []string{
	"format", "lines", "null", "delimiter", "quote", "escape", "encoding", "sheet",
	"header-row", "no-header", "skip-rows", "footer-rows", "keep-all-rows", "keep-report-columns",
}

// addFlags defines the flags. --keep-report-columns selects reportColumnMode, and is on by default if that is KeepAllColumns.
func (f *readFlags) addFlags(cmd *cobra.Command, reportColumnMode table.ReportColumnMode) {
	flags, options := cmd.Flags(), &f.options
	f.reportColumnMode = reportColumnMode
	flags.StringVar(&options.Format, "format", "", "read the input as csv, tsv, jsonl, json, xlsx or fixed (default: detected from the name and content)")
	flags.BoolVar(&options.Lines, "lines", false, `read each line as the record {"line": TEXT}`)
	flags.BoolVar(&options.Null, "null", false, "as --lines, for lines that end in NUL (find -print0)")
	flags.StringVar(&options.Delimiter, "delimiter", "", "the cell delimiter `TEXT`, or tab (default: detected from the content)")
	flags.StringVar(&options.Quote, "quote", "", "with the `STYLE` none, quotes are ordinary text; with double, they always delimit a cell")
	flags.StringVar(&options.Escape, "escape", "", "with the `STYLE` backslash, \\\" is a quote")
	flags.StringVar(&options.Encoding, "encoding", "", "the input's encoding, such as windows-1252 (default: UTF-8)")
	flags.StringVar(&options.Sheet, "sheet", "", "a sheet's `NAME` or position (default: the first visible one)")
	flags.IntVar(&options.HeaderRow, "header-row", 0, "the header is on line `N` (default: below any title)")
	flags.BoolVar(&options.NoHeader, "no-header", false, "the input has no header; columns are named by the schema or by position")
	flags.IntVar(&f.skipRows, "skip-rows", 0, "ignore the first `N` lines")
	flags.IntVar(&f.footerRows, "footer-rows", 0, "ignore the last `N` lines")
	flags.BoolVar(&options.KeepAllRows, "keep-all-rows", false, "read rows that look like totals, notes, units or the header as records")
	flags.BoolVar(&f.keepReportColumns, "keep-report-columns", reportColumnMode == table.KeepAllColumns, "keep a report's sluice_status, sluice_result and sluice_error as fields")
	flags.StringVar(&f.schemaPath, "schema", "", "convert and validate columns with the schema in this `FILE`")
	flags.Int64Var(&options.Limit, "limit", 0, "read only the first `N` rows")
	flags.BoolVar(&f.skipBadRows, "skip-bad-rows", false, "continue after malformed rows; a job stores each as a failed record")
	addFlagCompletions(cmd, "format", table.CSV, table.TSV, table.JSONL, table.JSON, table.XLSX, table.Fixed)
	addFlagCompletions(cmd, "quote", "none", "double")
	addFlagCompletions(cmd, "escape", "backslash")
}

// resolveOptions validates the flags and loads the schema. The returned options print reader warnings to stderr.
func (f *readFlags) resolveOptions(cmd *cobra.Command) (_ table.Options, err error) {
	if cmd.Flags().Changed("limit") && f.options.Limit < 1 || cmd.Flags().Changed("header-row") && f.options.HeaderRow < 1 {
		return table.Options{}, newUsageError(cmd, "--limit and --header-row must be at least 1")
	}
	if f.schemaPath != "" && f.options.Schema == nil {
		if f.options.Schema, err = loadSchema(cmd, f.schemaPath); err != nil {
			return table.Options{}, err
		}
	}
	if cmd.Flags().Changed("skip-rows") {
		f.options.SkipRows = &f.skipRows
	}
	if cmd.Flags().Changed("footer-rows") {
		f.options.FooterRows = &f.footerRows
	}
	if f.keepReportColumns {
		f.options.ReportColumns = f.reportColumnMode
	}
	f.options.OnWarning = func(warning string) { printMessagef(cmd, "%s", warning) }
	return f.options, nil
}

// openReader opens the file at path, or stdin for "-".
func (f *readFlags) openReader(cmd *cobra.Command, path string) (table.Reader, error) {
	options, err := f.resolveOptions(cmd)
	if err != nil {
		return nil, err
	}
	if path == "-" {
		return table.NewReader("stdin", newCancellableReader(cmd.Context(), cmd.InOrStdin()), options)
	}
	return table.Open(path, options)
}

// newCancellableReader returns a reader that fails when ctx is cancelled, even while source blocks.
// A read of stdin cannot be cancelled, so the copying goroutine may run until the process exits.
func newCancellableReader(ctx context.Context, source io.Reader) io.Reader {
	pipeReader, pipeWriter := io.Pipe()
	context.AfterFunc(ctx, func() { pipeWriter.CloseWithError(context.Cause(ctx)) })
	go func() {
		_, err := io.Copy(pipeWriter, source)
		pipeWriter.CloseWithError(err)
	}()
	return pipeReader
}

// forEachRow calls onRow for every record. With --skip-bad-rows it calls onBadRow for every
// malformed row; otherwise it returns an error that lists the first few.
func (f *readFlags) forEachRow(source table.Reader, onRow func(table.Row) error, onBadRow func(*table.RowError) error) error {
	if !f.skipBadRows {
		onBadRow = nil
	}
	err := table.ForEachRow(source, onRow, onBadRow)
	if _, hasBadRows := errors.AsType[table.BadRowsError](err); hasBadRows {
		return fmt.Errorf("the input has bad rows; correct them, or skip them with --skip-bad-rows:\n%w", err)
	}
	return err
}

// loadSchema reads a schema file, and prints its warnings to stderr.
func loadSchema(cmd *cobra.Command, path string) (*schema.Schema, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	parsed, err := schema.Parse(text)
	if schemaErr, ok := errors.AsType[*schema.Error](err); ok && schemaErr.Line > 0 {
		return nil, fmt.Errorf("%s:%d: %s", path, schemaErr.Line, schemaErr.Message)
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	for _, warning := range parsed.Warnings {
		printMessagef(cmd, "%s: %s", path, warning)
	}
	return parsed, nil
}

// checkOutputPath rejects an output that is the same file as one of inputs, including through a link.
func checkOutputPath(output string, inputs ...string) error {
	outputInfo, _ := os.Stat(output) // nil if the file does not exist, which matches no input
	for _, input := range inputs {
		info, _ := os.Stat(input)
		if input == "-" {
			info, _ = os.Stdin.Stat()
		}
		if os.SameFile(outputInfo, info) {
			return fmt.Errorf("--output %s would overwrite the input; choose another name", output)
		}
	}
	return nil
}
