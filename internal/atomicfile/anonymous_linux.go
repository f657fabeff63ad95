package atomicfile

import (
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// openAnonymous opens a file with no name in the directory of path. It fails
// on a file system without O_TMPFILE, such as NFS, and where /proc is not mounted.
func openAnonymous(path string, mode fs.FileMode) (*os.File, error) {
	descriptor, err := unix.Open(filepath.Dir(path), unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, uint32(mode.Perm()))
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(descriptor), path)
	if _, err := os.Stat(getProcPath(file)); err != nil {
		file.Close()
		return nil, err
	}
	lockFile(file)
	return file, nil
}

func linkAnonymous(file *os.File, path string) error {
	return unix.Linkat(unix.AT_FDCWD, getProcPath(file), unix.AT_FDCWD, path, unix.AT_SYMLINK_FOLLOW)
}

func getProcPath(file *os.File) string { return "/proc/self/fd/" + strconv.Itoa(int(file.Fd())) }
