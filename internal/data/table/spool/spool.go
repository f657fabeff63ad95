// Package spool provides private temporary files for data that does not fit in memory.
package spool

import (
	"errors"
	"fmt"
	"os"
)

// A File is readable only by its owner, and is deleted by Close.
type File struct {
	*os.File
	isUnlinked bool
}

// New creates a file in the system's temporary directory. Except on Windows it is unlinked at once, so even a killed
// process does not leak it.
func New() (*File, error) {
	f, err := os.CreateTemp("", "sluice-")
	if err != nil {
		return nil, fmt.Errorf("%w; set TMPDIR to a directory with free space", err)
	}
	return &File{File: f, isUnlinked: os.Remove(f.Name()) == nil}, nil
}

// Close closes and deletes the file.
func (f *File) Close() error {
	err := f.File.Close()
	if !f.isUnlinked {
		err = errors.Join(err, os.Remove(f.Name()))
	}
	return err
}
