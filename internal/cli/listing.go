package cli

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/cli/terminal"
)

// alignmentBatchRows is the number of rows that a listPrinter buffers to align their columns.
const alignmentBatchRows = 1000

// A listPrinter streams items as aligned columns or, with --json, as JSON Lines.
type listPrinter struct {
	cmd      *cobra.Command
	output   *bufio.Writer
	table    *tabwriter.Writer
	header   []any
	rowCount int
}

func newListPrinter(cmd *cobra.Command, header ...any) *listPrinter {
	output := bufio.NewWriter(getStdout(cmd))
	return &listPrinter{cmd: cmd, output: output, table: newTableWriter(output), header: header}
}

func (l *listPrinter) printItem(item any, cells ...any) error {
	l.rowCount++
	if isJSONOutput(l.cmd) {
		return writeJSON(l.output, item)
	}
	if l.rowCount == 1 {
		writeRow(l.table, l.header...)
	}
	writeRow(l.table, cells...)
	if l.rowCount%alignmentBatchRows == 0 {
		return l.table.Flush()
	}
	return nil
}

// close flushes buffered rows. If there were no rows, it prints emptyMessage to stderr.
func (l *listPrinter) close(emptyMessage string) error {
	if l.rowCount == 0 && !isJSONOutput(l.cmd) {
		printMessagef(l.cmd, "%s", emptyMessage)
	}
	if err := l.table.Flush(); err != nil {
		return err
	}
	return l.output.Flush()
}

func newTableWriter(w io.Writer) *tabwriter.Writer {
	return tabwriter.NewWriter(&lineTrimmer{output: w}, 0, 0, 2, ' ', 0)
}

// A lineTrimmer removes the padding of a row's trailing empty cells. The tabwriter needs
// those cells, or it would align the rows above and below separately.
type lineTrimmer struct {
	output io.Writer
	line   []byte
}

func (t *lineTrimmer) Write(p []byte) (int, error) {
	if t.line = append(t.line, p...); !bytes.HasSuffix(p, []byte("\n")) {
		return len(p), nil
	}
	_, err := t.output.Write(append(bytes.TrimRight(t.line, " \n"), '\n'))
	t.line = t.line[:0]
	return len(p), err
}

// writeRow buffers a row. table.Flush returns any write error.
func writeRow(table *tabwriter.Writer, cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		if count, isCount := cell.(int64); isCount {
			cell = humanize.Comma(count)
		}
		texts[i] = terminal.FormatLine(fmt.Sprint(cell), 0)
	}
	fmt.Fprintln(table, strings.Join(texts, "\t"))
}

// A property is one line of a `show` command's output.
type property struct{ label, value string }

// printProperties prints the properties that have a value, in aligned columns.
func printProperties(cmd *cobra.Command, properties ...property) error {
	table := newTableWriter(cmd.OutOrStdout())
	for _, entry := range properties {
		if entry.value != "" {
			writeRow(table, entry.label, entry.value)
		}
	}
	return table.Flush()
}

// forEachPage calls fetchPage with each page token, starting with "", until it returns an empty token.
func forEachPage(fetchPage func(token string) (nextToken string, err error)) error {
	token, err := fetchPage("")
	for token != "" && err == nil {
		token, err = fetchPage(token)
	}
	return err
}
