package watcher

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/atomicfile"
	"github.com/sluice/sluice/internal/flow"
	"github.com/sluice/sluice/internal/flow/history"
	"github.com/sluice/sluice/internal/flow/target"
)

// The subdirectories of an inbox.
const (
	doneDirectory  = "done"
	errorDirectory = "error"
	stateDirectory = ".sluice"
	workDirectory  = stateDirectory + "/work"
)

// An inbox is the watched directory and this watcher's observations of its files.
type inbox struct {
	path         string
	id           string // the same for every watcher, whatever its mount point
	settleTime   time.Duration
	observations map[string]observation

	probeWriter func(path string) writerState
}

// An observation is a file's metadata and the time since which it has been unchanged.
// That time is from this host's clock, because a sender can set any modification time.
type observation struct {
	fs.FileInfo
	unchangedSince time.Time
	waitReason     string // the last one that was logged
}

func isUnchanged(before, after fs.FileInfo) bool {
	return before != nil && after != nil && before.Size() == after.Size() && before.ModTime().Equal(after.ModTime())
}

func openInbox(path string, settleTime time.Duration) (*inbox, error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("%s is not a directory; create it, or check that its share is mounted", path)
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	in := &inbox{path: path, settleTime: settleTime, probeWriter: probeWriter}
	if err := errors.Join(os.MkdirAll(in.joinPath(workDirectory), 0o770), os.MkdirAll(in.joinPath(checkpointDirectory), 0o770),
		os.MkdirAll(in.joinPath(doneDirectory), 0o777), os.MkdirAll(in.joinPath(errorDirectory), 0o777)); err != nil {
		return nil, err
	}
	return in, in.loadID()
}

func (in *inbox) joinPath(elements ...string) string {
	return filepath.Join(in.path, filepath.Join(elements...))
}

// loadID reads the inbox id, which the first watcher creates.
func (in *inbox) loadID() error {
	path := in.joinPath(stateDirectory, "id")
	id, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		newID := rand.Text()
		temporaryPath := path + "-" + newID
		defer os.Remove(temporaryPath)
		defer os.Remove(temporaryPath + "-memo")
		if err = atomicfile.WriteFile(temporaryPath, []byte(newID), 0o666); err == nil {
			_, err = target.Move{From: temporaryPath, To: path, OnExisting: flow.OnExistingError, JournalPath: temporaryPath + "-memo"}.Execute()
		}
		if err == nil || errors.Is(err, fs.ErrExist) {
			id, err = os.ReadFile(path)
		}
	}
	in.id = string(id)
	return errors.Join(err, atomicfile.SyncDir(in.path))
}

// scanFiles returns the files that have been unchanged for the settle time, oldest first, and the count of all files that are not ignored.
func (in *inbox) scanFiles() (settled []fs.FileInfo, fileCount int, _ error) {
	entries, err := os.ReadDir(in.path)
	if err != nil {
		return nil, 0, err
	}
	observations, now := make(map[string]observation, len(entries)), time.Now()
	for _, entry := range entries {
		if !entry.Type().IsRegular() || flow.IsIgnoredName(entry.Name()) {
			continue
		}
		info, err := entry.Info()
		if err != nil {
			continue // another watcher has just moved it
		}
		observed := in.observations[entry.Name()]
		if !isUnchanged(observed.FileInfo, info) {
			observed = observation{FileInfo: info, unchangedSince: now}
		}
		if observations[entry.Name()] = observed; now.Sub(observed.unchangedSince) >= in.settleTime {
			settled = append(settled, info)
		}
	}
	in.observations = observations
	slices.SortStableFunc(settled, func(a, b fs.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	return settled, len(observations), nil
}

// A run is the processing of one file, in the work directory ID.NAMEHASH.FENCE.
type run struct {
	id, nameHash string
	fence        uint64
	settledInfo  fs.FileInfo // the file's metadata when it settled; nil for a resumed run
}

var workDirectoryPattern = regexp.MustCompile(`^(` + history.IDPattern + `)\.([0-9a-f]{16})\.(\d+)$`)

func hashName(name string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(name))) }

func (r run) hasSameName(other run) bool { return r.nameHash == other.nameHash }

func (in *inbox) getWorkDirectory(r run) string {
	return in.joinPath(workDirectory, fmt.Sprintf("%s.%s.%d", r.id, r.nameHash, r.fence))
}

// listRuns returns the runs that have a work directory, oldest first.
func (in *inbox) listRuns() (runs []run, _ error) {
	entries, err := os.ReadDir(in.joinPath(workDirectory))
	for _, entry := range entries {
		if parts := workDirectoryPattern.FindStringSubmatch(entry.Name()); parts != nil {
			fence, _ := strconv.ParseUint(parts[3], 10, 64)
			runs = append(runs, run{id: parts[1], nameHash: parts[2], fence: fence})
		}
	}
	slices.SortFunc(runs, func(a, b run) int { return cmp.Or(cmp.Compare(a.id, b.id), cmp.Compare(b.fence, a.fence)) })
	return runs, err
}

// inputDirectory, within a work directory, holds only the input file, under its original name.
const inputDirectory = "input"

var errNameInUse = errors.New("another run of the same file name is in progress")

// reserveName creates the work directory of r, unless another run of the same file name has one.
// It creates before it checks, so of two concurrent watchers at most one succeeds.
func (in *inbox) reserveName(r run) error {
	if err := os.MkdirAll(filepath.Join(in.getWorkDirectory(r), inputDirectory), 0o777); err != nil {
		return err
	}
	runs, err := in.listRuns()
	if slices.ContainsFunc(runs, func(other run) bool { return other.id != r.id && r.hasSameName(other) }) {
		in.removeEmptyWorkDirectory(r)
		return errNameInUse
	}
	return err
}

func (in *inbox) removeEmptyWorkDirectory(r run) {
	_, _ = os.Remove(filepath.Join(in.getWorkDirectory(r), inputDirectory)), os.Remove(in.getWorkDirectory(r))
}

// createRun renames a settled file into a new work directory. It returns nil if the file has
// changed, another watcher moved it first, or a run of the same name is in progress.
func (in *inbox) createRun(file fs.FileInfo) (*run, error) {
	name := strings.ToValidUTF8(file.Name(), "_")
	r := run{id: history.NewID(time.Now()), nameHash: hashName(name), settledInfo: file}
	info, _ := os.Lstat(in.joinPath(file.Name()))
	runs, err := in.listRuns()
	if err != nil || !isUnchanged(file, info) || slices.ContainsFunc(runs, r.hasSameName) {
		return nil, err
	}
	input := filepath.Join(in.getWorkDirectory(r), inputDirectory)
	if err = in.reserveName(r); errors.Is(err, errNameInUse) {
		return nil, nil
	} else if err == nil {
		err = errors.Join(atomicfile.SyncDir(in.getWorkDirectory(r)), atomicfile.SyncDir(in.joinPath(workDirectory)))
	}
	if err == nil {
		err = os.Rename(in.joinPath(file.Name()), filepath.Join(input, name))
	}
	if err == nil {
		delete(in.observations, file.Name())
		return &r, nil
	}
	in.removeEmptyWorkDirectory(r)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return nil, fmt.Errorf("cannot move %s into the work directory: %w", file.Name(), cmp.Or(errors.Unwrap(err), err)) // omit the paths, which differ on each attempt
}
