package lease

import (
	"slices"
	"strings"
)

// maxCachedEntries bounds the partitions and backlogs in memory, apart from those with leased records.
const maxCachedEntries = 1 << 16

// A partitionCache is a write-back cache, so that leasing a key's records one at a time does not write its backlog
// for each. Only Apply adds to it. Entries are created and deleted on disk at once, so a scan finds every key.
type partitionCache struct {
	partitions      map[PartitionID]*Partition
	backlogs        map[backlogID]*backlog
	dirtyPartitions []*Partition
	dirtyBacklogs   []*backlog
	// pinnedCount is the number of entries that the last eviction kept, because they had leased records.
	pinnedCount int
}

func newPartitionCache() partitionCache {
	return partitionCache{partitions: map[PartitionID]*Partition{}, backlogs: map[backlogID]*backlog{}}
}

// GetPartition returns a partition, or nil if it has no state.
func (s *State) GetPartition(id PartitionID) *Partition {
	if p := s.partitionCache.partitions[id]; p != nil {
		return p
	}
	p := &Partition{PartitionID: id}
	if !s.readMessage(id.encodeKey(partitionPrefix), &p.Partition) {
		return nil
	}
	return p
}

// loadPartition is GetPartition that caches the result, so that a command may change it.
func (m *Machine) loadPartition(id PartitionID) *Partition {
	p := m.partitionCache.partitions[id]
	if p == nil {
		if p = m.GetPartition(id); p != nil {
			m.partitionCache.partitions[id] = p
		}
	}
	return p
}

func (m *Machine) loadOrCreatePartition(id PartitionID) *Partition {
	p := m.loadPartition(id)
	if p == nil {
		p = &Partition{PartitionID: id}
		m.partitionCache.partitions[id] = p
		m.kv.Set(id.encodeKey(partitionPrefix), nil)
	}
	return p
}

func (m *Machine) markPartitionDirty(p *Partition) {
	if !p.isDirty {
		p.isDirty, m.partitionCache.dirtyPartitions = true, append(m.partitionCache.dirtyPartitions, p)
	}
}

func (m *Machine) deletePartition(p *Partition) {
	p.isDirty = false
	delete(m.partitionCache.partitions, p.PartitionID)
	m.kv.Delete(p.encodeKey(partitionPrefix))
}

// getBacklog returns a job's backlog for a key, or nil.
func (s *State) getBacklog(id backlogID) *backlog {
	if b := s.partitionCache.backlogs[id]; b != nil {
		return b
	}
	b := &backlog{backlogID: id}
	if !s.readMessage(id.encodeKey(backlogKind), &b.Backlog) {
		return nil
	}
	return b
}

// getBacklogForUpdate returns a backlog that a command is about to change, and creates it if necessary.
// The cache keeps a copy of partitionKey, which may refer to a chunk's memory.
func (m *Machine) getBacklogForUpdate(j *Job, partitionKey string) *backlog {
	cache := &m.partitionCache
	b := cache.backlogs[backlogID{j.Id, partitionKey}]
	if b == nil {
		id := backlogID{j.Id, strings.Clone(partitionKey)}
		p := m.loadOrCreatePartition(PartitionID{j.QueueName, id.partitionKey})
		if _, exists := slices.BinarySearch(p.Jobs, j.Id); exists {
			b = m.getBacklog(id)
		} else {
			b = &backlog{backlogID: id}
			m.kv.Set(id.encodeKey(backlogKind), nil)
			m.addPartitionJob(p, j.Id)
			j.BacklogCount++
		}
		b.partition, p.lastBacklog, cache.backlogs[id] = p, b, b
	}
	m.markBacklogDirty(b)
	return b
}

func (m *Machine) markBacklogDirty(b *backlog) {
	if !b.isDirty {
		b.isDirty, m.partitionCache.dirtyBacklogs = true, append(m.partitionCache.dirtyBacklogs, b)
	}
}

func (m *Machine) deleteBacklog(j *Job, b *backlog) {
	b.isDirty = false
	delete(m.partitionCache.backlogs, b.backlogID)
	m.kv.Delete(b.encodeKey(backlogKind))
	b.partition.lastBacklog = nil
	m.removePartitionJob(b.partition, j.Id)
	j.BacklogCount--
}

// CountDirtyEntries returns about how many partitions and backlogs Flush would write.
func (m *Machine) CountDirtyEntries() int {
	return len(m.partitionCache.dirtyPartitions) + len(m.partitionCache.dirtyBacklogs)
}

// IsCacheFull reports whether Flush must be called to bound memory.
func (m *Machine) IsCacheFull() bool {
	cache := &m.partitionCache
	return max(len(cache.partitions)+len(cache.backlogs)-cache.pinnedCount, m.CountDirtyEntries()) > maxCachedEntries
}

func (m *Machine) flushPartitions() {
	cache := &m.partitionCache
	for _, p := range cache.dirtyPartitions {
		if p.isDirty {
			m.writeMessage(p.encodeKey(partitionPrefix), &p.Partition)
			p.isDirty = false
		}
	}
	for _, b := range cache.dirtyBacklogs {
		if b.isDirty {
			m.writeMessage(b.encodeKey(backlogKind), &b.Backlog)
			b.isDirty = false
		}
	}
	cache.dirtyPartitions, cache.dirtyBacklogs = nil, nil
	if m.IsCacheFull() {
		m.evictPartitions()
	}
}

// evictPartitions empties a clean cache, except for the entries that leased rows refer to.
func (m *Machine) evictPartitions() {
	cache := newPartitionCache()
	for _, j := range m.jobs {
		for _, b := range j.leasedBacklogs {
			cache.backlogs[b.backlogID], cache.partitions[b.partition.PartitionID], b.partition.lastBacklog = b, b.partition, b
		}
	}
	cache.pinnedCount = len(cache.partitions) + len(cache.backlogs)
	m.partitionCache = cache
}
