package kvstore

import "sync"

// readCache caches Pebble's lookups until the next commit, which is the only operation that changes their
// results. The leader reads a row to plan a grant, and again to apply it.
type readCache struct {
	mu        sync.Mutex
	values    map[string][]byte // nil for an absent key
	sizeBytes int
}

const maxReadCacheBytes = 1 << 20

func (c *readCache) get(key []byte) (value []byte, isCached bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	value, isCached = c.values[string(key)]
	return value, isCached
}

func (c *readCache) put(key, value []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sizeBytes > maxReadCacheBytes {
		c.reset()
	}
	c.values[string(key)] = value
	c.sizeBytes += len(key) + len(value) + entryOverheadBytes
}

func (c *readCache) reset() { c.values, c.sizeBytes = map[string][]byte{}, 0 }
