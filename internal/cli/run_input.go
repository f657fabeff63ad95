package cli

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"

	"github.com/sluice/sluice/agent/command"
	"github.com/sluice/sluice/internal/cli/localrun"
	"github.com/sluice/sluice/internal/cli/terminal"
	"github.com/sluice/sluice/internal/data/fieldpath"
	"github.com/sluice/sluice/internal/data/formula"
	"github.com/sluice/sluice/internal/data/table"
	"github.com/sluice/sluice/internal/notation"
)

// readInput writes the rows that match --where to sink, and checks the command's placeholders and the partition key against them.
func (r *runCommand) readInput(cmd *cobra.Command, sink rowSink) error {
	checkKeyFields := func() error { return nil }
	if r.partitionKey != nil {
		keyChecker := newKeyFieldChecker(sink, r.partitionKey)
		sink, checkKeyFields = keyChecker, keyChecker.checkFields
	}
	checker := &placeholderChecker{rowSink: sink, handler: r.handler, args: r.settings.Args, fields: fieldpath.NewSearch(r.handler.Fields())}
	r.input.where, r.input.read.options.ExpectedColumns = r.where, r.handler.Fields()
	if err := r.input.readRows(cmd, r.display, checker); err != nil {
		return err
	}
	return cmp.Or(checkFieldsFound(checker.fields), checkKeyFields())
}

func (r *runCommand) printCommands(cmd *cobra.Command, config localrun.Config) error {
	if !isEmpty(config.QueueSettings) {
		if err := localrun.CheckSettings(cmd.Context(), config); err != nil {
			return err
		}
	}
	stdout := bufio.NewWriter(getStdout(cmd))
	sink := &dryRunSink{stdout: stdout, stderr: cmd.ErrOrStderr(), handler: r.handler, args: r.settings.Args, partitionKey: r.partitionKey, skipsBadRows: config.SkipBadRows}
	if err := cmp.Or(r.readInput(cmd, sink), stdout.Flush()); err != nil || sink.failedCount == 0 {
		return err
	}
	return withExitStatus(exitFailed, fmt.Errorf("%s would fail", notation.Pluralize(sink.failedCount, "record")))
}

// A placeholderChecker is a rowSink that rejects a source whose header lacks a placeholder's field.
type placeholderChecker struct {
	rowSink
	handler *command.Handler
	args    map[string]string
	// fields detects names that no record has, because JSON has no header and headers omit nested fields.
	fields *fieldpath.Search
}

func (c *placeholderChecker) startSource(name string, columns []string) error {
	if err := c.handler.CheckColumns(columns, c.args); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return c.rowSink.startSource(name, columns)
}

func (c *placeholderChecker) writeRow(row table.Row) error {
	c.fields.AddRecord(row.JSON)
	return c.rowSink.writeRow(row)
}

// A dryRunSink is the rowSink that prints each record's command with shell quoting.
type dryRunSink struct {
	stdout, stderr io.Writer
	handler        *command.Handler
	args           map[string]string
	partitionKey   *formula.PartitionKey // nil without --partition-key
	skipsBadRows   bool

	sourceName  string
	failedCount int64
}

func (s *dryRunSink) startSource(name string, _ []string) error {
	s.sourceName = name
	return nil
}

func (s *dryRunSink) writeRow(row table.Row) error {
	if s.partitionKey != nil {
		if _, err := s.partitionKey.AppendValidKey(nil, row.JSON); err != nil {
			rowErr := &table.RowError{File: s.sourceName, Line: row.Line, Err: fmt.Errorf("the record %w", err)}
			if !s.skipsBadRows {
				return errors.New(rowErr.Error()) // like the cluster's rejection, this ends the read
			}
			return s.writeBadRow(rowErr)
		}
	}
	commandArgs, err := s.handler.Expand(row.JSON, s.args)
	if err != nil {
		return s.writeBadRow(&table.RowError{File: s.sourceName, Line: row.Line, Err: err})
	}
	_, err = fmt.Fprintln(s.stdout, shellescape.QuoteCommand(commandArgs))
	return err
}

func (s *dryRunSink) writeBadRow(rowErr *table.RowError) error {
	s.failedCount++
	fmt.Fprintln(s.stderr, terminal.EscapeControls(rowErr.Error()))
	return nil
}
