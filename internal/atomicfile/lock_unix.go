//go:build unix

package atomicfile

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// lockFile locks a file until it is closed. On a file system without locks it
// fails, but so does isUnlocked, and no file is removed there.
func lockFile(file *os.File) { _ = unix.Flock(int(file.Fd()), unix.LOCK_EX) }

func isUnlocked(path string) bool {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW, 0)
	if err != nil {
		return false
	}
	defer file.Close()
	return unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB) == nil
}

// renameAndClose holds the lock across the rename. The sync after it persists
// the link count of a file that had no name at its first sync.
func renameAndClose(file *os.File, rename func() error) error {
	if err := rename(); err != nil {
		file.Close()
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
