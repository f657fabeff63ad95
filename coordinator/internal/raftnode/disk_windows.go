package raftnode

import "golang.org/x/sys/windows"

// getDiskSpace returns the space of dir's file system, or zeros if it is unavailable.
func getDiskSpace(dir string) (freeBytes, totalBytes uint64) {
	path, err := windows.UTF16PtrFromString(dir)
	if err != nil || windows.GetDiskFreeSpaceEx(path, &freeBytes, &totalBytes, nil) != nil {
		return 0, 0
	}
	return freeBytes, totalBytes
}
