package atomicfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
)

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func listNames(t *testing.T, directory string) (names []string) {
	t.Helper()
	entries, err := os.ReadDir(directory)
	requireNoError(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func requireContent(t *testing.T, path, expected string) {
	t.Helper()
	if content, err := os.ReadFile(path); err != nil || string(content) != expected {
		t.Fatalf("%s holds %q (error %v), expected %q", path, content, err, expected)
	}
}

func TestOnlyCommitReplacesDestination(t *testing.T) {
	for name, create := range map[string]func(string, fs.FileMode) (*File, error){"default": Create, "named": createNamed} {
		t.Run(name, func(t *testing.T) {
			directory := t.TempDir()
			path := filepath.Join(directory, "output")
			requireNoError(t, os.WriteFile(path, []byte("old"), 0o644))
			for _, content := range []string{"aborted", "committed"} {
				file, err := create(path, 0o600)
				requireNoError(t, err)
				_, err = file.WriteString(content)
				requireNoError(t, err)
				requireContent(t, path, "old")
				if content == "committed" {
					requireNoError(t, file.Commit())
				}
				file.Abort()
			}
			requireContent(t, path, "committed")
			if names := listNames(t, directory); len(names) != 1 {
				t.Errorf("the directory holds %q, expected only the output", names)
			}
			if info, _ := os.Stat(path); runtime.GOOS != "windows" && info.Mode() != 0o600 {
				t.Errorf("got mode %v, expected 0600", info.Mode())
			}
		})
	}
}

func TestFailedWriteNamesDestinationAndLeavesNoFile(t *testing.T) {
	directory := t.TempDir()
	existingPath, subdirectory := filepath.Join(directory, "existing"), filepath.Join(directory, "subdirectory")
	missingPath := filepath.Join(directory, "missing", "output")
	requireNoError(t, errors.Join(WriteNewFile(existingPath, []byte("first"), 0o600), os.Mkdir(subdirectory, 0o700)))
	existsErr := WriteNewFile(existingPath, []byte("second"), 0o600)
	if !errors.Is(existsErr, fs.ErrExist) {
		t.Errorf("got %v, expected fs.ErrExist", existsErr)
	}
	for path, err := range map[string]error{
		existingPath: existsErr, subdirectory: WriteFile(subdirectory, nil, 0o600), missingPath: WriteFile(missingPath, nil, 0o600),
	} {
		if err == nil || !strings.Contains(err.Error(), path) || strings.Contains(err.Error(), ".sluice-") {
			t.Errorf("got %v, expected an error that names only %s", err, path)
		}
	}
	requireContent(t, existingPath, "first")
	if names := listNames(t, directory); len(names) != 2 {
		t.Errorf("the directory holds %q, expected no temporary file", names)
	}
}

func TestNextWriterRemovesOnlyOrphans(t *testing.T) {
	directory := t.TempDir()
	path := filepath.Join(directory, "output")
	liveFile, err := createNamed(path, 0o600)
	requireNoError(t, err)
	liveStaging, err := CreateStagingDirectory(directory)
	requireNoError(t, err)
	requireNoError(t, os.WriteFile(filepath.Join(directory, ".sluice-notes.tmp"), nil, 0o600))
	expectedNames := listNames(t, directory)

	orphanFile, err := createNamed(path, 0o600)
	requireNoError(t, err)
	orphanStaging, err := CreateStagingDirectory(directory)
	requireNoError(t, err)
	requireNoError(t, os.WriteFile(filepath.Join(orphanStaging.Path, "block"), nil, 0o600))
	requireNoError(t, errors.Join(orphanFile.Close(), orphanStaging.lock.Close())) // as the kernel does for a killed process
	for _, name := range listNames(t, directory) {
		requireNoError(t, os.Chtimes(filepath.Join(directory, name), time.Time{}, time.Now().Add(-2*minOrphanAge)))
	}

	nextFile, err := createNamed(path, 0o600)
	requireNoError(t, err)
	nextFile.Abort()
	if names := listNames(t, directory); !slices.Equal(names, expectedNames) {
		t.Errorf("the directory holds %q, expected %q", names, expectedNames)
	}
	requireNoError(t, errors.Join(liveFile.Commit(), liveStaging.Remove()))
}
