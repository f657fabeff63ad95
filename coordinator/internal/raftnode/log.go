package raftnode

// Raft reads entries by count: a batch for each follower, and up to 128 batches queued for the state
// machine, which a replay fills immediately. So GetLog reads an in-memory index and omits a command's data,
// and each consumer calls loadData within its own byte limit. As a result, Raft's main loop, which would
// panic on a read error, never reads the disk.

import (
	"context"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"
)

const (
	// maxCacheBytes of the latest data stay in memory. It exceeds maxInFlightBytes, so a healthy cluster
	// never reads its log file.
	maxCacheBytes = maxInFlightBytes + maxBatchBytes
	// entryOverheadBytes is added to each entry's size, so that a byte limit also bounds the number of
	// entries, and therefore the in-memory index and the startup scan.
	entryOverheadBytes = 4 << 10
	// trimStepBytes is the maximum that one transaction deletes, because it blocks appends.
	trimStepBytes = 8 << 20
)

// logStore is a raft.LogStore with no gaps.
type logStore struct {
	file *boltFile
	// ctx is cancelled when the node stops, and stopNode stops it.
	ctx      context.Context
	stopNode func(error)
	// appended is signalled after each append.
	appended chan struct{}

	writeMu       sync.Mutex // held while both the file and entries change
	pendingAppend atomic.Pointer[pendingAppend]

	mu               sync.RWMutex
	firstIndex       uint64 // the log index of entries[0]
	entries          []entryInfo
	firstCachedIndex uint64 // commands before this index have no data in memory
}

type entryInfo struct {
	term    uint64
	logType raft.LogType
	// startOffset and endOffset locate the entry in the sequence of all appended bytes.
	startOffset, endOffset int64
	data                   []byte
}

// openLog reads and verifies every entry, so that a node never votes or leads with a log that it cannot
// serve.
func openLog(ctx context.Context, file *boltFile, stopNode func(error)) (*logStore, error) {
	s := &logStore{file: file, ctx: ctx, stopNode: stopNode, appended: make(chan struct{}, 1)}
	firstIndex, lastIndex, err := file.getIndexRange()
	if err != nil {
		return nil, err
	}
	for index := firstIndex; index <= lastIndex && lastIndex > 0; index++ {
		entry, err := file.readEntry(index)
		if err != nil {
			return nil, err
		}
		s.addEntries(&entry)
	}
	return s, nil
}

func (s *logStore) FirstIndex() (uint64, error) {
	firstIndex, _ := s.getIndexRange()
	return firstIndex, nil
}

func (s *logStore) LastIndex() (uint64, error) {
	_, lastIndex := s.getIndexRange()
	return lastIndex, nil
}

func (s *logStore) getIndexRange() (firstIndex, lastIndex uint64) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if len(s.entries) == 0 {
		return 0, 0
	}
	return s.firstIndex, s.firstIndex + uint64(len(s.entries)) - 1
}

func (s *logStore) getEntryInfo(index uint64) (entryInfo, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if index < s.firstIndex || index-s.firstIndex >= uint64(len(s.entries)) {
		return entryInfo{}, false
	}
	return s.entries[index-s.firstIndex], true
}

// GetLog returns a command without its data.
func (s *logStore) GetLog(index uint64, entry *raft.Log) error {
	info, ok := s.getEntryInfo(index)
	if !ok {
		return raft.ErrLogNotFound
	}
	*entry = raft.Log{Index: index, Term: info.term, Type: info.logType}
	if info.logType != raft.LogCommand {
		entry.Data = info.data
	}
	return nil
}

// loadData returns entry's data. The error is raft.ErrLogNotFound if the entry has been trimmed or
// replaced. Any other error has stopped the node.
func (s *logStore) loadData(entry *raft.Log) ([]byte, error) {
	info, ok := s.getEntryInfo(entry.Index)
	if !ok || info.term != entry.Term || info.logType != entry.Type {
		return nil, raft.ErrLogNotFound
	}
	if info.data != nil || info.endOffset-info.startOffset == entryOverheadBytes {
		return info.data, nil
	}
	if err := s.waitForSync(entry.Index); err != nil {
		return nil, err
	}
	stored, err := s.file.readEntry(entry.Index)
	// Entries are removed from memory before they are deleted from the file.
	if info, ok = s.getEntryInfo(entry.Index); !ok || info.term != entry.Term || info.logType != entry.Type {
		return nil, raft.ErrLogNotFound
	}
	return stored.Data, s.stopOnError(err)
}

func (s *logStore) addEntries(entries ...*raft.Log) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var endOffset int64
	if len(s.entries) == 0 {
		s.firstIndex, s.firstCachedIndex = entries[0].Index, entries[0].Index
	} else {
		endOffset = s.entries[len(s.entries)-1].endOffset
	}
	for _, entry := range entries {
		startOffset := endOffset
		endOffset += int64(len(entry.Data)) + entryOverheadBytes
		s.entries = append(s.entries, entryInfo{term: entry.Term, logType: entry.Type, startOffset: startOffset, endOffset: endOffset, data: entry.Data})
	}
	s.firstCachedIndex = min(max(s.firstCachedIndex, s.firstIndex), entries[0].Index)
	for i := s.firstCachedIndex - s.firstIndex; i < uint64(len(s.entries)) && endOffset-s.entries[i].startOffset > maxCacheBytes; i++ {
		if s.entries[i].logType == raft.LogCommand {
			s.entries[i].data = nil
		}
		s.firstCachedIndex++
	}
}

// DeleteRange deletes a suffix that conflicts with the leader's log. Raft has no other use for it, because
// its own trimming is disabled.
func (s *logStore) DeleteRange(firstIndex, lastIndex uint64) error {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	s.mu.Lock()
	s.entries = slices.Delete(s.entries, int(firstIndex-s.firstIndex), len(s.entries))
	s.mu.Unlock()
	return s.stopOnError(s.file.deleteEntries(firstIndex, lastIndex))
}

// trimBefore deletes the entries before index, in steps so that appends can interleave.
func (s *logStore) trimBefore(index uint64) error {
	for s.ctx.Err() == nil {
		if isDone, err := s.trimOneStep(index); isDone || err != nil {
			return err
		}
	}
	return ErrClosed
}

func (s *logStore) trimOneStep(index uint64) (isDone bool, err error) {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	s.mu.Lock()
	firstIndex, count := s.firstIndex, 0
	for count < len(s.entries) && firstIndex+uint64(count) < index && s.entries[count].startOffset-s.entries[0].startOffset < trimStepBytes {
		count++
	}
	clear(s.entries[:count])
	s.firstIndex, s.entries = firstIndex+uint64(count), s.entries[count:]
	s.mu.Unlock()
	if count == 0 {
		return true, nil
	}
	return false, s.stopOnError(s.file.deleteEntries(firstIndex, firstIndex+uint64(count)-1))
}

// alignWithSnapshot makes the log consistent with an installed or restored snapshot at index and term.
// Unless the log contains that entry, earlier entries may be a deposed leader's and must never be served. A
// placeholder for the entry remains for Raft's consistency check of the next append; as the first entry, it
// is never sent.
func (s *logStore) alignWithSnapshot(index, term uint64) error {
	if info, ok := s.getEntryInfo(index); ok && info.term == term {
		return nil
	}
	if err := s.trimBefore(index); err != nil {
		return err
	}
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	placeholder := &raft.Log{Index: index, Term: term, Type: raft.LogNoop}
	if err := s.file.writeEntries([]*raft.Log{placeholder}); err != nil {
		return s.stopOnError(err)
	}
	switch firstIndex, _ := s.getIndexRange(); firstIndex {
	case 0:
		s.addEntries(placeholder)
	case index:
		s.mu.Lock()
		defer s.mu.Unlock()
		s.entries[0] = entryInfo{term: term, logType: raft.LogNoop, startOffset: s.entries[0].endOffset - entryOverheadBytes, endOffset: s.entries[0].endOffset}
	default:
		return s.stopOnError(s.file.newCorruptionError("the log starts at entry %d, after its snapshot at %d", firstIndex, index))
	}
	return nil
}

// countBytesAfter returns the total size of the entries after index.
func (s *logStore) countBytesAfter(index uint64) int64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	i := max(index+1, s.firstIndex) - s.firstIndex
	if i >= uint64(len(s.entries)) {
		return 0
	}
	return s.entries[len(s.entries)-1].endOffset - s.entries[i].startOffset
}

// findSuffixStart returns the first index of the longest log suffix that fits in maxBytes.
func (s *logStore) findSuffixStart(maxBytes int64) uint64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.firstIndex + uint64(sort.Search(len(s.entries), func(i int) bool {
		return s.entries[len(s.entries)-1].endOffset-s.entries[i].startOffset <= maxBytes
	}))
}

// stopOnError stops the node if err is not nil. Raft would continue, and could elect the node again.
func (s *logStore) stopOnError(err error) error {
	if err != nil {
		s.stopNode(err)
	}
	return err
}

// notify does a non-blocking send on a channel with a buffer of one.
func notify(channel chan<- struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}
