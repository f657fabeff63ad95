package target

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/sluice/sluice/internal/atomicfile"
	"github.com/sluice/sluice/internal/flow"
)

const hiddenPrefix = ".sluice-"

// getStagingDirectory returns a hidden directory beside the sink's destination. The delivering rename
// removes the staged file from it, which proves delivery even if a consumer has since removed the output.
func (s *Stage) getStagingDirectory(sinkIndex int) string {
	return filepath.Join(s.OutputDirectory, filepath.Dir(s.Plan.Sinks[sinkIndex].Path), hiddenPrefix+s.AttemptID+"-"+strconv.Itoa(sinkIndex))
}

// createStagingDirectory fails if a symbolic link leads outside the output directory.
func (s *Stage) createStagingDirectory(sinkIndex int) error {
	root, err := os.OpenRoot(s.OutputDirectory)
	if err != nil {
		return err
	}
	defer root.Close()
	directory, err := filepath.Rel(s.OutputDirectory, s.getStagingDirectory(sinkIndex))
	if err == nil {
		err = root.MkdirAll(directory, 0o777)
	}
	for err == nil && directory != "." {
		directory = filepath.Dir(directory)
		err = atomicfile.SyncDir(filepath.Join(s.OutputDirectory, directory))
	}
	if err != nil {
		return fmt.Errorf("cannot write %s under %s: %w", s.Plan.Sinks[sinkIndex].Path, s.OutputDirectory, err)
	}
	return nil
}

// checkDestinationUnused returns an error if the sink's path exists and its policy is on_existing: error.
func (s *Stage) checkDestinationUnused(sink *flow.Sink) error {
	if _, err := os.Lstat(filepath.Join(s.OutputDirectory, sink.Path)); err == nil && sink.OnExisting == flow.OnExistingError {
		return newExistsError(sink)
	}
	return nil
}

func newExistsError(sink *flow.Sink) error {
	return fmt.Errorf("%s already exists, and target %s has on_existing: error; move or delete that file", sink.FormatLocation(), sink.Name)
}

// ErrNotStaged means that another host staged the file in an output directory that this host does not share.
var ErrNotStaged = errors.New("the staged output is not under this watcher's --out; all watchers of an inbox must use the same directory")

// deliverFile renames a staged file to its destination, and returns that path relative to OutputDirectory.
func (s *Stage) deliverFile(i int) (string, error) {
	sink, stagingDirectory := &s.Plan.Sinks[i], s.getStagingDirectory(i)
	if _, err := os.Stat(stagingDirectory); err != nil {
		return "", errors.Join(ErrNotStaged, err)
	}
	move := Move{From: s.getRowsPath(i), To: filepath.Join(s.OutputDirectory, sink.Path), OnExisting: sink.OnExisting, JournalPath: filepath.Join(stagingDirectory, "name")}
	name, err := move.Execute()
	if errors.Is(err, fs.ErrExist) {
		err = newExistsError(sink)
	}
	return filepath.ToSlash(filepath.Join(filepath.Dir(sink.Path), name)), err
}
