package kvstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

// openIgnoringCloseError opens a store whose Close may return an error.
func openIgnoringCloseError(t *testing.T, fs vfs.FS, dir string) *Store {
	t.Helper()
	s, err := OpenOnFS(fs, dir, slog.New(slog.DiscardHandler))
	requireNoError(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func recoverError(call func()) (err error) {
	defer func() { err, _ = recover().(error) }()
	call()
	return nil
}

func TestBackgroundWriteErrorFailsStore(t *testing.T) {
	// Pebble retries after an error in a table, and calls Fatalf after one in its manifest.
	for _, failingName := range []string{tableExtension, "MANIFEST"} {
		t.Run(failingName, func(t *testing.T) {
			var isFull atomic.Bool
			s := openIgnoringCloseError(t, errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
				if isFull.Load() && op.Kind == errorfs.OpFileWrite && strings.Contains(op.Path, failingName) {
					return syscall.ENOSPC
				}
				return nil
			})), "/state")
			putKeys(s, "a")
			s.Commit()
			isFull.Store(true)
			_, err := s.db.AsyncFlush()
			requireNoError(t, err)
			<-s.Context().Done()
			for name, err := range map[string]error{"Commit": recoverError(s.Commit), "Checkpoint": s.Checkpoint("/checkpoint"), "Close": s.Close()} {
				if err == nil || !strings.Contains(err.Error(), syscall.ENOSPC.Error()) {
					t.Errorf("%s returned %v, expected ENOSPC", name, err)
				}
			}
		})
	}
}

// createClosedStore returns a directory with one table and one blob file, which contain the keys a and b.
func createClosedStore(t *testing.T) string {
	dir := t.TempDir()
	s, err := Open(dir, slog.New(slog.DiscardHandler))
	requireNoError(t, err)
	putKeys(s, "a", "b")
	s.Commit()
	requireNoError(t, s.Close())
	return dir
}

func findFile(t *testing.T, dir, extension string) (path string, content []byte) {
	paths, err := filepath.Glob(filepath.Join(dir, "*"+extension))
	requireNoError(t, err)
	content, err = os.ReadFile(paths[0])
	requireNoError(t, err)
	return paths[0], content
}

func flipBit(content []byte, offset int) []byte {
	flipped := bytes.Clone(content)
	flipped[offset] ^= 1
	return flipped
}

func TestVerifyFileDetectsCorruptionAtAnyOffset(t *testing.T) {
	dir, memory := createClosedStore(t), vfs.NewMem()
	s := openStore(t, memory, "/state")
	for _, extension := range []string{tableExtension, blobExtension} {
		verify := func(content []byte) error {
			file, err := memory.Create("/file"+extension, vfs.WriteCategoryUnspecified)
			requireNoError(t, err)
			_, err = file.Write(bytes.Clone(content))
			requireNoError(t, errors.Join(err, file.Close()))
			return s.VerifyFile("/file" + extension)
		}
		_, content := findFile(t, dir, extension)
		requireNoError(t, verify(content))
		// Pebble searches a corrupt block for the flipped bit, so the test skips most of a large one.
		for offset := range content {
			if extension == blobExtension && offset < len(content)-128 && offset%499 != 0 {
				continue
			}
			if verify(flipBit(content, offset)) == nil || verify(content[:offset]) == nil {
				t.Errorf("corruption at offset %d of %d in a %s file is not detected", offset, len(content), extension)
			}
		}
	}
}

func TestCorruptFileIsNamedByReadsAndCompactions(t *testing.T) {
	corruptions := map[string]func(path string, content []byte) error{
		"block": func(path string, content []byte) error { return os.WriteFile(path, flipBit(content, 10), 0o600) },
		"footer": func(path string, content []byte) error {
			return os.WriteFile(path, flipBit(content, len(content)-1), 0o600)
		},
	}
	operations := map[string]func(*Store){
		"get":  func(s *Store) { s.Get([]byte("a")) },
		"scan": func(s *Store) { s.Scan([]byte("a"), []byte("z"), func(_, _ []byte) bool { return true }) },
		"compaction": func(s *Store) {
			s.Delete([]byte("b"))
			s.Commit()
			_ = s.Compact(t.Context())
		},
	}
	for _, extension := range []string{tableExtension, blobExtension} {
		for corruptionName, corrupt := range corruptions {
			for operationName, operate := range operations {
				t.Run(extension+" "+corruptionName+" "+operationName, func(t *testing.T) {
					dir := createClosedStore(t)
					path, content := findFile(t, dir, extension)
					requireNoError(t, corrupt(path, content))
					s := openIgnoringCloseError(t, vfs.Default, dir)
					_ = recoverError(func() { operate(s) })
					if err := context.Cause(s.Context()); !errors.Is(err, ErrCorrupt) || !strings.Contains(err.Error(), path) {
						t.Errorf("got %v, expected corruption in %s", err, path)
					}
				})
			}
		}
	}
}

// nearlyFullFS accepts every write, but reports no free space once a file of fillingCategory is created.
type nearlyFullFS struct {
	vfs.FS
	fillingCategory vfs.DiskWriteCategory
	filledPath      atomic.Pointer[string]
	isFull          atomic.Bool
}

func (fs *nearlyFullFS) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := fs.FS.Create(path, category)
	if category == fs.fillingCategory && fs.filledPath.Load() == nil {
		fs.isFull.Store(true)
		fs.filledPath.Store(&path)
	}
	return file, err
}

func (fs *nearlyFullFS) GetDiskUsage(string) (vfs.DiskUsage, error) {
	if fs.isFull.Load() {
		return vfs.DiskUsage{TotalBytes: 1 << 30}, nil
	}
	return vfs.DiskUsage{TotalBytes: 1 << 30, AvailBytes: 1 << 30}, nil
}

func TestCompactionWaitsForSpaceWithoutFailingStore(t *testing.T) {
	for category, valueBytes := range map[vfs.DiskWriteCategory]int{"pebble-compaction": 1 << 10, "pebble-blob-file-rewrite": 8 << 10} {
		t.Run(string(category), func(t *testing.T) {
			t.Parallel()
			disk := &nearlyFullFS{FS: vfs.NewMem(), fillingCategory: category}
			s, value := openStore(t, disk, "/state"), make([]byte, valueBytes)
			for i := range 3 * spaceCheckIntervalBytes / valueBytes {
				s.Set(fmt.Appendf(nil, "k%d", i), value)
			}
			s.Commit()
			requireNoError(t, s.db.Flush())
			s.Delete([]byte("k1"))
			s.Commit()
			go func() { _ = s.Compact(t.Context()) }()
			for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
				if path := disk.filledPath.Load(); path != nil {
					if _, err := disk.Stat(*path); errors.Is(err, os.ErrNotExist) {
						break
					}
				}
				if time.Now().After(deadline) {
					t.Fatal("the output of a compaction on a full disk was not removed")
				}
			}
			disk.isFull.Store(false)
			requireNoError(t, s.Compact(t.Context()))
			if !bytes.Equal(s.Get([]byte("k2")), value) {
				t.Error("k2 lost its value")
			}
		})
	}
}
