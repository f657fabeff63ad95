package kvstore

import (
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"
)

// iteratorIdleTimeout bounds how long an idle iterator pins deleted files on disk.
const iteratorIdleTimeout = time.Second

// iteratorCache reuses one iterator across scans, with its tables and blob files open and its blocks
// loaded. An iterator reads a snapshot from its creation, so a commit must clear the cache.
type iteratorCache struct {
	mu        sync.Mutex
	iterator  *pebble.Iterator
	idleTimer *time.Timer // nil once it has fired
}

// acquire returns an iterator over [low, high), which the caller must release.
func (c *iteratorCache) acquire(db *pebble.DB, low, high []byte) (*pebble.Iterator, error) {
	c.mu.Lock()
	it := c.iterator
	c.iterator = nil
	c.mu.Unlock()
	if it == nil {
		return db.NewIter(&pebble.IterOptions{LowerBound: low, UpperBound: high})
	}
	it.SetBounds(low, high)
	return it, nil
}

func (c *iteratorCache) release(it *pebble.Iterator) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.iterator != nil || it.Error() != nil {
		return it.Close()
	}
	c.iterator = it
	if c.idleTimer == nil {
		c.idleTimer = time.AfterFunc(iteratorIdleTimeout, c.clear)
	}
	return nil
}

func (c *iteratorCache) clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.iterator != nil {
		_ = c.iterator.Close() // release checked that it has no error
	}
	if c.idleTimer != nil {
		c.idleTimer.Stop()
	}
	c.iterator, c.idleTimer = nil, nil
}
