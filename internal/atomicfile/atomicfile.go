// Package atomicfile writes files atomically and durably: a reader, or a restart after a power loss, finds
// the old content or the new, never a partial write.
//
// A killed writer leaves no permanent garbage. On Linux the temporary file has no name until Commit. Where
// that is unsupported, it has a hidden name and is locked, and the next writer in that directory removes it
// if it is unlocked.
package atomicfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
)

// A File is a temporary file that Commit renames to its destination path.
type File struct {
	*os.File
	path          string
	temporaryPath string // empty while the file has no name
	isClosed      bool
}

// Create opens a temporary file for path, with mode before the umask. Path is unchanged until Commit.
func Create(path string, mode fs.FileMode) (*File, error) {
	if file, err := openAnonymous(path, mode); err == nil {
		return &File{File: file, path: path}, nil
	}
	return createNamed(path, mode)
}

// Commit syncs the file, renames it to its path, replacing any file there, and closes it.
// After an error, the temporary file is removed.
func (f *File) Commit() error { return f.commit(os.Rename) }

func (f *File) commit(rename func(oldPath, newPath string) error) error {
	defer f.Abort()
	if err := f.Sync(); err != nil {
		return err
	}
	if f.temporaryPath == "" {
		f.temporaryPath = newTemporaryPath(filepath.Dir(f.path))
		if err := linkAnonymous(f.File, f.temporaryPath); err != nil {
			return replaceErrorPath(err, f.path)
		}
	}
	f.isClosed = true
	if err := renameAndClose(f.File, func() error { return rename(f.temporaryPath, f.path) }); err != nil {
		_ = os.Remove(f.temporaryPath)
		return replaceErrorPath(err, f.path)
	}
	return SyncDir(filepath.Dir(f.path))
}

// Abort closes and removes the temporary file. After Commit it does nothing, so it can be deferred.
func (f *File) Abort() {
	if f.isClosed {
		return
	}
	f.isClosed = true
	_ = f.Close()
	if f.temporaryPath != "" {
		_ = os.Remove(f.temporaryPath)
	}
}

// WriteFile creates or replaces path with data, and with mode before the umask.
func WriteFile(path string, data []byte, mode fs.FileMode) error {
	return writeFile(path, data, mode, os.Rename)
}

// WriteNewFile is WriteFile, but returns an error that matches fs.ErrExist if path exists.
func WriteNewFile(path string, data []byte, mode fs.FileMode) error {
	return writeFile(path, data, mode, renameWithoutReplacing)
}

func writeFile(path string, data []byte, mode fs.FileMode, rename func(oldPath, newPath string) error) error {
	f, err := Create(path, mode)
	if err != nil {
		return err
	}
	defer f.Abort()
	if _, err := f.Write(data); err != nil {
		return replaceErrorPath(err, path)
	}
	return f.commit(rename)
}

func renameWithoutReplacing(oldPath, newPath string) error {
	if os.Link(oldPath, newPath) == nil {
		return os.Remove(oldPath)
	}
	if _, err := os.Lstat(newPath); err == nil {
		return fs.ErrExist
	}
	return os.Rename(oldPath, newPath) // the file system has no hard links
}

// SyncDir makes the entries of a directory durable. Windows cannot sync a
// directory, and journals its entries by itself.
func SyncDir(directory string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	f, err := os.Open(directory)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// replaceErrorPath makes an error of package os name the destination path and not the temporary one.
func replaceErrorPath(err error, path string) error {
	if cause := errors.Unwrap(err); cause != nil {
		err = cause
	}
	return &fs.PathError{Op: "write", Path: path, Err: err}
}
