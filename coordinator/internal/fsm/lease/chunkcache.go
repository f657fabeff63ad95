package lease

import (
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/tidwall/btree"
)

const maxChunkCacheBytes = 16 << 20

// A chunkCache is an LRU cache of chunks with a limit in bytes. It is safe for concurrent use.
// It is not told about deleted chunks, so callers must know that a row still exists.
type chunkCache struct {
	mu     sync.Mutex
	chunks *simplelru.LRU[chunkID, *Chunk]
	// sortedIDs has the keys of chunks, so that a chunk can be found by any of its rows.
	sortedIDs  *btree.BTreeG[chunkID]
	totalBytes int
}

type chunkID struct {
	jobID   uint64
	kind    byte
	lastRow int64
}

func (a chunkID) isLess(b chunkID) bool {
	switch {
	case a.jobID != b.jobID:
		return a.jobID < b.jobID
	case a.kind != b.kind:
		return a.kind < b.kind
	}
	return a.lastRow < b.lastRow
}

func newChunkCache() *chunkCache {
	c := &chunkCache{sortedIDs: btree.NewBTreeGOptions(chunkID.isLess, btree.Options{NoLocks: true})}
	// NewLRU fails only if its size is not positive.
	c.chunks, _ = simplelru.NewLRU(math.MaxInt, func(id chunkID, evicted *Chunk) {
		c.sortedIDs.Delete(id)
		c.totalBytes -= evicted.estimateMemoryBytes()
	})
	return c
}

// getChunk returns the cached chunk that contains row, or nil.
func (c *chunkCache) getChunk(jobID uint64, kind byte, row int64) (cached *Chunk) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sortedIDs.Ascend(chunkID{jobID, kind, row}, func(id chunkID) bool {
		if id.jobID == jobID && id.kind == kind {
			cached, _ = c.chunks.Get(id)
		}
		return false
	})
	if cached == nil || cached.First > row {
		return nil
	}
	return cached
}

func (c *chunkCache) addChunk(jobID uint64, kind byte, added *Chunk) {
	c.mu.Lock()
	defer c.mu.Unlock()
	id := chunkID{jobID, kind, added.Last}
	if _, isCached := c.sortedIDs.Set(id); isCached {
		return
	}
	c.chunks.Add(id, added)
	c.totalBytes += added.estimateMemoryBytes()
	for c.totalBytes > maxChunkCacheBytes {
		c.chunks.RemoveOldest()
	}
}

func (c *chunkCache) removeChunk(jobID uint64, kind byte, lastRow int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.chunks.Remove(chunkID{jobID, kind, lastRow})
}

// estimateMemoryBytes returns the size of the chunk once it is decompressed.
func (c *Chunk) estimateMemoryBytes() int {
	const overheadBytes, bytesPerItem = 512, 16
	return overheadBytes + len(c.Data) + c.Size + bytesPerItem*int(c.Last-c.First)
}
