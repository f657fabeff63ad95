package watcher

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"
)

const zfsSuperMagic = 0x2fc12fc1

// localFileSystems are those on which a lease reflects every writer. Others must not be asked:
// NFSv4 refuses a lease with EAGAIN whenever the client has no delegation, and FUSE sees no remote writer.
var localFileSystems = []uint32{
	unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.BCACHEFS_SUPER_MAGIC, zfsSuperMagic,
	unix.F2FS_SUPER_MAGIC, unix.TMPFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC,
}

// probeWriter requests a read lease, which the kernel refuses while any process has the
// file open for writing. The request needs ownership of the file, or CAP_LEASE.
func probeWriter(path string) writerState {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.EWOULDBLOCK) { // a file server holds a write lease for its client
		return writerPresent
	} else if err != nil {
		return writerUnknown
	}
	defer unix.Close(fd)
	var fileSystem unix.Statfs_t
	if unix.Fstatfs(fd, &fileSystem) != nil || !slices.Contains(localFileSystems, uint32(fileSystem.Type)) {
		return writerUnknown
	}
	// A writer that opens the file now blocks until Close releases the lease. The Go runtime ignores the resulting SIGIO.
	if _, err = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK); errors.Is(err, unix.EAGAIN) {
		return writerPresent
	} else if err != nil {
		return writerUnknown
	}
	return writerAbsent
}
