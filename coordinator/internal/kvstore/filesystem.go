package kvstore

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/sstable/blob"
	"github.com/cockroachdb/pebble/v2/sstable/block"
	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// A compaction leaves compactionHeadroomBytes free, or 1/16 of a smaller disk, for flushes and the Raft
	// log.
	compactionHeadroomBytes = 32 << 20
	spaceCheckIntervalBytes = 1 << 20
	compactionRetryDelay    = time.Second
)

var errNoSpaceForCompaction = errors.New("insufficient free disk space for a compaction")

// guardedFS is the file system that Pebble uses. It adds two checks.
//
// A compaction fails before it fills the disk. A compaction can be retried when there is space, whereas a
// failed flush stops the node, and would do so again after each restart.
//
// Blob files are verified before Pebble reads them. Pebble v2.1.7 does not report the path of a corrupt
// blob file, and panics in reportCorruption if a compaction reads one.
type guardedFS struct {
	vfs.FS
	// onBlobReadError is called with each read error of an open blob file.
	onBlobReadError func(error)
}

func (g guardedFS) Unwrap() vfs.FS { return g.FS }

func (g guardedFS) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if category != "pebble-compaction" && category != "pebble-blob-file-rewrite" {
		return g.FS.Create(path, category)
	}
	output := &compactionOutput{fs: g.FS, path: path}
	err := output.checkSpace()
	if err == nil {
		output.File, err = g.FS.Create(path, category)
	}
	if err != nil {
		return nil, err
	}
	return output, nil
}

type compactionOutput struct {
	vfs.File
	fs             vfs.FS
	path           string
	uncheckedBytes int
	isOutOfSpace   bool
}

func (f *compactionOutput) checkSpace() error {
	usage, err := f.fs.GetDiskUsage(f.fs.PathDir(f.path))
	if err == nil && usage.AvailBytes < min(compactionHeadroomBytes, usage.TotalBytes/16) {
		f.isOutOfSpace = true
		time.Sleep(compactionRetryDelay) // Pebble has no backoff
		return errNoSpaceForCompaction
	}
	return nil
}

func (f *compactionOutput) Write(data []byte) (int, error) {
	if f.uncheckedBytes += len(data); f.uncheckedBytes >= spaceCheckIntervalBytes {
		f.uncheckedBytes = 0
		if err := f.checkSpace(); err != nil {
			return 0, err
		}
	}
	return f.File.Write(data)
}

// Close removes an unfinished file, which Pebble would keep until its next start after a rewrite of a blob file.
func (f *compactionOutput) Close() error {
	err := f.File.Close()
	if f.isOutOfSpace {
		return errors.Join(err, f.fs.Remove(f.path))
	}
	return err
}

func (g guardedFS) Open(path string, options ...vfs.OpenOption) (vfs.File, error) {
	file, err := g.FS.Open(path, options...)
	switch {
	case filepath.Ext(path) != blobExtension:
		return file, err
	case errors.Is(err, fs.ErrNotExist):
		return nil, newCorruptionError(path, errors.New("the file is missing"))
	case err != nil:
		return nil, err
	}
	readable, err := sstable.NewSimpleReadable(file)
	if err == nil {
		_, err = blob.NewFileReader(context.Background(), readable, blob.FileReaderOptions{}) // verifies the footer
	}
	if err != nil {
		file.Close()
		if !isIOError(err) {
			err = newCorruptionError(path, err)
		}
		return nil, err
	}
	return &blobFile{File: file, path: path, size: readable.Size(), onError: g.onBlobReadError}, nil
}

type blobFile struct {
	vfs.File
	path    string
	size    int64
	onError func(error)
}

// ReadAt relies on Pebble reading either the footer, or exactly one block with its trailer.
func (f *blobFile) ReadAt(buffer []byte, offset int64) (int, error) {
	n, err := f.File.ReadAt(buffer, offset)
	if err == nil && offset+int64(n) < f.size {
		handle := block.Handle{Offset: uint64(offset), Length: uint64(n - block.TrailerLen)}
		if mismatch := block.ValidateChecksum(block.ChecksumTypeCRC32c, buffer, handle); mismatch != nil {
			err = newCorruptionError(f.path, mismatch)
		}
	}
	if err != nil {
		f.onError(err)
	}
	return n, err
}
