// Package blockdir stores records in a directory of numbered JSON Lines files, one for each block.
package blockdir

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/atomicfile"
)

// maxConcurrentSyncs bounds the concurrent fsync calls, which the file system can combine into one flush.
const maxConcurrentSyncs = 32

func formatBlockName(block int) string { return fmt.Sprintf("block-%06d.jsonl", block) }

// IsBlockFile reports whether path has the name of a block file.
func IsBlockFile(path string) bool {
	isMatch, _ := filepath.Match("block-[0-9]*.jsonl", filepath.Base(path))
	return isMatch
}

func countBlocks(dir string) (blockCount int, _ error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if IsBlockFile(entry.Name()) {
			blockCount++
		}
	}
	return blockCount, err
}

// List returns the paths of the block files in dir, in order. A gap in their numbers is an error.
func List(dir string) ([]string, error) {
	blockCount, err := countBlocks(dir)
	if err != nil {
		return nil, err
	}
	if blockCount == 0 {
		return nil, fmt.Errorf("%s is a directory with no block files", dir)
	}
	paths := make([]string, blockCount)
	for i := range paths {
		paths[i] = filepath.Join(dir, formatBlockName(i+1))
		if _, err := os.Stat(paths[i]); err != nil {
			return nil, fmt.Errorf("%s lacks %s", dir, formatBlockName(i+1))
		}
	}
	return paths, nil
}

// A Writer writes to a hidden staging directory, from which Commit moves the files to the output directory.
type Writer struct {
	dir       string
	staging   *atomicfile.StagingDirectory
	blockSize int64

	recordCount atomic.Int64
	blockCount  int
	file        *os.File // the current block, or nil between blocks
	out         *bufio.Writer
	syncGroup   errgroup.Group
}

// Create returns a Writer for dir, which it creates if necessary. It rejects a directory that has block files, because
// any that were not overwritten would be read with the new ones.
func Create(dir string, blockSize int64) (*Writer, error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	if blockCount, err := countBlocks(dir); err != nil || blockCount > 0 {
		return nil, cmp.Or(err, fmt.Errorf("%s already holds block files; delete them or choose another directory", dir))
	}
	staging, err := atomicfile.CreateStagingDirectory(dir)
	if err != nil {
		return nil, err
	}
	w := &Writer{dir: dir, staging: staging, blockSize: blockSize, out: bufio.NewWriterSize(nil, 64<<10)}
	w.syncGroup.SetLimit(maxConcurrentSyncs)
	return w, nil
}

// GetRecordCount counts the records so far. It may be called from any goroutine.
func (w *Writer) GetRecordCount() int64 { return w.recordCount.Load() }

// Write adds a record, which must be on one line.
func (w *Writer) Write(record []byte) (err error) {
	if w.file == nil {
		w.blockCount++
		if w.file, err = os.Create(filepath.Join(w.staging.Path, formatBlockName(w.blockCount))); err != nil {
			return err
		}
		w.out.Reset(w.file)
	}
	_, _ = w.out.Write(record) // bufio.Writer errors are sticky
	if err := w.out.WriteByte('\n'); err != nil || w.recordCount.Add(1)%w.blockSize != 0 {
		return err
	}
	return w.endBlock()
}

func (w *Writer) endBlock() error {
	file := w.file
	if file == nil {
		return nil
	}
	w.file = nil
	err := w.out.Flush()
	w.syncGroup.Go(func() error { return errors.Join(file.Sync(), file.Close()) })
	return err
}

// Commit publishes the files and returns their count. It renames block 1 last, so that List rejects a directory that a
// crash left incomplete.
func (w *Writer) Commit() (blockCount int, _ error) {
	if err := errors.Join(w.endBlock(), w.syncGroup.Wait()); err != nil {
		return 0, err
	}
	for block := w.blockCount; block > 0; block-- {
		if err := os.Rename(filepath.Join(w.staging.Path, formatBlockName(block)), filepath.Join(w.dir, formatBlockName(block))); err != nil {
			return 0, err
		}
	}
	return w.blockCount, errors.Join(w.staging.Remove(), atomicfile.SyncDir(w.dir))
}

// Abort removes the unpublished files. It is a no-op after Commit, so it can be deferred.
func (w *Writer) Abort() {
	_ = w.file.Close()
	_ = w.syncGroup.Wait()
	_ = w.staging.Remove()
}
