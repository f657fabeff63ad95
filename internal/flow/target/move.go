package target

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sort"
	"strconv"

	"github.com/gofrs/flock"

	"github.com/sluice/sluice/internal/atomicfile"
	"github.com/sluice/sluice/internal/flow"
)

// A Move is an idempotent rename: after an interruption at any point, Execute can be called again.
type Move struct {
	From, To    string
	OnExisting  string // one of the flow.OnExisting values
	JournalPath string // a file that records the chosen name before the rename
}

// Execute performs the move, and returns the file's final name in the directory of To.
func (m Move) Execute() (name string, err error) {
	directory := filepath.Dir(m.To)
	for {
		journaledName, _ := os.ReadFile(m.JournalPath) // absent until a name is chosen
		from, err := os.Lstat(m.From)
		if errors.Is(err, fs.ErrNotExist) && len(journaledName) > 0 {
			return string(journaledName), atomicfile.SyncDir(directory)
		} else if err != nil {
			return "", err
		}
		// Data format 1 moved by link and unlink, and may have stopped between them.
		if linked, err := os.Lstat(filepath.Join(directory, string(journaledName))); err == nil && os.SameFile(from, linked) {
			return string(journaledName), os.Remove(m.From)
		}
		to, rename := m.To, renameNoReplace
		switch m.OnExisting {
		case flow.OnExistingNumber:
			to = findUnusedPath(m.To)
		case flow.OnExistingReplace:
			rename = renameReplacing
		}
		if err := atomicfile.WriteFile(m.JournalPath, []byte(filepath.Base(to)), 0o666); err != nil {
			return "", err
		}
		if err = rename(m.From, to); err == nil {
			return filepath.Base(to), errors.Join(atomicfile.SyncDir(directory), atomicfile.SyncDir(filepath.Dir(m.From)))
		}
		if !errors.Is(err, fs.ErrExist) || m.OnExisting != flow.OnExistingNumber {
			return "", err
		}
	}
}

// findUnusedPath returns path if it does not exist, and otherwise path with -2, -3 and so on before its extension.
func findUnusedPath(path string) string {
	stem, ext := flow.SplitName(filepath.Base(path))
	if inner, suffix := flow.SplitName(stem); suffix == ".rejects" || suffix == ".error" {
		stem, ext = inner, suffix+ext
	}
	formatNumberedPath := func(n int) string {
		if n == 1 {
			return path
		}
		return filepath.Join(filepath.Dir(path), stem+"-"+strconv.Itoa(n)+ext)
	}
	isUnused := func(n int) bool {
		_, err := os.Lstat(formatNumberedPath(n))
		return err != nil // any error other than ErrNotExist recurs in the rename
	}
	// Exponential then binary search, because a frequent name can have thousands of numbers.
	high := 1
	for !isUnused(high) {
		high *= 2
	}
	low := high/2 + 1
	return formatNumberedPath(low + sort.Search(high-low, func(i int) bool { return isUnused(low + i) }))
}

// renameReplacing renames from to to, and preserves the permissions of a replaced file.
func renameReplacing(from, to string) error {
	if old, err := os.Lstat(to); err == nil && old.Mode().IsRegular() {
		_ = os.Chmod(from, old.Mode()) // best effort: some file systems have no permissions
	}
	return os.Rename(from, to)
}

// renameLockName is the lock file that renameUnderLock keeps in a destination directory.
const renameLockName = hiddenPrefix + "lock"

// renameUnderLock emulates renameNoReplace on file systems that lack it, such as NFS. The lock makes
// the existence check and the rename exclusive among Sluice processes. Link and unlink are
// insufficient: after a crash between them, a deleted destination looks like one that was never created.
func renameUnderLock(from, to string) error {
	directory := filepath.Dir(to)
	lock := flock.New(filepath.Join(directory, renameLockName), flock.SetFlag(os.O_CREATE|os.O_RDWR), flock.SetPermissions(0o666))
	if err := lock.Lock(); err != nil {
		return fmt.Errorf("cannot lock %s: %w", lock.Path(), err)
	}
	defer lock.Close()
	// Opening the directory makes an NFS client revalidate its cached lookups.
	if err := atomicfile.SyncDir(directory); err != nil {
		return err
	}
	if _, err := os.Lstat(to); !errors.Is(err, fs.ErrNotExist) {
		return cmp.Or[error](err, &os.LinkError{Op: "rename", Old: from, New: to, Err: fs.ErrExist})
	}
	return os.Rename(from, to)
}
