package raftnode

// Trimming leaves an entry's bytes in a free page of log.db, which never shrinks. Erasing trims the log and
// then copies the remaining entries to a new file.

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"

	"github.com/sluice/sluice/internal/atomicfile"
)

const (
	// maxRewriteBytes bounds the copy, because it blocks appends.
	maxRewriteBytes = 16 << 20
	// eraseGracePeriod is how long a leader postpones erasing for a follower that is
	// down. The follower would otherwise need a snapshot after every reboot.
	eraseGracePeriod = 10 * time.Minute
	rewriteSuffix    = ".new"
)

// EraseLog removes the data of the entries up to index from the log file, and shrinks the file. It returns
// false if the caller must retry later: no snapshot covers index, a follower needs the entries, the later
// entries exceed maxRewriteBytes, or the copy failed.
func (n *Node) EraseLog(index uint64) (isErased bool) {
	if index > min(n.storage.snapshots.getLatestIndex(), n.fsm.appliedIndex.Load()) {
		return false
	}
	if term := n.leadership.getCurrentTerm(); term != nil && n.transport.followers.isAnyBehind(index, term.Number, n.listServers()) {
		return false
	}
	log := n.storage.log
	if log.trimBefore(index) != nil { // an error has stopped the node
		return false
	}
	log.writeMu.Lock()
	defer log.writeMu.Unlock()
	if first, last := log.getIndexRange(); n.ctx.Err() != nil || log.countBytesAfter(0)-int64(last-first+1)*entryOverheadBytes > maxRewriteBytes {
		return false
	}
	if log.clearFirstEntry(index) != nil {
		return false
	}
	copyErr, err := log.file.rewrite()
	if copyErr != nil {
		n.logger.Warn("cannot rewrite the log to erase deleted records; will retry", "error", copyErr)
	}
	return log.stopOnError(err) == nil && copyErr == nil
}

// clearFirstEntry turns the first entry into a no-op if it is a command at index.
// Raft needs only the term of that entry, and never sends it. The caller holds s.writeMu.
func (s *logStore) clearFirstEntry(index uint64) error {
	s.mu.Lock()
	if len(s.entries) == 0 || s.firstIndex != index || s.entries[0].logType != raft.LogCommand {
		s.mu.Unlock()
		return nil
	}
	first := s.entries[0]
	s.entries[0] = entryInfo{term: first.term, logType: raft.LogNoop, startOffset: first.endOffset - entryOverheadBytes, endOffset: first.endOffset}
	s.mu.Unlock()
	return s.stopOnError(s.file.writeEntries([]*raft.Log{{Index: index, Term: first.term, Type: raft.LogNoop}}))
}

// rewrite replaces the file with a copy that has no free pages. After copyErr, the old file remains in use.
// After err, no file is open.
func (b *boltFile) rewrite() (copyErr, err error) {
	if runtime.GOOS != "windows" { // Windows cannot replace an open file
		// The last close of the old file frees its blocks. That is slow, so appends must not wait for it.
		if oldFile, err := os.Open(b.path); err == nil {
			defer func() { go oldFile.Close() }()
		}
	}
	b.writeMonitor.Begin()
	defer b.writeMonitor.End()
	b.reopenMu.Lock()
	defer b.reopenMu.Unlock()
	if err := b.db.Close(); err != nil {
		return nil, err
	}
	copyPath := b.path + rewriteSuffix
	if copyErr = b.recoverFault(func() error { return copyBoltFile(b.path, copyPath) }); copyErr == nil {
		copyErr = os.Rename(copyPath, b.path)
	}
	if err := errors.Join(os.RemoveAll(copyPath), atomicfile.SyncDir(filepath.Dir(b.path))); err != nil {
		return copyErr, err
	}
	return copyErr, b.open()
}

func copyBoltFile(sourcePath, copyPath string) (err error) {
	source, err := bbolt.Open(sourcePath, 0o600, &bbolt.Options{ReadOnly: true, Timeout: fileLockTimeout})
	if err != nil {
		return err
	}
	defer source.Close()
	destination, err := bbolt.Open(copyPath, 0o600, &bbolt.Options{NoSync: true, NoGrowSync: true, NoFreelistSync: true, Timeout: fileLockTimeout})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, destination.Close()) }()
	if err := bbolt.Compact(destination, source, 0); err != nil {
		return err
	}
	return destination.Sync()
}
