package target

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// renameNoReplace fails with fs.ErrExist if to exists.
func renameNoReplace(from, to string) error {
	switch err := unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.RENAME_NOREPLACE); {
	case errors.Is(err, unix.EINVAL), errors.Is(err, errors.ErrUnsupported):
		return renameUnderLock(from, to)
	case err != nil:
		return &os.LinkError{Op: "rename", Old: from, New: to, Err: err}
	}
	return nil
}
