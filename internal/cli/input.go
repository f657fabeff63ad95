package cli

import (
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/data/table"
	"github.com/sluice/sluice/internal/data/table/blockdir"
)

// inputFlags select the files or database tables that a command reads as one table.
type inputFlags struct {
	read     readFlags
	database databaseFlags
	where    string // a formula that selects rows, or empty

	names   []string // of the sources; set by resolveSources
	columns []string // the union over the sources read so far, in order of appearance
}

func (f *inputFlags) addFlags(cmd *cobra.Command) {
	addFlagSection(cmd, readingSection, func() {
		f.read.addFlags(cmd, table.KeepOutcomeColumns)
		f.database.addFlags(cmd)
	})
}

// resolveSources sets f.names from paths or the database flags. It reports a missing file before any is read.
func (f *inputFlags) resolveSources(cmd *cobra.Command, paths []string) (err error) {
	switch {
	case f.database.isInput() && len(paths) > 0:
		return newUsageError(cmd, "specify files or a database, not both")
	case f.database.isInput():
		for _, flag := range fileOnlyFlags {
			if cmd.Flags().Changed(flag) {
				return fmt.Errorf("--%s is for files; omit it to read a database", flag)
			}
		}
		f.names, err = f.database.listSourceNames()
		return err
	case len(paths) == 0:
		return newUsageError(cmd, "missing FILE; use - for stdin")
	}
	if f.names, err = expandBlockDirectories(paths); err != nil {
		return err
	}
	for _, name := range f.names {
		if _, err := os.Stat(name); err != nil && name != "-" {
			return err
		}
	}
	return nil
}

// openSource returns a reader of the source at index, and its label for messages and the job.
func (f *inputFlags) openSource(cmd *cobra.Command, index int) (reader table.Reader, label string, err error) {
	f.read.options.KnownColumnNames = f.columns
	label = f.names[index]
	if f.database.isInput() {
		reader, err = f.database.openReader(cmd, index, &f.read)
	} else {
		reader, err = f.read.openReader(cmd, label)
	}
	if label == "-" {
		label = "stdin"
	}
	return reader, label, err
}

func (f *inputFlags) addColumns(columns []string) {
	knownColumns := slices.Sorted(slices.Values(f.columns))
	for _, column := range columns {
		if _, isKnown := slices.BinarySearch(knownColumns, column); !isKnown {
			f.columns = append(f.columns, column)
		}
	}
}

// expandBlockDirectories replaces each directory in paths with its block files.
func expandBlockDirectories(paths []string) (filePaths []string, _ error) {
	for _, path := range paths {
		if info, err := os.Stat(path); err != nil || !info.IsDir() {
			filePaths = append(filePaths, path)
			continue
		}
		blockPaths, err := blockdir.List(path)
		if err != nil {
			return nil, fmt.Errorf("%w; specify the files to read", err)
		}
		filePaths = append(filePaths, blockPaths...)
	}
	return filePaths, nil
}
