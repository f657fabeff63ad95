package raftnode

// This file defines the log's on-disk format: raft-boltdb, with two additions.
//
// Checksums, because bbolt has none for values.
//
// Padding keys. bbolt never splits a leaf of four keys or fewer, however large, and rewrites a whole leaf
// on insertion, so each append would rewrite up to four earlier entries. Four empty keys after a large
// append make the last leaf contain nothing else. To reserve key space for them, entry i has the key 8i.

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"runtime"
	"runtime/debug"
	"sync"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/sluice/sluice/coordinator/internal/stall"
)

const (
	keysPerEntry          = 8
	paddingKeyCount       = 4
	paddingThresholdBytes = 8 << 10
	fileLockTimeout       = 100 * time.Millisecond
)

var crc32cTable = crc32.MakeTable(crc32.Castagnoli)

// ErrLocked means that another process has the data directory open.
var ErrLocked = errors.New("another process is using the data directory")

type boltFile struct {
	path          string
	db            *raftboltdb.BoltStore
	writeMonitor  stall.Monitor
	blockWritesMu sync.RWMutex // locked by tests to block writes
	// reopenMu is write-locked while db is replaced, and read-locked for every use of db.
	reopenMu sync.RWMutex
}

func openBoltFile(path string) (*boltFile, error) {
	b := &boltFile{path: path}
	if err := b.open(); err != nil {
		return nil, err
	}
	// An interrupted rewrite leaves its temporary file.
	if err := os.RemoveAll(path + rewriteSuffix); err != nil {
		return nil, errors.Join(err, b.db.Close())
	}
	return b, nil
}

func (b *boltFile) open() error {
	options := &bbolt.Options{Timeout: fileLockTimeout, NoFreelistSync: true, FreelistType: bbolt.FreelistMapType}
	if runtime.GOOS != "windows" { // Windows would grow the file to this size
		options.InitialMmapSize = 1 << 30 // a remap blocks readers and writers
	}
	err := b.recoverFault(func() error {
		db, err := raftboltdb.New(raftboltdb.Options{Path: b.path, BoltOptions: options, MsgpackUseNewTimeFormat: true})
		if err == nil {
			b.db = db
		}
		return err
	})
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return fmt.Errorf("%w (%s is locked): stop it, or choose another directory", ErrLocked, b.path)
	case errors.Is(err, bolterrors.ErrInvalid), errors.Is(err, bolterrors.ErrChecksum):
		return b.newCorruptionError("%v", err)
	case err != nil:
		return fmt.Errorf("open the Raft log: %w", err)
	}
	return nil
}

// useDB runs operation, which uses db, with reopenMu held and faults recovered.
func (b *boltFile) useDB(operation func() error) error {
	b.reopenMu.RLock()
	defer b.reopenMu.RUnlock()
	return b.recoverFault(operation)
}

// recoverFault runs operation, and converts bbolt's panic or memory fault on a corrupt page to an error.
func (b *boltFile) recoverFault(operation func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if panicValue := recover(); panicValue != nil {
			err = b.newCorruptionError("%v", panicValue)
		}
	}()
	return operation()
}

func (b *boltFile) newCorruptionError(format string, args ...any) error {
	return newCorruptFileError(b.path, fmt.Sprintf(format, args...))
}

func (b *boltFile) runWrite(operation func() error) error {
	b.writeMonitor.Begin()
	defer b.writeMonitor.End()
	b.blockWritesMu.RLock()
	defer b.blockWritesMu.RUnlock()
	if err := b.useDB(operation); err != nil {
		return fmt.Errorf("write to %s: %w", b.path, err)
	}
	return nil
}

// getIndexRange returns the first and last index, or zeros for an empty log.
func (b *boltFile) getIndexRange() (firstIndex, lastIndex uint64, err error) {
	err = b.useDB(func() (err error) {
		if firstIndex, err = b.db.FirstIndex(); err == nil {
			lastIndex, err = b.db.LastIndex()
		}
		return err
	})
	return firstIndex / keysPerEntry, lastIndex / keysPerEntry, err
}

func (b *boltFile) writeEntries(entries []*raft.Log) error {
	records := make([]*raft.Log, 0, len(entries)+paddingKeyCount)
	dataBytes := 0
	for _, entry := range entries {
		record := &raft.Log{Index: entry.Index * keysPerEntry, Term: entry.Term, Type: entry.Type, Data: entry.Data}
		record.Extensions = binary.BigEndian.AppendUint32(nil, computeRecordChecksum(record))
		records = append(records, record)
		dataBytes += len(entry.Data)
	}
	if dataBytes > paddingThresholdBytes {
		for range paddingKeyCount {
			records = append(records, &raft.Log{Index: records[len(records)-1].Index + 1})
		}
	}
	return b.runWrite(func() error { return b.db.StoreLogs(records) })
}

// readEntry reads and verifies the entry at index, which must exist.
func (b *boltFile) readEntry(index uint64) (raft.Log, error) {
	var record raft.Log
	if err := b.useDB(func() error { return b.db.GetLog(index*keysPerEntry, &record) }); err != nil {
		return record, b.newCorruptionError("entry %d cannot be read", index)
	}
	if record.Index != index*keysPerEntry || len(record.Extensions) != 4 || binary.BigEndian.Uint32(record.Extensions) != computeRecordChecksum(&record) {
		return record, b.newCorruptionError("checksum mismatch in entry %d", index)
	}
	return raft.Log{Index: index, Term: record.Term, Type: record.Type, Data: record.Data}, nil
}

func (b *boltFile) deleteEntries(firstIndex, lastIndex uint64) error {
	return b.runWrite(func() error { return b.db.DeleteRange(firstIndex*keysPerEntry, (lastIndex+1)*keysPerEntry-1) })
}

func computeRecordChecksum(record *raft.Log) uint32 {
	header := binary.BigEndian.AppendUint64(make([]byte, 0, 17), record.Index)
	header = append(binary.BigEndian.AppendUint64(header, record.Term), byte(record.Type))
	return crc32.Update(crc32.Checksum(header, crc32cTable), crc32cTable, record.Data)
}

func (b *boltFile) setValue(key string, value []byte) error {
	return b.runWrite(func() error { return b.db.Set([]byte(key), appendChecksum(value)) })
}

// getValue returns nil for a key that was never set.
func (b *boltFile) getValue(key string) (value []byte, err error) {
	err = b.useDB(func() (err error) {
		value, err = b.db.Get([]byte(key))
		return err
	})
	if errors.Is(err, raftboltdb.ErrKeyNotFound) {
		return nil, nil
	}
	value, ok := verifyChecksum(value)
	if err != nil || !ok {
		return nil, b.newCorruptionError("checksum mismatch in key %s", key)
	}
	return value, nil
}

// appendChecksum returns a copy of data followed by its CRC-32C.
func appendChecksum(data []byte) []byte {
	return binary.BigEndian.AppendUint32(data[:len(data):len(data)], crc32.Checksum(data, crc32cTable))
}

func verifyChecksum(checksummed []byte) (data []byte, ok bool) {
	end := len(checksummed) - 4
	if end < 0 {
		return nil, false
	}
	return checksummed[:end], binary.BigEndian.Uint32(checksummed[end:]) == crc32.Checksum(checksummed[:end], crc32cTable)
}

// newCorruptFileError reports corruption in one of this node's local files.
func newCorruptFileError(path, description string) error {
	return fmt.Errorf("%w in %s: %s; move the data directory aside, then restart the coordinator to copy the data from the other coordinators, or restore a backup", ErrCorrupt, path, description)
}
