package atomicfile

import (
	"os"

	"golang.org/x/sys/windows"
)

// lockFile does nothing: on Windows, the open handle is the lock.
func lockFile(*os.File) {}

// isUnlocked opens path without sharing, which fails while any other handle is open.
func isUnlocked(path string) bool {
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return false
	}
	handle, err := windows.CreateFile(name, windows.GENERIC_READ, 0, nil, windows.OPEN_EXISTING, 0, 0)
	return err == nil && windows.CloseHandle(handle) == nil
}

// renameAndClose closes first, because Windows cannot rename an open file.
func renameAndClose(file *os.File, rename func() error) error {
	if err := file.Close(); err != nil {
		return err
	}
	return rename()
}
