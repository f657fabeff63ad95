// Package catalog is a replicated, versioned key-value map for small metadata: tokens,
// definitions and file history. Values are opaque here. The leader validates them,
// and uses optimistic concurrency: a change is conditional on the versions that it read.
package catalog

import (
	"encoding/binary"

	"github.com/sluice/sluice/coordinator/internal/fsm/catalog/catalogpb"
	"github.com/sluice/sluice/coordinator/internal/fsm/cause"
)

// KV is an ordered key-value store. The catalog's keys start with "c".
type KV interface {
	Get(key []byte) []byte
	Scan(low, high []byte, visit func(key, value []byte) bool)
	Set(key, value []byte)
	Delete(key []byte)
}

// A Reader is the read-only part of a Catalog.
type Reader struct{ kv KV }

// A Catalog applies changes. It has no in-memory state.
type Catalog struct{ Reader }

// An entry is stored as its version in 8 bytes, then its value.
const (
	entryPrefix = "ce"
	versionKey  = "cv"
)

// New returns the catalog stored in kv.
func New(kv KV) *Catalog { return &Catalog{Reader{kv}} }

// Apply applies change atomically. The entries that it writes get a version greater than any earlier one.
func (c *Catalog) Apply(change *catalogpb.Change) error {
	for _, w := range change.Writes {
		if w.IfVersion != nil && *w.IfVersion != c.Get(w.Key).GetVersion() {
			return cause.New(cause.CatalogConflict, w.Key)
		}
	}
	version := decodeEntry("", c.kv.Get([]byte(versionKey))).GetVersion() + 1
	encodedVersion := binary.BigEndian.AppendUint64(nil, version)[:8:8]
	c.kv.Set([]byte(versionKey), encodedVersion)
	for _, w := range change.Writes {
		if w.Delete {
			c.kv.Delete([]byte(entryPrefix + w.Key))
		} else {
			c.kv.Set([]byte(entryPrefix+w.Key), append(encodedVersion, w.Value...))
		}
	}
	return nil
}

// Get returns the entry for key, or nil.
func (c Reader) Get(key string) *catalogpb.Entry {
	return decodeEntry(key, c.kv.Get([]byte(entryPrefix+key)))
}

// List returns up to limit entries whose keys start with prefix and sort after afterKey.
func (c Reader) List(prefix, afterKey string, limit int) (entries []*catalogpb.Entry) {
	low := max(prefix, afterKey+"\x00")
	// Keys are UTF-8, which never contains the byte 0xff.
	c.kv.Scan([]byte(entryPrefix+low), []byte(entryPrefix+prefix+"\xff"), func(key, value []byte) bool {
		entries = append(entries, decodeEntry(string(key[len(entryPrefix):]), value))
		return len(entries) < limit
	})
	return entries
}

func decodeEntry(key string, stored []byte) *catalogpb.Entry {
	if stored == nil {
		return nil
	}
	return &catalogpb.Entry{Key: key, Version: binary.BigEndian.Uint64(stored), Value: append([]byte{}, stored[8:]...)}
}
