package kvstore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/objstorage"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/sstable/blob"
	"github.com/cockroachdb/pebble/v2/sstable/block"
	"github.com/cockroachdb/pebble/v2/sstable/colblk"
)

const (
	tableExtension = ".sst"
	blobExtension  = ".blob"

	// The layout of a blob file's index block, which Pebble does not export.
	blobIndexHeaderBytes   = 4
	blobIndexOffsetsColumn = 1
)

// ErrCorrupt means that stored data differs from what was written.
var ErrCorrupt = errors.New("corrupt data")

// newCorruptionError does not wrap cause, so that pebble.IsCorruptionError does not match the result.
func newCorruptionError(path string, cause error) error {
	return fmt.Errorf("%w in %s: %s", ErrCorrupt, path, cause.Error())
}

// VerifyFile checks the checksum of every block in one file of a checkpoint. An
// I/O error matches *fs.PathError; any other means corruption. Only tables and
// blob files are read: Pebble checks the manifest as it copies it.
func (s *Store) VerifyFile(path string) error {
	verify := verifyTable
	switch filepath.Ext(path) {
	case tableExtension:
	case blobExtension:
		verify = verifyBlobFile
	default:
		return nil
	}
	file, err := s.fs.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	readable, err := sstable.NewSimpleReadable(file)
	if err != nil {
		return err
	}
	return verify(nopCloseReadable{readable})
}

// nopCloseReadable does not close the file, which its owner closes.
type nopCloseReadable struct{ objstorage.Readable }

func (nopCloseReadable) Close() error { return nil }

func verifyTable(file objstorage.Readable) error {
	options := new(pebble.Options)
	options.EnsureDefaults()
	readerOptions := options.MakeReaderOptions()
	readerOptions.Filters = map[string]sstable.FilterPolicy{filterPolicy.Name(): filterPolicy}
	reader, err := sstable.NewReader(context.Background(), file, readerOptions)
	if err != nil {
		return err
	}
	return errors.Join(reader.ValidateBlockChecksums(), reader.Close())
}

func verifyBlobFile(file objstorage.Readable) error {
	ctx := context.Background()
	reader, err := blob.NewFileReader(ctx, file, blob.FileReaderOptions{})
	if err != nil {
		return err
	}
	defer reader.Close()
	var buffers block.BufferPool
	buffers.Init(2)
	defer buffers.Release()
	env := block.ReadEnv{BufferPool: &buffers}
	index, err := reader.ReadIndexBlock(ctx, env, nil)
	if err != nil {
		return err
	}
	defer index.Release()
	var decoder colblk.BlockDecoder
	decoder.Init(index.BlockData(), blobIndexHeaderBytes)
	offsets := colblk.DecodeColumn(&decoder, blobIndexOffsetsColumn, decoder.Rows()+1, colblk.DataTypeUint, colblk.DecodeUnsafeUints)
	for i := range decoder.Rows() {
		handle := block.Handle{Offset: offsets.At(i), Length: offsets.At(i+1) - offsets.At(i) - block.TrailerLen}
		shouldReadValues, err := reader.ReadValueBlock(ctx, env, nil, handle)
		if err != nil {
			return err
		}
		shouldReadValues.Release()
	}
	return nil
}

func isIOError(err error) bool {
	_, ok := errors.AsType[*fs.PathError](err)
	return ok
}
