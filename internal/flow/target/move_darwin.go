package target

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// renameNoReplace fails with fs.ErrExist if to exists.
func renameNoReplace(from, to string) error {
	switch err := unix.RenamexNp(from, to, unix.RENAME_EXCL); {
	case errors.Is(err, errors.ErrUnsupported):
		return renameUnderLock(from, to)
	case err != nil:
		return &os.LinkError{Op: "rename", Old: from, New: to, Err: err}
	}
	return nil
}
