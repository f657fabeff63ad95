package kvstore

import (
	"bytes"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/tidwall/btree"
)

// writeBuffer holds the writes since the last commit. Only the last write to a key reaches Pebble, and a
// Set followed by a SingleDelete never does. Pebble's indexed batch would keep every write, and allows only
// one reader.
type writeBuffer struct {
	writes *btree.Map[string, bufferedWrite]
	// deletedRanges precede writes: a key of writes within a range was written after the range delete.
	deletedRanges keyRanges
	sizeBytes     int

	// A scan must not see its visitor's writes, so the first write during a scan copies the tree.
	activeScanCount atomic.Int32
	// isCopied means that no active scan uses the current tree.
	isCopied atomic.Bool
}

type keyRange struct{ low, high []byte }

// A bufferedWrite first applies deleteKind to the key in Pebble, and then sets value unless it is nil.
type bufferedWrite struct {
	deleteKind deleteKind
	value      []byte
}

type deleteKind uint8

const (
	noDelete deleteKind = iota
	singleDelete
	fullDelete
)

// entryOverheadBytes approximates an entry's memory use beyond its key and value.
const entryOverheadBytes = 64

func (b *writeBuffer) reset() {
	b.writes, b.deletedRanges, b.sizeBytes = new(btree.Map[string, bufferedWrite]), nil, 0
}

// getMutableTree returns the tree for writing, copying it first if a scan uses it.
func (b *writeBuffer) getMutableTree() *btree.Map[string, bufferedWrite] {
	if b.activeScanCount.Load() > 0 && !b.isCopied.Swap(true) {
		b.writes = b.writes.Copy() // copy-on-write
	}
	return b.writes
}

// acquireSnapshot returns the current writes, which are immutable until release is called.
func (b *writeBuffer) acquireSnapshot() (writes *btree.Map[string, bufferedWrite], deletedRanges keyRanges, release func()) {
	b.activeScanCount.Add(1)
	b.isCopied.Store(false)
	return b.writes, b.deletedRanges, func() { b.activeScanCount.Add(-1) }
}

func (b *writeBuffer) set(key, value []byte) {
	if value == nil {
		value = []byte{}
	}
	keyString := string(key)
	if previous, _ := b.getMutableTree().Set(keyString, bufferedWrite{value: value}); previous.deleteKind != noDelete {
		b.writes.Set(keyString, bufferedWrite{previous.deleteKind, value})
	}
	b.sizeBytes += len(key) + len(value) + entryOverheadBytes
}

func (b *writeBuffer) delete(key []byte) {
	b.getMutableTree().Set(string(key), bufferedWrite{deleteKind: fullDelete})
	b.sizeBytes += len(key) + entryOverheadBytes
}

func (b *writeBuffer) singleDelete(key []byte) {
	keyString := string(key)
	switch previous, isBuffered := b.getMutableTree().Delete(keyString); {
	case !isBuffered:
		b.writes.Set(keyString, bufferedWrite{deleteKind: singleDelete})
		b.sizeBytes += len(key) + entryOverheadBytes
	case previous.deleteKind != noDelete:
		b.writes.Set(keyString, bufferedWrite{deleteKind: previous.deleteKind})
	default:
		b.sizeBytes -= len(key) + len(previous.value) + entryOverheadBytes
	}
}

func (b *writeBuffer) deleteRange(low, high []byte) {
	var keysInRange []string
	b.writes.Ascend(string(low), func(key string, _ bufferedWrite) bool {
		if key >= string(high) {
			return false
		}
		keysInRange = append(keysInRange, key)
		return true
	})
	for _, key := range keysInRange {
		b.getMutableTree().Delete(key)
	}
	b.deletedRanges = append(b.deletedRanges, keyRange{bytes.Clone(low), bytes.Clone(high)})
}

// writeToBatch adds every write to batch in key order, which Pebble inserts fastest.
func (b *writeBuffer) writeToBatch(batch *pebble.Batch) (err error) {
	for _, r := range b.deletedRanges {
		if err := batch.DeleteRange(r.low, r.high, nil); err != nil {
			return err
		}
	}
	var key []byte
	b.writes.Scan(func(keyString string, w bufferedWrite) bool {
		key = append(key[:0], keyString...)
		switch w.deleteKind {
		case singleDelete:
			err = batch.SingleDelete(key, nil)
		case fullDelete:
			err = batch.Delete(key, nil)
		}
		if err == nil && w.value != nil {
			err = batch.Set(key, w.value, nil)
		}
		return err == nil
	})
	return err
}

type keyRanges []keyRange

// findUpperBound returns the upper bound of a range that contains key, or nil.
func (ranges keyRanges) findUpperBound(key []byte) []byte {
	for _, r := range ranges {
		if bytes.Compare(r.low, key) <= 0 && bytes.Compare(key, r.high) < 0 {
			return r.high
		}
	}
	return nil
}
