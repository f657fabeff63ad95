//go:build linux || darwin || freebsd

package raftnode

import "golang.org/x/sys/unix"

// getDiskSpace returns the space of dir's file system, or zeros if it is unavailable.
func getDiskSpace(dir string) (freeBytes, totalBytes uint64) {
	var fs unix.Statfs_t
	if unix.Statfs(dir, &fs) != nil {
		return 0, 0
	}
	return uint64(fs.Bavail) * uint64(fs.Bsize), fs.Blocks * uint64(fs.Bsize) //nolint:unconvert // the types differ between systems
}
