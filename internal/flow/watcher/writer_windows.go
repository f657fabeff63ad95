package watcher

import (
	"errors"

	"golang.org/x/sys/windows"
)

// probeWriter opens the file without FILE_SHARE_WRITE, which fails while any process has it open for writing.
func probeWriter(path string) writerState {
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return writerUnknown
	}
	handle, err := windows.CreateFile(name, windows.GENERIC_READ, windows.FILE_SHARE_READ|windows.FILE_SHARE_DELETE, nil, windows.OPEN_EXISTING, 0, 0)
	if errors.Is(err, windows.ERROR_SHARING_VIOLATION) {
		return writerPresent
	} else if err != nil {
		return writerUnknown
	}
	_ = windows.CloseHandle(handle)
	return writerAbsent
}
