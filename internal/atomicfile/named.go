package atomicfile

import (
	"crypto/rand"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"time"
)

const (
	// minOrphanAge protects a temporary file between its creation and its lock.
	minOrphanAge = 5 * time.Second
	// stagingSuffix is appended to the path of a lock file to give the path of its StagingDirectory.
	stagingSuffix = ".d"
)

var temporaryNamePattern = regexp.MustCompile(`^\.sluice-[A-Z2-7]{26,}\.tmp$`)

func newTemporaryPath(directory string) string {
	return filepath.Join(directory, ".sluice-"+rand.Text()+".tmp")
}

func createNamed(path string, mode fs.FileMode) (*File, error) {
	directory := filepath.Dir(path)
	removeOrphans(directory)
	file, err := os.OpenFile(newTemporaryPath(directory), os.O_RDWR|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return nil, replaceErrorPath(err, path)
	}
	lockFile(file)
	return &File{File: file, path: path, temporaryPath: file.Name()}, nil
}

// removeOrphans removes the temporary files and staging directories of writers that have exited. It ignores
// errors, because a shared directory can contain another user's files.
func removeOrphans(directory string) {
	entries, _ := os.ReadDir(directory)
	for _, entry := range entries {
		if !entry.Type().IsRegular() || !temporaryNamePattern.MatchString(entry.Name()) {
			continue
		}
		path := filepath.Join(directory, entry.Name())
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > minOrphanAge && isUnlocked(path) {
			if os.RemoveAll(path+stagingSuffix) == nil {
				_ = os.Remove(path)
			}
		}
	}
}

// A StagingDirectory is a hidden directory for files that are published together.
type StagingDirectory struct {
	Path string
	lock *File
}

// CreateStagingDirectory creates a StagingDirectory in parent, and removes any that killed writers left
// there.
func CreateStagingDirectory(parent string) (*StagingDirectory, error) {
	lock, err := createNamed(filepath.Join(parent, "staging"), 0o666)
	if err != nil {
		return nil, replaceErrorPath(err, parent)
	}
	d := &StagingDirectory{Path: lock.temporaryPath + stagingSuffix, lock: lock}
	if err := os.Mkdir(d.Path, 0o700); err != nil {
		lock.Abort()
		return nil, replaceErrorPath(err, parent)
	}
	return d, nil
}

// Remove removes the directory and the files in it. It is idempotent.
func (d *StagingDirectory) Remove() error {
	defer d.lock.Abort()
	return os.RemoveAll(d.Path)
}
