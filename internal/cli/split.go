package cli

import (
	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/data/table"
	"github.com/sluice/sluice/internal/data/table/blockdir"
	"github.com/sluice/sluice/internal/notation"
)

type splitFlags struct {
	input           inputFlags
	outputDirectory string
	blockSize       int64
}

func newSplitCommand() *cobra.Command {
	var f splitFlags
	cmd := &cobra.Command{
		Use:   "split [FILE...] --out DIR",
		Short: "Split a table into block files that submit can read",
		Long: `Split a table into block files that submit can read.

The records of files or a database are written to DIR/block-000001.jsonl and so
on, which are created only after the whole input has been read. It needs no cluster.`,
		Example: `  sluice split tracks.csv --block-size 500 --out blocks
  sluice split --db-env MUSIC_DB --table entries --out blocks
  sluice submit loudness blocks`,
		RunE: f.splitInput,
	}
	f.input.addFlags(cmd)
	cmd.Flags().StringVar(&f.outputDirectory, "out", "", "write the block files into this `DIR`")
	cmd.Flags().Int64Var(&f.blockSize, "block-size", 500, "write `N` rows to each file")
	return cmd
}

func (f *splitFlags) splitInput(cmd *cobra.Command, paths []string) error {
	switch {
	case f.outputDirectory == "":
		return newUsageError(cmd, "missing --out DIR")
	case f.blockSize < 1:
		return newUsageError(cmd, "--block-size must be at least 1")
	}
	if err := f.input.resolveSources(cmd, paths); err != nil {
		return err
	}
	blocks, err := blockdir.Create(f.outputDirectory, f.blockSize)
	if err != nil {
		return err
	}
	defer blocks.Abort()
	if err := f.input.readRows(cmd, attachDisplay(cmd), blockSink{cmd, blocks}); err != nil {
		return err
	}
	fileCount, err := blocks.Commit()
	if err != nil {
		return err
	}
	return printConfirmation(cmd, map[string]int64{"records": blocks.GetRecordCount(), "blocks": int64(fileCount)},
		"Wrote %s to %s in %s.", notation.Pluralize(blocks.GetRecordCount(), "record"), notation.Pluralize(fileCount, "block file"), f.outputDirectory)
}

// A blockSink is the rowSink that writes block files.
type blockSink struct {
	cmd    *cobra.Command
	blocks *blockdir.Writer
}

func (blockSink) startSource(string, []string) error { return nil }
func (s blockSink) writeRow(row table.Row) error     { return s.blocks.Write(row.JSON) }

func (s blockSink) writeBadRow(rowErr *table.RowError) error {
	printMessagef(s.cmd, "skipped %v", rowErr)
	return nil
}
